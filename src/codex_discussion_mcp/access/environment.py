"""The variables that Codex's commands get, and the programs that they need."""

import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch, fnmatchcase
from pathlib import Path

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.launch import is_withheld
from codex_discussion_mcp.system import system
from codex_discussion_mcp.wire import is_utf8

_TOOLCHAIN_HOMES = """
    VIRTUAL_ENV CONDA_PREFIX PYENV_ROOT CARGO_HOME RUSTUP_HOME GOROOT GOPATH GOMODCACHE JAVA_HOME
    NVM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR RBENV_ROOT GEM_HOME DOTNET_ROOT SDKROOT
    DEVELOPER_DIR
""".split()  # noqa: SIM905
_NEEDED = """
    PATH HOME USER LOGNAME SHELL LANG LANGUAGE LC_ALL LC_CTYPE LC_COLLATE LC_MESSAGES TZ TMPDIR
    XDG_CONFIG_HOME XDG_CACHE_HOME XDG_DATA_HOME XDG_DATA_DIRS GIT_CONFIG_GLOBAL GIT_EXEC_PATH
    PYENV_VERSION PYTHONPATH RUSTUP_TOOLCHAIN NODE_PATH GEM_PATH CC CXX CPATH LIBRARY_PATH
    LD_LIBRARY_PATH PKG_CONFIG_PATH LOCALE_ARCHIVE NIX_LD NIX_LD_LIBRARY_PATH NIX_CFLAGS_COMPILE
    NIX_LDFLAGS CFLAGS CXXFLAGS CPPFLAGS LDFLAGS RUSTFLAGS CGO_ENABLED CGO_CFLAGS CGO_LDFLAGS
    GOFLAGS GOTOOLCHAIN GOEXPERIMENT
""".split()  # noqa: SIM905
_HOMEBREW = ("Cellar", "opt", "share", "etc/gitconfig", "etc/openssl@3", "etc/ca-certificates")
_TOOLCHAINS = """
    .gitconfig .config/git .cargo .rustup .pyenv .nvm .volta .asdf .rbenv .sdkman .local/share/mise
    .local/share/uv/python .local/share/uv/tools .local/share/pipx .local/share/fnm go/pkg/mod
    .tool-versions .config/mise/config.toml
""".split()  # noqa: SIM905


def is_visible(name: str, config: Config, passed: Iterable[str]) -> bool:
    """Whether commands get this variable, if the user's terminal has it."""
    return _is_wanted(name, passed) and not _is_excluded(name, config)


def command_variables(
    terminal: dict[str, str], config: Config, passed: Sequence[str]
) -> dict[str, str]:
    """The variables for commands. `passed` has the names and globs from `pass_env`."""
    kept = {name: value for name, value in terminal.items() if not _is_excluded(name, config)}
    kept |= (config.shell_environment_policy or {}).get("set") or {}
    variables = {
        name: value
        for name, value in kept.items()
        if _is_wanted(name, passed) and is_utf8(name + value)
    }
    return variables | {"SHLVL": "2"}  # Or bash takes Codex for sshd, and tries to read .bashrc.


def _is_wanted(name: str, passed: Iterable[str]) -> bool:
    is_needed = name in _NEEDED or name in _TOOLCHAIN_HOMES
    return (is_needed or any(fnmatchcase(name, glob) for glob in passed)) and not is_withheld(name)


def _is_excluded(name: str, config: Config) -> bool:
    """Whether the user's own Codex config keeps this variable from commands."""
    policy = config.shell_environment_policy or {}
    globs = list(policy.get("exclude") or [])
    globs += [glob for glob, action in (policy.get("filters") or {}).items() if action == "exclude"]
    return any(fnmatch(name.upper(), glob.upper()) for glob in globs)


def toolchains(variables: dict[str, str]) -> Iterator[Path]:
    """What commands need beyond the system's own folders."""
    home = Path.home()
    yield from (home / name for name in (*_TOOLCHAINS, *system().toolchains))
    named = [variables.get(name, "") for name in _TOOLCHAIN_HOMES]
    for folder in map(Path, filter(os.path.isabs, [*variables.get("PATH", "").split(":"), *named])):
        yield folder
        if folder.name == "bin" and folder.parent not in (home, home / ".local"):
            yield from (folder.parent / name for name in ("lib", "libexec", "pyvenv.cfg"))
            if (folder.parent / "Cellar").is_dir():
                yield from (folder.parent / name for name in _HOMEBREW)
        if folder.match("*.app/Contents/Developer"):
            yield folder.parent  # Xcode's tools load frameworks from there.
