"""Finds out where a model provider in Codex's config gets its credentials."""

import os
import re
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.util.wire import Json, file_text

# Captures the name and the value in a line of a .env file, such as `export KEY = "value"`.
_ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=(.*)", re.MULTILINE)


def variables_of(provider: Json) -> list[str]:
    """Return the names of the environment variables that hold the provider's key and headers."""
    headers = provider.get("env_http_headers") or {}
    names = [provider.get("env_key"), *headers.values()]
    return [str(name) for name in names if name]


def token_command(provider: Json) -> list[str]:
    """Return the command line that prints the provider's token, or [] if there is none."""
    auth = provider.get("auth")
    if not (isinstance(auth, dict) and auth.get("command")):
        return []
    arguments = auth.get("args") or []
    return [str(word) for word in (auth["command"], *arguments)]


def codex_variables(home: Path) -> dict[str, str]:
    """Return this process's environment, plus what Codex reads from `.env` in its home."""
    variables = dict(os.environ)
    with suppress(OSError):
        text = file_text((home / ".env").read_bytes())
        for name, value in _ASSIGNMENT.findall(text):
            variables[name] = value.strip().strip("\"'")
    return variables
