"""Facts about each language's tools: where they are installed, what they build, how they test.

To support another language, add an `Ecosystem` to ECOSYSTEMS. Other modules use the constants at
the end of this file, which combine all ecosystems.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Ecosystem:
    """The files, folders and environment variables that belong to one language's tools.

    Unless a comment says otherwise, each string is a regular expression for one name in a path.
    """

    package_folders: tuple[str, ...] = ()  # Plain names of folders with installed packages.
    markers: tuple[str, ...] = ()  # Files that mark their folder as an environment or a cache.
    caches: tuple[str, ...] = ()
    build_output: tuple[str, ...] = ()  # A match counts only if git ignores it too.
    leftovers: tuple[str, ...] = ()  # Files that a test run leaves behind, and patches leave out.
    lock_files: tuple[str, ...] = ()
    bundles: tuple[str, ...] = ()  # Built files that projects commit.
    # Plain paths in the project that an activated environment puts on PATH.
    program_folders: tuple[str, ...] = ()
    offline: Mapping[str, str] = field(default_factory=dict)  # Variables that prevent downloads.
    # Variables that keep a tool from reinstalling the project before it runs a command.
    no_install: Mapping[str, str] = field(default_factory=dict)
    manifests: tuple[str, ...] = ()  # If one of these files has changed, `no_install` is not set.
    # Variables that make a tool work in a copy of the project. "{copy}" stands for the copy's root.
    in_a_copy: Mapping[str, str] = field(default_factory=dict)
    compiled: tuple[str, ...] = ()  # Built files that a test may load without rebuilding them.
    interpreters: tuple[str, ...] = ()  # Words of a shell command that are followed by a script.

    # The next fields recognise tests. A fix that the model offers as proof of a bug may not edit
    # anything that they match, so list only what is unmistakable.
    test_folders: tuple[str, ...] = ()  # Each matches the whole path of a file in such a folder.
    test_files: tuple[str, ...] = ()
    test_settings: tuple[str, ...] = ()  # Files that only configure how tests are run.
    # For files that also have other content: the file's name, and the line that opens a block of
    # tests or of test settings.
    test_blocks: Mapping[str, str] = field(default_factory=dict)
    launchers: tuple[str, ...] = ()  # Programs that only start a test runner, such as make.
    # Like `test_blocks`, for the launchers' own settings. An opening of "" means the whole file.
    launcher_blocks: Mapping[str, str] = field(default_factory=dict)
    # A file's name, and the code in such a file that skips a test or detects a test run.
    test_switches: Mapping[str, str] = field(default_factory=dict)
    # A source file's name, and the code with which the tests inside such a file begin.
    inline_tests: Mapping[str, str] = field(default_factory=dict)

    # The remaining fields say what sandboxed commands need from outside the project. They are not
    # regular expressions. A path may begin with ~ or with a variable of `homes`. List a cache
    # itself, and never its parent folder, which may hold tokens.

    # Variables that name a tool's folder, each with its default path, or "" if it has none.
    homes: Mapping[str, str] = field(default_factory=dict)
    variables: tuple[str, ...] = ()  # Globs for the names of other variables that commands get.
    toolchains: tuple[str, ...] = ()  # Installations, environments and package caches.
    # Globs for marker files. A folder with such a file holds a downloaded program, and is readable.
    downloads: tuple[str, ...] = ()
    # Config files. Each is readable, unless it has a credential that we cannot mask in output.
    settings: tuple[str, ...] = ()
    # Globs for config files inside an installation. Each is hidden if it has a credential.
    inner_settings: tuple[str, ...] = ()
    # Globs for the installations of a version manager, which are searched for `inner_settings`.
    installations: tuple[str, ...] = ()
    # If the parent of a `bin` folder has one of these files, commands may read all of that parent.
    installation_markers: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()  # Commands that `doctor` runs to check that the tools start.


GENERAL = Ecosystem(
    markers=(r"CACHEDIR\.TAG",),
    caches=(r"\.\w+_cache",),
    build_output=(r"_?build|dist|out|lib|obj|bin|coverage|\.(.*cache|build)",),
    leftovers=(r"\.\w*cache|.*\.(orig|rej)",),
    lock_files=(
        r"(flake|mix|pubspec|Podfile|Gemfile|composer)\.lock",
        r"Package\.resolved|packages\.lock\.json|\.terraform\.lock\.hcl",
    ),
    in_a_copy={"MISE_TRUSTED_CONFIG_PATHS": "{copy}"},
    interpreters=(r"(ba|da|z|k)?sh|source|env|exec|run|ruby|perl|php",),
    test_folders=(r"(.*/)?(tests|testdata)/.*", r"test/.*", r"(.*/)?test/.*(?<!\.py)"),
    test_files=(
        r"tests?([_-].*)?\.(ba)?sh|.*[_-]test\.sh|.*\.(bats|t|snap)",
        r".*_(spec|test)\.(rb|lua|exs|dart)|.*[a-z]Tests?\.(php|swift)",
    ),
    test_settings=(r"\.rspec|phpunit\.xml.*",),
    test_switches={
        r".*_(spec|test)\.rb": r"(?m)^ *+(x(it|describe|context)|skip|pending)\b(?! *=)"
    },
    launchers=(r"g?make|just|(ba|da|z|k)?sh",),
    launcher_blocks={r"(GNU)?[Mm]akefile|[Jj]ustfile": r"(test|check)[\w-]* *:(?!=)"},
    homes={
        "XDG_CACHE_HOME": "~/.cache",
        "XDG_CONFIG_HOME": "~/.config",
        "XDG_DATA_HOME": "~/.local/share",
        "ASDF_DIR": "~/.asdf",
        "ASDF_DATA_DIR": "~/.asdf",
        "MISE_DATA_DIR": "$XDG_DATA_HOME/mise",
        "RBENV_ROOT": "~/.rbenv",
        "GEM_HOME": "~/.gem/ruby",
        "GEM_PATH": "$XDG_DATA_HOME/gem/ruby",
        "DOTNET_ROOT": "~/.dotnet",
        "GIT_EXEC_PATH": "",
    },
    variables=(
        *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TZ", "TMPDIR", "XDG_DATA_DIRS"),
        *("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_COLLATE", "LC_MESSAGES"),
        "GIT_CONFIG_GLOBAL",
    ),
    toolchains=(
        *("$ASDF_DIR", "$ASDF_DATA_DIR", "~/.tool-versions", "$GIT_EXEC_PATH"),
        *("$MISE_DATA_DIR", "~/.local/state/mise", "~/.local/lib"),
        *("$RBENV_ROOT", "$GEM_HOME", "$GEM_PATH", "~/.nuget/packages"),
        *(f"$DOTNET_ROOT/{part}" for part in ("dotnet", "host", "sdk", "shared", "packs")),
        *("$XDG_CONFIG_HOME/git/ignore", "$XDG_CONFIG_HOME/git/attributes"),
    ),
    settings=("$XDG_CONFIG_HOME/mise/config.toml", "/etc/environment"),
    programs=("git --version", "make --version", "ruby --version"),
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
    in_a_copy={"PDM_IGNORE_SAVED_PYTHON": "1", "PDM_CHECK_UPDATE": "0"},
    interpreters=(r"(python|pypy)[\d.]*",),
    test_files=(r"(test_.*|.*_test|tests)\.py",),
    test_settings=(r"(conftest|(site|user)customize)\.py|\.?pytest\.(ini|toml)",),
    test_blocks={r"pyproject\.toml|setup\.cfg|tox\.ini": r"\[(tool[.:])?pytest"},
    launchers=("tox|nox|hatch",),
    launcher_blocks={
        r"tox\.(ini|toml)|noxfile\.py": "",
        r"pyproject\.toml": r"\[tool\.(tox|hatch\.envs\.[\w-]*test)",
    },
    test_switches={
        r".*\.(pyi?|rst|md|txt)": r"\b(pytest|mark)\.(skip|xfail|exit)|\b[sS]kipTest\b"
        r"|@(skip|expectedF)|__test__ *= *False"
        r"|unittest\.(skip|expectedF)|PYTEST_CURRENT_TEST|doctest: *\+SKIP"
    },
    homes={
        "VIRTUAL_ENV": "",  # Not in `toolchains`, because it is found through its `bin` on PATH.
        "CONDA_PREFIX": "",
        "MAMBA_ROOT_PREFIX": "~/micromamba",
        "PYENV_ROOT": "~/.pyenv",
        "WORKON_HOME": "~/.virtualenvs",
        "UV_PROJECT_ENVIRONMENT": "",
        "UV_CACHE_DIR": "$XDG_CACHE_HOME/uv",
        "UV_PYTHON_INSTALL_DIR": "$XDG_DATA_HOME/uv/python",
        "POETRY_VIRTUALENVS_PATH": "$XDG_CACHE_HOME/pypoetry/virtualenvs",
    },
    variables=("PYENV_VERSION", "PYTHONPATH"),
    toolchains=(
        *("$PYENV_ROOT", "$UV_CACHE_DIR", "$UV_PYTHON_INSTALL_DIR", "$XDG_DATA_HOME/uv/tools"),
        "$UV_PROJECT_ENVIRONMENT",
        *("$POETRY_VIRTUALENVS_PATH", "$XDG_DATA_HOME/pypoetry/venv", "$XDG_DATA_HOME/pipx"),
        *("$WORKON_HOME", "$XDG_DATA_HOME/virtualenvs", "$XDG_DATA_HOME/hatch", "~/.local/pipx"),
        *("$CONDA_PREFIX", "$MAMBA_ROOT_PREFIX", "~/.conda/envs", "~/.conda/environments.txt"),
        *("~/miniconda3", "~/anaconda3", "~/miniforge3", "~/mambaforge", "~/.pixi/envs"),
        *("~/Library/Caches/pypoetry/virtualenvs", "~/Library/Application Support/pypoetry/venv"),
        *("~/Library/Application Support/hatch/env", "~/Library/Python"),
    ),
    settings=(
        *("$XDG_CONFIG_HOME/pypoetry/config.toml", "/etc/pip.conf", "/etc/uv/uv.toml"),
        "~/Library/Application Support/pypoetry/config.toml",
    ),
    inner_settings=(
        *(".condarc", "conda-meta/state", "etc/conda/activate.d/*"),
        *("pip.conf", "bin/activate", "bin/postactivate", "postactivate"),
    ),
    installations=(
        *("~/*conda3/envs/*", "~/*forge*/envs/*", "~/.conda/envs/*", "$MAMBA_ROOT_PREFIX/envs/*"),
        *("$WORKON_HOME/*", "$XDG_DATA_HOME/virtualenvs/*", "$POETRY_VIRTUALENVS_PATH/*"),
        "$PYENV_ROOT/versions/*/envs/*",
    ),
    installation_markers=("conda-meta/history",),
    programs=("python3 --version", "uv --version", "poetry --version", "conda --version"),
)
_DENO_CACHES = ("$DENO_DIR", "~/Library/Caches/deno")
NODE = Ecosystem(
    package_folders=("node_modules",),
    build_output=(r"esm|cjs|\.(next|nuxt|svelte-kit|turbo)|.*\.tsbuildinfo",),
    leftovers=(r"node_modules|.*\.tsbuildinfo",),
    lock_files=(
        r"(package-lock|npm-shrinkwrap)\.json|pnpm-lock\.yaml|bun\.lockb?|(yarn|deno)\.lock",
    ),
    bundles=(r".*\.min\.([cm]?js|css)", r".*\.([cm]?[jt]s|css)\.map"),
    program_folders=("node_modules/.bin",),
    offline={"npm_config_offline": "true", "npm_config_update_notifier": "false"},
    no_install={"pnpm_config_verify_deps_before_run": "false"},
    compiled=(r".*\.(node|wasm)|dist|lib",),
    interpreters=("node|deno|bun|tsx|ts-node",),
    test_folders=(r"(.*/)?__(tests|mocks|snapshots)__/.*",),
    test_files=(r"(test|.*\.(test|spec))\.[cm]?[jt]sx?",),
    test_settings=(r"(jest|vitest|karma|playwright|cypress|ava)\.(conf|setup|work).*|\.mocharc.*",),
    test_blocks={
        r"package\.json": r'"(jest|mocha|ava)" *: *\{',
        r"vite\.config\.\w+|deno\.jsonc?": r'"?test"? *:',
    },
    launchers=("npm|pnpm|yarn|bun|--run",),  # The last is for `node --run test`.
    launcher_blocks={r"package\.json": r'"(pre|post)?test(:.*?)?" *:'},
    test_switches={
        r".*\.[cm]?[jt]sx?": r"\b(it|test|describe|suite|t|this)"
        r"\.(skip|only|todo|failing|fails)(If)?\((?! *\d)"
        r"|\bx(it|test|describe)\(|\{ *(skip|todo): *(true|['\"])|JEST_WORKER_ID"
    },
    homes={
        "NVM_DIR": "~/.nvm",
        "VOLTA_HOME": "~/.volta",
        "PNPM_HOME": "$XDG_DATA_HOME/pnpm",
        "NODE_PATH": "",
        "DENO_DIR": "$XDG_CACHE_HOME/deno",
    },
    toolchains=(
        *("$NVM_DIR", "$VOLTA_HOME", "$XDG_DATA_HOME/fnm", "$NODE_PATH", "~/.npm/_cacache"),
        *("$PNPM_HOME", "~/.yarn/berry/cache", "~/.bun/install/cache"),
        *("$XDG_CACHE_HOME/node/corepack", "~/Library/pnpm", "~/Library/Application Support/fnm"),
        *(f"{cache}/{part}" for cache in _DENO_CACHES for part in ("remote", "npm", "deps")),
    ),
    # Playwright keeps browsers and logged-in profiles side by side. Only browsers have this marker.
    downloads=(
        "$XDG_CACHE_HOME/ms-playwright/*/INSTALLATION_COMPLETE",
        "~/Library/Caches/ms-playwright/*/INSTALLATION_COMPLETE",
    ),
    settings=("/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc"),
    inner_settings=("etc/npmrc",),
    installations=(
        *("$NVM_DIR/versions/node/*", "$MISE_DATA_DIR/installs/node/*"),
        *("$ASDF_DATA_DIR/installs/nodejs/*", "$XDG_DATA_HOME/fnm/node-versions/*/installation"),
    ),
    programs=("node --version", "npm --version", "pnpm --version"),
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
    test_switches={r".*\.rs": r"cfg!\(test\)|cfg\(not\(test\)\)|#\[ignore"},
    inline_tests={r".*\.rs": r"#\[cfg\(test\)\]\s+(mod \w+ *\{|static|const)|#\[test\]"},
    homes={"CARGO_HOME": "~/.cargo", "RUSTUP_HOME": "~/.rustup"},
    variables=("RUSTUP_TOOLCHAIN", "RUSTFLAGS"),
    toolchains=("$RUSTUP_HOME", "$CARGO_HOME/bin", "$CARGO_HOME/registry", "$CARGO_HOME/git"),
    settings=("$CARGO_HOME/config.toml", "$CARGO_HOME/config"),
    programs=("cargo --version",),
)
GO = Ecosystem(
    lock_files=(r"go(\.work)?\.sum",),
    test_files=(r".*_test\.go",),
    test_switches={r".*\.go": r"\bt\.Skip(f|Now)?\(|//go:build ignore"},
    homes={"GOROOT": "", "GOPATH": "~/go", "GOMODCACHE": "$GOPATH/pkg/mod"},
    variables=(
        "GOFLAGS",
        "GOTOOLCHAIN",
        "GOEXPERIMENT",
        "CGO_ENABLED",
        "CGO_CFLAGS",
        "CGO_LDFLAGS",
    ),
    toolchains=("$GOROOT", "$GOMODCACHE", "$XDG_CACHE_HOME/go-build"),
    settings=("$XDG_CONFIG_HOME/go/env", "~/Library/Application Support/go/env"),
    installation_markers=("pkg/tool",),
    programs=("go version",),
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
    test_switches={r".*\.(java|kt)": r"@(Disabled|Ignore)\b"},
    homes={"JAVA_HOME": "", "GRADLE_USER_HOME": "~/.gradle"},
    toolchains=(
        *("$JAVA_HOME", "~/.sdkman", "~/.jdks", "~/Library/Java/JavaVirtualMachines"),
        *("~/.m2/repository", "~/.m2/wrapper", "$GRADLE_USER_HOME/wrapper"),
        *("$GRADLE_USER_HOME/caches/modules-2", "$GRADLE_USER_HOME/jdks"),
    ),
    settings=("/etc/maven/settings.xml",),
    inner_settings=("conf/settings.xml",),
    installations=("~/.sdkman/candidates/maven/*",),
    installation_markers=("lib/jrt-fs.jar", "bin/m2.conf"),
    programs=("java -version", "mvn --version"),
)
C = Ecosystem(
    build_output=(r"cmake-build-.*|.*\.(o|obj|a)",),
    leftovers=(r".*\.o",),
    compiled=(r".*\.(so|dylib|a)|_?build",),
    test_files=(r"(tests?|test_.*|.*_(unit)?test)\.(c|cc|cpp)",),
    test_blocks={r"CMakeLists\.txt": r"(add_test|set_tests_properties) *\("},
    homes=dict.fromkeys(
        ["CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "SDKROOT", "DEVELOPER_DIR"],
        "",
    ),
    variables=("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"),
    toolchains=(
        *("$CPATH", "$LIBRARY_PATH", "$LD_LIBRARY_PATH", "$PKG_CONFIG_PATH"),
        *("$SDKROOT", "$DEVELOPER_DIR"),
    ),
    programs=("cc --version", "cmake --version"),
)

NIX = Ecosystem(
    variables=(
        *("LOCALE_ARCHIVE", "NIX_LD", "NIX_LD_LIBRARY_PATH", "NIX_CFLAGS_COMPILE", "NIX_LDFLAGS"),
        # Without these variables, a Nix shell's compiler ignores the flags and finds no headers.
        *("NIX_CC_WRAPPER_TARGET_*", "NIX_BINTOOLS_WRAPPER_TARGET_*"),
        "NIX_PKG_CONFIG_WRAPPER_TARGET_*",
    ),
    toolchains=("/nix/store", "/run/current-system/sw"),
    settings=("/etc/nix/nix.conf",),
)
ECOSYSTEMS = (GENERAL, PYTHON, NODE, RUST, GO, JVM, C, NIX)


def _all(select: Callable[[Ecosystem], Iterable[str]]) -> tuple[str, ...]:
    """Concatenate one field of all ecosystems."""
    entries: list[str] = []
    for ecosystem in ECOSYSTEMS:
        entries += select(ecosystem)
    return tuple(entries)


def _merged(select: Callable[[Ecosystem], Mapping[str, str]]) -> dict[str, str]:
    """Merge one mapping field of all ecosystems."""
    merged: dict[str, str] = {}
    for ecosystem in ECOSYSTEMS:
        merged.update(select(ecosystem))
    return merged


def any_of(select: Callable[[Ecosystem], Iterable[str]]) -> str:
    """Return a regular expression that matches any ecosystem's entry in one field."""
    alternatives = "|".join(_all(select))
    return f"(?:{alternatives})"


# Each constant below combines a field of all ecosystems. `Ecosystem` describes the fields.
PACKAGE_FOLDERS = _all(lambda ecosystem: ecosystem.package_folders)
PROGRAM_FOLDERS = _all(lambda ecosystem: ecosystem.program_folders)
HOMES = _merged(lambda ecosystem: ecosystem.homes)
VARIABLES = (*HOMES, *_all(lambda ecosystem: ecosystem.variables))
TOOLCHAINS = _all(lambda ecosystem: ecosystem.toolchains)
DOWNLOADS = _all(lambda ecosystem: ecosystem.downloads)
SETTINGS = _all(lambda ecosystem: ecosystem.settings)
INNER_SETTINGS = _all(lambda ecosystem: ecosystem.inner_settings)
INSTALLATIONS = _all(lambda ecosystem: ecosystem.installations)
INSTALLATION_MARKERS = _all(lambda ecosystem: ecosystem.installation_markers)
PROGRAMS = _all(lambda ecosystem: ecosystem.programs)
OFFLINE = _merged(lambda ecosystem: ecosystem.offline)
NO_INSTALL = _merged(lambda ecosystem: ecosystem.no_install)
IN_A_COPY = _merged(lambda ecosystem: ecosystem.in_a_copy)
TEST_BLOCKS = _merged(lambda ecosystem: ecosystem.test_blocks)
LAUNCHER_BLOCKS = _merged(lambda ecosystem: ecosystem.launcher_blocks)
TEST_SWITCHES = _merged(lambda ecosystem: ecosystem.test_switches)
INLINE_TESTS = _merged(lambda ecosystem: ecosystem.inline_tests)

# Finds a launcher as a whole word in a command: in "make test", but not in "cmake .".
LAUNCHER = re.compile(rf"(?<![\w-]){any_of(lambda ecosystem: ecosystem.launchers)}(?![\w-])")
MANIFEST = re.compile(any_of(lambda ecosystem: ecosystem.manifests))
COMPILED = re.compile(any_of(lambda ecosystem: ecosystem.compiled))
INTERPRETER = re.compile(any_of(lambda ecosystem: ecosystem.interpreters))
TEST_SETTINGS = re.compile(any_of(lambda ecosystem: ecosystem.test_settings))
BUILD_OUTPUT = re.compile(any_of(lambda ecosystem: ecosystem.build_output))
LEFTOVER = re.compile(any_of(lambda ecosystem: ecosystem.leftovers))
GENERATED_FILE = re.compile(any_of(lambda ecosystem: ecosystem.lock_files + ecosystem.bundles))

_IN_TEST_FOLDER = any_of(lambda ecosystem: ecosystem.test_folders)
_TEST_FILE = any_of(lambda ecosystem: ecosystem.test_files)
_DEPENDENCY_FOLDER = any_of(lambda ecosystem: ecosystem.package_folders + ecosystem.caches)
_MARKER = any_of(lambda ecosystem: ecosystem.markers)
# Matches a whole path from the repository's root, such as "tests/data.json" or "pkg/a_test.go".
TEST_PATH = re.compile(f"{_IN_TEST_FOLDER}|(.*/)?{_TEST_FILE}")
# Captures the outermost dependency folder: "web/node_modules" in "web/node_modules/a/index.js".
IN_DEPENDENCY_FOLDER = re.compile(rf"((?:.*?/)??{_DEPENDENCY_FOLDER})/", re.DOTALL)
# Captures the folder of a marker file: "tools/env" in "tools/env/pyvenv.cfg".
DEPENDENCY_MARKER = re.compile(rf"(.*)/{_MARKER}", re.DOTALL)
