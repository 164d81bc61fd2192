"""Writes the message that tells Codex what has changed since its last turn.

The message can mention a judge's conclusion, a new HEAD commit, edited files and a new date.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

from codex_discussion_mcp.codex.values import Mode, StoredTurn
from codex_discussion_mcp.discussion import prompts
from codex_discussion_mcp.discussion.citations import relative
from codex_discussion_mcp.discussion.thread_settings import ThreadSettings
from codex_discussion_mcp.discussion.turn.conclusion import Conclusion
from codex_discussion_mcp.discussion.turn.details import Details
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.git.repository import read_repository
from codex_discussion_mcp.util.errors import DiscussionError

MAX_CONCLUSION_CHARACTERS = 4000
MAX_NAMED_FILES = 40
_NEWS = "<news>\nFrom the server, not the caller. Since your last turn:\n{}\n</news>"
_CONCLUDED = "A fresh thread has judged this discussion. This is its opinion, and no order:\n{}"
_HEAD_MOVED = "HEAD has moved from {} to {}, so read a file again before you rely on it."
_FILES_EDITED = "These files have changed or gone since you saw them, so read them again: {}."


@dataclass(frozen=True)
class LastTurn:
    """A thread's previous turn, against which changes are detected."""

    id: str
    details: Details
    day: date  # The day on which the turn began.

    @classmethod
    def stored(cls, stored: StoredTurn, details: Details) -> Self:
        day = date.fromtimestamp(stored.turn.started_at or 0)
        return cls(stored.turn.id, details, day)


async def head_of(settings: ThreadSettings) -> str | None:
    """Return the project's HEAD commit, or None if the thread is text-only or git cannot tell.

    The result is cached, so git runs again only when the repository has changed.
    """
    if settings.mode is not Mode.TEXT_ONLY and root_of(settings.access.root):
        with suppress(DiscussionError):
            repository = await read_repository(settings.access.root)
            return repository.base
    return None


def news_since(
    last: LastTurn,
    conclusion: Conclusion | None,
    head: str | None,
    changed_files: Sequence[str],
    project: Path,
) -> str | None:
    """Return the message for Codex, or None if nothing has changed since the turn `last`."""
    lines = []
    if conclusion:
        lines.append(_CONCLUDED.format(conclusion.as_text()[:MAX_CONCLUSION_CHARACTERS]))
    last_head = last.details.head
    if head and last_head and head != last_head:
        lines.append(_HEAD_MOVED.format(last_head[:12], head[:12]))
    if changed_files:
        lines.append(_FILES_EDITED.format(_file_list(changed_files, project)))
    if last.day != date.today():
        lines.append(prompts.TODAY.format(date=date.today()))
    return _NEWS.format("\n".join(lines)) if lines else None


def _file_list(paths: Sequence[str], project: Path) -> str:
    """List the latest paths as JSON strings, so that a file's name cannot pose as a sentence."""
    names = [relative(path, project) for path in paths[-MAX_NAMED_FILES:]]
    text = ", ".join(json.dumps(name, ensure_ascii=False) for name in names)
    if len(paths) > len(names):
        text += f", and {len(paths) - len(names)} that you saw earlier"
    return text
