"""The changes that whole reviews have seen lately, so that the stop hook pays for none again.

It has only the ids of files' contents, and is written only for a user who has the hooks.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from codex_discussion_mcp.util.files import short_digest, write_atomically
from codex_discussion_mcp.util.paths import hooks_folder
from codex_discussion_mcp.util.wire import MALFORMED

MAX_REVIEWS = 10
NO_FINDING = 4  # As a priority: less urgent than any.


@dataclass(frozen=True)
class Passed:
    old_commit: str | None  # None where the old side was no commit.
    files: dict[str, list[str | None]]  # Each one's old and new entry.
    worst_priority: int  # Among the findings that stood.
    test_command: str | None = None  # That was run. It is "" for the project's own.


def passed_in(root: Path) -> list[Passed]:
    with suppress(OSError, *MALFORMED):
        return [Passed(**each) for each in json.loads(_file(root).read_bytes())]
    return []


def note_passed(root: Path, passed: Passed) -> None:
    latest = [*passed_in(root), passed][-MAX_REVIEWS:]
    with suppress(OSError):  # With no hooks there is no such folder.
        write_atomically(_file(root), json.dumps(list(map(asdict, latest))).encode())


def _file(root: Path) -> Path:
    return hooks_folder() / f"passed-{short_digest(bytes(root))}"
