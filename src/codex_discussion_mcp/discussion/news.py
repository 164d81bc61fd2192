"""Tells Codex what has happened since its last turn: a conclusion, edits, commits, a new day."""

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
_MOVED = "HEAD has moved from {} to {}, so read a file again before you rely on it."
_EDITED = "These files have changed or gone since you saw them, so read them again: {}."


@dataclass(frozen=True)
class LastTurn:
    """The latest turn that Codex knows of in a thread."""

    id: str
    details: Details
    day: date  # The day on which the turn began.

    @classmethod
    def stored(cls, stored: StoredTurn, details: Details) -> Self:
        return cls(stored.turn.id, details, date.fromtimestamp(stored.turn.started_at or 0))


async def head_of(settings: ThreadSettings) -> str | None:
    """The project's present commit. No process starts while the repository is unchanged."""
    if settings.mode is not Mode.TEXT_ONLY and root_of(settings.access.root):
        with suppress(DiscussionError):
            return (await read_repository(settings.access.root)).base
    return None


def news_since(
    last: LastTurn,
    conclusion: Conclusion | None,
    head: str | None,
    changed_files: Sequence[str],
    project: Path,
) -> str | None:
    """The message for Codex, or None if nothing has happened."""
    lines = []
    if conclusion:
        lines.append(_CONCLUDED.format(conclusion.as_text()[:MAX_CONCLUSION_CHARACTERS]))
    last_head = last.details.head
    if head and last_head and head != last_head:
        lines.append(_MOVED.format(last_head[:12], head[:12]))
    if changed_files:
        lines.append(_EDITED.format(_listed(changed_files, project)))
    if last.day != date.today():
        lines.append(prompts.TODAY.format(date=date.today()))
    return _NEWS.format("\n".join(lines)) if lines else None


def _listed(paths: Sequence[str], project: Path) -> str:
    """The names as JSON strings, so that no file's name can pass for a sentence of ours."""
    names = [relative(path, project) for path in paths[-MAX_NAMED_FILES:]]
    text = ", ".join(json.dumps(name, ensure_ascii=False) for name in names)
    if len(paths) > len(names):
        text += f", and {len(paths) - len(names)} that you saw earlier"
    return text
