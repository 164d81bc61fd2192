"""Reads what releases 0.1 and 0.2 stored with a thread."""

from contextlib import suppress
from typing import Literal

from pydantic import ValidationError

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.errors import Code, DiscussionError
from codex_discussion_mcp.review.findings import Brief
from codex_discussion_mcp.review.round import Observations, Round
from codex_discussion_mcp.review.turn import ROUND
from codex_discussion_mcp.scratch.turn import PATCH
from codex_discussion_mcp.scratch.workspace import HAS_COPY
from codex_discussion_mcp.turn.state import End, Turn


class _Stop(Value):
    status: Literal["failed", "interrupted"]
    code: Code | None = None
    message: str = ""


class _Note(Value):
    seen: Observations = Observations()
    warnings: list[str] = []
    stop: _Stop | None = None
    has_copy: bool = False
    patch: str | None = None


async def restore(codex: Codex, turn: Turn) -> None:
    note = _Note()
    with suppress(ValidationError):
        note = _Note.model_validate(await codex.attachment(turn.thread.id, turn.id))
    for part in (part for message in turn.transcript.messages for part in message.attached):
        if brief := Brief.within(part):
            turn.facts[ROUND] = Round(
                brief=brief, project=turn.thread.cwd, seen=note.seen
            ).model_dump_json()
    turn.warn(*note.warnings)
    if note.has_copy:
        turn.facts[HAS_COPY] = ""
    if note.patch is not None:
        turn.facts[PATCH] = note.patch
    if stop := note.stop:
        turn.outcome = End(
            stop.status, DiscussionError(stop.code, stop.message) if stop.code else None
        )
