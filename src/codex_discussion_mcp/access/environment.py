"""The variables that Codex's commands get, and the programs that they need."""

import asyncio
import os
import pwd
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatch, fnmatchcase
from pathlib import Path

from codex_discussion_mcp import timing
from codex_discussion_mcp.access.builtin import SHELL_FILES
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.launch import is_withheld
from codex_discussion_mcp.stamps import Stamp
from codex_discussion_mcp.supervisor.program import run_program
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
    NIX_LDFLAGS
""".split()  # noqa: SIM905
_TOOLCHAINS = """
    .gitconfig .config/git .cargo .rustup .pyenv .nvm .volta .asdf .rbenv .sdkman .local/share/mise
    .local/share/uv/python .local/share/uv/tools .local/share/pipx .local/share/fnm go/pkg/mod
""".split()  # noqa: SIM905
_PRINT_VARIABLES = """
    [ -n "$BASH_VERSION" ] && [ -r ~/.bashrc ] && . ~/.bashrc
    [ -n "$ZSH_VERSION" ] && [ -r "${ZDOTDIR:-$HOME}/.zshrc" ] && . "${ZDOTDIR:-$HOME}/.zshrc"
    printf '\\0\\0'; exec env -0
"""


class LoginShell:
    """A host starts us with a bare PATH. The user's shell knows where their toolchains are."""

    def __init__(self) -> None:
        self._known: tuple[Stamp, dict[str, str]] | None = None
        self._asking = asyncio.Lock()

    async def variables(self) -> dict[str, str]:
        async with self._asking:
            if not (self._known and self._known[0].holds()):
                stamp = Stamp.of(Path.home() / name for name in SHELL_FILES)
                self._known = stamp, await _ask_shell()
            return self._known[1]


async def _ask_shell() -> dict[str, str]:
    ours, shells = dict(os.environ), {}
    with suppress(OSError, KeyError):
        command = [pwd.getpwuid(os.getuid()).pw_shell, "-lc", _PRINT_VARIABLES]
        done = await run_program(command, cwd=Path("/"), env=ours, seconds=timing.LOGIN_SHELL)
        pairs = os.fsdecode(done.output).partition("\0\0")[2].split("\0")
        shells = dict(pair.split("=", 1) for pair in pairs if "=" in pair)
    # Debian's /etc/profile drops what the host had added, such as an active virtualenv.
    theirs = shells.get("PATH", "").split(":")
    added = [folder for folder in os.get_exec_path() if folder not in theirs]
    return shells | ours | {"PATH": ":".join(filter(None, dict.fromkeys(added + theirs)))}


def command_variables(
    everything: dict[str, str], config: Config, passed: Iterable[str]
) -> dict[str, str]:
    own = config.shell_environment_policy or {}
    filters = own.get("filters") or {}
    excluded = [*(own.get("exclude") or []), *(k for k in filters if filters[k] == "exclude")]
    kept = {
        name: value
        for name, value in everything.items()
        if not any(fnmatch(name.upper(), glob.upper()) for glob in excluded)
    }
    variables = {
        name: value
        for name, value in (kept | (own.get("set") or {})).items()
        if name in (*_NEEDED, *_TOOLCHAIN_HOMES) or any(fnmatchcase(name, g) for g in passed)
        if is_utf8(name + value) and not is_withheld(name)
    }
    return variables | {"SHLVL": "2"}  # Or bash takes Codex for sshd, and tries to read .bashrc.


def toolchains(variables: dict[str, str]) -> Iterator[Path]:
    """What commands need beyond the system's own folders."""
    home = Path.home()
    yield from (home / name for name in _TOOLCHAINS)
    named = [variables.get(name, "") for name in _TOOLCHAIN_HOMES]
    for folder in map(Path, filter(os.path.isabs, [*variables.get("PATH", "").split(":"), *named])):
        yield folder
        if folder.name == "bin" and folder.parent not in (home, home / ".local"):
            yield from (folder.parent / name for name in ("lib", "libexec", "pyvenv.cfg"))
