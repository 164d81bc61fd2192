"""Chooses the environment variables that Codex's commands get.

Any variable may hold a secret, so commands get only those that shells and toolchains need, and
those that the policy's `pass_env` names.

The agent program that starts this server often gives it a minimal PATH. The user's login shell is
therefore run to learn the variables that the user's terminal would have.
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

# Matches the names of the variables that shells and toolchains need, such as PATH or CARGO_HOME.
_NEEDED = re.compile("|".join(map(translate, VARIABLES)))


def is_visible(name: str, config: Config, passed: Iterable[str]) -> bool:
    """Return whether commands get this variable, if it is set. `passed` is from `pass_env`."""
    return _is_wanted(name, passed) and not _is_excluded(name, config)


def command_variables(
    terminal: dict[str, str], config: Config, passed: Sequence[str]
) -> dict[str, str]:
    """Return the variables for commands, chosen from those of the user's terminal and Codex config.

    `passed` has the names and globs from `pass_env`.
    """
    available = {name: value for name, value in terminal.items() if not _is_excluded(name, config)}
    policy = config.shell_environment_policy or {}
    available |= policy.get("set") or {}
    variables = {}
    for name, value in available.items():
        if _is_wanted(name, passed) and is_utf8(name + value):
            variables[name] = value
    # Without this, bash assumes that sshd has started it, and tries to read the hidden .bashrc.
    variables["SHLVL"] = "2"
    return variables


def _is_wanted(name: str, passed: Iterable[str]) -> bool:
    """Return whether tools need this variable or `pass_env` names it, and it may be passed."""
    if is_withheld(name):
        return False
    return bool(_NEEDED.match(name)) or any(fnmatchcase(name, glob) for glob in passed)


def _is_excluded(name: str, config: Config) -> bool:
    """Return whether the user's own Codex config keeps this variable from commands."""
    policy = config.shell_environment_policy or {}
    globs = list(policy.get("exclude") or [])
    filters = policy.get("filters") or {}
    globs += [glob for glob, action in filters.items() if action == "exclude"]
    return any(fnmatch(name.upper(), glob.upper()) for glob in globs)


# Prints the variables, separated by NULs, and is valid in every shell's syntax. It prints two NULs
# first, to mark the end of whatever the start-up files have printed.
_PRINT_VARIABLES = """/bin/sh -c 'printf "\\0\\0"; exec /usr/bin/env -0'"""
_STARTUP_FILES = {"bash": "~/.bashrc", "zsh": '"${ZDOTDIR:-$HOME}/.zshrc"'}
# The folders, relative to the home folder, in which version managers keep their launcher scripts.
_SHIMS = (".local/share/mise/shims", ".asdf/shims")


def login_shell() -> Path:
    """Return the user's login shell, which is also the shell in which Codex runs commands."""
    with suppress(KeyError):
        return Path(pwd.getpwuid(os.getuid()).pw_shell)
    return Path("/bin/sh")


class LoginShell:
    """Caches the variables of the user's terminal until a shell start-up file changes."""

    def __init__(self) -> None:
        self._cached: tuple[Stamp, dict[str, str]] | None = None
        self._lock = asyncio.Lock()

    async def variables(self) -> dict[str, str]:
        async with self._lock:
            if self._cached:
                stamp, variables = self._cached
                if stamp.is_unchanged():
                    return variables
            startup_files = (*SHELL_FILES, ".config/fish/config.fish")
            stamp = Stamp.of(Path.home() / name for name in startup_files)
            variables = await _terminal_variables()
            self._cached = (stamp, variables)
            return variables


async def _terminal_variables() -> dict[str, str]:
    """Return the login shell's variables, overridden by this process's. The two PATHs are merged.

    An interactive shell is preferred, because Debian's .bashrc returns early in any other. A
    non-interactive shell runs at the same time, as a fallback in case the first one hangs.
    """
    interactive, non_interactive = await together(_ask("-i"), _ask())
    shell_variables = interactive or non_interactive
    shell_path = shell_variables.get("PATH", "").split(":")
    shim_folders = [Path.home() / name for name in _SHIMS]
    shims = [str(folder) for folder in shim_folders if folder.is_dir()]
    # Once activated, mise sets PATH for the shell's current folder, which here is not the project.
    # mise shims choose a version for each command, so they go first.
    if "MISE_SHELL" in shell_variables:
        shell_path = shims + shell_path
    # Debian's /etc/profile resets PATH, and so drops folders such as an active virtualenv's.
    dropped = [folder for folder in os.get_exec_path() if folder not in shell_path]
    folders = dict.fromkeys([*dropped, *shell_path, *shims])
    variables = shell_variables | dict(os.environ) | {"PATH": _join_path(folders)}
    if system().has_git_shim:
        return await _with_real_git(variables)
    return variables


async def _ask(*flags: str) -> dict[str, str]:
    """Run the login shell with these flags, and return its variables, or none if that fails."""
    shell = login_shell()
    script = _PRINT_VARIABLES
    # A login bash does not read .bashrc by itself, and zsh reads .zshrc only if it is interactive.
    startup_file = _STARTUP_FILES.get(shell.name)
    is_interactive_zsh = shell.name == "zsh" and bool(flags)
    if startup_file and not is_interactive_zsh:
        script = f"[ -r {startup_file} ] && . {startup_file}\n{script}"
    command = [str(shell), *flags]
    if not shell.name.endswith("csh"):  # csh and tcsh accept -l only as their sole flag.
        command.append("-l")
    command += ["-c", script]

    output = await _output_of(command, dict(os.environ))
    _, _, listing = output.partition("\0\0")
    variables = {}
    for assignment in listing.split("\0")[:-1]:  # Each whole assignment ends with a NUL.
        if "=" in assignment:
            name, value = assignment.split("=", 1)
            variables[name] = value
    return variables


async def _with_real_git(variables: dict[str, str]) -> dict[str, str]:
    """Return the variables with the real git on PATH ahead of Apple's shim, and DEVELOPER_DIR set.

    On macOS, /usr/bin/git is a shim that finds the real git through xcrun. In a sandbox it cannot
    write xcrun's cache, and prints errors (openai/codex#25991).
    """
    git = shutil.which("git", path=variables["PATH"])
    # Check for the developer tools first. If they are missing, xcrun offers to install them.
    developer_folder = (await _output_of(["xcode-select", "-p"], variables)).strip()
    if not developer_folder:
        return variables
    folders = variables["PATH"].split(":")
    if git and os.path.dirname(git) in folders and Path(git).with_name("xcrun").exists():
        real_git = (await _output_of(["xcrun", "--find", "git"], variables)).strip()
        # The real git's folder also has Apple's python3, which would shadow the user's own if the
        # folder went any earlier than just before the shim's.
        shim_position = folders.index(os.path.dirname(git))
        folders.insert(shim_position, os.path.dirname(real_git))
    return {"DEVELOPER_DIR": developer_folder} | variables | {"PATH": _join_path(folders)}


def _join_path(folders: Iterable[str]) -> str:
    """Return a value for PATH with these folders, leaving out empty entries."""
    return ":".join(folder for folder in folders if folder)


async def _output_of(command: list[str], env: dict[str, str]) -> str:
    """Run a command with a timeout, and return its output, or "" if it cannot be started."""
    with suppress(OSError):
        seconds = timing.LOGIN_SHELL
        done = await run_program(command, cwd=Path("/"), env=env, seconds=seconds, max_bytes=2**22)
        return os.fsdecode(done.output)
    return ""
