"""Writes a snapshot's files into one copy after another."""

import itertools
import marshal
import os
import stat
import sys
from pathlib import Path

from codex_discussion_mcp import timing
from codex_discussion_mcp.access.walk import Walk
from codex_discussion_mcp.conditions import together
from codex_discussion_mcp.scratch import writer
from codex_discussion_mcp.scratch.snapshot import Snapshot
from codex_discussion_mcp.scratch.space import in_thread
from codex_discussion_mcp.supervisor.program import run_program


class Files:
    """Writing and removing a large tree takes seconds, so a copy keeps what is still untouched."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._inodes: dict[str, int] = {}
        self._sealed_at = 0

    async def write(self, root: Path, spent: Path) -> None:
        """`spent` is the folder that held the last copy. What is left in it is rubbish."""
        names = await in_thread(lambda _: self._lay_out(root, spent))
        middle = len(names) // 2
        await together(self._create(names[:middle], root), self._create(names[middle:], root))
        await in_thread(lambda _: self._seal(root))

    def _lay_out(self, root: Path, spent: Path) -> list[str]:
        """Makes the folders and the links. Returns the files that are still missing."""
        snapshot, kept, missing = self._snapshot, self._salvage(spent, root), []
        for folder in snapshot.folders:  # All first, so that none is made through a link.
            os.makedirs(root / folder, exist_ok=True)
        for name, stored in snapshot.files.items():
            if stat.S_ISLNK(stored.mode):
                os.symlink(snapshot.content(name, root), root / name)
            elif name not in kept:
                missing.append(name)
        return missing

    async def _create(self, names: list[str], root: Path) -> None:
        """In a process: threads lose more to the interpreter's lock than they gain."""
        if not names:
            return
        snapshot = self._snapshot
        done = await run_program(
            [sys.executable, "-I", "-S", writer.__file__, snapshot.archive.name, str(root)],
            cwd=Path("/"),  # It runs outside the sandbox, and so must load nothing from the copy.
            env=os.environ,
            seconds=timing.COPY,
            stdin=marshal.dumps([(os.fsencode(name), *snapshot.files[name]) for name in names]),
        )
        if done.status != 0:
            raise OSError(os.fsdecode(done.errors) or "the writing of the copy was stopped")

    def _seal(self, root: Path) -> None:
        start = len(str(root)) + 1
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
