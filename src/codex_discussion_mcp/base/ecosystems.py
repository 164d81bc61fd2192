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
    # Variables that keep a runner from installing the project anew, and the files that call for it.
    no_install: Mapping[str, str] = field(default_factory=dict)
    manifests: tuple[str, ...] = ()
    compiled: tuple[str, ...] = ()  # Built files that a test may load without building them.
    interpreters: tuple[str, ...] = ()  # Words of a command after which a file is run.
    # A fix may edit none of the following, so list only what is unmistakable.
    test_folders: tuple[str, ...] = ()  # From the root, with their whole content.
    test_files: tuple[str, ...] = ()
    test_settings: tuple[str, ...] = ()  # Files that say only how tests are run.
    # For a file that has more, the line that opens a block of tests or of their settings.
    test_blocks: Mapping[str, str] = field(default_factory=dict)
    # Programs that only start a test runner, and as above, their own blocks. "" is a whole file.
    launchers: tuple[str, ...] = ()
    launcher_blocks: Mapping[str, str] = field(default_factory=dict)
    test_switches: tuple[str, ...] = ()  # Code that skips a test, or that can tell it is under one.


GENERAL = Ecosystem(
    markers=(r"CACHEDIR\.TAG",),
    caches=(r"\.\w+_cache",),
    build_output=(r"_?build|dist|out|lib|obj|bin|coverage|\.(.*cache|build)",),
    leftovers=(r"\.\w*cache|.*\.(orig|rej)",),
    lock_files=(
        r"(flake|mix|pubspec|Podfile|Gemfile|composer)\.lock",
        r"Package\.resolved|packages\.lock\.json|\.terraform\.lock\.hcl",
    ),
    interpreters=(r"(ba|da|z|k)?sh|source|env|exec|run|ruby|perl|php",),
    test_folders=(r"(.*/)?(tests|testdata)/.*", r"test/.*", r"(.*/)?test/.*(?<!\.py)"),
    test_files=(r"tests?([_-].*)?\.(ba)?sh|.*[_-]test\.sh|.*\.(bats|t|snap)|.*_(spec|test)\.rb",),
    test_settings=(r"\.rspec|phpunit\.xml.*",),
    launchers=(r"g?make|just|(ba|da|z|k)?sh",),
    launcher_blocks={r"(GNU)?[Mm]akefile|[Jj]ustfile": r"(test|check)[\w-]* *:(?!=)"},
)
PYTHON = Ecosystem(
    package_folders=("site-packages", "__pycache__"),
    markers=(r"pyvenv\.cfg", "conda-meta/history"),
    build_output=(r"__pycache__|htmlcov|\.(tox|nox|hypothesis|coverage)|.*\.py[co]",),
    leftovers=(r"\.hypothesis|\.coverage|htmlcov|\.?venv|.*\.(egg-info|py[co])",),
    lock_files=(r"(uv|poetry|pdm|pixi|Pipfile)\.lock|pylock(\.\w+)?\.toml",),
    program_folders=(".venv/bin", "venv/bin"),
    offline={"UV_OFFLINE": "1"},
    no_install={"UV_NO_SYNC": "1"},
    manifests=(r"pyproject\.toml|setup\.(py|cfg)",),
    interpreters=(r"(python|pypy)[\d.]*",),
    test_files=(r"(test_.*|.*_test|tests)\.py",),
    test_settings=(r"(conftest|(site|user)customize)\.py|\.?pytest\.(ini|toml)",),
    test_blocks={r"pyproject\.toml|setup\.cfg|tox\.ini": r"\[(tool[.:])?pytest"},
    launchers=("tox|nox|hatch",),
    launcher_blocks={
        r"tox\.(ini|toml)|noxfile\.py": "",
        r"pyproject\.toml": r"\[tool\.(tox|hatch\.envs\.[\w-]*test)",
    },
    test_switches=(
        r"\b(pytest|mark)\.(skip|xfail|exit)|\b[sS]kipTest\b|unittest\.skip",
        r"PYTEST_CURRENT_TEST|doctest: *\+SKIP",
    ),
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
    compiled=(r".*\.(node|wasm)|dist|lib",),
    interpreters=("node|deno|bun|tsx|ts-node",),
    test_folders=(r"(.*/)?__(tests|mocks|snapshots)__/.*",),
    test_files=(r"(test|.*\.(test|spec))\.[cm]?[jt]sx?",),
    test_settings=(r"(jest|vitest|karma|playwright|cypress|ava)\.(conf|setup|work).*|\.mocharc.*",),
    test_blocks={
        r"package\.json": r'"(jest|mocha|ava)" *: *\{',
        r"vite\.config\.\w+|deno\.jsonc?": r'"?test"? *:',
    },
    launchers=("npm|pnpm|yarn|bun|--run",),
    launcher_blocks={r"package\.json": r'"(pre|post)?test(:.*?)?" *:'},
    test_switches=(r"\b(it|test|describe)\.(skip|only|todo)\(|JEST_WORKER_ID",),
)
RUST = Ecosystem(
    build_output=("target",),
    lock_files=(r"Cargo\.lock",),
    offline={"CARGO_NET_OFFLINE": "true"},
    test_settings=(r"nextest\.toml",),
    test_blocks={
        r".*\.rs": r"mod tests? *[{;]|#\[(cfg\(test\)|(\w+::)?test\b|ignore|should_panic)",
        r"Cargo\.toml": r"\[\[test\]\]|(test|doctest|autotests|harness) *=",
    },
    test_switches=(r"cfg!\(test\)|cfg\(not\(test\)\)",),
)
GO = Ecosystem(
    lock_files=(r"go(\.work)?\.sum",),
    test_files=(r".*_test\.go",),
    test_switches=(r"\bt\.Skip(f|Now)?\(",),
)
JVM = Ecosystem(
    build_output=(r"\.gradle|.*\.class",),
    leftovers=(r".*\.class",),
    lock_files=(r"gradle\.lockfile",),
    compiled=(r".*\.jar",),
    test_files=(r".*[a-z]Tests?\.(java|kt|scala|cs)",),
    test_blocks={
        r"build\.gradle(\.kts)?": r"(tasks\.)?test\b",
        r"pom\.xml": r"<(skipTests|maven\.test\.\w+|testFailureIgnore)",
    },
)
C = Ecosystem(
    build_output=(r"cmake-build-.*|.*\.(o|obj|a)",),
    leftovers=(r".*\.o",),
    compiled=(r".*\.(so|dylib|a)|_?build",),
    test_files=(r"(tests?|test_.*|.*_(unit)?test)\.(c|cc|cpp)",),
    test_blocks={r"CMakeLists\.txt": r"(add_test|set_tests_properties) *\("},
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
NO_INSTALL = {name: value for each in ECOSYSTEMS for name, value in each.no_install.items()}
TEST_BLOCKS = {name: opening for each in ECOSYSTEMS for name, opening in each.test_blocks.items()}
LAUNCHER_BLOCKS = {n: opening for each in ECOSYSTEMS for n, opening in each.launcher_blocks.items()}
LAUNCHER = re.compile(rf"(?<![\w-]){any_of(lambda each: each.launchers)}(?![\w-])")
MANIFEST = re.compile(any_of(lambda each: each.manifests))
COMPILED = re.compile(any_of(lambda each: each.compiled))
INTERPRETER = re.compile(any_of(lambda each: each.interpreters))
TEST_SETTINGS = re.compile(any_of(lambda each: each.test_settings))
TEST_SWITCH = re.compile(any_of(lambda each: each.test_switches))
BUILD_OUTPUT = re.compile(any_of(lambda each: each.build_output))
LEFTOVER = re.compile(any_of(lambda each: each.leftovers))
GENERATED_FILE = re.compile(any_of(lambda each: each.lock_files + each.bundles))
# These take a whole path. In the last two, the first group is the folder.
TEST_PATH = re.compile(
    f"{any_of(lambda each: each.test_folders)}|(.*/)?{any_of(lambda each: each.test_files)}"
)
IN_DEPENDENCY_FOLDER = re.compile(
    rf"((?:.*?/)??{any_of(lambda each: each.package_folders + each.caches)})/", re.DOTALL
)
DEPENDENCY_MARKER = re.compile(rf"(.*)/{any_of(lambda each: each.markers)}", re.DOTALL)
