"""Files on disk: our own folders, the several paths that one file can have, and change stamps.

One file may be reached under another case, Unicode form, mount or firmlink.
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
    return Path(os.environ.get(variable) or default).absolute()


def normalised(path: Path | str) -> Path:
    """An absolute path with no `..`. `normpath` alone keeps `//`, which then matches no folder."""
    return Path("/" + os.path.normpath(path).lstrip("/"))


def is_run_from_a_cache() -> bool:
    """Whether this is one of uvx's environments, which come and go."""
    return any((folder / "CACHEDIR.TAG").exists() for folder in Path(sys.prefix).parents)


def as_typed() -> str:
    """Our command, for a hint. A plugin, uvx or `nix run` leaves it off the user's PATH."""
    if shutil.which(COMMAND) and not is_run_from_a_cache():
        return COMMAND
    script = Path(sys.executable).with_name(COMMAND)
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", _PACKAGE])


def user_policy_file() -> Path:
    return named_by("XDG_CONFIG_HOME", Path.home() / ".config") / SERVER_NAME / "policy.toml"


def copies_folder() -> Path:
    """Where copies are made. Not /tmp, which is often memory, and shared with other users."""
    return (named_by("XDG_CACHE_HOME", Path.home() / ".cache") / SERVER_NAME / "copies").resolve()


def history_cache_folder() -> Path:
    return copies_folder().with_name("history")


def state_folder() -> Path:
    return named_by("XDG_STATE_HOME", Path.home() / ".local/state") / COMMAND


def hooks_folder() -> Path:
    """It has copies of the user's uncommitted files, so it is hidden from Codex."""
    return state_folder() / "hooks"


def store_folder(codex_home: Path) -> Path:
    """The store's folder. One denial of it also hides the files that SQLite keeps there."""
    return codex_home / SERVER_NAME


def is_home_or_above(path: Path) -> bool:
    """Such a folder has all of the user's files, so it is never taken for one project."""
    home = Path(os.path.realpath(Path.home()))
    real = Path(os.path.realpath(path))
    return home.is_relative_to(real) or str(real) == system().data_volume or _is_same(real, home)


def outermost(paths: Set[Path]) -> set[Path]:
    return {path for path in paths if paths.isdisjoint(path.parents)}


def open_plainly(path: str, flags: int) -> int:
    """An `opener` for a file that may have become a link or a pipe since we looked at it."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def folded(text: str) -> str:
    """A name as a file system sees it that is blind to case and to Unicode's forms."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def spellings(path: Path) -> list[Path]:
    """Every existing path that folds to the same, as the folders themselves spell it."""
    found = [Path("/")]
    for part in path.parts[1:]:
        found = [folder / name for folder in found for name in _names_like(part, folder)]
    return found


def true_path(path: Path) -> Path:
    """The one name of a resolved path. `realpath` mends neither its case nor a firmlink."""
    volume = system().data_volume
    if volume and path.is_relative_to(volume):
        short = "/" / path.relative_to(volume)
        path = short if _is_same(short, path) else path
    same = [each for each in spellings(path) if _is_same(each, path)]
    return same[0] if same and path not in same else path


def other_paths(paths: Iterable[Path]) -> Iterator[Path]:
    """The further paths to these files and folders, or to a part of them."""
    table, volume = mounts(), system().data_volume
    shared = [m for m in table if sum(other.device == m.device for other in table) > 1]
    for path in paths:
        pairs = [(Path(volume, path.relative_to("/")), path)] if volume else []
        for own in (mount for mount in shared if path.is_relative_to(mount.point)):
            inner = own.source / path.relative_to(own.point)
            for other in (mount for mount in shared if mount.device == own.device and mount != own):
                if inner.is_relative_to(other.source):
                    pairs.append((other.point / inner.relative_to(other.source), path))
                elif other.source.is_relative_to(inner):
                    pairs.append((other.point, path / other.source.relative_to(inner)))
        yield from (alias for alias, original in pairs if _is_same(alias, original))


def identity(path: Path) -> tuple[int, int] | None:
    """What a file shares with its hard links, if it has any."""
    with suppress(OSError, ValueError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
            return status.st_dev, status.st_ino
    return None


def _names_like(name: str, folder: Path) -> list[str]:
    try:
        wanted = folded(name)
        return [each for each in os.listdir(folder) if folded(each) == wanted]
    except OSError:  # We may pass through a folder that we may not list.
        return [name] if os.path.lexists(folder / name) else []


def _is_same(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return False


class Mount(NamedTuple):
    device: str
    source: Path  # Within its file system.
    point: Path
    kind: str


def mounts() -> list[Mount]:
    """The mounted file systems. The list is empty on a system with no /proc."""
    with suppress(OSError):
        return _parse_mounts(Path("/proc/self/mountinfo").read_bytes())
    return []


@lru_cache(maxsize=1)
def _parse_mounts(table: bytes) -> list[Mount]:
    rows = (line.split() for line in table.splitlines())
    return [
        Mount(row[2].decode(), _path(row[3]), _path(row[4]), row[row.index(b"-") + 1].decode())
        for row in rows
    ]


def mounted_file_systems() -> dict[Path, str]:
    return {mount.point: mount.kind for mount in mounts()}


def _path(field: bytes) -> Path:
    return Path(os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), field)))


@dataclass(frozen=True)
class Stamp:
    """Take it before the files are read: a change in between then counts as one."""

    states: dict[Path, object]

    @classmethod
    def of(cls, paths: Iterable[Path]) -> Self:
        return cls({path: _state(path) for path in paths})

    def holds(self) -> bool:
        return all(_state(path) == state for path, state in self.states.items())

    def __or__(self, other: "Stamp") -> "Stamp":
        return Stamp(self.states | other.states)


def _state(path: Path) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
