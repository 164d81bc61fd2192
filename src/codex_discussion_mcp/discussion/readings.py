"""Remembers which files Codex has read, so that it can be told which have changed since.

A reading is a file's absolute path with a fingerprint of its content. Codex reports a read only for
simple commands, so a file also counts as read if any command names it, an answer cites it or a
message attaches it.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.discussion.citations import find_citations
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.reading import open_regular
from codex_discussion_mcp.util.files import short_digest
from codex_discussion_mcp.util.paths import normalised
from codex_discussion_mcp.util.wire import is_utf8

Readings = dict[str, str]

MAX_READINGS = 500  # The latest ones are kept.
MAX_HASHED_BYTES = 2**20  # A larger file is compared by its size and time.
# Stored for a file that changed during the turn, because Codex may have read the older content.
# No real fingerprint equals this value, so the next turn reports the file as changed.
_CHANGED_DURING_THE_TURN = "changed"


def readings_after(turn: Turn, access: ReadAccess) -> Readings:
    """Return the turn's inherited readings, followed by its own. This does blocking I/O."""
    readings = dict(turn.details.readings)
    for name in dict.fromkeys(_named_files(turn, access.project)):
        path = normalised(access.project / os.path.expanduser(name))
        if not (is_utf8(str(path)) and os.path.isfile(path) and access.may_send(path)):
            continue
        with suppress(OSError):
            fingerprint = _fingerprint(path)
            if path.stat().st_ctime > turn.progress.began_at:
                fingerprint = _CHANGED_DURING_THE_TURN
            readings.pop(str(path), None)  # Move the file to the end, among the latest.
            readings[str(path)] = fingerprint
    latest = list(readings.items())[-MAX_READINGS:]
    return dict(latest)


def changed_files(readings: Readings, access: ReadAccess) -> list[str]:
    """Return the files that were edited or removed since they were read. This does blocking I/O."""
    changed = []
    for path, fingerprint in readings.items():
        if _fingerprint(Path(path)) != fingerprint and access.may_send(Path(path)):
            changed.append(path)
    return changed


def _named_files(turn: Turn, project: Path) -> Iterator[str]:
    """Yield every word in the turn that may name a file that Codex has seen."""
    for message in turn.transcript.messages:
        yield from message.files_read
        if message.command:
            yield from message.command.paths
        for part in message.attached:
            first_line = part.partition("\n")[0]
            if first_line.startswith("<file path="):
                yield json.loads(first_line.removeprefix("<file path=").removesuffix(">"))
        if message.role == "assistant":
            for citation in find_citations(message.text, project):
                yield citation.path


def _fingerprint(path: Path) -> str:
    """Return a string that changes with the file's content, or "" if the file cannot be read."""
    with suppress(OSError, ValueError), open_regular(Path(os.path.realpath(path))) as file:
        status = os.fstat(file.fileno())
        if status.st_size > MAX_HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        return short_digest(file.read())
    return ""
