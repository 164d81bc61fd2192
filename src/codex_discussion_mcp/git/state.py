"""A repository's files at one moment: in a commit, in the index or in the working tree."""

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

    head: str | None = None  # The commit that it is, or lies on.
    files: Files = field(default_factory=dict)
    submodules: dict[str, str] = field(default_factory=dict)  # With the commit of each.
    unlisted: set[str] = field(default_factory=set)  # Submodules whose files are not to be had.
    # For the working tree alone
    untracked: set[str] = field(default_factory=set)
    unstored: set[str] = field(default_factory=set)  # Hidden, huge, binary or unreadable.
    dependency_folders: set[str] = field(default_factory=set)  # Untracked, and not in `files`.
    sparse: set[str] = field(default_factory=set)  # Left out of a sparse checkout.
    has_conflicts: bool = False
    read_at: int = field(default_factory=time.time_ns)

    def with_entries(self, entries: Mapping[str, str | None]) -> "State":
        files = with_entries(self.files, entries)
        return replace(self, files=files, unstored=self.unstored - entries.keys())

    def digest(self) -> str:
        return short_digest("".join(f"{self.files[name]} {name}\0" for name in sorted(self.files)))


@dataclass(frozen=True)
class StateReader:
    """Reads states without writing to the repository. New content goes into `store`."""

    git: Git
    store: ObjectStore
    may_store: Callable[[str], bool]
    _commits: dict[str, State] = field(default_factory=dict)  # Those that were read, by id.

    @classmethod
    async def open(
        cls, root: Path, folder: Path, may_store: Callable[[str], bool], git: Git | None = None
    ) -> "StateReader":
        """Makes its store in `folder`. A plain folder is read as a repository with no commit."""
        if root_of(root):
            git = git or await Git.at(root)
            return cls(git, await ObjectStore.create(folder, git), may_store)
        store = await ObjectStore.create(folder, None)
        return cls(
            await Git.at(root, GIT_DIR=str(folder), GIT_WORK_TREE=str(root)), store, may_store
        )

    async def read(self, which: str) -> State:
        """Reads the state of a commit, a tree, INDEX or WORKING_TREE."""
        if which in self._commits:
            return self._commits[which].with_entries({})
        state = State()

        async def find_head() -> None:
            state.head = await self.git.commit("HEAD" if which in (INDEX, WORKING_TREE) else which)

        await together(find_head(), self._add(state, self.git, "", which))
        if state.head == which:
            self._commits[which] = state.with_entries({})  # A copy, since callers may edit theirs.
        return state

    async def _add(self, state: State, git: Git, prefix: str, which: str) -> None:
        self.store.borrow_from(git.root)
        if which == WORKING_TREE:
            files = await self._working_files(state, git, prefix)
        elif which == INDEX:
            files, edits = await together(read_index(git), _edits(git))
            state.has_conflicts |= "U" in edits.values()
            for name in (name for name, letter in edits.items() if letter == "A"):
                files.pop(name, None)  # From `git add -N`, and no part of a commit.
        else:
            files = await read_tree(git, which)

        def add() -> dict[str, str]:
            nested = {n: object_id(e) for n, e in files.items() if e.startswith(SUBMODULE_MODE)}
            for name, entry in files.items():
                if name not in nested:
                    state.files[prefix + name] = entry
            return nested

        for name, commit in (await asyncio.to_thread(add)).items():
            folder = git.root / name
            inner = await Git.at(folder) if root_of(folder.resolve()) == folder else None
            state.submodules[prefix + name] = commit
            if inner and which == WORKING_TREE:
                state.submodules[prefix + name] = await inner.commit("HEAD") or commit
                await self._add(state, inner, f"{prefix}{name}/", WORKING_TREE)
            elif inner and await inner.commit(commit):
                await self._add(state, inner, f"{prefix}{name}/", commit)
            else:
                state.unlisted.add(prefix + name)

    async def _working_files(self, state: State, git: Git, prefix: str) -> Files:
        files, edits, tags = await together(read_index(git), _edits(git), _tags(git))
        state.has_conflicts |= "U" in edits.values()
        to_hash, to_store = list[str](), set[str]()

        def sort_out() -> None:
            state.sparse |= {prefix + name for name, tag in tags.items() if tag == "S"}
            others = [name for name, tag in tags.items() if tag == "?"]
            folders = dependency_folders(others, files)
            state.dependency_folders |= {prefix + folder for folder in folders}
            untracked = [name for name in others if not is_within(name, folders)]
            state.untracked |= {prefix + name for name in untracked}
            for name in [*edits, *untracked]:
                status = None if edits.get(name) == "D" else _file_status(git.root / name)
                if name.endswith("/"):  # A repository of its own.
                    files[name[:-1]] = f"{SUBMODULE_MODE} "
                elif status is None:
                    files.pop(name, None)
                elif not _is_worth_hashing(git.root / name, status, name in files):
                    files[name] = _stand_in(status)
                    state.unstored.add(prefix + name)
                else:
                    to_hash.append(name)
                    if status.st_size <= MAX_STORED_BYTES and self.may_store(prefix + name):
                        to_store.add(name)
                    else:
                        state.unstored.add(prefix + name)

        await asyncio.to_thread(sort_out)
        if not to_hash:
            return files
        # The old entries tell git each file's mode and line ends, as they do in `git add`.
        old = {name: files.pop(name) for name in to_hash if name in files}
        async with self.store.index(old, self.store.writing_here(git)) as private:
            hashed = await self.store.hash_files(private, to_hash, to_store)
        for name in set(to_hash) - hashed.keys():  # Git refuses a name such as ".GIT/a".
            status = _file_status(git.root / name)
            if status:
                hashed[name] = _stand_in(status)
                state.unstored.add(prefix + name)
        return files | hashed


def dependency_folders(
    new: Iterable[str], known: Collection[str], *, trusts_markers: bool = True
) -> set[str]:
    """The folders of packages or caches among `new` names. None holds a `known` file.

    A marker is a file such as pyvenv.cfg. Trust none that someone else may have committed.
    """
    found = set()
    for name in new:
        match = IN_DEPENDENCY_FOLDER.match(name)
        if trusts_markers and not match:
            match = DEPENDENCY_MARKER.fullmatch(name)
        if match:
            found.add(match[1])
    if found:
        found -= {folder for name in known for folder in folders_of(name)}
    return {folder for folder in found if not is_within(folder, found)}


def changed_names(old: Files, new: Files) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def folders_of(name: str) -> Iterable[str]:
    """The folders that a path lies in, the innermost first."""
    while name := name.rpartition("/")[0]:
        yield name


def is_within(name: str, folders: Collection[str]) -> bool:
    return bool(folders) and any(folder in folders for folder in folders_of(name))


async def _edits(git: Git) -> dict[str, str]:
    """Git's letter for each file that may differ from the index. It may only have been touched."""
    words = ["diff-files", "--name-status", "-z", "--no-renames", "--ignore-submodules=all"]
    fields, edits = await git.paths(*words), dict[str, str]()
    for letter, name in zip(fields[::2], fields[1::2], strict=True):
        edits.setdefault(name, letter)
    return edits


async def _tags(git: Git) -> dict[str, str]:
    """The untracked files, with "?", and those that a sparse checkout leaves out, with "S"."""
    lines = await git.paths("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    return await asyncio.to_thread(lambda: {x[2:]: x[0] for x in lines if x[0] in "?S"})


def _file_status(path: Path) -> os.stat_result | None:
    """The status of a file or a link, and None for anything else."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode) else None


def _is_worth_hashing(path: Path, status: os.stat_result, is_tracked: bool) -> bool:
    """An untracked file that no review can show is known well enough by its size and time."""
    if stat.S_ISLNK(status.st_mode):
        return True
    if is_tracked:
        return os.access(path, os.R_OK)
    with suppress(OSError), open(path, "rb", opener=open_plainly) as file:
        return status.st_size <= MAX_STORED_BYTES and not is_binary(file.read(SNIFFED_BYTES))
    return False


def _stand_in(status: os.stat_result) -> str:
    """An entry that changes when the file does, and names no object."""
    return f"100644 ?{status.st_size}-{status.st_mtime_ns}"


def with_entries(files: Files, entries: Mapping[str, str | None]) -> Files:
    """The files with these entries. An entry of None removes the file."""
    return {name: entry for name, entry in {**files, **entries}.items() if entry}
