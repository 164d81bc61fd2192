"""Walks through folders. `CachedWalk` is for those that run around each of Codex's commands."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.util.system import system

MAX_ENTRIES = 1_000_000
# A folder may change again within the same tick of its file system's clock, which would not show.
SETTLED_NANOSECONDS = 2 * 10**9


def walk(
    top: Path, enters: Callable[[str], bool] = lambda _: True, max_depth: int | None = None
) -> Iterator[os.DirEntry[str]]:
    """All entries below `top`, the nearest first. It follows no link, and stays out of `.git`."""
    queue = deque([(str(top), 1)])
    while queue:
        folder, depth = queue.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                yield entry
                if depth != max_depth and _is_walked(entry) and enters(entry.path):
                    queue.append((entry.path, depth + 1))


@dataclass(frozen=True, slots=True)
class FolderListing:
    path: str
    state: object  # Changes when an entry is added, removed or renamed. None if that may not show.
    size: int
    folders: list[str]
    selected: list[str]


class CachedWalk:
    """Finds entries by name. A repeated walk reads only the folders that have changed."""

    def __init__(self, top: Path, selects: Callable[[os.DirEntry[str]], bool]) -> None:
        self._top = str(top)
        self._selects = selects
        self._known: dict[str, FolderListing] = {}

    def listings(
        self, enters: Callable[[str], bool] = lambda _: True, max_depth: int | None = None
    ) -> Iterator[FolderListing]:
        seen = {}
        queue = deque([(self._top, 1)])
        while queue:
            folder, depth = queue.popleft()
            try:
                listing = self._listing_of(folder)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            seen[folder] = listing
            yield listing
            if depth != max_depth:
                queue.extend((each, depth + 1) for each in listing.folders if enters(each))
        self._known = seen

    def _listing_of(self, folder: str) -> FolderListing:
        status = os.stat(folder)
        state = (status.st_ino, status.st_ctime_ns)
        known = self._known.get(folder)
        if known and known.state == state:
            return known
        is_settled = time.time_ns() - status.st_ctime_ns > SETTLED_NANOSECONDS
        with os.scandir(folder) as scan:
            entries = list(scan)
        return FolderListing(
            path=folder,
            state=state if is_settled else None,
            size=len(entries),
            folders=[entry.path for entry in entries if _is_walked(entry)],
            selected=[entry.path for entry in entries if self._selects(entry)],
        )


def _is_walked(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and entry.name != ".git"


def prompting_folders() -> set[str]:
    """The folders that make macOS ask the user for permission when they are opened."""
    return {str(Path.home().resolve() / name) for name in system().prompting_folders}


def without_prompts() -> Callable[[str], bool]:
    """For a walk that stays out of the folders of `prompting_folders`."""
    closed = prompting_folders()
    return lambda folder: folder not in closed
