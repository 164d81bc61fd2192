"""Writes the files of one state into a folder.

A file that has the wanted content in the working tree is copied from there. That keeps its
modification time, and the result of git's filters. All other files come from git's objects,
including any that the user has edited since the state was read.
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
CLOCK_LAG_NS = 20_000_000  # File times can lag behind the system clock by up to one kernel tick.


@dataclass(frozen=True)
class FileWriter:
    """Writes files into a copy, from the user's working tree or from git's objects."""

    root: Path  # The root of the user's working tree.
    store: ObjectStore
    disk: State  # The working tree, as it was when it was read.

    async def write(self, files: Files, extra: Iterable[str], target: Path, seen_at: Path) -> None:
        """Write `files`, and the working tree's files `extra`, into the folder `target`.

        `seen_at` is the path at which commands will see `target`. Symlinks are adjusted for it.
        """
        on_disk = await in_thread(partial(self._sizes_on_disk, files, extra))
        stored = await in_thread(lambda _: self._to_take_from_git(files, on_disk))
        object_sizes = await self.store.sizes(map(object_id, stored.values()))

        def check_and_make_folders(_: threading.Event) -> None:
            if any(object_id(entry) not in object_sizes for entry in stored.values()):
                raise git_failed(
                    "This clone lacks files of that state. Check it out, to fetch them."
                )
            sizes = dict(on_disk)
            for name, entry in stored.items():
                sizes[name] = object_sizes[object_id(entry)]
            require_small(sizes)
            require_room(target.parent, sum(sizes.values()))
            _make_folders(target, sizes)

        await in_thread(check_and_make_folders)
        edited = await in_thread(partial(self._copy_from_disk, on_disk, target, seen_at))
        stored = stored | {name: files[name] for name in edited}
        if stored:
            async with self.store.index(stored, self.store.git_in(target)) as git:
                await git.output("checkout-index", "--all", "--force")
        for name, entry in stored.items():
            if entry.startswith(LINK_MODE):
                self._adjust_symlink(name, target, seen_at)

    def _adjust_symlink(self, name: str, target: Path, seen_at: Path) -> None:
        """Rewrite a symlink that git has checked out, so that it works in the copy."""
        link = target / name
        if not is_real(link.parent):
            return
        # On a disk that ignores case, a file with a similar name may have replaced the link.
        with suppress(OSError):
            old = os.readlink(link)
            link.unlink()
            link.symlink_to(relinked(self.root / name, old, self.root, seen_at))

    def _sizes_on_disk(
        self, files: Files, extra: Iterable[str], stop: threading.Event
    ) -> dict[str, int]:
        """Return the size of each file that can be copied from the working tree."""
        # A folder may have been replaced by a symlink since the state was read.
        is_real_folder = cache(lambda folder: is_real(self.root / folder))
        names = [name for name, entry in files.items() if self.disk.files.get(name) == entry]
        names += [name for name in extra if name not in files]
        sizes = {}
        for name in names:
            with suppress(FileNotFoundError, NotADirectoryError):
                if not stop.is_set() and is_real_folder(name.rpartition("/")[0]):
                    status = os.lstat(f"{self.root}/{name}")
                    if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        sizes[name] = status.st_size
        return sizes

    def _to_take_from_git(self, files: Files, on_disk: dict[str, int]) -> Files:
        """Return the files that have to come from git's objects.

        A file is skipped if the user's sparse checkout omits it, or its content was never stored.
        """
        from_git = {}
        for name, entry in files.items():
            if name in on_disk:
                continue
            is_sparse_or_unstored = name in self.disk.sparse or name in self.disk.unstored
            if is_sparse_or_unstored and self.disk.files.get(name) == entry:
                continue
            from_git[name] = entry
        return from_git

    def _copy_from_disk(
        self, names: Iterable[str], target: Path, seen_at: Path, stop: threading.Event
    ) -> list[str]:
        """Copy these files. Return the names of those that have to come from git after all.

        Such a file was edited, removed or made unreadable after the working tree was read.
        """
        edited = []
        for name in names:
            if stop.is_set():
                break
            try:
                changed_at = self._copy_one(name, target, seen_at)
                is_edited = changed_at >= self.disk.read_at - CLOCK_LAG_NS
            except FileExistsError:  # This disk treats two names as one, as when it ignores case.
                continue
            except (FileNotFoundError, PermissionError):
                is_edited = True
            if is_edited and name in self.disk.files and name not in self.disk.unstored:
                edited.append(name)
        return edited

    def _copy_one(self, name: str, target: Path, seen_at: Path) -> int:
        """Copy one file or symlink, and return the ctime of the original in nanoseconds."""
        source = f"{self.root}/{name}"
        copy = f"{target}/{name}"
        status = os.lstat(source)
        if stat.S_ISLNK(status.st_mode):
            os.symlink(relinked(Path(source), os.readlink(source), self.root, seen_at), copy)
            return status.st_ctime_ns
        with open(source, "rb", 0, opener=open_plainly) as old, open(copy, "xb") as new:
            shutil.copyfileobj(old, new)
            new.flush()
            status = os.fstat(old.fileno())
            mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
            os.fchmod(new.fileno(), mode)
            os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        return status.st_ctime_ns


def _make_folders(target: Path, names: Iterable[str]) -> None:
    """Create the folders of all files. Do this before any symlink exists, so none is followed."""
    folders = {name.rpartition("/")[0] for name in names}
    for folder in {"", *folders}:
        os.makedirs(target / folder, exist_ok=True)


def is_real(folder: Path) -> bool:
    """Return whether the absolute path `folder` has no symlink in it."""
    return os.path.realpath(folder) == str(folder)


def relinked(link: Path, target: str, root: Path, copy: Path) -> str:
    """Return the target for the copy of a symlink, whose original `link` points to `target`.

    A link into the repository at `root` points to the same place under `copy`. Any other link
    points to the same place as before, by an absolute path.
    """
    place = Path(os.path.normpath(link.parent / target))
    if not place.is_relative_to(root):
        place = Path(os.path.realpath(place.parent), place.name)
    if not place.is_relative_to(root):
        return str(place)
    if os.path.isabs(target):
        return str(copy / place.relative_to(root))
    return target


def require_small(sizes: Mapping[str, int]) -> None:
    """Raise INVALID_ARGUMENT, naming the largest folders, if these files are too much to copy."""
    too_many = len(sizes) > MAX_FILES
    if too_many or sum(sizes.values()) > MAX_BYTES:
        totals: Counter[str] = Counter()  # In files if there are too many, and otherwise in bytes.
        for name, size in sizes.items():
            folders = name.split("/")[:-1]
            group = "/".join(folders[:2]) or name
            totals[group] += 1 if too_many else size
        descriptions = []
        for name, total in totals.most_common(3):
            if too_many:
                descriptions.append(f"{name} ({total:,} files)")
            else:
                descriptions.append(f"{name} ({total // 2**20:,} MiB)")
        largest = ", ".join(descriptions)
        raise invalid(
            f"A copy may have 2 GiB and {MAX_FILES:,} files, and this one would be larger. The "
            f"largest parts are {largest}. Have git ignore them, or hide them with --deny-read."
        )
