"""One state of a repository, frozen in one file. Every copy and the patch come from it.

So the user can go on editing, and each proof still starts from what was reviewed.
"""

import os
import stat
import threading
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.scratch.disk import opened
from codex_discussion_mcp.scratch.inventory import Inventory, Source
from codex_discussion_mcp.scratch.space import in_thread

BATCH_BYTES = 64 * 2**20
_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # It may have become a link or a pipe.


class Stored(NamedTuple):
    mode: int
    offset: int
    size: int


@dataclass(frozen=True)
class Snapshot:
    root: Path
    archive: BinaryIO
    files: dict[str, Stored]

    async def take(self, git: Git, inventory: Inventory) -> None:
        await in_thread(partial(self._add_from_disk, inventory))
        batch, size = dict[str, Source](), 0
        for name, source in inventory.files.items():
            if source.blob:
                batch[name], size = source, size + source.size
            if size > BATCH_BYTES:
                await self._add_from_git(git, batch)
                batch, size = {}, 0
        await self._add_from_git(git, batch)
        self.archive.flush()

    @cached_property
    def folders(self) -> set[str]:
        parents = map(Path, {"", *(name.rpartition("/")[0] for name in self.files)})
        return {str(folder) for parent in parents for folder in (parent, *parent.parents)}

    def content(self, name: str, copy: Path) -> bytes:
        """As it is in `copy`."""
        mode, offset, size = self.files[name]
        content = os.pread(self.archive.fileno(), size, offset)
        if stat.S_ISLNK(mode):
            return os.fsencode(relinked(self.root / name, os.fsdecode(content), self.root, copy))
        return content

    def _add_from_disk(self, inventory: Inventory, stop: threading.Event) -> None:
        offset = self.archive.tell()
        with opened(self.root) as root:
            for name, (mode, size, blob) in inventory.files.items():
                if blob or stop.is_set():
                    continue
                try:
                    content = _read(name, mode, size, root)
                except FileNotFoundError:
                    continue
                self.files[name] = Stored(mode, offset, len(content))
                offset += self.archive.write(content)

    async def _add_from_git(self, git: Git, batch: dict[str, Source]) -> None:
        if not batch:
            return
        asked = "".join(f"{source.blob}\n" for source in batch.values()).encode()
        offset = self.archive.tell()
        self.archive.write(await git.output("cat-file", "--batch=%(objectname)", stdin=asked))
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


def _read(name: str, mode: int, size: int, root: int) -> bytes:
    if stat.S_ISLNK(mode):
        return os.readlink(os.fsencode(name), dir_fd=root)
    file = os.open(name, _OPEN_FLAGS, dir_fd=root)
    try:
        content = os.read(file, size + 1)
        while len(content) > size and (more := os.read(file, 2**20)):  # It has grown since.
            content += more
        return content
    finally:
        os.close(file)
