"""Reads a commit, the index or the working tree as a `State`: a list of files with their ids.

All three take the same form, so any two can be compared, and any one can be written into a copy.
"""

import asyncio
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from codex_discussion_mcp.git.command import SUBMODULE_MODE, Git
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.git.store import Files, ObjectStore, object_id, read_index, read_tree
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.ecosystems import DEPENDENCY_MARKER, IN_DEPENDENCY_FOLDER
from codex_discussion_mcp.util.files import short_digest
from codex_discussion_mcp.util.paths import open_plainly
from codex_discussion_mcp.util.wire import SNIFFED_BYTES, is_binary

WORKING_TREE = "working tree"
INDEX = "index"

MAX_STORED_BYTES = 16 * 2**20


@dataclass
class State:
    """A repository's files at one moment, each with its mode and object id.

    All paths are from the repository's root. A submodule's files are among `files`.
    """

    head: str | None = None  # The commit itself, or HEAD for the index and the working tree.
    files: Files = field(default_factory=dict)
    submodules: dict[str, str] = field(default_factory=dict)  # Each one's commit, by its path.
    # Submodules whose files are not in `files`, because their checkout or their commit is missing.
    unlisted: set[str] = field(default_factory=set)

    # The next four fields are filled only for the working tree.
    untracked: set[str] = field(default_factory=set)
    # Files whose content was not stored: hidden by the user's policy, huge, binary or unreadable.
    unstored: set[str] = field(default_factory=set)
    # Untracked folders such as node_modules, whose files are not in `files`.
    dependency_folders: set[str] = field(default_factory=set)
    sparse: set[str] = field(default_factory=set)  # Left out of a sparse checkout.

    has_conflicts: bool = False
    read_at: int = field(default_factory=time.time_ns)

    def with_entries(self, entries: Mapping[str, str | None]) -> "State":
        """Return a copy with these entries set. An entry of None removes the file."""
        files = with_entries(self.files, entries)
        return replace(self, files=files, unstored=self.unstored - entries.keys())

    def digest(self) -> str:
        """Return a short hash of the names and entries of all files."""
        return short_digest("".join(f"{self.files[name]} {name}\0" for name in sorted(self.files)))


@dataclass(frozen=True)
class StateReader:
    """Reads states without writing to the repository. New content goes into `store`."""

    git: Git
    store: ObjectStore
    may_store: Callable[[str], bool]  # Tells by a file's path whether its content may be stored.
    _commits: dict[str, State] = field(default_factory=dict)  # A cache of states, by commit id.

    @classmethod
    async def open(
        cls, root: Path, folder: Path, may_store: Callable[[str], bool], git: Git | None = None
    ) -> "StateReader":
        """Return a reader for `root`, with its store in `folder`.

        If `root` is not in a repository, it is read as a repository with no commits.
        """
        if root_of(root):
            git = git or await Git.at(root)
            store = await ObjectStore.create(folder, git)
            return cls(git, store, may_store)
        store = await ObjectStore.create(folder, None)
        git = await Git.at(root, GIT_DIR=str(folder), GIT_WORK_TREE=str(root))
        return cls(git, store, may_store)

    async def read(self, which: str, head: str | None = None) -> State:
        """Read the state that `which` names: a commit, a tree, INDEX or WORKING_TREE.

        A caller that has just read HEAD can give its commit as `head`, which saves a process.
        """
        if which in self._commits:
            return self._commits[which].with_entries({})  # A copy, since callers may edit theirs.
        state = State()

        async def find_head() -> None:
            revision = "HEAD" if which in (INDEX, WORKING_TREE) else which
            if head and revision in ("HEAD", head):
                state.head = head
            else:
                state.head = await self.git.commit(revision)

        await together(find_head(), self._add_repository(state, self.git, "", which))
        if state.head == which:
            self._commits[which] = state.with_entries({})
        return state

    async def _add_repository(self, state: State, git: Git, prefix: str, which: str) -> None:
        """Add the files of one repository and its submodules to `state`, under `prefix`."""
        self.store.borrow_from(git.root)
        if which == WORKING_TREE:
            files = await self._working_files(state, git, prefix)
        elif which == INDEX:
            files, edits = await together(read_index(git), _unstaged_edits(git))
            state.has_conflicts |= "U" in edits.values()
            for name, letter in edits.items():
                if letter == "A":  # The file is from `git add -N`, so a commit would not have it.
                    files.pop(name, None)
        else:
            files = await read_tree(git, which)

        submodules: dict[str, str] = {}

        def separate_submodules() -> None:
            for name, entry in files.items():
                if entry.startswith(SUBMODULE_MODE):
                    submodules[name] = object_id(entry)
                else:
                    state.files[prefix + name] = entry

        await asyncio.to_thread(separate_submodules)
        for name, commit in submodules.items():
            folder = git.root / name
            is_checked_out = root_of(folder.resolve()) == folder
            submodule = await Git.at(folder) if is_checked_out else None
            state.submodules[prefix + name] = commit
            if submodule and which == WORKING_TREE:
                state.submodules[prefix + name] = await submodule.commit("HEAD") or commit
                await self._add_repository(state, submodule, f"{prefix}{name}/", WORKING_TREE)
            elif submodule and await submodule.commit(commit):
                await self._add_repository(state, submodule, f"{prefix}{name}/", commit)
            else:
                state.unlisted.add(prefix + name)

    async def _working_files(self, state: State, git: Git, prefix: str) -> Files:
        """Return the entries of one repository's working tree, and fill in the sets of `state`.

        Only edited and untracked files are hashed. All others keep their entries from the index.
        """
        files, edits, tags = await together(
            read_index(git), _unstaged_edits(git), _untracked_and_sparse(git)
        )
        state.has_conflicts |= "U" in edits.values()
        to_hash: list[str] = []
        to_store: set[str] = set()

        def classify_files() -> None:
            state.sparse |= {prefix + name for name, tag in tags.items() if tag == "S"}
            all_untracked = [name for name, tag in tags.items() if tag == "?"]
            folders = dependency_folders(all_untracked, files)
            state.dependency_folders |= {prefix + folder for folder in folders}
            untracked = [name for name in all_untracked if not is_within(name, folders)]
            state.untracked |= {prefix + name for name in untracked}
            for name in [*edits, *untracked]:
                is_deleted = edits.get(name) == "D"
                status = None if is_deleted else _file_status(git.root / name)
                if name.endswith("/"):  # Git lists a nested repository as a folder.
                    # Treat it as a submodule. `_add_repository` looks up the missing commit id.
                    files[name[:-1]] = f"{SUBMODULE_MODE} "
                elif status is None:
                    files.pop(name, None)
                elif not _is_worth_hashing(git.root / name, status, name in files):
                    files[name] = _placeholder_entry(status)
                    state.unstored.add(prefix + name)
                else:
                    to_hash.append(name)
                    if status.st_size <= MAX_STORED_BYTES and self.may_store(prefix + name):
                        to_store.add(name)
                    else:
                        state.unstored.add(prefix + name)

        await asyncio.to_thread(classify_files)
        if not to_hash:
            return files
        # The old entries tell git each file's mode and line ends, as they do in `git add`.
        old = {}
        for name in to_hash:
            if name in files:
                old[name] = files.pop(name)
        async with self.store.index(old, self.store.writing_here(git)) as private:
            hashed = await self.store.hash_files(private, to_hash, to_store)
        for name in set(to_hash) - hashed.keys():  # Git refuses a name such as ".GIT/a".
            status = _file_status(git.root / name)
            if status:
                hashed[name] = _placeholder_entry(status)
                state.unstored.add(prefix + name)
        return files | hashed


def dependency_folders(
    new: Iterable[str], known: Collection[str], *, trusts_markers: bool = True
) -> set[str]:
    """Return the outermost folders of installed packages or caches that the `new` files are in.

    A folder is recognised by its name, such as node_modules, or by a marker file in it, such as
    pyvenv.cfg. A folder that contains a `known` file does not count. Pass `trusts_markers=False`
    for files that someone else may have committed, since a marker could hide any folder.
    """
    folders = set()
    for name in new:
        match = IN_DEPENDENCY_FOLDER.match(name)
        if trusts_markers and not match:
            match = DEPENDENCY_MARKER.fullmatch(name)
        if match:
            folders.add(match[1])
    if folders:
        folders -= all_folders_of(known)
    return {folder for folder in folders if not is_within(folder, folders)}


def changed_names(old: Files, new: Files) -> list[str]:
    """Return the sorted names of the files that were added, removed or changed."""
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def folders_of(name: str) -> Iterable[str]:
    """Yield the folders that contain a path, the innermost first: "a/b" and "a" for "a/b/c"."""
    folder = name.rpartition("/")[0]
    while folder:
        yield folder
        folder = folder.rpartition("/")[0]


def all_folders_of(names: Iterable[str]) -> set[str]:
    """Return every folder that contains one of these paths, at any depth."""
    folders: set[str] = set()
    for name in names:
        folders.update(folders_of(name))
    return folders


def is_within(name: str, folders: Collection[str]) -> bool:
    """Return whether the path `name` is below one of `folders`."""
    if not folders:
        return False
    return any(folder in folders for folder in folders_of(name))


async def _unstaged_edits(git: Git) -> dict[str, str]:
    """Return git's status letter for each file that may differ from the index.

    The letters include "M" (modified), "D" (deleted) and "U" (unmerged, so in conflict). A file is
    also listed if only its modification time has changed.
    """
    words = ["diff-files", "--name-status", "-z", "--no-renames", "--ignore-submodules=all"]
    fields = await git.paths(*words)
    edits: dict[str, str] = {}
    for letter, name in zip(fields[::2], fields[1::2], strict=True):
        edits.setdefault(name, letter)
    return edits


async def _untracked_and_sparse(git: Git) -> dict[str, str]:
    """Map each untracked file to "?", and each that a sparse checkout leaves out to "S"."""
    lines = await git.paths("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")

    def parse() -> dict[str, str]:
        # Each line is a tag of one character, a space and the path.
        return {line[2:]: line[0] for line in lines if line[0] in "?S"}

    return await asyncio.to_thread(parse)


def _file_status(path: Path) -> os.stat_result | None:
    """Return the `lstat` of a regular file or a symlink, and None for anything else."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        return status
    return None


def _is_worth_hashing(path: Path, status: os.stat_result, is_tracked: bool) -> bool:
    """Return whether git should hash this file.

    A review cannot show an untracked file that is huge or binary, so its size and modification
    time are enough to identify it. An unreadable file cannot be hashed.
    """
    if stat.S_ISLNK(status.st_mode):
        return True
    if is_tracked:
        return os.access(path, os.R_OK)
    with suppress(OSError), open(path, "rb", opener=open_plainly) as file:
        return status.st_size <= MAX_STORED_BYTES and not is_binary(file.read(SNIFFED_BYTES))
    return False


def _placeholder_entry(status: os.stat_result) -> str:
    """Return an entry for an unhashed file, with "?<size>-<time>" in place of an object id."""
    return f"100644 ?{status.st_size}-{status.st_mtime_ns}"


def with_entries(files: Files, entries: Mapping[str, str | None]) -> Files:
    """Return a copy of `files` with these entries set. An entry of None removes the file."""
    merged = {**files, **entries}
    return {name: entry for name, entry in merged.items() if entry}
