"""The variables that Codex's commands get.

A host starts us with a bare PATH, so the values come from the user's own login shell.
"""

import asyncio
import os
import pwd
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatch, fnmatchcase, translate
from pathlib import Path

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.launch import is_withheld
from codex_discussion_mcp.privacy.secrets import SHELL_FILES
from codex_discussion_mcp.supervisor.program import run_program
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.ecosystems import VARIABLES
from codex_discussion_mcp.util.paths import Stamp
from codex_discussion_mcp.util.system import system
from codex_discussion_mcp.util.wire import is_utf8

_NEEDED = re.compile("|".join(map(translate, VARIABLES)))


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
    if is_withheld(name):
        return False
    return bool(_NEEDED.match(name)) or any(fnmatchcase(name, glob) for glob in passed)


def _is_excluded(name: str, config: Config) -> bool:
    """Whether the user's own Codex config keeps this variable from commands."""
    policy = config.shell_environment_policy or {}
    globs = list(policy.get("exclude") or [])
    globs += [glob for glob, action in (policy.get("filters") or {}).items() if action == "exclude"]
    return any(fnmatch(name.upper(), glob.upper()) for glob in globs)


# The same in every shell's syntax. The two NULs end whatever the start-up files print.
_PRINT = """/bin/sh -c 'printf "\\0\\0"; exec /usr/bin/env -0'"""
_STARTUP_FILES = {"bash": "~/.bashrc", "zsh": '"${ZDOTDIR:-$HOME}/.zshrc"'}
_SHIMS = (".local/share/mise/shims", ".asdf/shims")


def login_shell() -> Path:
    """The shell in which Codex runs commands too."""
    with suppress(KeyError):
        return Path(pwd.getpwuid(os.getuid()).pw_shell)
    return Path("/bin/sh")


class LoginShell:
    """The variables of the user's terminal, kept until a start-up file changes."""

    def __init__(self) -> None:
        self._known: tuple[Stamp, dict[str, str]] | None = None
        self._asking = asyncio.Lock()

    async def variables(self) -> dict[str, str]:
        async with self._asking:
            if not (self._known and self._known[0].holds()):
                stamp = Stamp.of(
                    Path.home() / n for n in (*SHELL_FILES, ".config/fish/config.fish")
                )
                self._known = stamp, await _terminal_variables()
            return self._known[1]


async def _terminal_variables() -> dict[str, str]:
    """Asks the login shell for its variables, and joins them with ours.

    An interactive shell gets past the guard in Debian's .bashrc. A plain one is asked too, in case
    that one hangs.
    """
    interactive, plain = await together(_ask("-i"), _ask())
    ours, shells = dict(os.environ), interactive or plain
    theirs = shells.get("PATH", "").split(":")
    shims = [str(folder) for name in _SHIMS if (folder := Path.home() / name).is_dir()]
    # Mise sets PATH for the folder that a shell is in. Its shims do the same for each command.
    if "MISE_SHELL" in shells:
        theirs = shims + theirs
    # Debian's /etc/profile drops what the host had added, such as an active virtualenv.
    added = [folder for folder in os.get_exec_path() if folder not in theirs]
    folders = dict.fromkeys([*added, *theirs, *shims])
    variables = shells | ours | {"PATH": ":".join(filter(None, folders))}
    return await _with_real_git(variables) if system().has_git_shim else variables


async def _ask(*flags: str) -> dict[str, str]:
    shell, script = login_shell(), _PRINT
    file = _STARTUP_FILES.get(shell.name)
    if file and not (flags and shell.name == "zsh"):  # A login shell may not read it by itself.
        script = f"[ -r {file} ] && . {file}\n{script}"
    login = [] if shell.name.endswith("csh") else ["-l"]  # They take that flag only alone.
    printed = await _output([str(shell), *flags, *login, "-c", script], dict(os.environ))
    pairs = printed.partition("\0\0")[2].split("\0")
    return dict(pair.split("=", 1) for pair in pairs[:-1] if "=" in pair)


async def _with_real_git(variables: dict[str, str]) -> dict[str, str]:
    """Puts the folder of the real git on PATH.

    Apple's git is a shim that complains in a sandbox, where it cannot write its cache.
    """
    git = shutil.which("git", path=variables["PATH"])
    # Asked first: with no developer tools, xcrun would offer to install them.
    developer = (await _output(["xcode-select", "-p"], variables)).strip()
    if not developer:
        return variables
    folders = variables["PATH"].split(":")
    if git and os.path.dirname(git) in folders and Path(git).with_name("xcrun").exists():
        real = (await _output(["xcrun", "--find", "git"], variables)).strip()
        # No earlier, or Apple's python3 would win over the user's.
        folders.insert(folders.index(os.path.dirname(git)), os.path.dirname(real))
    return {"DEVELOPER_DIR": developer} | variables | {"PATH": ":".join(filter(None, folders))}


async def _output(command: list[str], env: dict[str, str]) -> str:
    with suppress(OSError):
        seconds = timing.LOGIN_SHELL
        done = await run_program(command, cwd=Path("/"), env=env, seconds=seconds, max_bytes=2**22)
        return os.fsdecode(done.output)
    return ""
