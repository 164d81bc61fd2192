"""Searches a folder that Codex can read for secret files, and for files with an uncommitted key.

This runs before every turn. Git says which files are uncommitted, and only those are looked at.
"""

import asyncio
import os
import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from codex_discussion_mcp.git.attributes import encrypted_on_disk
from codex_discussion_mcp.git.command import Git, literal
from codex_discussion_mcp.git.layout import git_folders, root_of
from codex_discussion_mcp.git.repository import Change, Repository, changes, read_repository
from codex_discussion_mcp.git.state import dependency_folders, is_within
from codex_discussion_mcp.git.store import object_id, read_blobs
from codex_discussion_mcp.privacy.patterns import MAX_ENTRIES, Walk, prompting_folders
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.ecosystems import PACKAGE_FOLDERS
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.keys import MIN_KEY_CHARACTERS, keys_in
from codex_discussion_mcp.util.paths import open_plainly
from codex_discussion_mcp.util.secret_names import is_secret_path
from codex_discussion_mcp.util.wire import SNIFFED_BYTES, file_text, is_binary

CROWD = 50  # So many secrets in one folder hide the folder, as each entry slows every command.
MAX_SEARCHED_BYTES = 64 * 2**20  # Of one text file.
MAX_SEARCHED_FILES = 20_000  # In one folder that git ignores.


@dataclass
class Found:
    """What the searches of one turn have found."""

    secrets: set[Path] = field(default_factory=set)  # Uncommitted ones, and those git encrypts.
    committed: set[Path] = field(default_factory=set)  # Named like secrets, but they are in HEAD.
    with_keys: set[Path] = field(default_factory=set)
    unsearched: set[Path] = field(default_factory=set)  # Too large to search for keys.
    checkouts: list[Path] = field(default_factory=list)


@dataclass
class _Listing:
    """The files in one folder that git does not know to be as in HEAD, and its other parts."""

    folder: Path
    files: list[str] = field(default_factory=list)  # These are absolute paths.
    # Those that HEAD has, with the blob there.
    edited: dict[str, str] = field(default_factory=dict)
    untracked: dict[str, list[str]] = field(default_factory=dict)  # Each folder, with its files.
    attribute_files: list[str] = field(default_factory=list)  # The tracked ones.
    checkouts: list[Path] = field(default_factory=list)  # Submodules and other clones.
    closed: list[Path] = field(default_factory=list)  # On a Mac, opening one raises a dialog.


class Search:
    """`is_denied` tells the folders that the policy hides anyway, which need no search."""

    def __init__(self, project: Path, is_denied: Callable[[str], bool]) -> None:
        self.found = Found()
        self._project = project
        self._is_denied = is_denied
        self._searched: set[Path] = set()

    async def add(self, folder: Path) -> None:
        """Searches a folder, and then each checkout in it."""
        if folder in self._searched:
            return
        self._searched.add(folder)
        root = root_of(folder)
        if root == folder:
            self.found.checkouts.append(folder)

        listing = _Listing(folder)
        try:
            repository = await read_repository(root) if root else None
            edits, others = await _ask_git(folder, repository) if repository else ([], [])
        except DiscussionError:  # Then nothing counts as committed.
            repository = None
        if repository:
            await asyncio.to_thread(self._sort_out, listing, repository, edits, others)
        else:
            await asyncio.to_thread(self._walk, listing, folder)

        await self._add_secrets(listing, repository)
        await self._add_keys(listing, repository)
        for checkout in listing.checkouts:
            await self.add(checkout)

    async def add_by_name(self, checkout: Path, max_depth: int | None) -> None:
        """A quicker search that reads no file, for a related checkout."""
        listing = _Listing(checkout)
        if checkout not in self._searched:
            await asyncio.to_thread(self._walk, listing, checkout, max_depth, into_checkouts=True)
            await self._add_secrets(listing, None)

    # Listing

    def _sort_out(
        self, listing: _Listing, repository: Repository, edits: list[Change], others: list[str]
    ) -> None:
        root, tracked = repository.git.root, repository.tracked

        def inside(names: Iterable[str]) -> list[str]:
            paths = (f"{root}/{name}" for name in names)
            return [path for path in paths if path.startswith(f"{listing.folder}/")]

        for path in inside(tracked.unwatched):
            listing.edited[path] = f"HEAD:{path.removeprefix(f'{root}/')}"
        for edit in edits:
            if edit.old and edit.new:
                listing.edited[f"{root}/{edit.name}"] = object_id(edit.old)
        listing.files += {*listing.edited, *inside(edit.name for edit in edits if edit.new)}
        listing.files += inside(name for name in others if not name.endswith("/"))

        added_or_deleted = {e.name for e in (*edits, *repository.staged) if not (e.old and e.new)}
        committed = inside(set(tracked.named_like_secrets) - added_or_deleted)
        self.found.committed.update(map(Path, committed))
        # A committed link can lead to an uncommitted file.
        listing.files += [path for path in committed if os.path.islink(path)]
        listing.attribute_files += inside(tracked.attribute_files)

        for name in [*(name for name in others if name.endswith("/")), *tracked.submodules]:
            folder = root / name
            if listing.folder.is_relative_to(folder):  # All of the searched folder is untracked.
                self._walk(listing, listing.folder)
            elif folder.is_relative_to(listing.folder):
                self._walk(listing, folder)

    def _walk(
        self,
        listing: _Listing,
        top: Path,
        max_depth: int | None = None,
        *,
        into_checkouts: bool = False,
    ) -> None:
        closed = prompting_folders()

        def enters(folder: str) -> bool:
            if folder in closed and Path(folder) != listing.folder:
                listing.closed.append(Path(folder))
                return False
            is_another = folder != str(listing.folder) and os.path.lexists(f"{folder}/.git")
            if is_another and not into_checkouts and root_of(Path(folder)) == Path(folder):
                listing.checkouts.append(Path(folder))
                return False
            # It skips by name only: a marker such as pyvenv.cfg can be put beside any secret.
            return not (os.path.basename(folder) in PACKAGE_FOLDERS or self._is_denied(folder))

        if top.is_symlink() or (top != listing.folder and not enters(str(top))):
            return
        walk = Walk(top, enters, max_depth, MAX_ENTRIES)
        files = [entry.path for entry in walk if not entry.is_dir(follow_symlinks=False)]
        if not walk.is_whole:
            raise DiscussionError(
                "INVALID_POLICY",
                f"{str(top)!r} has over {MAX_ENTRIES:,} uncommitted files, which is too many to "
                "search for secrets. Hide its large folders with --deny-read.",
            )
        listing.files += files
        listing.untracked[str(top)] = files

    # Secret files

    async def _add_secrets(self, listing: _Listing, repository: Repository | None) -> None:
        def named_like_secrets() -> dict[Path, Path]:
            paths = filter(os.path.isfile, filter(is_secret_path, listing.files))
            return {Path(path): Path(os.path.realpath(path)) for path in paths}

        named = await asyncio.to_thread(named_like_secrets)
        secrets = set(named.values()) - self.found.committed
        # The listing has not told us about a link's target, or about anything without git.
        in_doubt = {real for path, real in named.items() if real != path or not repository}
        secrets -= await _committed(secrets & in_doubt)
        self.found.secrets |= self._with_crowds_as_folders(secrets) | set(listing.closed)

        untracked = [path for path in listing.files if path.endswith("/.gitattributes")]
        attribute_files = [Path(path) for path in (*listing.attribute_files, *untracked)]
        attribute_files += [f / "info/attributes" for f in git_folders(listing.folder)[1:2]]
        self.found.secrets.update(await encrypted_on_disk(listing.folder, attribute_files))

    def _with_crowds_as_folders(self, files: set[Path]) -> set[Path]:
        counts = Counter(path.parent for path in files)
        crowded = {folder for folder, count in counts.items() if count >= CROWD}
        crowded -= {self._project, *self._project.parents}
        return {path.parent if path.parent in crowded else path for path in files}

    # Keys

    async def _add_keys(self, listing: _Listing, repository: Repository | None) -> None:
        files = await asyncio.to_thread(_without_dependencies, listing)
        for folder, inside in listing.untracked.items():
            is_large = len(files.intersection(inside)) > MAX_SEARCHED_FILES
            if is_large and repository and await _is_ignored(repository.git, folder):
                self.found.unsearched.add(Path(folder))
                files.difference_update(inside)

        keys = await asyncio.to_thread(self._keys_by_file, files)
        edited = [path for path in keys if path in listing.edited and "\n" not in path]
        if edited and repository:  # A key that HEAD has too is no reason to hide the file.
            blobs = await read_blobs(repository.git, [listing.edited[path] for path in edited])
            for path, content in zip(edited, blobs, strict=True):
                keys[path] -= await asyncio.to_thread(keys_in, file_text(content))
        self.found.with_keys.update(Path(path) for path in keys if keys[path])

    def _keys_by_file(self, files: Iterable[str]) -> dict[str, frozenset[str]]:
        keys = {}
        for path in files:
            with suppress(OSError):  # It is gone, or commands cannot read it either.
                status = os.lstat(path)
                if stat.S_ISREG(status.st_mode) and status.st_size >= MIN_KEY_CHARACTERS:
                    found = _keys_in_file(path, status.st_size, status.st_ctime_ns)
                    if found is None:
                        self.found.unsearched.add(Path(path))
                    elif found:
                        keys[path] = found
        return keys


async def _ask_git(folder: Path, repository: Repository) -> tuple[list[Change], list[str]]:
    """The tracked files that may differ from HEAD, and the untracked files and folders."""
    git = repository.git
    within = [] if folder == git.root else [literal(folder.relative_to(git.root))]
    return await together(
        changes(git, "diff-index", repository.base, "--", *within),
        git.paths("ls-files", "-z", "--others", "--directory", "--", *within),
    )


def _without_dependencies(listing: _Listing) -> set[str]:
    """Other people's packages are large, and their tests are full of keys."""
    files = set(listing.files)
    for top, inside in listing.untracked.items():
        names = [path.removeprefix(f"{listing.folder}/") for path in inside]
        folders = dependency_folders(names, known=())
        # Only an untracked marker counts, since anyone may have committed one.
        folders = {each for each in folders if (listing.folder / each).is_relative_to(top)}
        files -= {
            path for path, name in zip(inside, names, strict=True) if is_within(name, folders)
        }
    return files


@lru_cache(maxsize=100_000)
def _keys_in_file(path: str, size: int, changed_at: int) -> frozenset[str] | None:
    """None for a text that is too large to search. The size and the time are for the cache."""
    with open(path, "rb", opener=open_plainly) as file:
        beginning = file.read(SNIFFED_BYTES)
        if is_binary(beginning):
            return frozenset()
        if size > MAX_SEARCHED_BYTES:
            return None
        return frozenset(keys_in(file_text(beginning + file.read(MAX_SEARCHED_BYTES))))


async def _is_ignored(git: Git, folder: str) -> bool:
    return (await git.run("check-ignore", "--quiet", f"{folder}/")).status == 0


async def _committed(paths: set[Path]) -> set[Path]:
    by_repository = defaultdict(list)
    for path in paths:
        by_repository[root_of(path.parent)].append(path)
    committed: set[Path] = set()
    for root, files in by_repository.items():
        with suppress(DiscussionError):  # In doubt, it is a secret.
            if root:
                only = [literal(f.relative_to(root)) for f in files] if len(files) < CROWD else []
                words = ["ls-tree", "-r", "-z", "--name-only", "HEAD", "--", *only]
                committed |= {root / name for name in await Git(root).paths(*words)}
    return committed
