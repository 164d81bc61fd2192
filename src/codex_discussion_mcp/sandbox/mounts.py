"""The file system that a replay sees on Linux, as arguments for bubblewrap.

It starts from an empty folder. Each folder of the machine comes in through an overlay, never a
bind mount: a socket file can be reached through a bind, even a read-only one, but not through an
overlay. Writes go to the overlay's upper layer, where a whiteout also removes each hidden path.

A container's own file system is an overlay, which can hold neither an upper layer nor a whiteout.
There the layers on disk are only an outline, from which `premount.py` makes real ones in memory.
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
MAX_LINKS = 40
_OWN = {"proc", "sys", "dev", "run", "tmp", "boot", "lost+found"}
_TAKES_AN_OVERLAY = re.compile(r"ext\d|xfs|btrfs|bcachefs|f2fs|zfs|tmpfs|overlay|squashfs|erofs")


class Mounts:
    """Collects the arguments for one start. Its root and its layers are made in `folder`."""

    def __init__(self, access: ReadAccess, folder: Path) -> None:
        self._access = access
        self._folder = folder
        self._root = folder / "root"
        self._kinds = mounted_file_systems()
        self.layers = folder / "layers"
        self.has_layers_in_memory = self._kinds.get(self._mount_point(folder)) == "overlay"
        self._has_mounts_below = {above for point in self._kinds for above in point.parents}
        appeared = (path for paths in matches(access.rules).values() for path in paths)
        hidden = {
            *access.hidden,
            *access.private_settings,
            *map(Path.resolve, appeared),
            copies_folder(),
        }
        self._hidden = outermost(hidden)
        self._shown: set[Path] = set()
        self._left_out: dict[Path, str] = {}  # With the kind of each one's file system.
        self.arguments = ["--bind", str(self._root), "/"]

    def add_machine(self) -> None:
        """The system, and the rest of what the policy's scope has."""
        access = self._access
        for name in ("tmp", "run", "var/tmp", Path.home().resolve().relative_to("/")):
            (self._root / name).mkdir(parents=True, exist_ok=True)
        wanted = [*access.allowed, *access.folders, *access.needed, *map(Path, SYSTEM_FOLDERS)]
        if access.scope == "disk":
            tops = (path for path in Path("/").iterdir() if path.name not in _OWN)
            wanted += filter(self._is_local, tops)
            wanted.append(Path.home())
        else:
            (self._root / Path.home().resolve().relative_to("/") / ".gitconfig").write_text(
                GIT_IDENTITY
            )
        real = {self._through_links(path) for path in wanted if os.path.exists(path)}
        for path in sorted(outermost(real - {Path("/"), *(Path("/", name) for name in _OWN)})):
            self._show_if_local(path, self._root / path.relative_to("/"))
        # Below a folder of root's an overlay cannot be written, so these get one of their own.
        if Path.home().resolve() in real:
            self._show(Path.home().resolve(), self._root / Path.home().resolve().relative_to("/"))
        if not any(path.is_relative_to("/var/tmp") for path in real):
            self.arguments += ["--bind", str(self._root / "var/tmp"), "/var/tmp"]
        self.arguments += ["--proc", "/proc", "--ro-bind", "/sys", "/sys", "--dev", "/dev"]
        self.arguments += ["--size", str(2**30), "--tmpfs", "/dev/shm", "--remount-ro", "/dev"]

    def add_project(self, copy: Copy, ignored: Iterable[str]) -> None:
        """Puts a copy that nothing has run in at the project's path, with its ignored files."""
        if copy.layers:
            work = self._folder / "project.work"
            work.mkdir()
            for layer in copy.layers:
                self.arguments += ["--overlay-src", str(layer)]
            self.arguments += ["--overlay", *map(str, (copy.root, work, self._access.root))]
        else:
            self.arguments += ["--bind", str(copy.root), str(self._access.root)]
        for name in ignored:
            source, target = self._access.root / name, copy.root / name
            # In another state of the repository, that place may hold a file or a link.
            if all(_is_free(layer, name) for layer in (*copy.layers, copy.root)):
                with suppress(NotADirectoryError, FileExistsError, FileNotFoundError):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    if source in self._hidden:
                        continue
                    if source.is_file() and source.stat().st_size <= MAX_COPIED_BYTES:
                        shutil.copy2(source, target, follow_symlinks=False)
                    else:
                        self._show(source, target)

    def describe_left_out(self) -> str | None:
        if not self._left_out:
            return None
        names = ", ".join(f"{path} ({kind})" for path, kind in sorted(self._left_out.items()))
        return f"A replay does not see these file systems: {one_line(names, 300)}."

    def add_overlay(self, source: Path, seen_at: Path) -> None:
        upper = self.layers / str(len(self.arguments))
        work = upper.with_suffix(".work")
        work.mkdir(parents=True)
        _make_like(source, upper)
        for path in self._hidden:
            if path != source and path.is_relative_to(source) and os.path.isdir(path.parent):
                for folder in reversed(path.relative_to(source).parents):
                    _make_like(source / folder, upper / folder)
                self._hide(upper / path.relative_to(source))
        if self.has_layers_in_memory:
            upper = Path(MEMORY_FOLDER, upper.name)
            work = Path(MEMORY_FOLDER, work.name)
        self.arguments += [
            "--overlay-src",
            str(source),
            "--overlay",
            *map(str, (upper, work, seen_at)),
        ]

    def _hide(self, place: Path) -> None:
        if self.has_layers_in_memory:
            place.touch(exist_ok=False)
        else:
            make_whiteout(place)

    def _show(self, path: Path, place: Path) -> None:
        """Brings in one path. `place` is where it lies in the folders that we have made."""
        root = self._access.root
        is_hidden = not self._hidden.isdisjoint((path, *path.parents))
        is_in_machine = place.is_relative_to(self._root)
        if is_hidden or path in self._shown or (is_in_machine and path.is_relative_to(root)):
            return
        self._shown.add(path)
        place.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            with suppress(FileExistsError):
                place.symlink_to(os.readlink(path))
        elif path.is_file():
            self.arguments += ["--ro-bind-try", str(path), str(path)]
        elif os.path.isdir(path) and os.access(path, os.X_OK):
            place.mkdir(exist_ok=True)
            if path in self._has_mounts_below:  # An overlay cannot be laid on such a folder.
                with suppress(PermissionError):
                    for child in sorted(path.iterdir()):
                        show = self._show_if_local if is_in_machine else self._show
                        show(child, place / child.name)
            else:  # If its file system takes none, the sandbox does not start, and says so.
                self.add_overlay(path, path)

    def _show_if_local(self, path: Path, place: Path) -> None:
        if self._is_local(path):
            self._show(path, place)

    def _is_local(self, path: Path) -> bool:
        """Whether it is safe to look at. Even a look at a FUSE or network mount can hang."""
        point = self._mount_point(path)
        kind = self._kinds.get(point, "")
        if _TAKES_AN_OVERLAY.fullmatch(kind):
            return True
        if point not in (self._access.root, Path.home().resolve()):  # Those come in anyway.
            self._left_out[point] = kind
        return False

    def _mount_point(self, path: Path) -> Path:
        return next((each for each in (path, *path.parents) if each in self._kinds), path)

    def _through_links(self, path: Path, links: int = 0) -> Path:
        """The real path. Each link on the way is made in our root too."""
        for part in reversed((path, *path.parents)):
            if part.is_symlink() and links < MAX_LINKS:
                self._show(part, self._root / part.relative_to("/"))
                target = part.parent / os.readlink(part) / path.relative_to(part)
                return self._through_links(Path(os.path.normpath(target)), links + 1)
        return Path(os.path.realpath(path))


def _is_free(layer: Path, name: str) -> bool:
    """Whether nothing has this name, and nothing but folders lies on the way to it."""
    on_the_way = [layer / folder for folder in folders_of(name)]
    is_blocked = any(
        path.is_symlink() or (path.exists() and not path.is_dir()) for path in on_the_way
    )
    return not (is_blocked or os.path.lexists(layer / name))


def _make_like(model: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    folder.chmod(stat.S_IMODE(model.stat().st_mode) | stat.S_IRWXU)
