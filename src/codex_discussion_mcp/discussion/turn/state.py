"""The state of one turn and its cost: events in, state out. Stored turns are made here too."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, assert_never

from codex_discussion_mcp.codex import events
from codex_discussion_mcp.codex.events import Item
from codex_discussion_mcp.codex.refusals import failed_turn, is_out_of_quota
from codex_discussion_mcp.codex.values import (
    CodexTurn,
    RateLimits,
    RateWindow,
    Thread,
    Tokens,
    TokenUsage,
)
from codex_discussion_mcp.discussion.turn.details import Details
from codex_discussion_mcp.discussion.turn.selection import Selection
from codex_discussion_mcp.discussion.turn.transcript import Message, Transcript
from codex_discussion_mcp.util.conditions import Observable, until
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import one_line

NEARLY_SPENT_PERCENT = 90


class Usage:
    """Tokens and rate limits. It is empty if Codex reported nothing."""

    def __init__(self) -> None:
        self.tokens: Counter[str] = Counter()
        self.limits: dict[str | None, RateLimits] = {}  # By name. The main one has none.
        self.thread_total: Tokens | None = None
        self.limit_causes: list[str] = []

    def add(self, report: TokenUsage) -> None:
        if report.total != self.thread_total:  # Codex repeats a report when the limits change.
            self.thread_total = report.total
            self.tokens.update(vars(report.last))

    def limit(self, update: RateLimits) -> None:
        self.limit_causes = update.causes or self.limit_causes
        if update.primary or update.secondary:
            known = self.limits.get(update.name, update)
            self.limits[update.name] = RateLimits(
                limit_id=update.limit_id or known.limit_id,
                limit_name=update.limit_name or known.limit_name,
                primary=update.primary or known.primary,
                secondary=update.secondary or known.secondary,
            )

    def include(self, helper: "Usage") -> None:
        self.tokens.update(helper.tokens)
        for limits in helper.limits.values():
            self.limit(limits)

    @property
    def lacks_main_limit(self) -> bool:
        """Whether only other limits came: of several, Codex may pass on just the last."""
        return bool(self.limits) and None not in self.limits

    def warnings(self) -> list[str]:
        return [
            f"{describe_limit(limits.name, window)}."
            for limits in self.limits.values()
            for window in (limits.primary, limits.secondary)
            if window and window.used_percent >= NEARLY_SPENT_PERCENT
        ]


def describe_limit(name: str | None, window: RateWindow) -> str:
    text = f"The {name or 'main'} rate limit is at {window.used_percent:g}%"
    if window.window_duration_mins:
        text += f" of its {window.window_duration_mins / 60:g} h window"
    if window.resets_at:
        text += (
            f", and resets at {datetime.fromtimestamp(window.resets_at, UTC):%Y-%m-%d %H:%M} UTC"
        )
    return text


Status = Literal["inProgress", "completed", "failed", "interrupted", "connectionLost"]
Phase = Literal["thinking", "exploring", "answering", "retrying", "proving"]

MAX_CODEX_WARNINGS = 5
WARNING_BYTES = 400
_THINKING = "Waiting for the model"


@dataclass(frozen=True)
class End:
    status: Status
    error: DiscussionError | None = None


UNRECORDED = End(
    "connectionLost",
    DiscussionError(
        "CONNECTION_LOST",
        "This stored turn has no recorded end: its process died. Nothing was run again. Reply to "
        "continue.",
        kind="unrecorded",
    ),
)


@dataclass
class Progress:
    """How far a running turn is."""

    activity: tuple[Phase, str] = ("thinking", _THINKING)
    began_at: float = field(default_factory=time.time)
    heard_at: float = field(default_factory=time.time)
    threads: str = ""  # How many of its threads are done, if it has several.
    has_begun: bool = False  # From then on Codex takes an interrupt.
    is_stored: bool = False  # Codex has stored the question.


class Turn(Observable):
    """One message and all that follows from it. It announces every change but a token.

    It ends in three steps. `codex_end` is set when Codex is done. The server may have work after
    that, and then `settle` fixes the outcome. `close` shows it to callers, once it is recorded.
    """

    def __init__(
        self, thread: Thread, turn_id: str, selection: Selection | None, question: str = ""
    ) -> None:
        super().__init__()
        self.thread = thread
        self.id = turn_id
        self.selection = selection  # Codex does not store it for each turn.
        # Written by Codex's events
        self.transcript = Transcript(turn_id, question)
        self.usage = Usage()
        self.progress = Progress()
        self.codex_end: End | None = None
        self._failure: str | None = None
        # Written by the server
        self.details = Details()
        self.warnings: list[str] = []
        self.commands_fault: str | None = None  # Why Codex's commands could not run in this turn.
        self.cancel_requested = False
        self.outcome: End | None = None
        self.is_running = True
        self.changed = asyncio.Event()  # Set by a token too. The store's writer clears it.

    @classmethod
    def stored(cls, thread: Thread, codex_turn: CodexTurn, items: Iterable[Item]) -> "Turn":
        """The turn as Codex's store has it, still to be settled."""
        turn = cls(thread, codex_turn.id, None)
        turn.progress.began_at = codex_turn.started_at or time.time()
        for item in items:
            turn.apply(events.ItemSeen(item, finished=True))
        if codex_turn.has_end:
            turn.apply(events.Ended(codex_turn))
        return turn

    @property
    def status(self) -> Status:
        return self.outcome.status if self.outcome and not self.is_running else "inProgress"

    @property
    def error(self) -> DiscussionError | None:
        return self.outcome.error if self.outcome and not self.is_running else None

    @property
    def next_turn_id(self) -> str | None:
        """The turn in which an ended turn's work goes on."""
        return None if self.is_running else self.details.second_turn_id

    def text_of(self, message: Message) -> str:
        """A message's text, without the words that the server puts around a position."""
        if self.details.position is not None and message is self.transcript.messages[0]:
            return self.details.position
        return message.text

    async def ended(self) -> None:
        await until([self], lambda: not self.is_running)

    def announce(self) -> None:
        self.changed.set()
        super().announce()

    def apply(self, event: events.Event) -> None:
        if self.codex_end:
            return
        self.progress.heard_at = time.time()
        self.changed.set()
        match event:
            case events.TextAdded(item_id, text):
                self.transcript.append(item_id, text)
                return
            case events.Working(reasoning):
                if reasoning:
                    self.progress.activity = ("thinking", "Reasoning")
                return
            case TokenUsage():
                if self.transcript.has_output:  # Until then it is the previous turn's, again.
                    self.usage.add(event)
            case RateLimits():
                self.usage.limit(event)
            case events.Began():
                self.progress.has_begun = True
            case events.ItemSeen(item, finished):
                self.transcript.add(item, finished=finished)
                self.warn(item.warning)
                self.progress.is_stored |= finished
                self.progress.activity = _activity_of(item, finished)
            case events.ToolCalled():
                return
            case events.Retrying(reason):
                self.transcript.withdraw_unfinished()
                self.progress.activity = ("retrying", one_line(reason, 300))
            case events.Warned(text):
                if len(self.warnings) < MAX_CODEX_WARNINGS:
                    self.warn(text)
            case events.Failed(reason):
                self._failure = f"Codex reported an error during the turn: {reason}"
            case events.Ended(codex_turn):
                self.codex_end = _end_of(codex_turn, self.usage.limit_causes)
            case events.Disconnected(reason):
                self.codex_end = self._end_by(reason)
            case _:
                assert_never(event)
        self.announce()

    def show_activity(self, phase: Phase, detail: str) -> None:
        """Tells callers what the server itself is doing in this turn."""
        self.progress.activity, self.progress.heard_at = (phase, detail), time.time()
        self.announce()

    def warn(self, *texts: str | None) -> None:
        for text in filter(None, texts):
            line = one_line(text, WARNING_BYTES)
            if line not in self.warnings:
                self.warnings.append(line)

    def settle(self, outcome: End) -> None:
        self.outcome = outcome
        self.codex_end = self.codex_end or outcome
        if outcome.status == "completed":
            self.warn(self.transcript.gap(), self._failure)
        else:
            self.transcript.restore_withdrawn()
        self.warn(*self.usage.warnings())

    def close(self) -> None:
        self.is_running = False
        self.announce()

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


def _end_of(codex_turn: CodexTurn, limit_causes: list[str]) -> End:
    if codex_turn.status in ("completed", "interrupted"):
        return End(codex_turn.status)
    error = failed_turn(codex_turn.error)
    if limit_causes and is_out_of_quota(error):
        message = f"{error.message} The account reports: {'; '.join(limit_causes)}."
        error = DiscussionError(error.code, message, **error.details)
    return End("failed", error)
