"""Writes the files of one state into a folder.

A file that is on disk as the state has it is copied from there, which keeps its time and what
git's filters made of it. Any other, and one that the user has edited since, comes from git.
"""

import os
import shutil
import stat
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from codex_discussion_mcp.git.command import git_failed
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.git.store import LINK_MODE, Files, ObjectStore, object_id
from codex_discussion_mcp.supervisor.tempfolders import in_thread, require_room
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.paths import open_plainly

MAX_BYTES = 2 * 2**30
MAX_FILES = 200_000
CLOCK_LAG_NS = 20_000_000  # A file system's clock runs up to a tick behind.


@dataclass(frozen=True)
class FileWriter:
    root: Path  # The user's.
    store: ObjectStore
    disk: State  # The working tree, as it was when the state was fixed.

    async def write(self, files: Files, extra: Iterable[str], target: Path, seen_at: Path) -> None:
        """Writes `files`, and `extra` ones from disk. Commands will see `target` at `seen_at`."""
        on_disk = await in_thread(partial(self._on_disk, files, extra))
        stored = await in_thread(lambda _: self._to_take_from_git(files, on_disk))
        sizes = await self.store.sizes(map(object_id, stored.values()))

        def make_room(_: threading.Event) -> None:
            if any(object_id(entry) not in sizes for entry in stored.values()):
                raise git_failed(
                    "This clone lacks files of that state. Check it out, to fetch them."
                )
            weights = on_disk | {name: sizes[object_id(entry)] for name, entry in stored.items()}
            require_small(weights)
            require_room(target.parent, sum(weights.values()))
            _make_folders(target, weights)

        await in_thread(make_room)
        edited = await in_thread(partial(self._copy, on_disk, target, seen_at))
        stored = stored | {name: files[name] for name in edited}
        if stored:
            async with self.store.index(stored, self.store.git_in(target)) as git:
                await git.output("checkout-index", "--all", "--force")
        for name, entry in stored.items():
            if entry.startswith(LINK_MODE) and is_real((link := target / name).parent):
                with suppress(OSError):  # Another name took its place on a disk that folds case.
                    old = os.readlink(link)
                    link.unlink()
                    link.symlink_to(relinked(self.root / name, old, self.root, seen_at))

    def _on_disk(self, files: Files, extra: Iterable[str], stop: threading.Event) -> dict[str, int]:
        """The size of each file that can be taken from disk."""
        is_inside = cache(lambda folder: is_real(self.root / folder))  # It may have become a link.
        same = (name for name, entry in files.items() if self.disk.files.get(name) == entry)
        sizes = {}
        for name in [*same, *(name for name in extra if name not in files)]:
            with suppress(FileNotFoundError, NotADirectoryError):
                if not stop.is_set() and is_inside(name.rpartition("/")[0]):
                    status = os.lstat(f"{self.root}/{name}")
                    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        sizes[name] = status.st_size
        return sizes

    def _to_take_from_git(self, files: Files, on_disk: dict[str, int]) -> Files:
        def is_only_on_disk(name: str) -> bool:
            is_absent = name in self.disk.sparse or name in self.disk.unstored
            return is_absent and self.disk.files.get(name) == files[name]

        return {n: e for n, e in files.items() if n not in on_disk and not is_only_on_disk(n)}

    def _copy(
        self, names: Iterable[str], target: Path, seen_at: Path, stop: threading.Event
    ) -> list[str]:
        """Returns those that have changed since the state was fixed."""
        edited = []
        for name in names:
            if stop.is_set():
                break
            try:
                changed_at = self._copy_one(name, target, seen_at)
                is_edited = changed_at >= self.disk.read_at - CLOCK_LAG_NS
            except FileExistsError:  # Two names that this disk takes for one.
                continue
            except (FileNotFoundError, PermissionError):
                is_edited = True
            if is_edited and name in self.disk.files and name not in self.disk.unstored:
                edited.append(name)
        return edited

    def _copy_one(self, name: str, target: Path, seen_at: Path) -> int:
        """Returns the time of the original's last change."""
        source, copy = f"{self.root}/{name}", f"{target}/{name}"
        status = os.lstat(source)
        if stat.S_ISLNK(status.st_mode):
            os.symlink(relinked(Path(source), os.readlink(source), self.root, seen_at), copy)
            return status.st_ctime_ns
        with open(source, "rb", 0, opener=open_plainly) as old, open(copy, "xb") as new:
            shutil.copyfileobj(old, new)
            new.flush()
            status = os.fstat(old.fileno())
            os.fchmod(new.fileno(), 0o755 if status.st_mode & stat.S_IXUSR else 0o644)
            os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        return status.st_ctime_ns


def _make_folders(target: Path, names: Iterable[str]) -> None:
    """Makes all folders before any link exists, so that none is made through a link."""
    for folder in {"", *(name.rpartition("/")[0] for name in names)}:
        os.makedirs(target / folder, exist_ok=True)


def is_real(folder: Path) -> bool:
    """Whether no part of its path is a link."""
    return os.path.realpath(folder) == str(folder)


def relinked(link: Path, target: str, root: Path, copy: Path) -> str:
    """A link's target in a copy: into the copy if it led into the repository, or else as it was."""
    place = Path(os.path.normpath(link.parent / target))
    if not place.is_relative_to(root):
        place = Path(os.path.realpath(place.parent), place.name)
    if not place.is_relative_to(root):
        return str(place)
    return str(copy / place.relative_to(root)) if os.path.isabs(target) else target


def require_small(sizes: Mapping[str, int]) -> None:
    too_many = len(sizes) > MAX_FILES
    if too_many or sum(sizes.values()) > MAX_BYTES:
        weights: Counter[str] = Counter()
        for name, size in sizes.items():
            weights["/".join(name.split("/")[:-1][:2]) or name] += 1 if too_many else size
        largest = ", ".join(
            f"{name} ({weight:,} files)" if too_many else f"{name} ({weight // 2**20:,} MiB)"
            for name, weight in weights.most_common(3)
        )
        raise invalid(
            f"A copy may have 2 GiB and {MAX_FILES:,} files, and this one would be larger. The "
            f"largest parts are {largest}. Have git ignore them, or hide them with --deny-read."
        )
