"""Walks folder trees, breadth first.

Some searches run before and after each of Codex's commands. They use `CachedWalk`, which needs
only one `stat` for a folder that has not changed.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.util.system import system

MAX_ENTRIES = 1_000_000  # The search for secret files refuses a larger tree.
# A listing is reused only if its folder had been unchanged for this long. Timestamps are coarse, so
# a second change soon after the first might leave the folder's timestamp as it was.
SETTLED_NANOSECONDS = 2 * 10**9


def walk(
    top: Path, enters: Callable[[str], bool] = lambda _: True, max_depth: int | None = None
) -> Iterator[os.DirEntry[str]]:
    """Yield all entries below `top`, nearest first, without entering symlinks or `.git` folders.

    A subfolder is entered only if `enters` returns true for its path. With `max_depth=1`, only
    `top` itself is listed. Folders that cannot be read are skipped.
    """
    queue = deque([(str(top), 1)])
    while queue:
        folder, depth = queue.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                yield entry
                if depth != max_depth and _is_walkable(entry) and enters(entry.path):
                    queue.append((entry.path, depth + 1))


@dataclass(frozen=True, slots=True)
class FolderListing:
    """What a `CachedWalk` has found in one folder."""

    path: str
    # The folder's inode and change time, which changes when an entry is added, removed or renamed.
    # None if the folder had changed too recently for this listing to be reused.
    state: object
    size: int  # The number of entries.
    folders: list[str]  # The paths of the subfolders that a walk may enter.
    selected: list[str]  # The paths of the entries that the walk's `selects` accepted.


class CachedWalk:
    """Finds the entries below `top` that `selects` accepts, and caches each folder's listing.

    A repeated walk reads only the folders that have changed, so `selects` must depend on nothing
    but an entry's path.
    """

    def __init__(self, top: Path, selects: Callable[[os.DirEntry[str]], bool]) -> None:
        self._top = str(top)
        self._selects = selects
        self._cache: dict[str, FolderListing] = {}

    def listings(
        self, enters: Callable[[str], bool] = lambda _: True, max_depth: int | None = None
    ) -> Iterator[FolderListing]:
        """Yield each folder's listing, nearest first. The arguments are the same as for `walk`."""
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
                for subfolder in listing.folders:
                    if enters(subfolder):
                        queue.append((subfolder, depth + 1))
        self._cache = seen

    def _listing_of(self, folder: str) -> FolderListing:
        status = os.stat(folder)
        state = (status.st_ino, status.st_ctime_ns)
        cached = self._cache.get(folder)
        if cached and cached.state == state:
            return cached
        is_settled = time.time_ns() - status.st_ctime_ns > SETTLED_NANOSECONDS
        with os.scandir(folder) as scan:
            entries = list(scan)
        return FolderListing(
            path=folder,
            state=state if is_settled else None,
            size=len(entries),
            folders=[entry.path for entry in entries if _is_walkable(entry)],
            selected=[entry.path for entry in entries if self._selects(entry)],
        )


def _is_walkable(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and entry.name != ".git"


def prompting_folders() -> set[str]:
    """Return the folders, such as ~/Documents, whose opening makes macOS prompt the user."""
    return {str(Path.home().resolve() / name) for name in system().prompting_folders}


def without_prompts() -> Callable[[str], bool]:
    """Return an `enters` callback for `walk` that skips the folders of `prompting_folders`."""
    prompting = prompting_folders()
    return lambda folder: folder not in prompting
