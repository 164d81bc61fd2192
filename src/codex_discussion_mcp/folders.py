"""Our folders in the user's home."""

import os
from pathlib import Path

from codex_discussion_mcp import COMMAND, SERVER_NAME


def named_by(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).absolute()


def user_policy_file() -> Path:
    return named_by("XDG_CONFIG_HOME", Path.home() / ".config") / SERVER_NAME / "policy.toml"


def copies_folder() -> Path:
    """Not in /tmp, which is often memory, and shared with other users."""
    return (named_by("XDG_CACHE_HOME", Path.home() / ".cache") / SERVER_NAME / "copies").resolve()


def state_folder() -> Path:
    return named_by("XDG_STATE_HOME", Path.home() / ".local/state") / COMMAND


def record_folder(codex_home: Path) -> Path:
    """A folder of its own, so that one denial also hides the files that SQLite keeps beside it."""
    return codex_home / SERVER_NAME
