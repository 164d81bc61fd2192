"""Writes a snapshot's files into one copy after another."""

import itertools
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from codex_discussion_mcp.access.walk import Walk
from codex_discussion_mcp.scratch.disk import create
from codex_discussion_mcp.scratch.snapshot import Snapshot


class Files:
    """Writing and removing a large tree takes seconds, so a copy keeps what is still untouched."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._inodes: dict[str, int] = {}
        self._sealed_at = 0

    def write(self, root: Path, spent: Path, stop: threading.Event) -> None:
        """`spent` is the folder that held the last copy. What is left in it is rubbish."""
        snapshot, kept, start = self._snapshot, self._salvage(spent, root), len(str(root)) + 1
        for folder in snapshot.folders:  # All first, so that none is made through a link.
            os.makedirs(root / folder, exist_ok=True)
        names = [name for name in snapshot.files if name not in kept]

        def write_all(part: list[str]) -> None:
            for name in itertools.takewhile(lambda _: not stop.is_set(), part):
                create(f"{root}/{name}", snapshot.files[name].mode, snapshot.content(name, root))

        with ThreadPoolExecutor() as pool:  # A third thread would mostly wait for the interpreter.
            list(pool.map(write_all, [names[: len(names) // 2], names[len(names) // 2 :]]))
        # No link is kept, since it may name this copy's folder.
        regular = (entry for entry in Walk(root) if entry.is_file(follow_symlinks=False))
        self._inodes = {entry.path[start:]: entry.inode() for entry in regular}
        # By the file system's own clock. No command can set a file's ctime back.
        (seal := root.with_name("seal")).touch()
        self._sealed_at = seal.stat().st_ctime_ns
        seal.unlink()

    def _salvage(self, spent: Path, root: Path) -> set[str]:
        kept, start, numbers = set[str](), len(str(root)) + 1, itertools.count()
        old = spent / root.name
        try:
            if not stat.S_ISDIR(old.lstat().st_mode):
                return kept
            folders = [str(old.rename(root))]
            for folder in folders:  # Grows as it is walked.
                os.chmod(folder, 0o755)
                for entry in list(os.scandir(folder)):
                    name = entry.path[start:]
                    if entry.is_dir(follow_symlinks=False) and name in self._snapshot.folders:
                        folders.append(entry.path)
                    elif self._is_untouched(name, entry):
                        kept.add(name)
                    else:
                        os.rename(entry.path, spent / f"rubbish-{next(numbers)}")
        except OSError:  # There was none, or the model has left it in an odd state.
            if root.exists():
                root.rename(old)
            return set()
        return kept

    def _is_untouched(self, name: str, entry: os.DirEntry[str]) -> bool:
        changed_at = entry.stat(follow_symlinks=False).st_ctime_ns
        return self._inodes.get(name) == entry.inode() and changed_at < self._sealed_at
