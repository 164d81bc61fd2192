"""The state of one turn: events in, state out. Live and stored turns are both made here."""

import time
from collections.abc import Callable, Iterable
from typing import Literal, assert_never

from codex_discussion_mcp.codex import events
from codex_discussion_mcp.codex.items import Item
from codex_discussion_mcp.codex.values import RateLimits, Thread, TokenUsage, TurnRecord
from codex_discussion_mcp.discussion.selection import Selection
from codex_discussion_mcp.discussion.transcript import Transcript
from codex_discussion_mcp.discussion.usage import Usage
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.wire import Json, brief

Status = Literal["inProgress", "completed", "failed", "interrupted", "connectionLost"]
Phase = Literal["thinking", "exploring", "answering", "retrying"]

MAX_WARNINGS = 3
_THINKING = "Waiting for the model"
_UNRECORDED = DiscussionError(
    "CONNECTION_LOST",
    "This stored turn has no recorded end: its process died, or it is still running in another "
    "one. Nothing was run again. Read it later, or reply to continue.",
    kind="unrecorded",
)


class Turn:
    """`watchers` are called after every event but a token."""

    def __init__(
        self, thread: Thread, turn_id: str, selection: Selection | None, question: str = ""
    ) -> None:
        self.thread = thread
        self.id = turn_id
        self.selection = selection  # Codex does not store it for each turn.
        self.transcript = Transcript(turn_id, question)
        self.usage = Usage()
        self.status: Status = "inProgress"
        self.error: Json | None = None
        self.active_id: str | None = None
        self.is_recorded = False
        self.cancel_requested = False
        self.watchers: set[Callable[[], None]] = set()
        self.warnings: list[str] = []
        self._activity: tuple[Phase, str] = ("thinking", _THINKING)
        self._began_at = self._heard_at = time.monotonic()

    @classmethod
    def stored(cls, thread: Thread, record: TurnRecord, items: Iterable[Item]) -> "Turn":
        turn = cls(thread, record.id, None)
        for item in items:
            turn.apply(events.ItemSeen(item, finished=True))
        ended = record.completed_at is not None or record.status in ("completed", "failed")
        turn.apply(events.Ended(record) if ended else events.Disconnected(_UNRECORDED))
        return turn

    @property
    def is_running(self) -> bool:
        return self.status == "inProgress"

    @property
    def outcome(self) -> str:
        cause = " {code} ({kind}): {message}".format(**self.error) if self.error else ""
        return f"The turn ended as {self.status}.{cause}"

    def apply(self, event: events.Event) -> None:
        if not self.is_running:
            return
        self._heard_at = time.monotonic()
        match event:
            case events.TextAdded(item_id, text):
                self.transcript.append(item_id, text)
                return
            case events.Working(reasoning):
                if reasoning:
                    self._activity = ("thinking", "Reasoning")
                return
            case TokenUsage():
                if self.transcript.has_output:  # Until then it is the previous turn's, again.
                    self.usage.add(event)
            case RateLimits():
                self.usage.limit(event)
            case events.Began(active_id):
                self.active_id = active_id
            case events.ItemSeen(item, finished):
                self.transcript.add(item, finished=finished)
                self.is_recorded |= finished
                self._activity = _activity_of(item, finished)
            case events.Retrying(reason):
                self.transcript.withdraw_unfinished()
                self._activity = ("retrying", brief(reason, 300))
            case events.Warned(text):
                if len(self.warnings) < MAX_WARNINGS:
                    self.warnings.append(brief(text, 200))
            case events.Ended(record):
                self._end(*_outcome(record))
            case events.Disconnected(reason):
                if self.cancel_requested and reason.details.get("kind") == "retired":
                    self._end("interrupted", None)
                else:
                    self._end("connectionLost", reason.as_json() | {"code": "CONNECTION_LOST"})
            case _:
                assert_never(event)
        for watcher in self.watchers:
            watcher()

    def summary(self) -> Json:
        summary: Json = {
            "discussionId": self.thread.id,
            "turnId": self.id,
            "status": self.status,
            "model": self.selection and self.selection.model,
            "effort": self.selection and self.selection.effort,
            "threadDefaults": {"model": self.thread.model, "effort": self.thread.reasoning_effort},
        }
        optional = {
            "cancelRequested": self.cancel_requested,
            "error": self.error,
            "warnings": self.warnings,
            "activity": self.is_running and self.activity(),
        }
        return summary | {key: value for key, value in optional.items() if value}

    def activity(self) -> Json:
        now = time.monotonic()
        phase, detail = self._activity
        return {
            "phase": phase,
            "elapsedMs": round((now - self._began_at) * 1000),
            "quietMs": round((now - self._heard_at) * 1000),
            "detail": detail,
        }

    def _end(self, status: Status, error: Json | None) -> None:
        self.status, self.error = status, error
        if status != "completed":
            self.transcript.restore_withdrawn()


def _activity_of(item: Item, finished: bool) -> tuple[Phase, str]:
    if finished or item.kind == "user":
        return "thinking", _THINKING
    if item.kind in ("command", "note"):
        return "exploring", item.text
    return "answering", "Writing"


def _outcome(record: TurnRecord) -> tuple[Status, Json | None]:
    if record.status in ("completed", "interrupted"):
        return record.status, None
    kind, reason = (record.error.kind, record.error.reason) if record.error else ("other", "")
    message = brief(reason, 600) or "Codex gave no reason. Reply to try again."
    return "failed", {"code": "INFERENCE_ERROR", "kind": kind, "message": message}
