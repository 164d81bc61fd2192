"""Finds the files that a tool call has changed, by scanning their metadata before and after it.

A file's stamp is a number made of its ctime and size. A scan reads no content and runs no git, so
it is fast enough for every call. The list of paths that git ignores is made once, at each prompt.

A stamp is only compared with the same file's earlier stamp. Comparing a file's time with the time
of the call would miss some of the agent's changes.
"""

import marshal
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

# A new folder with more entries, such as node_modules, is not scanned. Everything in it then counts
# as changed by each command.
MAX_NEW_ENTRIES = 3000
_FILE = "stamps.marshal"  # For 20,000 files, JSON would take a tenth of a tool event's time.
_FOLDER = 0  # The stamp of every folder. Only files count as changed.
_TOO_RECENT = -1  # The stamp of a file that could change again without getting a new ctime.
_SECOND = 10**9  # In nanoseconds.


@dataclass
class Stamps:
    """One scan of a session's checkouts. Paths are absolute, and a folder's ends with a slash."""

    roots: list[str] = field(default_factory=list)  # The checkouts to scan.
    ignored: list[str] = field(default_factory=list)  # Paths to skip. These have no final slash.
    by_path: dict[str, int] = field(default_factory=dict)  # The stamp of each file and folder.
    large_folders: list[str] = field(default_factory=list)  # See `MAX_NEW_ENTRIES`.
    worktrees: list[str] = field(default_factory=list)  # The other worktrees of the roots.
    taken_at: float = 0  # The Unix time at which the scan began.

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Return the scan that is saved in a session's folder, or None if it is absent or bad."""
        with suppress(FileNotFoundError, EOFError, *MALFORMED):
            return cls(**marshal.loads((folder / _FILE).read_bytes()))
        return None

    def save(self, folder: Path) -> None:
        write_atomically(folder / _FILE, marshal.dumps(vars(self)))

    def taken_again(self) -> "Stamps":
        """Scan the same checkouts again, and return the new stamps."""
        now = Stamps(
            roots=self.roots,
            ignored=self.ignored,
            large_folders=list(self.large_folders),
            taken_at=time.time(),
        )
        skipped = set(self.ignored)
        skipped.update(folder[:-1] for folder in self.large_folders)  # Without the final slash.
        known_folders = list(self.roots)
        new_folders: list[str] = []
        while known_folders:
            for subfolder in _scan_folder(known_folders.pop(), skipped, now.by_path):
                if subfolder in self.by_path:
                    known_folders.append(subfolder)
                else:
                    new_folders.append(subfolder)
        for folder in new_folders:
            stamps = _scan_new_tree(folder, skipped)
            if stamps is None:
                now.large_folders.append(folder)
            else:
                now.by_path |= stamps
        for root in self.roots:
            now.worktrees += [f"{tree}/" for tree in other_worktrees(Path(root))]
        return now

    def changed_since(self, earlier: "Stamps") -> list[str]:
        """Return the files that were added, changed or removed, and the worktrees that are new."""
        before = earlier.by_path
        # A stamp that was too recent is negative, and so counts as changed even if it is equal.
        differing = [
            path for path, stamp in self.by_path.items() if stamp < 0 or before.get(path) != stamp
        ]
        differing += before.keys() - self.by_path.keys()
        files = sorted(path for path in differing if not path.endswith("/"))
        new_worktrees = [tree for tree in self.worktrees if tree not in earlier.worktrees]
        return files + new_worktrees

    def unwatched(self, cwd: Path) -> list[str]:
        """Return the folders that a command in `cwd` may have changed, but that are not scanned."""
        root = root_of(cwd)
        if root and f"{root}/" not in self.by_path:
            return [*self.large_folders, f"{root}/"]
        return self.large_folders


def first_stamps(roots: list[str], ignored: list[str], folders: Iterable[str]) -> Stamps:
    """Make a turn's first scan. The `folders` are scanned however many entries they have."""
    return Stamps(roots, ignored, dict.fromkeys(folders, _FOLDER)).taken_again()


def _scan_new_tree(top: str, skipped: set[str]) -> dict[str, int] | None:
    """Return the stamps of a folder and all below it, or None if there are too many."""
    stamps: dict[str, int] = {}
    folders = [top]
    while folders:
        folders += _scan_folder(folders.pop(), skipped, stamps)
        if len(stamps) > MAX_NEW_ENTRIES:
            return None
    return stamps


def _scan_folder(folder: str, skipped: set[str], stamps: dict[str, int]) -> list[str]:
    """Add a folder and the files directly in it to `stamps`, and return its subfolders."""
    subfolders = []
    stamps[folder] = _FOLDER
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == ".git" or entry.path in skipped:
                continue
            if entry.is_dir(follow_symlinks=False):
                subfolders.append(f"{entry.path}/")
                continue
            try:
                stamps[entry.path] = _stamp_of(entry.stat(follow_symlinks=False))
            except FileNotFoundError:
                continue
    return subfolders


def _stamp_of(status: os.stat_result) -> int:
    changed_at = status.st_ctime_ns
    # Some file systems round times to one or two seconds. There, a second write within that time
    # leaves the ctime as it is.
    is_coarse = changed_at % _SECOND == 0
    if is_coarse and time.time_ns() - changed_at < 2 * _SECOND:
        return _TOO_RECENT
    return changed_at + status.st_size
