"""Builds the Codex command lines that depend on Codex's home folder.

These are kept apart from `launch.py`, so that our flag parser can import that module without
loading `home.py`.
"""

import shlex
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.codex.home import LEGACY_SANDBOX, chooses_legacy_sandbox, codex_home
from codex_discussion_mcp.codex.launch import Launch, api_key
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import command_for_hints


def server_arguments(launch: Launch) -> list[str]:
    """Return the arguments with which to start `codex app-server`."""
    arguments = list(launch.arguments)
    if chooses_legacy_sandbox():
        arguments += ["--disable", LEGACY_SANDBOX]
    # Codex has deprecated `-c`, but has no other flag that keeps an API key off the disk.
    if api_key():
        arguments += ["-c", 'cli_auth_credentials_store="ephemeral"']
    return arguments


def login_command(executable: str | None = None) -> str:
    """Return the `codex login` command as the user must type it in a terminal.

    The bundled Codex is reached through our own `login`. The command sets CODEX_HOME if that is
    not the default, because the agent that starts this server may have set the variable.
    """
    with suppress(DiscussionError):
        executable = executable or Launch().executable()
    command = shlex.join([executable or "codex", "login"])
    if executable and "codex_cli_bin" in Path(executable).parts:
        command = f"{command_for_hints()} login"
    if codex_home() == Path.home() / ".codex":
        return command
    return f"CODEX_HOME={shlex.quote(str(codex_home()))} {command}"
