"""Where a model provider in Codex's config gets its credentials."""

import os
import re
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.util.wire import Json, file_text

_ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=(.*)", re.MULTILINE)


def variables_of(provider: Json) -> list[str]:
    """The names of the variables that hold the provider's key and headers."""
    headers = provider.get("env_http_headers") or {}
    return [str(name) for name in (provider.get("env_key"), *headers.values()) if name]


def token_command(provider: Json) -> list[str]:
    """The words of the program that prints the provider's token. Most providers have none."""
    auth = provider.get("auth")
    if not (isinstance(auth, dict) and auth.get("command")):
        return []
    return [str(word) for word in (auth["command"], *(auth.get("args") or []))]


def codex_variables(home: Path) -> dict[str, str]:
    """Our own variables, with those that Codex reads from `.env` in its home."""
    variables = dict(os.environ)
    with suppress(OSError):
        for name, value in _ASSIGNMENT.findall(file_text((home / ".env").read_bytes())):
            variables[name] = value.strip().strip("\"'")
    return variables
