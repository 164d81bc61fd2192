"""Passes settings to one run of `codex sandbox`, in a temporary config file.

Codex applies the file as a layer on top of the user's config, and looks for it only in its home
folder. We cannot give Codex a home of our own: that would lack the user's login, and with it the
rules that the administrator of the user's workspace has set.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import tomli_w

from codex_discussion_mcp import SERVER_NAME
from codex_discussion_mcp.codex.home import codex_home
from codex_discussion_mcp.util.wire import Json

PREFIX = f"{SERVER_NAME}-run-"
SUFFIX = ".config.toml"
STALE_SECONDS = 3600  # An older file is safe to remove, since Codex reads it only as it starts.


@contextmanager
def config_layer(settings: Json) -> Iterator[str]:
    """Write `settings` to a file that lasts for the block, and yield its name for `--profile`."""
    _remove_stale_layers()
    name = PREFIX + secrets.token_hex(12)
    path = codex_home() / f"{name}{SUFFIX}"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.write_text(tomli_w.dumps(settings), encoding="utf-8")
        yield name
    finally:
        path.unlink(missing_ok=True)


def _remove_stale_layers() -> None:
    """Remove the files that killed servers have left behind."""
    for path in codex_home().glob(f"{PREFIX}*{SUFFIX}"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > STALE_SECONDS:
                path.unlink()
