"""What we know of each language's tools: where they are installed, what they build, their tests.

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
    # Variables with which a tool takes a copy for the project. "{copy}" is the copy's root.
    in_a_copy: Mapping[str, str] = field(default_factory=dict)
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
    # For the names of files, the code in them that skips a test or can tell that it is under one.
    test_switches: Mapping[str, str] = field(default_factory=dict)
    inline_tests: Mapping[str, str] = field(default_factory=dict)  # Where a file's tests begin.

    # What commands need outside the project. These are plain paths, and each may begin with ~ or
    # with a variable of `homes`. List a cache itself, never the folder above it with its tokens.
    homes: Mapping[str, str] = field(default_factory=dict)  # Variables, each with its default.
    variables: tuple[str, ...] = ()  # Globs for the further variables that commands get.
    toolchains: tuple[str, ...] = ()  # Installations, environments and package caches.
    downloads: tuple[str, ...] = ()  # Globs for a file that marks its folder as a program's.
    settings: tuple[str, ...] = ()  # Files that are readable, unless a credential escapes masking.
    inner_settings: tuple[
        str, ...
    ] = ()  # Globs in an installation. Hidden if they have a credential.
    installations: tuple[str, ...] = ()  # Globs for the installations that a manager keeps.
    installation_markers: tuple[str, ...] = ()  # A folder with one of these is needed whole.
    programs: tuple[str, ...] = ()  # Commands with which `doctor` sees that the tools start.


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
        "VIRTUAL_ENV": "",  # Its bin is on PATH, which brings in the rest of it.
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
    launchers=("npm|pnpm|yarn|bun|--run",),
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
    downloads=(  # Logged-in browser profiles lie beside these, with no such marker.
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
        # Without these a Nix shell's compiler ignores the flags above, and finds no header.
        *("NIX_CC_WRAPPER_TARGET_*", "NIX_BINTOOLS_WRAPPER_TARGET_*"),
        "NIX_PKG_CONFIG_WRAPPER_TARGET_*",
    ),
    toolchains=("/nix/store", "/run/current-system/sw"),
    settings=("/etc/nix/nix.conf",),
)
ECOSYSTEMS = (GENERAL, PYTHON, NODE, RUST, GO, JVM, C, NIX)


def _all(of: Callable[[Ecosystem], Iterable[str]]) -> tuple[str, ...]:
    return tuple(entry for ecosystem in ECOSYSTEMS for entry in of(ecosystem))


def any_of(of: Callable[[Ecosystem], Iterable[str]]) -> str:
    """One regular expression for the entries that all ecosystems have in a field."""
    return f"(?:{'|'.join(_all(of))})"


PACKAGE_FOLDERS = _all(lambda each: each.package_folders)
PROGRAM_FOLDERS = _all(lambda each: each.program_folders)
HOMES = {name: default for each in ECOSYSTEMS for name, default in each.homes.items()}
VARIABLES = (*HOMES, *_all(lambda each: each.variables))
TOOLCHAINS = _all(lambda each: each.toolchains)
DOWNLOADS = _all(lambda each: each.downloads)
SETTINGS = _all(lambda each: each.settings)
INNER_SETTINGS = _all(lambda each: each.inner_settings)
INSTALLATIONS = _all(lambda each: each.installations)
INSTALLATION_MARKERS = _all(lambda each: each.installation_markers)
PROGRAMS = _all(lambda each: each.programs)
OFFLINE = {name: value for each in ECOSYSTEMS for name, value in each.offline.items()}
NO_INSTALL = {name: value for each in ECOSYSTEMS for name, value in each.no_install.items()}
IN_A_COPY = {name: value for each in ECOSYSTEMS for name, value in each.in_a_copy.items()}
TEST_BLOCKS = {name: opening for each in ECOSYSTEMS for name, opening in each.test_blocks.items()}
LAUNCHER_BLOCKS = {n: opening for each in ECOSYSTEMS for n, opening in each.launcher_blocks.items()}
LAUNCHER = re.compile(rf"(?<![\w-]){any_of(lambda each: each.launchers)}(?![\w-])")
MANIFEST = re.compile(any_of(lambda each: each.manifests))
COMPILED = re.compile(any_of(lambda each: each.compiled))
INTERPRETER = re.compile(any_of(lambda each: each.interpreters))
TEST_SETTINGS = re.compile(any_of(lambda each: each.test_settings))
TEST_SWITCHES = {name: code for each in ECOSYSTEMS for name, code in each.test_switches.items()}
INLINE_TESTS = {name: start for each in ECOSYSTEMS for name, start in each.inline_tests.items()}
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
