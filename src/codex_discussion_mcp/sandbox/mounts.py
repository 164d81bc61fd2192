"""Builds the file system that commands see in our Linux sandbox, as arguments for bubblewrap.

The root starts as an empty folder. Each real folder except /sys is added as an overlay, and not as
a bind mount: a command can connect to a socket file through a bind mount, even a read-only one, but
not through an overlay. Writes go to the overlay's upper layer. That layer also has a whiteout (the
entry with which overlayfs marks a path as deleted) for each path that the user's policy hides.

A container's own file system is an overlay, which can hold neither an upper layer nor a whiteout.
In that case the layers on disk are only templates, from which `premount.py` makes real ones in
memory.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.git.state import folders_of
from codex_discussion_mcp.privacy.patterns import matches
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.sandbox.copies import GIT_IDENTITY, Copy
from codex_discussion_mcp.sandbox.premount import MEMORY_FOLDER, make_whiteout
from codex_discussion_mcp.util.paths import copies_folder, mounted_file_systems, outermost
from codex_discussion_mcp.util.system import SYSTEM_FOLDERS
from codex_discussion_mcp.util.wire import one_line

MAX_COPIED_BYTES = 256 * 2**20  # A larger ignored file is read-only.
MAX_LINKS = 40  # The most symlinks that are followed in one path.
# The top-level folders that are never added whole. The sandbox has its own, or does without.
_SKIPPED_TOP_FOLDERS = {"proc", "sys", "dev", "run", "tmp", "boot", "lost+found"}
# The types of local file systems that can be an overlay's lower layer.
_TAKES_AN_OVERLAY = re.compile(r"ext\d|xfs|btrfs|bcachefs|f2fs|zfs|tmpfs|overlay|squashfs|erofs")


class Mounts:
    """Collects bubblewrap's arguments for one run, and makes the root and layers in `folder`."""

    def __init__(self, access: ReadAccess, folder: Path) -> None:
        self._access = access
        self._folder = folder
        self._root = folder / "root"
        self._kinds = mounted_file_systems()
        self.layers = folder / "layers"
        self.has_layers_in_memory = self._kinds.get(self._mount_point(folder)) == "overlay"
        self._has_mounts_below: set[Path] = set()
        for point in self._kinds:
            self._has_mounts_below.update(point.parents)
        hidden = {*access.hidden, *access.private_settings, copies_folder()}
        # The user's rules also cover files that have appeared since `access` was worked out.
        for paths in matches(access.rules).values():
            hidden.update(path.resolve() for path in paths)
        self._hidden = outermost(hidden)
        self._added: set[Path] = set()
        self._left_out: dict[Path, str] = {}  # The file system type of each skipped mount point.
        self.arguments = ["--bind", str(self._root), "/"]

    def add_machine(self) -> None:
        """Add the operating system, and all else outside the project that commands may read."""
        access = self._access
        home = Path.home().resolve()
        for name in ("tmp", "run", "var/tmp", home.relative_to("/")):
            (self._root / name).mkdir(parents=True, exist_ok=True)
        wanted = [*access.allowed, *access.folders, *access.needed, *map(Path, SYSTEM_FOLDERS)]
        if access.scope == "disk":
            for path in Path("/").iterdir():
                if path.name not in _SKIPPED_TOP_FOLDERS and self._is_local(path):
                    wanted.append(path)
            wanted.append(Path.home())
        else:
            (self._in_root(home) / ".gitconfig").write_text(GIT_IDENTITY)
        real = {self._resolve_and_add_links(path) for path in wanted if os.path.exists(path)}
        skipped = {Path("/", name) for name in _SKIPPED_TOP_FOLDERS} | {Path("/")}
        for path in sorted(outermost(real - skipped)):
            self._add_if_local(path, self._in_root(path))
        # An overlay is not writable below a folder that root owns, such as /home or /var. The home
        # folder and /var/tmp therefore get mounts of their own.
        if home in real:
            self._add_path(home, self._in_root(home))
        if not any(path.is_relative_to("/var/tmp") for path in real):
            self.arguments += ["--bind", str(self._root / "var/tmp"), "/var/tmp"]
        self.arguments += ["--proc", "/proc", "--ro-bind", "/sys", "/sys", "--dev", "/dev"]
        self.arguments += ["--size", str(2**30), "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]

    def add_project(self, copy: Copy, ignored: Iterable[str]) -> None:
        """Mount the copy at the project's real path, and add the project's `ignored` paths to it.

        No command may have run in the copy yet.
        """
        if copy.layers:
            work = self._folder / "project.work"
            work.mkdir()
            for layer in copy.layers:
                self.arguments += ["--overlay-src", str(layer)]
            self.arguments += ["--overlay", str(copy.root), str(work), str(self._access.root)]
        else:
            self.arguments += ["--bind", str(copy.root), str(self._access.root)]
        for name in ignored:
            # The copied state may have a file or a symlink at this path, or above it.
            if all(_is_free(layer, name) for layer in (*copy.layers, copy.root)):
                with suppress(NotADirectoryError, FileExistsError, FileNotFoundError):
                    self._add_ignored(self._access.root / name, copy.root / name)

    def _add_ignored(self, source: Path, target: Path) -> None:
        """Copy an ignored file into the copy. Mount a folder or a very large file instead."""
        target.parent.mkdir(parents=True, exist_ok=True)
        if source in self._hidden:
            return
        if source.is_file() and source.stat().st_size <= MAX_COPIED_BYTES:
            shutil.copy2(source, target, follow_symlinks=False)
        else:
            self._add_path(source, target)

    def describe_left_out(self) -> str | None:
        """Return a sentence that names the file systems that were skipped, or None."""
        if not self._left_out:
            return None
        names = ", ".join(f"{path} ({kind})" for path, kind in sorted(self._left_out.items()))
        return f"A replay does not see these file systems: {one_line(names, 300)}."

    def add_overlay(self, source: Path, seen_at: Path) -> None:
        """Mount `source` at `seen_at` as a writable overlay, without the hidden paths in it."""
        upper = self.layers / str(len(self.arguments))  # A new number for each overlay.
        work = upper.with_suffix(".work")
        work.mkdir(parents=True)
        _make_folder_like(source, upper)
        for path in self._hidden:
            is_inside = path != source and path.is_relative_to(source)
            if is_inside and os.path.isdir(path.parent):
                for folder in reversed(path.relative_to(source).parents):
                    _make_folder_like(source / folder, upper / folder)
                self._hide(upper / path.relative_to(source))
        if self.has_layers_in_memory:
            upper = Path(MEMORY_FOLDER, upper.name)
            work = Path(MEMORY_FOLDER, work.name)
        self.arguments += ["--overlay-src", str(source)]
        self.arguments += ["--overlay", str(upper), str(work), str(seen_at)]

    def _hide(self, place: Path) -> None:
        if self.has_layers_in_memory:
            place.touch(exist_ok=False)  # `premount.py` turns this file into a whiteout.
        else:
            make_whiteout(place)

    def _add_path(self, path: Path, place: Path) -> None:
        """Make the real `path` visible at the same path in the sandbox, unless it is hidden.

        `place` is the matching location in the sandbox's root folder, or in the copy.
        """
        is_hidden = not self._hidden.isdisjoint((path, *path.parents))
        if is_hidden or path in self._added:
            return
        is_in_machine = place.is_relative_to(self._root)
        if is_in_machine and path.is_relative_to(self._access.root):
            return  # `add_project` mounts the copy there.
        self._added.add(path)
        place.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            with suppress(FileExistsError):
                place.symlink_to(os.readlink(path))
        elif path.is_file():
            self.arguments += ["--ro-bind-try", str(path), str(path)]
        elif os.path.isdir(path) and os.access(path, os.X_OK):
            place.mkdir(exist_ok=True)
            # An overlay fails on a folder with a mount below it, so add each entry separately.
            if path in self._has_mounts_below:
                add = self._add_if_local if is_in_machine else self._add_path
                with suppress(PermissionError):
                    for child in sorted(path.iterdir()):
                        add(child, place / child.name)
            else:
                # If the file system does not support overlays, bubblewrap fails and says so.
                self.add_overlay(path, path)

    def _add_if_local(self, path: Path, place: Path) -> None:
        if self._is_local(path):
            self._add_path(path, place)

    def _is_local(self, path: Path) -> bool:
        """Return whether `path` is on a local file system. If not, record its mount as left out.

        The path itself is not touched, because any access to a FUSE or network mount can hang.
        """
        point = self._mount_point(path)
        kind = self._kinds.get(point, "")
        if _TAKES_AN_OVERLAY.fullmatch(kind):
            return True
        # The project and the home folder are added separately, whatever their file system.
        if point not in (self._access.root, Path.home().resolve()):
            self._left_out[point] = kind
        return False

    def _mount_point(self, path: Path) -> Path:
        for candidate in (path, *path.parents):
            if candidate in self._kinds:
                return candidate
        return path

    def _in_root(self, path: Path) -> Path:
        """Return the location of an absolute path in the sandbox's root folder."""
        return self._root / path.relative_to("/")

    def _resolve_and_add_links(self, path: Path, links: int = 0) -> Path:
        """Return the real path, and recreate each symlink on the way in the sandbox's root."""
        for part in reversed((path, *path.parents)):
            if part.is_symlink() and links < MAX_LINKS:
                self._add_path(part, self._in_root(part))
                target = part.parent / os.readlink(part) / path.relative_to(part)
                return self._resolve_and_add_links(Path(os.path.normpath(target)), links + 1)
        return Path(os.path.realpath(path))


def _is_free(layer: Path, name: str) -> bool:
    """Return whether `name` is unused in `layer`, with no file or symlink in place of a parent."""
    for folder in folders_of(name):
        path = layer / folder
        if path.is_symlink() or (path.exists() and not path.is_dir()):
            return False
    return not os.path.lexists(layer / name)


def _make_folder_like(model: Path, folder: Path) -> None:
    """Create `folder` with the permissions of `model`, plus full access for its owner."""
    folder.mkdir(exist_ok=True)
    folder.chmod(stat.S_IMODE(model.stat().st_mode) | stat.S_IRWXU)
