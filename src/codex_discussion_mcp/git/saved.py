"""Serialises a list of files with their git entries, for reviews and hooks to read back later."""

import json
import zlib
from collections.abc import Mapping

from codex_discussion_mcp.git.store import Files


def save_files(files: Mapping[str, str | None]) -> bytes:
    """Return the entries as compressed JSON. An entry of None records that a file is absent.

    JSON's escapes preserve every name, even one that is not valid UTF-8.
    """
    return zlib.compress(json.dumps(files).encode(), 1)


def load_files(saved: bytes, on_top_of: Mapping[str, str] = {}) -> Files:
    """Return `on_top_of` updated with the saved entries, without the files saved as absent."""
    files = {**on_top_of, **json.loads(zlib.decompress(saved))}
    return {name: entry for name, entry in files.items() if entry}
