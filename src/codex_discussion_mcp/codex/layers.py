"""Settings for one run of `codex sandbox`, as a file that Codex lays over the user's config.

Codex looks for such a file only in its home. A home of our own would lack the user's login, and
with it the rules that their workspace's administrator has set.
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
STALE_SECONDS = 3600  # Codex reads the file once, as it starts.


@contextmanager
def config_layer(settings: Json) -> Iterator[str]:
    """Gives the name for `--profile`. The file lasts for the block."""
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
    """A server that was killed has left its file."""
    for path in codex_home().glob(f"{PREFIX}*{SUFFIX}"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > STALE_SECONDS:
                path.unlink()
