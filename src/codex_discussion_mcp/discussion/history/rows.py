"""Defines the rows of the server's store, and converts a `Turn` to rows and back.

Codex stores the conversation itself. The server stores a turn's messages while the turn runs, and
drops them at the end if the turn completed and Codex has them all.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from codex_discussion_mcp.codex.events import Command, Item, ItemKind
from codex_discussion_mcp.codex.values import RateLimits, Thread
from codex_discussion_mcp.discussion.turn.citations import CitationReport
from codex_discussion_mcp.discussion.turn.conclusion import Conclusion
from codex_discussion_mcp.discussion.turn.details import Details, PositionState
from codex_discussion_mcp.discussion.turn.selection import Selection
from codex_discussion_mcp.discussion.turn.state import End, Progress, Status, Turn
from codex_discussion_mcp.discussion.turn.transcript import Message
from codex_discussion_mcp.privacy.rules import PinnedPolicy
from codex_discussion_mcp.store.rows import Row
from codex_discussion_mcp.util.errors import Code, DiscussionError
from codex_discussion_mcp.util.wire import Json


@dataclass(frozen=True)
class StoredError:
    code: Code
    message: str
    details: Json


@dataclass(frozen=True, kw_only=True)
class TurnRow(Row):
    """A turn's main row. Most fields mirror an attribute of `Turn` or of its `Details`."""

    table = "turns"

    thread: str
    thread_file: bytes | None  # The path of Codex's file for the thread.
    is_final: bool  # False while the turn runs, and for good if its server died.
    is_imported: bool = False  # The row was recovered from Codex's thread: see `thread_import.py`.
    # The row came from the store of release 0.3 or 0.4 without the caller's position, which must
    # be read from Codex's thread.
    needs_import: bool = False
    model: str | None
    effort: str | None
    status: Status | None
    error: StoredError | None
    warnings: list[str]
    cancel_requested: bool
    tokens: dict[str, int]
    limits: list[RateLimits]
    progress: Progress
    interim_count: int
    has_messages: bool  # If False, the turn has no `MessageRow`s: read them from Codex's store.
    branch: str | None
    citations: CitationReport | None
    folders: list[str]
    position_state: PositionState | None
    second_turn: str | None
    first_turn: str | None
    has_copy: bool
    is_judge: bool
    judged_thread: str | None
    head: str | None
    is_fast: bool | None

    @property
    def final_status(self) -> Status | None:
        return self.status if self.is_final else None


@dataclass(frozen=True, kw_only=True)
class MessageRow(Row):
    table = "messages"
    key_columns = ("turn", "id")

    id: str
    number: int  # The message's index in the transcript.
    kind: ItemKind
    text: str
    is_finished: bool
    is_compaction: bool
    files_read: tuple[str, ...]
    command: str | None
    exit_code: int | None


@dataclass(frozen=True)
class PolicyRow(Row):
    table = "policies"
    policy: PinnedPolicy


@dataclass(frozen=True)
class PositionRow(Row):
    table = "positions"
    text: str


@dataclass(frozen=True)
class PatchRow(Row):
    table = "patches"
    text: str


@dataclass(frozen=True)
class ConclusionRow(Row):
    table = "conclusions"
    conclusion: Conclusion


@dataclass(frozen=True)
class ReadingsRow(Row):
    table = "readings"
    files: dict[str, str]


# The kinds of row that belong to a `TurnRow`, apart from those that handlers define.
DETAIL_ROWS: tuple[type[Row], ...] = (
    MessageRow,
    PolicyRow,
    PositionRow,
    PatchRow,
    ConclusionRow,
    ReadingsRow,
)


def rows_of(turn: Turn, *, is_final: bool) -> tuple[TurnRow, list[Row]]:
    """Return a turn's main row, and a list of all its other rows."""
    is_completed = is_final and turn.outcome == End("completed")
    has_messages = not (is_completed and turn.transcript.is_stored_whole)
    details = turn.details
    rows: list[Row] = []
    if has_messages:
        for number, message in enumerate(turn.transcript.messages):
            rows.append(_message_row(turn.id, number, message))
    if details.pinned:
        rows.append(PolicyRow(turn.id, details.pinned))
    if details.position is not None:
        rows.append(PositionRow(turn.id, details.position))
    if details.patch is not None:
        rows.append(PatchRow(turn.id, details.patch))
    if details.conclusion:
        rows.append(ConclusionRow(turn.id, details.conclusion))
    if details.readings:
        rows.append(ReadingsRow(turn.id, details.readings))
    rows += details.handler_rows.values()
    return _turn_row(turn, is_final=is_final, has_messages=has_messages), rows


def _turn_row(turn: Turn, *, is_final: bool, has_messages: bool) -> TurnRow:
    details = turn.details
    outcome = turn.outcome
    selection = turn.selection
    error = None
    if outcome and outcome.error:
        error = StoredError(outcome.error.code, outcome.error.message, outcome.error.details)
    return TurnRow(
        turn.id,
        thread=turn.thread.id,
        thread_file=bytes(turn.thread.path) if turn.thread.path else None,
        is_final=is_final,
        model=selection.model if selection else None,
        effort=selection.effort if selection else None,
        status=outcome.status if outcome else None,
        error=error,
        warnings=list(turn.warnings),
        cancel_requested=turn.cancel_requested,
        tokens=dict(turn.usage.tokens),
        limits=list(turn.usage.limits.values()),
        progress=replace(turn.progress),
        interim_count=turn.transcript.interim_count,
        has_messages=has_messages,
        branch=details.branch,
        head=details.head,
        is_fast=details.is_fast,
        citations=details.citations,
        folders=details.folders,
        position_state=details.position_state,
        second_turn=details.second_turn_id,
        first_turn=details.first_turn_id,
        has_copy=details.has_copy,
        is_judge=details.is_judge,
        judged_thread=details.judged_id,
    )


def _message_row(turn_id: str, number: int, message: Message) -> MessageRow:
    command = message.command
    return MessageRow(
        turn_id,
        id=message.id,
        number=number,
        kind=message.kind,
        text=message.text,
        is_finished=message.is_finished,
        is_compaction=message.is_compaction,
        files_read=message.files_read,
        command=command.line if command else None,
        exit_code=command.exit_code if command else None,
    )


def turn_of(thread: Thread, row: TurnRow, others: Iterable[Row]) -> Turn:
    """Rebuild a turn from the rows that `rows_of` made. The turn is not yet closed."""
    selection = Selection(row.model, row.effort) if row.model else None
    turn = Turn(thread, row.turn, selection)
    if row.status:
        error = None
        if row.error:
            error = DiscussionError(row.error.code, row.error.message, **row.error.details)
        turn.outcome = End(row.status, error)
    turn.warnings = list(row.warnings)
    turn.cancel_requested = row.cancel_requested
    turn.usage.tokens.update(row.tokens)
    turn.usage.limits = {limit.name: limit for limit in row.limits}
    turn.progress = row.progress
    details = Details(
        branch=row.branch,
        head=row.head,
        is_fast=row.is_fast,
        citations=row.citations,
        folders=row.folders,
        position_state=row.position_state,
        second_turn_id=row.second_turn,
        first_turn_id=row.first_turn,
        has_copy=row.has_copy,
        is_judge=row.is_judge,
        judged_id=row.judged_thread,
    )
    turn.details = details
    message_rows = []
    for other in others:
        match other:
            case MessageRow():
                message_rows.append(other)
            case PolicyRow():
                details.pinned = other.policy
            case PositionRow():
                details.position = other.text
            case PatchRow():
                details.patch = other.text
            case ConclusionRow():
                details.conclusion = other.conclusion
            case ReadingsRow():
                details.readings = other.files
            case _:
                details.handler_rows[other.table] = other
    message_rows.sort(key=lambda message_row: message_row.number)
    messages = [_message_of(message_row) for message_row in message_rows]
    turn.transcript.restore(messages, row.interim_count)
    return turn


def _message_of(row: MessageRow) -> Message:
    command = None if row.command is None else Command(row.command, row.exit_code, paths=())
    item = Item(
        row.id, row.kind, row.text, row.files_read, command=command, is_compaction=row.is_compaction
    )
    return Message(item, row.is_finished)
