"""Locates our own folders, finds the other paths to a file, and detects changes to files.

To hide a file from Codex we must know every path that leads to it. One file can be reached under
another case or Unicode form, through a bind mount, or through a macOS firmlink (a link between
two volumes, which `realpath` does not resolve).
"""

import os
import re
import shlex
import shutil
import stat
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from codex_discussion_mcp import COMMAND, SERVER_NAME
from codex_discussion_mcp.util.system import system

_PACKAGE = COMMAND.replace("-", "_")


def named_by(variable: str, default: Path) -> Path:
    """Return the absolute path in an environment variable, or `default` if it is unset or empty."""
    return Path(os.environ.get(variable) or default).absolute()


def normalised(path: Path | str) -> Path:
    """Return an absolute path with its `..` parts collapsed, without following symlinks.

    `normpath` alone keeps a leading `//`, and such a path would not compare as inside any folder.
    """
    return Path("/" + os.path.normpath(path).lstrip("/"))


def is_run_from_a_cache() -> bool:
    """Return whether we run from a cached environment, such as uvx's, which may be deleted."""
    return any((folder / "CACHEDIR.TAG").exists() for folder in Path(sys.prefix).parents)


def command_for_hints() -> str:
    """Return the shell command with which the user can run this program, for use in a hint.

    The plain name is not on the user's PATH if a plugin, uvx or `nix run` has started us.
    """
    if shutil.which(COMMAND) and not is_run_from_a_cache():
        return COMMAND
    script = Path(sys.executable).with_name(COMMAND)
    if script.exists():
        return shlex.join([str(script)])
    return shlex.join([sys.executable, "-m", _PACKAGE])


def user_policy_file() -> Path:
    return named_by("XDG_CONFIG_HOME", Path.home() / ".config") / SERVER_NAME / "policy.toml"


def copies_folder() -> Path:
    """Return the folder for throw-away copies of projects.

    /tmp is avoided, because it is often kept in memory, and is shared with other users.
    """
    return (named_by("XDG_CACHE_HOME", Path.home() / ".cache") / SERVER_NAME / "copies").resolve()


def history_cache_folder() -> Path:
    return copies_folder().with_name("history")


def state_folder() -> Path:
    return named_by("XDG_STATE_HOME", Path.home() / ".local/state") / COMMAND


def hooks_folder() -> Path:
    """Return the hooks' folder. Codex may not read it, as it has copies of uncommitted files."""
    return state_folder() / "hooks"


def store_folder(codex_home: Path) -> Path:
    """Return the folder of our SQLite database.

    With a folder of its own, one sandbox rule hides the database and SQLite's side files alike.
    """
    return codex_home / SERVER_NAME


def is_home_or_above(path: Path) -> bool:
    """Return whether `path` contains all of the user's files, and so cannot be one project."""
    home = Path(os.path.realpath(Path.home()))
    real = Path(os.path.realpath(path))
    return home.is_relative_to(real) or str(real) == system().data_volume or _is_same(real, home)


def outermost(paths: Set[Path]) -> set[Path]:
    """Return the paths that are not inside another one of `paths`."""
    return {path for path in paths if paths.isdisjoint(path.parents)}


def open_plainly(path: str, flags: int) -> int:
    """Open a file without following a symlink or blocking on a pipe. Pass this as an `opener`.

    A regular file may have been replaced by either since the caller looked at it.
    """
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def folded(text: str) -> str:
    """Normalise a name for comparison on a file system that ignores case and Unicode form."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def spellings(path: Path) -> list[Path]:
    """Return every existing path that equals `path` apart from case and Unicode form."""
    matches = [Path("/")]
    for part in path.parts[1:]:
        longer_matches = []
        for folder in matches:
            longer_matches += [folder / name for name in _names_like(part, folder)]
        matches = longer_matches
    return matches


def true_path(path: Path) -> Path:
    """Return the canonical form of a resolved path: spelled as on disk, and with no firmlink.

    `realpath` corrects neither of these.
    """
    volume = system().data_volume
    if volume and path.is_relative_to(volume):
        short = "/" / path.relative_to(volume)
        if _is_same(short, path):
            path = short
    on_disk = [spelling for spelling in spellings(path) if _is_same(spelling, path)]
    if on_disk and path not in on_disk:
        return on_disk[0]
    return path


def other_paths(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the aliases of `paths`, and of anything inside them, through mounts and firmlinks."""
    table = mounts()
    volume = system().data_volume
    devices = [mount.device for mount in table]
    shared = [mount for mount in table if devices.count(mount.device) > 1]
    for path in paths:
        candidates = []
        if volume:
            candidates.append((Path(volume, path.relative_to("/")), path))
        for mount in shared:
            if path.is_relative_to(mount.point):
                candidates += _aliases_in_other_mounts(path, mount, shared)
        for alias, original in candidates:
            if _is_same(alias, original):
                yield alias


def _aliases_in_other_mounts(
    path: Path, own: "Mount", table: list["Mount"]
) -> Iterator[tuple[Path, Path]]:
    """Yield where other mounts of the same device may show `path`, which is in the mount `own`.

    Each result is an alias and the path that it stands for: `path`, or something inside it.
    """
    in_file_system = own.source / path.relative_to(own.point)
    for other in table:
        if other.device != own.device or other == own:
            continue
        if in_file_system.is_relative_to(other.source):
            yield other.point / in_file_system.relative_to(other.source), path
        elif other.source.is_relative_to(in_file_system):
            yield other.point, path / other.source.relative_to(in_file_system)


def identity(path: Path) -> tuple[int, int] | None:
    """Return the device and inode of a regular file with several hard links, or else None."""
    with suppress(OSError, ValueError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            return status.st_dev, status.st_ino
    return None


def _names_like(name: str, folder: Path) -> list[str]:
    """Return the names in `folder` that equal `name` apart from case and Unicode form."""
    try:
        wanted = folded(name)
        return [entry for entry in os.listdir(folder) if folded(entry) == wanted]
    except OSError:  # A folder's permissions may allow access to an entry, but not a listing.
        return [name] if os.path.lexists(folder / name) else []


def _is_same(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return False


class Mount(NamedTuple):
    """One line of /proc/self/mountinfo."""

    device: str  # As "major:minor".
    source: Path  # The mounted folder's path within its file system. Often "/".
    point: Path
    kind: str  # The type of the file system, such as "ext4".


def mounts() -> list[Mount]:
    """Return the mounted file systems. The list is empty on a system with no /proc."""
    with suppress(OSError):
        return _parse_mounts(Path("/proc/self/mountinfo").read_bytes())
    return []


@lru_cache(maxsize=1)
def _parse_mounts(table: bytes) -> list[Mount]:
    parsed = []
    for line in table.splitlines():
        # For example: "36 35 98:0 /source /point rw master:1 - ext4 /dev/sda1 rw".
        fields = line.split()
        mount = Mount(
            device=fields[2].decode(),
            source=_unescaped_path(fields[3]),
            point=_unescaped_path(fields[4]),
            kind=fields[fields.index(b"-") + 1].decode(),
        )
        parsed.append(mount)
    return parsed


def mounted_file_systems() -> dict[Path, str]:
    """Return the type of the file system at each mount point."""
    return {mount.point: mount.kind for mount in mounts()}


def _unescaped_path(field: bytes) -> Path:
    r"""Decode a path from mountinfo, which uses octal escapes such as \040 for a space."""
    unescaped = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)
    return Path(os.fsdecode(unescaped))


@dataclass(frozen=True)
class Stamp:
    """The inode, size and times of some files, to tell later whether any of them has changed.

    Take the stamp before reading the files. Otherwise a change in between would be missed.
    """

    states: dict[Path, object]

    @classmethod
    def of(cls, paths: Iterable[Path]) -> Self:
        return cls({path: _state(path) for path in paths})

    def is_unchanged(self) -> bool:
        """Return whether all the files are unchanged since the stamp was taken."""
        return all(_state(path) == state for path, state in self.states.items())

    def __or__(self, other: "Stamp") -> "Stamp":
        return Stamp(self.states | other.states)


def _state(path: Path) -> object:
    """Return a value that changes whenever the file does, or None if `stat` fails."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
