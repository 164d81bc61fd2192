"""Remembers which files Codex has read, so that a reply can name those that have changed since.

A reading is a file's absolute path with a fingerprint of its content. Codex reports only plain
reads, so a file also counts if a command names it, an answer cites it or a message attaches it.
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
_CHANGED_DURING_THE_TURN = "changed"  # Equal to no fingerprint, since Codex may have read it first.


def readings_after(turn: Turn, access: ReadAccess) -> Readings:
    """The readings that the turn took over, followed by its own. This blocks."""
    readings = dict(turn.details.readings)
    for name in dict.fromkeys(_named_files(turn, access.project)):
        path = normalised(access.project / os.path.expanduser(name))
        if not (is_utf8(str(path)) and os.path.isfile(path) and access.may_send(path)):
            continue
        with suppress(OSError):
            fingerprint = _fingerprint(path)
            if path.stat().st_ctime > turn.progress.began_at:
                fingerprint = _CHANGED_DURING_THE_TURN
            readings.pop(str(path), None)
            readings[str(path)] = fingerprint
    return dict(list(readings.items())[-MAX_READINGS:])


def changed_files(readings: Readings, access: ReadAccess) -> list[str]:
    """The files that were edited or removed after Codex read them. This blocks."""
    changed = []
    for path, fingerprint in readings.items():
        if _fingerprint(Path(path)) != fingerprint and access.may_send(Path(path)):
            changed.append(path)
    return changed


def _named_files(turn: Turn, project: Path) -> Iterator[str]:
    """Every word in the turn that may name a file which Codex has seen."""
    for message in turn.transcript.messages:
        yield from message.files_read
        if message.command:
            yield from message.command.paths
        for part in message.attached:
            first_line = part.partition("\n")[0]
            if first_line.startswith("<file path="):
                yield json.loads(first_line.removeprefix("<file path=").removesuffix(">"))
        if message.role == "assistant":
            yield from (citation.path for citation in find_citations(message.text, project))


def _fingerprint(path: Path) -> str:
    """Empty for a file that is gone or cannot be read."""
    with suppress(OSError, ValueError), open_regular(Path(os.path.realpath(path))) as file:
        status = os.fstat(file.fileno())
        if status.st_size > MAX_HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        return short_digest(file.read())
    return ""
