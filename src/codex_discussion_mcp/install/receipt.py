"""Lets `uninstall` give a file back to the byte.

Taking our entry out cannot tell whether the file, or its table, was there before. So `install`
notes how the result would differ from what it found: a few brackets and blanks, never a setting.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.folders import state_folder


def keep_receipt(path: Path, found: str | None, without_entry: str) -> None:
    """`found` is None for a file that was not there."""
    if found == without_entry:
        return
    splice = None
    if found is not None:
        head = _shared(found, without_entry)
        tail = _shared(found[head:][::-1], without_entry[head:][::-1])
        splice = [head, found[head : len(found) - tail], len(without_entry) - tail]
    with suppress(OSError):  # Without it, an empty table stays behind.
        state_folder().mkdir(parents=True, exist_ok=True)
        _receipt(path, without_entry).write_text(json.dumps(splice))


def as_found(path: Path, without_entry: str) -> str | None:
    """Unless the user has changed the file since."""
    try:
        splice = json.loads(_receipt(path, without_entry).read_bytes())
        _receipt(path, without_entry).unlink()
    except (OSError, ValueError):
        return without_entry
    return splice and f"{without_entry[: splice[0]]}{splice[1]}{without_entry[splice[2] :]}"


def _shared(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


def _receipt(path: Path, text: str) -> Path:
    return state_folder() / f"{hashlib.sha256(os.fsencode(path) + text.encode()).hexdigest()}.json"
