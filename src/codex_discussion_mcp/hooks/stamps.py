"""Finds the files that have changed since the last look, by their change times and with no git.

Each file's stamp is compared with its own earlier stamp, never with a clock. A prompt tells this
module which paths git ignores, and those are not looked at.
"""

import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from codex_discussion_mcp.git.layout import other_worktrees, root_of
from codex_discussion_mcp.util.files import write_atomically
from codex_discussion_mcp.util.wire import MALFORMED

MAX_NEW_ENTRIES = 3000  # A new folder with more, such as node_modules, is not looked into again.
_FILE = "stamps.json"
_FOLDER = 0  # The stamp of every folder. Only files count as changed.
_TOO_RECENT = -1  # The file may change again without getting another time.
_SECOND = 10**9


@dataclass
class Stamps:
    """All paths are absolute, and that of a folder ends with a slash."""

    roots: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # Without the slash.
    by_path: dict[str, int] = field(default_factory=dict)
    large_folders: list[str] = field(default_factory=list)
    worktrees: list[str] = field(default_factory=list)
    taken_at: float = 0

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        with suppress(FileNotFoundError, *MALFORMED):
            return cls(**json.loads((folder / _FILE).read_bytes()))
        return None

    def save(self, folder: Path) -> None:
        write_atomically(folder / _FILE, json.dumps(vars(self)).encode())

    def taken_again(self) -> "Stamps":
        now = Stamps(self.roots, self.ignored, {}, list(self.large_folders), [], time.time())
        skipped = {*self.ignored, *(folder[:-1] for folder in self.large_folders)}
        known_folders = list(self.roots)
        new_folders: list[str] = []
        while known_folders:
            for inner in _add_entries(known_folders.pop(), skipped, now.by_path):
                (known_folders if inner in self.by_path else new_folders).append(inner)
        for folder in new_folders:
            found = _stamps_below(folder, skipped)
            if found is None:
                now.large_folders.append(folder)
            else:
                now.by_path |= found
        for root in self.roots:
            now.worktrees += [f"{tree}/" for tree in other_worktrees(Path(root))]
        return now

    def changed_since(self, earlier: "Stamps") -> list[str]:
        """The files that differ, and the worktrees that are new."""
        differing = {path for path, _ in self.by_path.items() ^ earlier.by_path.items()}
        differing |= {path for path, stamp in earlier.by_path.items() if stamp == _TOO_RECENT}
        files = sorted(path for path in differing if not path.endswith("/"))
        return files + [tree for tree in self.worktrees if tree not in earlier.worktrees]

    def unwatched(self, cwd: Path) -> list[str]:
        """The folders that a command in `cwd` may have changed without any stamp showing it."""
        root = root_of(cwd)
        if root and f"{root}/" not in self.by_path:
            return [*self.large_folders, f"{root}/"]
        return self.large_folders


def first_stamps(roots: list[str], ignored: list[str], folders: Iterable[str]) -> Stamps:
    """`folders` are those in which git sees a file, so none of them is too large."""
    return Stamps(roots, ignored, dict.fromkeys(folders, _FOLDER)).taken_again()


def _stamps_below(top: str, skipped: set[str]) -> dict[str, int] | None:
    """The stamps of a whole folder, or None if it has too many entries."""
    stamps: dict[str, int] = {}
    folders = [top]
    while folders:
        folders += _add_entries(folders.pop(), skipped, stamps)
        if len(stamps) > MAX_NEW_ENTRIES:
            return None
    return stamps


def _add_entries(folder: str, skipped: set[str], stamps: dict[str, int]) -> list[str]:
    """Adds the stamps of a folder and of its files. Returns the folders in it."""
    inner_folders = []
    stamps[folder] = _FOLDER
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == ".git" or entry.path in skipped:
                continue
            if entry.is_dir(follow_symlinks=False):
                inner_folders.append(f"{entry.path}/")
                continue
            try:
                stamps[entry.path] = _stamp_of(entry.stat(follow_symlinks=False))
            except FileNotFoundError:
                continue
    return inner_folders


def _stamp_of(status: os.stat_result) -> int:
    changed_at = status.st_ctime_ns
    is_coarse = changed_at % _SECOND == 0  # Some file systems count in steps of two seconds.
    if is_coarse and time.time_ns() - changed_at < 2 * _SECOND:
        return _TOO_RECENT
    return changed_at + status.st_size
