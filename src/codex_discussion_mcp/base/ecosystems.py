"""What we know of each language's tools: where they keep packages and builds, and their tests.

To teach the server a new one, add an entry to ECOSYSTEMS. Unless a comment says otherwise, each
string is a regular expression for one name in a path.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Ecosystem:
    package_folders: tuple[str, ...] = ()  # Plain names of folders with other people's code.
    markers: tuple[str, ...] = ()  # Files that mark their folder as an environment or a cache.
    caches: tuple[str, ...] = ()
    build_output: tuple[str, ...] = ()  # Counts only where git ignores it.
    leftovers: tuple[str, ...] = ()  # What a test run leaves behind, and no patch should have.
    lock_files: tuple[str, ...] = ()
    bundles: tuple[str, ...] = ()  # Built files that projects commit.
    program_folders: tuple[str, ...] = ()  # Plain paths, which an activated shell has on PATH.
    offline: Mapping[str, str] = field(default_factory=dict)  # Variables that prevent downloads.


GENERAL = Ecosystem(
    markers=(r"CACHEDIR\.TAG",),
    caches=(r"\.\w+_cache",),
    build_output=(r"_?build|dist|out|lib|obj|bin|coverage|\.(.*cache|build)",),
    leftovers=(r"\.\w*cache|.*\.(orig|rej)",),
    lock_files=(
        r"(flake|mix|pubspec|Podfile|Gemfile|composer)\.lock",
        r"Package\.resolved|packages\.lock\.json|\.terraform\.lock\.hcl",
    ),
)
PYTHON = Ecosystem(
    package_folders=("site-packages", "__pycache__"),
    markers=(r"pyvenv\.cfg", "conda-meta/history"),
    build_output=(r"__pycache__|htmlcov|\.(tox|nox|hypothesis|coverage)|.*\.py[co]",),
    leftovers=(r"\.hypothesis|\.coverage|htmlcov|\.?venv|.*\.(egg-info|py[co])",),
    lock_files=(r"(uv|poetry|pdm|pixi|Pipfile)\.lock|pylock(\.\w+)?\.toml",),
    program_folders=(".venv/bin", "venv/bin"),
    offline={"UV_NO_SYNC": "1", "UV_OFFLINE": "1"},
)
NODE = Ecosystem(
    package_folders=("node_modules",),
    build_output=(r"esm|cjs|\.(next|nuxt|svelte-kit|turbo)|.*\.tsbuildinfo",),
    leftovers=(r"node_modules|.*\.tsbuildinfo",),
    lock_files=(
        r"(package-lock|npm-shrinkwrap)\.json|pnpm-lock\.yaml|bun\.lockb?|(yarn|deno)\.lock",
    ),
    bundles=(r".*[.-]min\.([cm]?js|css)", r".*\.([cm]?[jt]s|css)\.map"),
    program_folders=("node_modules/.bin",),
    offline={"npm_config_offline": "true", "npm_config_update_notifier": "false"},
)
RUST = Ecosystem(
    build_output=("target",),
    lock_files=(r"Cargo\.lock",),
    offline={"CARGO_NET_OFFLINE": "true"},
)
GO = Ecosystem(
    lock_files=(r"go(\.work)?\.sum",),
)
JVM = Ecosystem(
    build_output=(r"\.gradle|.*\.class",),
    leftovers=(r".*\.class",),
    lock_files=(r"gradle\.lockfile",),
)
C = Ecosystem(
    build_output=(r"cmake-build-.*|.*\.(o|obj|a)",),
    leftovers=(r".*\.o",),
)
ECOSYSTEMS = (GENERAL, PYTHON, NODE, RUST, GO, JVM, C)


def _all(of: Callable[[Ecosystem], Iterable[str]]) -> tuple[str, ...]:
    return tuple(entry for ecosystem in ECOSYSTEMS for entry in of(ecosystem))


def any_of(of: Callable[[Ecosystem], Iterable[str]]) -> str:
    """One regular expression for the entries that all ecosystems have in a field."""
    return f"(?:{'|'.join(_all(of))})"


PACKAGE_FOLDERS = _all(lambda each: each.package_folders)
PROGRAM_FOLDERS = _all(lambda each: each.program_folders)
OFFLINE = {name: value for each in ECOSYSTEMS for name, value in each.offline.items()}
BUILD_OUTPUT = re.compile(any_of(lambda each: each.build_output))
LEFTOVER = re.compile(any_of(lambda each: each.leftovers))
GENERATED_FILE = re.compile(any_of(lambda each: each.lock_files + each.bundles))
# These two take a whole path, and their first group is the folder.
IN_DEPENDENCY_FOLDER = re.compile(
    rf"((?:.*?/)??{any_of(lambda each: each.package_folders + each.caches)})/", re.DOTALL
)
DEPENDENCY_MARKER = re.compile(rf"(.*)/{any_of(lambda each: each.markers)}", re.DOTALL)
