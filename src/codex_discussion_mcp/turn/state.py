"""The state of one turn: events in, state out. Live and stored turns are both made here."""

import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, assert_never

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.codex import events
from codex_discussion_mcp.codex.items import Item
from codex_discussion_mcp.codex.refusals import failed_turn
from codex_discussion_mcp.codex.values import RateLimits, Thread, TokenUsage, TurnRecord
from codex_discussion_mcp.conditions import Observable
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.review.findings import Brief, parse_report
from codex_discussion_mcp.review.round import Observations, Round
from codex_discussion_mcp.turn.note import Note, Stop
from codex_discussion_mcp.turn.selection import Selection
from codex_discussion_mcp.turn.transcript import Message, Transcript
from codex_discussion_mcp.turn.usage import Usage
from codex_discussion_mcp.wire import one_line

Status = Literal["inProgress", "completed", "failed", "interrupted", "connectionLost"]
Phase = Literal["thinking", "exploring", "answering", "retrying", "proving"]

MAX_CODEX_WARNINGS = 5
WARNING_BYTES = 300
_THINKING = "Waiting for the model"
_UNRECORDED = DiscussionError(
    "CONNECTION_LOST",
    "This stored turn has no recorded end: its process died. Nothing was run again. Reply to "
    "continue.",
    kind="unrecorded",
)


@dataclass(frozen=True)
class End:
    status: Status
    error: DiscussionError | None = None


class Turn(Observable):
    """Announces every event but a token.

    It ends in two steps. `end` is set when Codex is done. The turn still counts as running until
    its owner has cleaned up, and calls `close`.
    """

    def __init__(
        self, thread: Thread, turn_id: str, selection: Selection | None, question: str = ""
    ) -> None:
        super().__init__()
        self.thread = thread
        self.id = turn_id
        self.selection = selection  # Codex does not store it for each turn.
        self.transcript = Transcript(turn_id, question)
        self.usage = Usage()
        self.access: ReadAccess | None = None  # That under which it ran, if it ran here.
        self.round: Round | None = None  # If it is a review.
        self.is_old_review = False
        self.is_elsewhere = False  # Then it is a glimpse, which no event will update.
        self.has_copy = False
        self.patch: str | None = None
        self.end: End | None = None
        self.status: Status = "inProgress"
        self.error: DiscussionError | None = None
        self.has_begun = False
        self.is_recorded = False
        self.cancel_requested = False
        self.warnings: list[str] = []
        self.activity: tuple[Phase, str] = ("thinking", _THINKING)
        self.tool_calls: deque[events.ToolCalled] = deque()  # Those that wait for an answer.
        self._failure: str | None = None
        self.began_at = self.heard_at = time.monotonic()

    @classmethod
    def stored(cls, thread: Thread, record: TurnRecord, items: Iterable[Item]) -> "Turn":
        """Still open, so that its note can be added."""
        turn = cls(thread, record.id, None)
        for item in items:
            turn.apply(events.ItemSeen(item, finished=True))
        turn.apply(events.Ended(record) if record.has_end else events.Disconnected(_UNRECORDED))
        return turn

    @property
    def is_running(self) -> bool:
        return self.status == "inProgress"

    @property
    def patch_message(self) -> Message | None:
        """A cursor reaches it, though it is no part of the transcript."""
        return Message(Item(f"{self.id}:patch", "answer", self.patch), True) if self.patch else None

    def apply(self, event: events.Event) -> None:
        if self.end:
            return
        self.heard_at = time.monotonic()
        match event:
            case events.TextAdded(item_id, text):
                self.transcript.append(item_id, text)
                return
            case events.Working(reasoning):
                if reasoning:
                    self.activity = ("thinking", "Reasoning")
                return
            case TokenUsage():
                if self.transcript.has_output:  # Until then it is the previous turn's, again.
                    self.usage.add(event)
            case RateLimits():
                self.usage.limit(event)
            case events.Began():
                self.has_begun = True
            case events.ItemSeen(item, finished):
                self.transcript.add(item, finished=finished)
                self.is_recorded |= finished
                self.warn(item.warning)
                self._recognise_review(item)
                self.activity = _activity_of(item, finished)
            case events.ToolCalled():
                self.tool_calls.append(event)
            case events.Retrying(reason):
                self.transcript.withdraw_unfinished()
                self.activity = ("retrying", one_line(reason, 300))
            case events.Warned(text):
                if len(self.warnings) < MAX_CODEX_WARNINGS:
                    self.warn(text)
            case events.Failed(reason):
                self._failure = f"Codex reported an error during the turn: {reason}"
            case events.Ended(record):
                self.end = _end_of(record)
                if self.round and record.status == "completed" and self.transcript.answers:
                    self.round.report = parse_report(self.transcript.answers[-1][-1].text)
            case events.Disconnected(reason):
                self.end = self._end_by(reason)
            case _:
                assert_never(event)
        self.announce()

    def warn(self, *texts: str | None) -> None:
        for text in filter(None, texts):
            if (line := one_line(text, WARNING_BYTES)) not in self.warnings:
                self.warnings.append(line)

    def close(self, end: End) -> None:
        self.end = self.end or end
        self.status, self.error = end.status, end.error
        if end.status == "completed":
            self.warn(self.transcript.gap(), self._failure)
        else:
            self.transcript.restore_withdrawn()
        if self.has_copy and not self.round and self.patch is None:
            self.warn(
                "There is no patch: the turn was stopped, or the patch was too long to store."
            )
        if self.round and (text := self.round.as_text()):
            self.transcript.restate_answer(text)
        elif self.round and end.status == "completed":
            self.warn("The answer is not in the form of a review, so it counts as none.")
        self.warn(*self.usage.warnings())
        self.announce()

    def note(self, end: End) -> Note | None:
        """For a turn that Codex's own record would not tell in full."""
        if not (self.round or self.has_copy):
            return None
        seen = self.round.seen if self.round else Observations()
        note = Note(seen=seen, warnings=self.warnings, has_copy=self.has_copy, patch=self.patch)
        if end != self.end:
            error = {"code": end.error.code, "message": end.error.message} if end.error else {}
            return note.but(stop=Stop.model_validate({"status": end.status, **error}))
        return note

    def close_with(self, note: Note) -> None:
        """Closes a stored turn."""
        end = self.end or End("interrupted")
        if self.round:
            self.round.seen = note.seen
        self.has_copy, self.patch = note.has_copy, note.patch
        if stop := note.stop:
            end = End(stop.status, DiscussionError(stop.code, stop.message) if stop.code else None)
        self.warn(*note.warnings)
        self.close(end)

    def _recognise_review(self, item: Item) -> None:
        self.is_old_review |= item.kind == "oldReview"
        if not self.round and item.attached and (asked := Brief.within(item.attached[0])):
            self.round = Round(asked, self.thread.cwd)

    def _end_by(self, loss: DiscussionError) -> End:
        if self.cancel_requested and loss.details.get("kind") == "retired":
            return End("interrupted")
        error = DiscussionError("CONNECTION_LOST", loss.message, **loss.details)
        return End("connectionLost", error)


def _activity_of(item: Item, finished: bool) -> tuple[Phase, str]:
    if finished or item.kind == "user":
        return "thinking", _THINKING
    if item.kind in ("command", "note"):
        return "exploring", item.text
    return "answering", "Writing"


def _end_of(record: TurnRecord) -> End:
    if record.status in ("completed", "interrupted"):
        return End(record.status)
    return End("failed", failed_turn(record.error))
