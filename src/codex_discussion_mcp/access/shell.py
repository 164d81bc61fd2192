"""The variables of the user's own terminal. A host starts us with a bare PATH."""

import asyncio
import os
import pwd
import shutil
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp import timing
from codex_discussion_mcp.access.builtin import SHELL_FILES
from codex_discussion_mcp.conditions import together
from codex_discussion_mcp.stamps import Stamp
from codex_discussion_mcp.supervisor.program import run_program
from codex_discussion_mcp.system import system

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
    """Asks the shell once, and again when its files have changed."""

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
    """An interactive shell gets past Debian's guard. The other is for where that one hangs."""
    interactive, plain = await together(_ask("-i"), _ask())
    ours, shells = dict(os.environ), interactive or plain
    theirs = shells.get("PATH", "").split(":")
    shims = [str(folder) for name in _SHIMS if (folder := Path.home() / name).is_dir()]
    # Mise sets PATH for the folder that a shell is in. Its shims do the same for each command.
    theirs = shims + theirs if "MISE_SHELL" in shells else theirs + shims
    # Debian's /etc/profile drops what the host had added, such as an active virtualenv.
    added = [folder for folder in os.get_exec_path() if folder not in theirs]
    variables = shells | ours | {"PATH": ":".join(filter(None, dict.fromkeys(added + theirs)))}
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
    """Apple's git is a shim that complains in a sandbox, where it cannot write its cache."""
    git = shutil.which("git", path=variables["PATH"])
    # Asked first: with no developer tools, xcrun would offer to install them.
    if not (developer := (await _output(["xcode-select", "-p"], variables)).strip()):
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
