"""Finds what commands need outside the project: the user's programs, caches and skills.

`util/ecosystems.py` has the places of each language's tools. The rest follows from PATH.
"""

import functools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.privacy.environment import login_shell
from codex_discussion_mcp.privacy.secrets import can_be_masked, holds_a_credential
from codex_discussion_mcp.privacy.walks import walk
from codex_discussion_mcp.util import ecosystems
from codex_discussion_mcp.util.paths import Stamp, is_home_or_above, outermost
from codex_discussion_mcp.util.secret_names import is_secret_path
from codex_discussion_mcp.util.system import is_in_system, system

MAX_LINKS = 20

# What a program in PREFIX/bin may load. PREFIX itself may be one of the user's projects.
_BESIDE_BIN = ("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_HOMEBREW = ("Cellar", "opt", "etc/openssl@3", "etc/ca-certificates")


@dataclass(frozen=True)
class Toolchains:
    paths: tuple[Path, ...]  # As they are spelled, which may be through a link.
    # Files with a credential. A tool may need its settings, so they are masked where that is safe.
    private_files: frozenset[Path] = frozenset()
    masked_files: frozenset[Path] = frozenset()


# It has one entry, since every turn asks. A stamp cannot see a new file deep inside a toolchain,
# so the entry also expires.
_latest: dict[object, tuple[Stamp, Toolchains]] = {}
KEPT_SECONDS = 30


def find_toolchains(variables: Mapping[str, str], skill_folders: list[Path]) -> Toolchains:
    key = (time.monotonic() // KEPT_SECONDS, Path.home(), *variables.items(), *skill_folders)
    if key not in _latest or not _latest[key][0].holds():
        _latest.clear()
        _latest[key] = _search(variables, skill_folders)
    return _latest[key][1]


def _search(variables: Mapping[str, str], skill_folders: list[Path]) -> tuple[Stamp, Toolchains]:
    on_path = [Path(each) for each in variables.get("PATH", "").split(":") if os.path.isabs(each)]
    listed = _expand_all([*ecosystems.TOOLCHAINS, *system().toolchains], variables)
    settings = _expand_all(ecosystems.SETTINGS, variables)
    listed_settings = set(settings)
    stamp = Stamp.of([*on_path, *listed, *settings, *skill_folders])

    wanted = {*listed, *skill_folders}
    wanted.update(marker.parent for marker in _expand_all(ecosystems.DOWNLOADS, variables))
    # Xcode's tools load frameworks from beside their own folder.
    wanted.update(path.parent for path in listed if path.match("*.app/Contents/Developer"))
    wanted.update(_link_targets(skill_folders))
    for folder in on_path:
        wanted.update([folder, *_installation_of(folder)])
    shell = str(login_shell())
    for path in map(Path, [shell, *_hops(shell, os.path.realpath)]):
        wanted.update([path, *_installation_of(path.parent)])
    existing = filter(os.path.exists, wanted)
    folders = tuple(f"{path}/" for path in existing if not is_home_or_above(path))
    for target in _link_targets(on_path):
        if not (is_in_system(target) or f"{target}/".startswith(folders)):
            wanted.update([target, *_installation_of(target.parent)])
    paths = _grantable(wanted)

    managed = _expand_all(ecosystems.INSTALLATIONS, variables)
    tops = {path.parent if path.name == "bin" else path for path in paths}
    tops.update(managed)
    for top in filter(os.path.isdir, tops):
        settings += [file for pattern in ecosystems.INNER_SETTINGS for file in top.glob(pattern)]
    stamp |= Stamp.of(settings)
    with_credentials = set(filter(holds_a_credential, settings))
    masked = set(filter(can_be_masked, with_credentials & listed_settings))
    private = with_credentials - masked
    for folder in _grantable(on_path):  # A folder of scripts on PATH may have their `.env`.
        beside = (Path(entry.path) for entry in walk(folder, max_depth=1))
        private.update(path for path in beside if is_secret_path(str(path)) and path.is_file())
    paths |= _grantable(listed_settings - private)
    return stamp, Toolchains(tuple(sorted(_without_inner(paths))), _real(private), _real(masked))


def _real(paths: Iterable[Path]) -> frozenset[Path]:
    return frozenset(Path(os.path.realpath(path)) for path in paths)


def interpreters_of(project: Path, root: Path) -> list[Path]:
    """The Python installations on which the project's own virtualenvs rest.

    A branch can aim such a link anywhere, so its target must be a real installation.
    """
    wanted = set()
    for folder in {project, root}:
        for name in ecosystems.PROGRAM_FOLDERS:
            for target in map(Path, _hops(str(folder / name / "python"), os.path.realpath)):
                if any(target.parent.parent.glob("lib/python*/os.py")):
                    wanted.update(_installation_of(target.parent))
    return sorted(path for path in _grantable(wanted) if root not in path.parents)


def _expand_all(templates: Iterable[str], variables: Mapping[str, str]) -> list[Path]:
    paths: list[Path] = []
    for template in templates:
        fixed, has_wildcard, rest = template.partition("/*")
        for path in map(Path, _expand(fixed, variables)):
            paths += path.glob(f"*{rest}") if has_wildcard else [path]
    return paths


def _expand(template: str, variables: Mapping[str, str]) -> list[str]:
    """The absolute paths that an entry of the table stands for. A variable may list several."""
    match = re.match(r"\$(\w+)(.*)", template)
    if not match:
        path = os.path.expanduser(template)
        return [path] if os.path.isabs(path) else []
    name, rest = match.groups()
    bases = [each for each in variables.get(name, "").split(":") if os.path.isabs(each)]
    return [base + rest for base in bases or _expand(ecosystems.HOMES[name], variables)]


def _installation_of(folder: Path) -> list[Path]:
    """What the programs in a folder may load from beside it."""
    prefix = folder.parent
    package = _package_of(folder)
    if package:
        return [package]
    if folder.name not in ("bin", "condabin") or prefix in (Path.home(), Path.home() / ".local"):
        return []
    if any(os.path.exists(prefix / marker) for marker in ecosystems.INSTALLATION_MARKERS):
        return [prefix]
    if os.path.isdir(prefix / "Cellar"):
        return [prefix / name for name in (*_BESIDE_BIN, *_HOMEBREW)]
    return [prefix / name for name in _BESIDE_BIN]


def _package_of(folder: Path) -> Path | None:
    """The whole package that a folder of programs belongs to, with the packages that it loads.

    A checkout is one of the user's own projects, even if a program on PATH links into it.
    """
    for each in reversed((folder, *folder.parents)):
        if each.name in ecosystems.PACKAGE_FOLDERS:
            return each
    for each in (folder, folder.parent):
        if os.path.isfile(each / "package.json") and not (root_of(each) or is_home_or_above(each)):
            return each
    return None


def _link_targets(folders: Iterable[Path]) -> set[Path]:
    """Each path that a link in one of these folders leads through."""
    real_path = functools.cache(os.path.realpath)  # /usr/bin alone has hundreds of links.
    targets: set[str] = set()
    for folder in {real_path(str(folder)) for folder in folders}:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink():
                    targets.update(_hops(entry.path, real_path))
    return set(map(Path, targets))


def _hops(link: str, real_path: Callable[[str], str]) -> Iterator[str]:
    """Each path that a link leads through."""
    with suppress(OSError):  # We have reached one that is no link.
        for _ in range(MAX_LINKS):
            target = os.readlink(link)
            link = os.path.normpath(os.path.join(real_path(os.path.dirname(link)), target))
            yield link


def _grantable(paths: Iterable[Path]) -> set[Path]:
    """Those that exist and need a grant. It is never the home folder, which PATH may name."""
    existing = (path for path in paths if os.path.exists(path) and not is_in_system(path))
    return {path for path in existing if not is_home_or_above(path)}


def _without_inner(paths: set[Path]) -> set[Path]:
    """Leaves out what lies in another, but keeps the target of a link that leads out of it."""
    targets = {Path(os.path.realpath(path)) for path in paths}
    return outermost(paths | _grantable(targets))
