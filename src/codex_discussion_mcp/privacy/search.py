"""Searches the folders that Codex can read for files that are named like secrets.

This runs around each of Codex's commands. So it goes by names alone, and while nothing changes it
only asks for the time of each folder.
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

CROWD = 50  # So many secrets in one folder hide the folder, as each entry slows every command.

_walks: Recent[tuple[Path, int | None], CachedWalk] = Recent()
_committed_files: Recent[Path, tuple[Stamp, dict[Path, bool]]] = Recent()


@dataclass
class Found:
    """What a search has found."""

    secrets: set[Path] = field(default_factory=set)  # Uncommitted ones, and those git encrypts.
    committed: set[Path] = field(default_factory=set)  # Named like secrets, but they are in HEAD.
    checkouts: list[Path] = field(default_factory=list)


@dataclass
class _Walked:
    """What one walk has come across."""

    named: set[Path] = field(default_factory=set)  # The real paths of files with secrets' names.
    attribute_files: list[Path] = field(default_factory=list)
    checkouts: list[Path] = field(default_factory=list)
    closed: set[Path] = field(default_factory=set)  # On a Mac, opening one raises a dialog.


class Search:
    """`is_denied` tells the folders that the policy hides anyway, which need no search."""

    def __init__(self, project: Path, is_denied: Callable[[str], bool]) -> None:
        self.found = Found()
        self._project = project
        self._is_denied = is_denied

    async def add(self, folder: Path) -> None:
        """Searches a folder that Codex works in, and notes the checkouts in it."""
        checkouts = await self.add_related(folder, None)
        self.found.checkouts += [each for each in checkouts if each not in self.found.checkouts]

    async def add_related(self, folder: Path, max_depth: int | None) -> list[Path]:
        """Searches a folder for secret files. Returns the checkouts in it."""
        walked = await asyncio.to_thread(self._walk, folder, max_depth)
        committed = await _committed(walked.named)
        self.found.committed |= committed
        self.found.secrets |= self._with_crowds_as_folders(walked.named - committed)
        self.found.secrets |= walked.closed
        self.found.secrets.update(await encrypted_on_disk(walked.attribute_files, walked.checkouts))
        return walked.checkouts

    def _walk(self, top: Path, max_depth: int | None) -> _Walked:
        walked = _Walked()
        closed = prompting_folders()

        def enters(folder: str) -> bool:
            if folder in closed:
                walked.closed.add(Path(folder))
                return False
            # It skips by name only: a marker such as pyvenv.cfg can be put beside any secret.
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
                elif path.name == ".git" and root_of(path.parent) == path.parent:
                    walked.checkouts.append(path.parent)
                elif path.name != ".git" and os.path.isfile(path):
                    walked.named.add(Path(os.path.realpath(path)))
        walked.checkouts.sort()
        return walked

    def _with_crowds_as_folders(self, files: set[Path]) -> set[Path]:
        counts = Counter(path.parent for path in files)
        crowded = {folder for folder, count in counts.items() if count >= CROWD}
        crowded -= {self._project, *self._project.parents}
        return {path.parent if path.parent in crowded else path for path in files}


def _walk_of(top: Path, max_depth: int | None) -> CachedWalk:
    known = _walks.get((top, max_depth))
    if not known:
        known = CachedWalk(top, _is_of_interest)
        _walks.put((top, max_depth), known)
    return known


def _is_of_interest(entry: os.DirEntry[str]) -> bool:
    return entry.name in (".git", ".gitattributes") or is_secret_path(entry.path)


def _too_large(folder: Path) -> DiscussionError:
    return DiscussionError(
        "INVALID_POLICY",
        f"{str(folder)!r} has over {MAX_ENTRIES:,} files, which is too many to search for "
        "secrets. Hide its large folders with --deny-read.",
    )


async def _committed(paths: set[Path]) -> set[Path]:
    """Those of these files that are both in HEAD and in the index."""
    by_checkout = defaultdict(list)
    for path in paths:
        by_checkout[root_of(path.parent)].append(path)
    committed: set[Path] = set()
    for root, files in by_checkout.items():
        if root:
            with suppress(DiscussionError):  # In doubt, it is a secret.
                committed |= await _committed_in(root, files)
    return committed


async def _committed_in(root: Path, files: list[Path]) -> set[Path]:
    known = _committed_files.get(root)
    if not (known and known[0].holds() and known[1].keys() >= set(files)):
        own = git_folders(root)[0]
        stamp = Stamp.of([own, own / "logs/HEAD", own / "reftable"])
        only = [literal(file.relative_to(root)) for file in files] if len(files) < CROWD else []
        names = set(await Git(root).paths("ls-files", "-z", "--", *only))
        if names:
            # Before the first commit, ls-tree fails and prints nothing.
            in_head = await Git(root).run("ls-tree", "-r", "-z", "--name-only", "HEAD", "--", *only)
            names &= set(os.fsdecode(in_head.output).split("\0"))
        known = stamp, {file: str(file.relative_to(root)) in names for file in files}
        _committed_files.put(root, known)
    return {file for file in files if known[1][file]}
