"""A walk through a folder, nearest entries first. It follows no link, and skips git's data."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.system import system

MAX_ENTRIES = 1_000_000


@dataclass
class Walk:
    folder: Path
    skips: Collection[str] = ()  # The names of folders that it does not enter.
    max_depth: int | None = None
    max_entries: int | None = MAX_ENTRIES
    avoids: Collection[str] = ()  # The paths of folders that it must not open.
    is_whole: bool = True

    def __iter__(self) -> Iterator[os.DirEntry[str]]:
        queue, seen = deque([(str(self.folder), 1)]), 0
        while queue:
            if self.max_entries and seen > self.max_entries:
                self.is_whole = False
                return
            folder, depth = queue.popleft()
            entries = []
            with suppress(OSError), os.scandir(folder) as listing:
                entries = list(listing)
            seen += len(entries)
            yield from entries
            if depth != self.max_depth:
                folders = (e for e in entries if e.is_dir(follow_symlinks=False))
                queue.extend(
                    (e.path, depth + 1)
                    for e in folders
                    if e.name != ".git" and e.name not in self.skips and e.path not in self.avoids
                )


def prompting_folders() -> set[str]:
    """Those that raise a dialog when they are opened, which a walk from above must not do."""
    return {str(Path.home().resolve() / name) for name in system().prompting_folders}
