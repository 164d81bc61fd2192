"""One state of a repository, frozen in one file. Every copy and the patch come from it.

So the user can go on editing, and each proof still starts from what was reviewed.
"""

import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.scratch.inventory import Inventory, Source
from codex_discussion_mcp.scratch.space import in_thread

WRITERS = 2
BATCH_BYTES = 64 * 2**20


@dataclass(frozen=True, slots=True)
class Stored:
    mode: int
    offset: int
    size: int


@dataclass(frozen=True)
class Snapshot:
    root: Path
    archive: Path
    files: dict[str, Stored]

    async def take(self, git: Git, inventory: Inventory) -> None:
        with self.archive.open("wb", buffering=2**20) as out:
            await in_thread(partial(self._add_from_disk, inventory, out))
            batch, size = dict[str, Source](), 0
            for name, source in inventory.files.items():
                if source.blob:
                    batch[name], size = source, size + source.size
                if size > BATCH_BYTES:
                    await self._add_from_git(git, batch, out)
                    batch, size = {}, 0
            await self._add_from_git(git, batch, out)

    def content(self, name: str, copy: Path) -> bytes:
        """As it was written into `copy`."""
        with self.archive.open("rb") as archive:
            return self._content(archive.fileno(), name, copy)

    def write_to(self, copy: Path, spent: Path, stop: threading.Event) -> None:
        """Takes over the untouched files of a `spent` copy, which is far quicker than writing."""
        by_folder: dict[str, list[str]] = {"": []}
        for name in self.files:
            by_folder.setdefault(name.rpartition("/")[0], []).append(name)
        for folder in by_folder:  # All first, so that none is made through a link.
            os.makedirs(f"{copy}/{folder}", exist_ok=True)

        def fill(folder: str) -> None:
            before = os.path.normpath(f"{spent}/{folder}")
            is_reusable = os.path.isdir(before) and os.path.realpath(before) == before
            for name in [] if stop.is_set() else by_folder[folder]:
                path, content = f"{copy}/{name}", self._content(archive.fileno(), name, copy)
                mode = self.files[name].mode
                if stat.S_ISLNK(mode):
                    os.symlink(content, path)
                elif not (is_reusable and _take_over(f"{spent}/{name}", path, mode, content)):
                    _write(path, mode, content)

        with self.archive.open("rb") as archive, ThreadPoolExecutor(WRITERS) as writers:
            list(writers.map(fill, by_folder))

    def _content(self, archive: int, name: str, copy: Path) -> bytes:
        stored = self.files[name]
        content = os.pread(archive, stored.size, stored.offset)
        if stat.S_ISLNK(stored.mode):
            return os.fsencode(relinked(self.root / name, os.fsdecode(content), self.root, copy))
        return content

    def _add_from_disk(self, inventory: Inventory, out: BinaryIO, stop: threading.Event) -> None:
        offset = out.tell()
        for name, source in inventory.files.items():
            if source.blob or stop.is_set():
                continue
            path = f"{self.root}/{name}"
            try:
                content = (
                    os.readlink(os.fsencode(path))
                    if stat.S_ISLNK(source.mode)
                    else _read(path, source.size)
                )
            except FileNotFoundError:
                continue
            self.files[name] = Stored(source.mode, offset, len(content))
            offset += out.write(content)

    async def _add_from_git(self, git: Git, batch: dict[str, Source], out: BinaryIO) -> None:
        if not batch:
            return
        asked = "".join(f"{source.blob}\n" for source in batch.values()).encode()
        offset = out.tell()
        out.write(await git.output("cat-file", "--batch=%(objectname)", stdin=asked))
        for name, source in batch.items():  # Each comes as its id, its content, and two line ends.
            offset += len(source.blob or "") + 1
            self.files[name] = Stored(source.mode, offset, source.size)
            offset += source.size + 1


def relinked(link: Path, target: str, root: Path, copy: Path) -> str:
    """A link into the repository must lead into the copy, and one out of it to where it led."""
    place = Path(os.path.normpath(link.parent / target))
    if not place.is_relative_to(root):
        place = Path(os.path.realpath(place.parent), place.name)
    if not place.is_relative_to(root):
        return str(place)
    return str(copy / place.relative_to(root)) if os.path.isabs(target) else target


def _read(path: str, size: int) -> bytes:
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        content = os.read(file, size + 1)
        while len(content) > size and (more := os.read(file, 2**20)):  # It has grown since.
            content += more
        return content
    finally:
        os.close(file)


def _write(path: str, mode: int, content: bytes) -> None:
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _permissions(mode))
    try:
        while content:
            content = content[os.write(file, content) :]
    finally:
        os.close(file)


def _take_over(old: str, new: str, mode: int, content: bytes) -> bool:
    with suppress(OSError):
        status = os.lstat(old)
        facts = (stat.S_ISREG(status.st_mode), status.st_mode & 0o700, status.st_nlink)
        is_alike = facts == (True, _permissions(mode) & 0o700, 1) and status.st_size == len(content)
        if is_alike and _read(old, len(content)) == content:
            os.rename(old, new)
            return True
    return False


def _permissions(mode: int) -> int:
    return 0o755 if mode & stat.S_IXUSR else 0o644
