"""The one form in which a state's list of files is saved."""

import json
import zlib
from collections.abc import Mapping

from codex_discussion_mcp.git.store import Files


def save_files(files: Mapping[str, str | None]) -> bytes:
    """An entry of None is a file that the state lacks. JSON's escapes keep any name as it is."""
    return zlib.compress(json.dumps(files).encode(), 1)


def load_files(saved: bytes, on_top_of: Mapping[str, str] = {}) -> Files:
    files = {**on_top_of, **json.loads(zlib.decompress(saved))}
    return {name: entry for name, entry in files.items() if entry}
