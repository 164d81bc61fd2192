"""A turn as the record holds it (a header, messages and facts), and the task that writes it.

Codex's thread has the conversation. The record keeps a turn's messages only while it runs, and
afterwards if Codex's store lacks some of them.
"""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Self

from codex_discussion_mcp.base import timing
from codex_discussion_mcp.base.errors import Code, DiscussionError
from codex_discussion_mcp.base.values import Value, dump_json
from codex_discussion_mcp.base.wire import Json
from codex_discussion_mcp.codex.events import Command, Item, ItemKind
from codex_discussion_mcp.codex.values import RateLimits, Thread
from codex_discussion_mcp.history.record import Record, RecordError
from codex_discussion_mcp.turn.facts import Facts
from codex_discussion_mcp.turn.selection import Selection
from codex_discussion_mcp.turn.state import End, Phase, Progress, Status, Turn
from codex_discussion_mcp.turn.transcript import Message

HEADER = "turn"
_TEXT_ROW = "text:"
_FACT = "fact:"


@dataclass(frozen=True, kw_only=True)
class SavedEnd(Value):
    status: Status
    code: Code | None = None
    message: str = ""
    details: Json = field(default_factory=dict)

    @classmethod
    def of(cls, end: End) -> Self:
        error = end.error
        if not error:
            return cls(status=end.status)
        return cls(status=end.status, code=error.code, message=error.message, details=error.details)

    def restored(self) -> End:
        error = DiscussionError(self.code, self.message, **self.details) if self.code else None
        return End(self.status, error)


@dataclass(frozen=True, kw_only=True)
class SavedMessage(Value):
    id: str
    kind: ItemKind
    is_finished: bool
    files_read: tuple[str, ...]
    command: Command | None
    is_compaction: bool = False

    @classmethod
    def of(cls, message: Message) -> Self:
        return cls(
            id=message.id,
            kind=message.kind,
            is_finished=message.is_finished,
            files_read=message.files_read,
            command=message.command and replace(message.command, paths=()),
            is_compaction=message.is_compaction,
        )

    def restored(self, text: str) -> Message:
        item = Item(self.id, self.kind, text, self.files_read, command=self.command)
        return Message(replace(item, is_compaction=self.is_compaction), self.is_finished)


@dataclass(frozen=True, kw_only=True)
class Header(Value):
    """Stored in users' records: a field may be added, with a default, but never changed."""

    selection: Selection | None
    outcome: SavedEnd | None
    is_final: bool  # Otherwise its server was still at work on it.
    warnings: list[str]
    cancel_requested: bool
    tokens: dict[str, int]
    limits: list[RateLimits]
    activity: tuple[Phase, str]
    began_at: float
    heard_at: float
    threads: str = ""
    interim_count: int
    messages: list[SavedMessage] | None

    def restored(self, thread: Thread, turn_id: str, rows: dict[str, str]) -> Turn:
        turn = Turn(thread, turn_id, self.selection)
        turn.outcome = self.outcome.restored() if self.outcome else None
        turn.warnings, turn.cancel_requested = list(self.warnings), self.cancel_requested
        turn.usage.tokens.update(self.tokens)
        turn.usage.limits = {limit.name: limit for limit in self.limits}
        turn.progress = Progress(self.activity, self.began_at, self.heard_at, self.threads)
        messages = [
            each.restored(rows.get(_TEXT_ROW + each.id, "")) for each in self.messages or []
        ]
        turn.transcript.restore(messages, self.interim_count)
        turn.facts = facts_in(rows)
        return turn


def rows_of(turn: Turn, *, is_final: bool) -> dict[str, str]:
    is_completed = is_final and turn.outcome == End("completed")
    keeps_messages = not (is_completed and turn.transcript.is_stored_whole)
    messages = turn.transcript.messages if keeps_messages else []
    header = Header(
        selection=turn.selection,
        outcome=SavedEnd.of(turn.outcome) if turn.outcome else None,
        is_final=is_final,
        warnings=turn.warnings,
        cancel_requested=turn.cancel_requested,
        tokens=turn.usage.tokens,
        limits=list(turn.usage.limits.values()),
        activity=turn.progress.activity,
        began_at=turn.progress.began_at,
        heard_at=turn.progress.heard_at,
        threads=turn.progress.threads,
        interim_count=turn.transcript.interim_count,
        messages=list(map(SavedMessage.of, messages)) if keeps_messages else None,
    )
    return {
        HEADER: dump_json(header),
        **{_TEXT_ROW + message.id: message.text for message in messages},
        **{fact_row(name): value for name, value in turn.facts.texts.items()},
    }


def facts_in(rows: dict[str, str]) -> Facts:
    return Facts({k.removeprefix(_FACT): v for k, v in rows.items() if k.startswith(_FACT)})


def fact_row(name: str) -> str:
    return _FACT + name


class TurnRecorder:
    def __init__(self, record: Record, turn: Turn) -> None:
        self.turn = turn
        self._record = record
        self._written: dict[str, str] = {}
        self._writing = asyncio.Lock()

    async def run(self) -> None:
        """Saves each change at once, but no more often than a few times a second."""
        while True:
            await self.turn.changed.wait()
            await self.save()
            await asyncio.sleep(timing.RECORD_INTERVAL)

    async def save(self, *, is_final: bool = False) -> None:
        """Writes what has changed. A failure is a warning in the turn."""
        turn = self.turn
        async with self._writing:
            turn.changed.clear()
            rows, before = rows_of(turn, is_final=is_final), self._written
            changes = {n: rows.get(n) for n in rows | before if rows.get(n) != before.get(n)}
            # After a cancel or a failure nobody knows what the record has, so all is written again.
            self._written = dict.fromkeys(rows | before, "\0")
            try:
                await self._record.write(turn.id, turn.thread.id, turn.thread.path, changes)
                self._written = rows
            except RecordError as error:
                turn.warn(str(error))
