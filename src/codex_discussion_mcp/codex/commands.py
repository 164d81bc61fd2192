"""The command lines for Codex that depend on its home. The parser of our flags needs none."""

import shlex
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.codex.home import LEGACY_SANDBOX, chooses_legacy_sandbox, codex_home
from codex_discussion_mcp.codex.launch import Launch, api_key
from codex_discussion_mcp.util.errors import DiscussionError


def server_arguments(launch: Launch) -> list[str]:
    arguments = list(launch.arguments)
    if chooses_legacy_sandbox():
        arguments += ["--disable", LEGACY_SANDBOX]
    # Codex has deprecated `-c`, but has no other flag that keeps a key off the disk.
    if api_key():
        arguments += ["-c", 'cli_auth_credentials_store="ephemeral"']
    return arguments


def login_command(executable: str | None = None) -> str:
    """As the user must type it. The bundled Codex is not on PATH, and a host may set the home."""
    with suppress(DiscussionError):
        executable = executable or Launch().executable()
    command = shlex.join([executable or "codex", "login"])
    if codex_home() == Path.home() / ".codex":
        return command
    return f"CODEX_HOME={shlex.quote(str(codex_home()))} {command}"
