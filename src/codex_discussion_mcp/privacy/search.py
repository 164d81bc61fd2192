"""Searches the folders that Codex can read for files that are named like secrets.

The search runs before and after each of Codex's commands, so it has to be fast. It looks at names
and not at contents, and while nothing changes it needs only one `stat` for each folder.

A file with such a name that is committed is not hidden, unless a git filter encrypts it.
"""

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.git.attributes import encrypted_on_disk
from codex_discussion_mcp.git.command import Git, literal
from codex_discussion_mcp.git.layout import git_folders, root_of
from codex_discussion_mcp.privacy.walks import MAX_ENTRIES, CachedWalk, prompting_folders
from codex_discussion_mcp.util.ecosystems import PACKAGE_FOLDERS
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import Stamp
from codex_discussion_mcp.util.recent import Recent
from codex_discussion_mcp.util.secret_names import is_secret_path

# A folder with this many secret files is hidden whole, since each hidden path slows every command.
# Git is also asked about all files, and not about each by name, once there are this many.
MANY_FILES = 50

_walks: Recent[tuple[Path, int | None], CachedWalk] = Recent()
# For each checkout, a stamp of its git folder, and whether each file asked about is committed.
_committed_files: Recent[Path, tuple[Stamp, dict[Path, bool]]] = Recent()


@dataclass
class Found:
    """The results of a `Search`, over all of its folders."""

    # The paths to hide: uncommitted secret files, files that git encrypts, and folders that have
    # many secret files or could not be searched.
    secrets: set[Path] = field(default_factory=set)
    committed: set[Path] = field(default_factory=set)  # Files named like secrets, but committed.
    checkouts: list[Path] = field(default_factory=list)  # The roots of git checkouts.


@dataclass
class _WalkResult:
    """What the walk of one folder has found, before git is asked about any of it."""

    named: set[Path] = field(default_factory=set)  # The real paths of files named like secrets.
    attribute_files: list[Path] = field(default_factory=list)  # The .gitattributes files.
    checkouts: list[Path] = field(default_factory=list)
    # The folders that were skipped, because opening them makes macOS prompt the user.
    closed: set[Path] = field(default_factory=set)


class Search:
    """Searches folders for secret files, and collects the results in `found`.

    A subfolder is skipped if `is_denied` returns true for it, which means that it is hidden anyway.
    """

    def __init__(self, project: Path, is_denied: Callable[[str], bool]) -> None:
        self.found = Found()
        self._project = project
        self._is_denied = is_denied

    async def add(self, folder: Path) -> None:
        """Search a folder that Codex works in, at any depth, and record the checkouts in it."""
        checkouts = await self.add_related(folder, None)
        self.found.checkouts += [root for root in checkouts if root not in self.found.checkouts]

    async def add_related(self, folder: Path, max_depth: int | None) -> list[Path]:
        """Search a folder for secret files. Return the checkouts in it, without recording them."""
        walked = await asyncio.to_thread(self._walk, folder, max_depth)
        committed = await _committed(walked.named)
        self.found.committed |= committed
        self.found.secrets |= self._collapse_into_folders(walked.named - committed)
        self.found.secrets |= walked.closed
        self.found.secrets.update(await encrypted_on_disk(walked.attribute_files, walked.checkouts))
        return walked.checkouts

    def _walk(self, top: Path, max_depth: int | None) -> _WalkResult:
        walked = _WalkResult()
        prompting = prompting_folders()

        def enters(folder: str) -> bool:
            if folder in prompting:
                walked.closed.add(Path(folder))
                return False
            # Folders such as node_modules are skipped by name only. A marker file like pyvenv.cfg
            # cannot be trusted, since a branch could put one beside any secret.
            is_a_package_folder = folder.rpartition("/")[2] in PACKAGE_FOLDERS
            return not (is_a_package_folder or self._is_denied(folder))

        size = 0
        for listing in _walk_of(top, max_depth).listings(enters, max_depth):
            size += listing.size
            if size > MAX_ENTRIES:
                raise _too_large(top)
            for path in map(Path, listing.selected):
                if path.name == ".gitattributes":
                    walked.attribute_files.append(path)
                elif path.name == ".git":
                    if root_of(path.parent) == path.parent:
                        walked.checkouts.append(path.parent)
                elif os.path.isfile(path):
                    walked.named.add(Path(os.path.realpath(path)))
        walked.checkouts.sort()
        return walked

    def _collapse_into_folders(self, files: set[Path]) -> set[Path]:
        """Replace many files of one folder with that folder, unless it contains the project."""
        counts = Counter(path.parent for path in files)
        folders = {folder for folder, count in counts.items() if count >= MANY_FILES}
        folders -= {self._project, *self._project.parents}
        other_files = {path for path in files if path.parent not in folders}
        return folders | other_files


def _walk_of(top: Path, max_depth: int | None) -> CachedWalk:
    cached_walk = _walks.get((top, max_depth))
    if not cached_walk:
        cached_walk = CachedWalk(top, _is_of_interest)
        _walks.put((top, max_depth), cached_walk)
    return cached_walk


def _is_of_interest(entry: os.DirEntry[str]) -> bool:
    return entry.name in (".git", ".gitattributes") or is_secret_path(entry.path)


def _too_large(folder: Path) -> DiscussionError:
    return DiscussionError(
        "INVALID_POLICY",
        f"{str(folder)!r} has over {MAX_ENTRIES:,} files, which is too many to search for "
        "secrets. Hide its large folders with --deny-read.",
    )


async def _committed(paths: set[Path]) -> set[Path]:
    """Return the files among `paths` that are both in HEAD and in the index of their checkout."""
    by_checkout = defaultdict(list)
    for path in paths:
        by_checkout[root_of(path.parent)].append(path)
    committed: set[Path] = set()
    for root, files in by_checkout.items():
        if root:
            with suppress(DiscussionError):  # If git fails, the files are treated as secrets.
                committed |= await _committed_in(root, files)
    return committed


async def _committed_in(root: Path, files: list[Path]) -> set[Path]:
    """Return the committed ones among one checkout's files, from the cache if it is up to date."""
    cached = _committed_files.get(root)
    if cached:
        stamp, is_committed = cached
        if stamp.is_unchanged() and is_committed.keys() >= set(files):
            return {file for file in files if is_committed[file]}

    git_folder = git_folders(root)[0]
    stamp = Stamp.of([git_folder, git_folder / "logs/HEAD", git_folder / "reftable"])
    pathspecs = []  # With no pathspec, git lists all files.
    if len(files) < MANY_FILES:
        pathspecs = [literal(file.relative_to(root)) for file in files]
    git = Git(root)
    names = set(await git.paths("ls-files", "-z", "--", *pathspecs))
    if names:
        # Before the first commit, ls-tree fails and prints nothing, which is the right answer.
        in_head = await git.run("ls-tree", "-r", "-z", "--name-only", "HEAD", "--", *pathspecs)
        names &= set(os.fsdecode(in_head.output).split("\0"))
    is_committed = {file: str(file.relative_to(root)) in names for file in files}
    _committed_files.put(root, (stamp, is_committed))
    return {file for file in files if is_committed[file]}
