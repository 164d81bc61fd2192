"""Finds what Codex's commands need to read outside the project: programs, caches and skills.

By default, commands cannot read the home folder, where many tools are installed. The well-known
locations of each language's tools are listed in `util/ecosystems.py`. Other installations are found
by following PATH and the symlinks in its folders.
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

MAX_LINKS = 20  # The longest chain of symlinks that is followed.

# What a program in PREFIX/bin may load from PREFIX. The whole of PREFIX is not made readable, since
# it may be one of the user's projects.
_BESIDE_BIN = ("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
# What a program may also load if PREFIX is Homebrew's.
_HOMEBREW = ("Cellar", "opt", "etc/openssl@3", "etc/ca-certificates")


@dataclass(frozen=True)
class Toolchains:
    """The paths that the user's tools need, and the files among them that hold a credential."""

    paths: tuple[Path, ...]  # To be made readable. Symlinks in these paths are not resolved.
    # Files with a credential, which are hidden.
    private_files: frozenset[Path] = frozenset()
    # Settings files whose credentials can all be masked. They stay readable for their tools.
    masked_files: frozenset[Path] = frozenset()


# Every turn needs the toolchains, so the latest result is cached. Its `Stamp` notices changes to
# the listed files and folders, but not a new file deep inside one, so the entry also expires.
_cache: dict[object, tuple[Stamp, Toolchains]] = {}
KEPT_SECONDS = 30


def find_toolchains(variables: Mapping[str, str], skill_folders: list[Path]) -> Toolchains:
    """Return the toolchains for commands that have these environment variables."""
    period = time.monotonic() // KEPT_SECONDS
    key = (period, Path.home(), *variables.items(), *skill_folders)
    if key in _cache:
        stamp, toolchains = _cache[key]
        if stamp.is_unchanged():
            return toolchains
    _cache.clear()
    stamp, toolchains = _search(variables, skill_folders)
    _cache[key] = (stamp, toolchains)
    return toolchains


def _search(variables: Mapping[str, str], skill_folders: list[Path]) -> tuple[Stamp, Toolchains]:
    """Find the toolchains. Also return a stamp that tells when the result is out of date."""
    on_path = [Path(folder) for folder in _absolute_paths_in(variables.get("PATH", ""))]
    known_paths = _expand_all([*ecosystems.TOOLCHAINS, *system().toolchains], variables)
    known_settings = _expand_all(ecosystems.SETTINGS, variables)
    stamp = Stamp.of([*on_path, *known_paths, *known_settings, *skill_folders])

    paths = _grantable(_needed_paths(on_path, known_paths, skill_folders, variables))

    all_settings = known_settings + _settings_in_installations(paths, variables)
    stamp |= Stamp.of(all_settings)
    with_credentials = set(filter(holds_a_credential, all_settings))
    masked = set(filter(can_be_masked, with_credentials & set(known_settings)))
    private = with_credentials - masked
    for folder in _grantable(on_path):  # A folder of scripts on PATH may contain their `.env`.
        for entry in walk(folder, max_depth=1):
            path = Path(entry.path)
            if is_secret_path(str(path)) and path.is_file():
                private.add(path)

    paths |= _grantable(set(known_settings) - private)
    toolchains = Toolchains(
        paths=tuple(sorted(_without_nested(paths))),
        private_files=_real_paths(private),
        masked_files=_real_paths(masked),
    )
    return stamp, toolchains


def _needed_paths(
    on_path: list[Path],
    known_paths: list[Path],
    skill_folders: list[Path],
    variables: Mapping[str, str],
) -> set[Path]:
    """Return the paths that tools, skills and the login shell may need. Some may not exist."""
    needed = {*known_paths, *skill_folders}
    for marker_file in _expand_all(ecosystems.DOWNLOADS, variables):
        needed.add(marker_file.parent)
    for path in known_paths:
        if path.match("*.app/Contents/Developer"):
            needed.add(path.parent)  # Xcode's tools load frameworks from beside their own folder.
    needed.update(_link_targets(skill_folders))
    for folder in on_path:
        needed.add(folder)
        needed.update(_installation_of(folder))
    shell = str(login_shell())
    for path in map(Path, [shell, *_symlink_chain(shell, os.path.realpath)]):
        needed.add(path)
        needed.update(_installation_of(path.parent))

    # A program on PATH may be a symlink into an installation that nothing above has covered.
    existing = filter(os.path.exists, needed)
    covered_prefixes = tuple(f"{path}/" for path in existing if not is_home_or_above(path))
    for target in _link_targets(on_path):
        if is_in_system(target) or f"{target}/".startswith(covered_prefixes):
            continue
        needed.add(target)
        needed.update(_installation_of(target.parent))
    return needed


def _settings_in_installations(paths: set[Path], variables: Mapping[str, str]) -> list[Path]:
    """Return the settings files, such as a virtualenv's pip.conf, inside installations.

    The installations are `paths`, and those of version managers such as nvm and conda.
    """
    installations = set(_expand_all(ecosystems.INSTALLATIONS, variables))
    for path in paths:
        if path.name == "bin":
            installations.add(path.parent)
        else:
            installations.add(path)
    settings: list[Path] = []
    for installation in filter(os.path.isdir, installations):
        for pattern in ecosystems.INNER_SETTINGS:
            settings += installation.glob(pattern)
    return settings


def _real_paths(paths: Iterable[Path]) -> frozenset[Path]:
    return frozenset(Path(os.path.realpath(path)) for path in paths)


def interpreters_of(project: Path, root: Path) -> list[Path]:
    """Return the paths of the Python installations that the project's virtualenvs link to.

    An untrusted branch can point `.venv/bin/python` anywhere, so the target is accepted only if it
    has Python's standard library beside it.
    """
    needed = set()
    for folder in {project, root}:
        for name in ecosystems.PROGRAM_FOLDERS:
            python = str(folder / name / "python")
            for target in map(Path, _symlink_chain(python, os.path.realpath)):
                prefix = target.parent.parent
                if any(prefix.glob("lib/python*/os.py")):
                    needed.update(_installation_of(target.parent))
    return sorted(path for path in _grantable(needed) if root not in path.parents)


def _expand_all(templates: Iterable[str], variables: Mapping[str, str]) -> list[Path]:
    """Expand the variables and globs in paths such as "$NVM_DIR/versions/node/*"."""
    paths: list[Path] = []
    for template in templates:
        fixed, has_wildcard, rest = template.partition("/*")
        for path in map(Path, _expand(fixed, variables)):
            if has_wildcard:
                paths += path.glob(f"*{rest}")
            else:
                paths.append(path)
    return paths


def _expand(template: str, variables: Mapping[str, str]) -> list[str]:
    """Return the absolute paths that "~/.sdkman" or "$CARGO_HOME/bin" stands for.

    A variable may list several folders, as PATH does. If it lists none, its default is used.
    """
    match = re.match(r"\$(\w+)(.*)", template)
    if not match:
        path = os.path.expanduser(template)
        return [path] if os.path.isabs(path) else []
    name, rest = match.groups()
    bases = _absolute_paths_in(variables.get(name, ""))
    if not bases:
        bases = _expand(ecosystems.HOMES[name], variables)
    return [base + rest for base in bases]


def _absolute_paths_in(path_list: str) -> list[str]:
    """Split a value like that of PATH, and drop its relative entries."""
    return [path for path in path_list.split(":") if os.path.isabs(path)]


def _installation_of(folder: Path) -> list[Path]:
    """Return the paths from which the programs in `folder` may load libraries and data."""
    prefix = folder.parent
    package = _package_of(folder)
    if package:
        return [package]
    if folder.name not in ("bin", "condabin"):
        return []
    if prefix in (Path.home(), Path.home() / ".local"):  # These hold the user's own data too.
        return []
    if any(os.path.exists(prefix / marker) for marker in ecosystems.INSTALLATION_MARKERS):
        return [prefix]
    if os.path.isdir(prefix / "Cellar"):
        return [prefix / name for name in (*_BESIDE_BIN, *_HOMEBREW)]
    return [prefix / name for name in _BESIDE_BIN]


def _package_of(folder: Path) -> Path | None:
    """Return the folder with the package that these programs belong to, and its dependencies.

    The result is the outermost folder such as `node_modules`, or else a folder with a package.json.
    The latter must not be in a git checkout, which is taken for one of the user's own projects.
    """
    for ancestor in reversed((folder, *folder.parents)):
        if ancestor.name in ecosystems.PACKAGE_FOLDERS:
            return ancestor
    for candidate in (folder, folder.parent):
        if not os.path.isfile(candidate / "package.json"):
            continue
        if not root_of(candidate) and not is_home_or_above(candidate):
            return candidate
    return None


def _link_targets(folders: Iterable[Path]) -> set[Path]:
    """Return every path that the symlinks in these folders lead to or through."""
    real_path = functools.cache(os.path.realpath)  # /usr/bin alone has hundreds of symlinks.
    targets: set[str] = set()
    for folder in {real_path(str(folder)) for folder in folders}:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink():
                    targets.update(_symlink_chain(entry.path, real_path))
    return set(map(Path, targets))


def _symlink_chain(link: str, real_path: Callable[[str], str]) -> Iterator[str]:
    """Yield a symlink's target, then that target's target, and so on."""
    with suppress(OSError):  # `readlink` fails at the end of the chain.
        for _ in range(MAX_LINKS):
            target = os.readlink(link)
            folder = real_path(os.path.dirname(link))
            link = os.path.normpath(os.path.join(folder, target))
            yield link


def _grantable(paths: Iterable[Path]) -> set[Path]:
    """Return the paths that the sandbox should be told to make readable.

    Missing paths are dropped, as are system folders, which are always readable. The home folder and
    those above it are dropped too, even if PATH names them.
    """
    grantable = set()
    for path in paths:
        if not os.path.exists(path) or is_in_system(path):
            continue
        if not is_home_or_above(path):
            grantable.add(path)
    return grantable


def _without_nested(paths: set[Path]) -> set[Path]:
    """Add the targets of symlinks, and then drop each path that lies inside another."""
    targets = {Path(os.path.realpath(path)) for path in paths}
    return outermost(paths | _grantable(targets))
