"""Tells Codex what has happened since its last turn: a conclusion, commits, a new day."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Self

from codex_discussion_mcp.codex.values import Mode, StoredTurn
from codex_discussion_mcp.discussion import prompts
from codex_discussion_mcp.discussion.history.finder import History
from codex_discussion_mcp.discussion.thread_settings import ThreadSettings
from codex_discussion_mcp.discussion.turn.details import Details
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.git.repository import read_repository
from codex_discussion_mcp.util.errors import DiscussionError

MAX_CONCLUSION_CHARACTERS = 4000
_NEWS = "<news>\nFrom the server, not the caller. Since your last turn:\n{}\n</news>"
_CONCLUDED = "A fresh thread has judged this discussion. This is its opinion, and no order:\n{}"
_MOVED = "HEAD has moved from {} to {}, so read a file again before you rely on it."


@dataclass(frozen=True)
class LastTurn:
    id: str
    head: str | None
    is_fast: bool | None
    day: date  # On which the turn began.

    @classmethod
    def stored(cls, stored: StoredTurn, details: Details) -> Self:
        day = date.fromtimestamp(stored.turn.started_at or 0)
        return cls(stored.turn.id, details.head, details.is_fast, day)


async def head_of(settings: ThreadSettings) -> str | None:
    """This starts no process while the repository is unchanged."""
    if settings.mode is not Mode.TEXT_ONLY and root_of(settings.access.root):
        with suppress(DiscussionError):
            return (await read_repository(settings.access.root)).base
    return None


async def news_since(
    last: LastTurn, thread_id: str, head: str | None, history: History
) -> str | None:
    lines = []
    conclusion = await history.conclusion_after(thread_id, last.id)
    if conclusion:
        lines.append(_CONCLUDED.format(conclusion.as_text()[:MAX_CONCLUSION_CHARACTERS]))
    if head and last.head and head != last.head:
        lines.append(_MOVED.format(last.head[:12], head[:12]))
    if last.day != date.today():
        lines.append(prompts.TODAY.format(date=date.today()))
    return _NEWS.format("\n".join(lines)) if lines else None
