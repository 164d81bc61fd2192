"""Defines `Turn`, which builds a turn's transcript, usage and status from Codex's events.

A turn that is read from Codex's store is built by replaying its items as events.
"""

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

NEARLY_SPENT_PERCENT = 90  # A rate limit that is used this far gets a warning.


class Usage:
    """The tokens that a turn used, and the account's rate limits, as far as Codex reported them."""

    def __init__(self) -> None:
        self.tokens: Counter[str] = Counter()
        self.limits: dict[str | None, RateLimits] = {}  # By name. The main limit's name is None.
        self.thread_total: Tokens | None = None  # The tokens of all the thread's turns so far.
        self.limit_causes: list[str] = []  # The backend's reasons why the quota is used up.

    def add(self, report: TokenUsage) -> None:
        """Count the tokens of one request to the model, unless they are already counted."""
        if report.total != self.thread_total:  # Codex repeats a report when the limits change.
            self.thread_total = report.total
            self.tokens.update(vars(report.last))

    def limit(self, update: RateLimits) -> None:
        """Merge in a report of one rate limit. Fields that the report lacks keep their values."""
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
        """Add the tokens and rate limits of a helper thread's turn."""
        self.tokens.update(helper.tokens)
        for limits in helper.limits.values():
            self.limit(limits)

    @property
    def lacks_main_limit(self) -> bool:
        """Whether Codex reported some rate limits, but not the main one.

        When an account has several limits, Codex may pass on only the last.
        """
        return bool(self.limits) and None not in self.limits

    def warnings(self) -> list[str]:
        """Return a warning for each rate limit window that is nearly used up."""
        warnings = []
        for limits in self.limits.values():
            for window in (limits.primary, limits.secondary):
                if window and window.used_percent >= NEARLY_SPENT_PERCENT:
                    warnings.append(f"{describe_limit(limits.name, window)}.")
        return warnings


def describe_limit(name: str | None, window: RateWindow) -> str:
    text = f"The {name or 'main'} rate limit is at {window.used_percent:g}%"
    if window.window_duration_mins:
        text += f" of its {window.window_duration_mins / 60:g} h window"
    if window.resets_at:
        reset_time = datetime.fromtimestamp(window.resets_at, UTC)
        text += f", and resets at {reset_time:%Y-%m-%d %H:%M} UTC"
    return text


Status = Literal["inProgress", "completed", "failed", "interrupted", "connectionLost"]
# What a running turn is doing. In "proving", the server runs a review's tests or proofs.
Phase = Literal["thinking", "exploring", "answering", "retrying", "proving"]

MAX_CODEX_WARNINGS = 5
WARNING_BYTES = 400
_THINKING = "Waiting for the model"


@dataclass(frozen=True)
class End:
    """How a turn ended."""

    status: Status
    error: DiscussionError | None = None


# The outcome of a turn whose process died before it stored the turn's end.
UNRECORDED = End(
    "connectionLost",
    DiscussionError(
        "CONNECTION_LOST",
        "This stored turn has no recorded end, because the process that ran it died. The turn was "
        "not retried. Reply to continue.",
        kind="unrecorded",
    ),
)


@dataclass
class Progress:
    """How far a running turn has got."""

    activity: tuple[Phase, str] = ("thinking", _THINKING)  # The phase, and a line for the user.
    began_at: float = field(default_factory=time.time)
    heard_at: float = field(default_factory=time.time)  # The time of the latest sign of life.
    threads: str = ""  # A text such as "1 of 3 threads done", if the turn has helper threads.
    has_begun: bool = False  # Codex has started the turn, so it can be interrupted.
    is_stored: bool = False  # Codex has stored the question.


class Turn(Observable):
    """One message to Codex and all that follows from it.

    Callers can wait for changes with `until`. Streamed text and reasoning do not wake them.

    A turn ends in three steps. First `codex_end` is set, when Codex is done. The server may have
    more work to do, after which `settle` sets the `outcome`. Once the outcome is stored, `close`
    makes it visible through `status` and `error`.
    """

    def __init__(
        self, thread: Thread, turn_id: str, selection: Selection | None, question: str = ""
    ) -> None:
        super().__init__()
        self.thread = thread
        self.id = turn_id
        self.selection = selection  # None if unknown, as in a turn from Codex's store.

        # Codex's events update these attributes.
        self.transcript = Transcript(turn_id, question)
        self.usage = Usage()
        self.progress = Progress()
        self.codex_end: End | None = None
        self._error_warning: str | None = None  # Shown if the turn completes despite an error.

        # The server sets these attributes.
        self.details = Details()
        self.warnings: list[str] = []
        self.commands_fault: str | None = None  # Why Codex's commands could not run in this turn.
        self.cancel_requested = False
        self.outcome: End | None = None
        self.is_running = True
        # Set on every change, including streamed text. `TurnRecorder` clears it when it saves.
        self.changed = asyncio.Event()

    @classmethod
    def stored(cls, thread: Thread, codex_turn: CodexTurn, items: Iterable[Item]) -> "Turn":
        """Build a turn from Codex's store. The caller must still `settle` and `close` it."""
        turn = cls(thread, codex_turn.id, None)
        turn.progress.began_at = codex_turn.started_at or time.time()
        for item in items:
            turn.apply(events.ItemSeen(item, finished=True))
        if codex_turn.has_end:
            turn.apply(events.Ended(codex_turn))
        return turn

    @property
    def status(self) -> Status:
        if self.outcome and not self.is_running:
            return self.outcome.status
        return "inProgress"

    @property
    def error(self) -> DiscussionError | None:
        if self.outcome and not self.is_running:
            return self.outcome.error
        return None

    @property
    def next_turn_id(self) -> str | None:
        """The id of the follow-up turn that sent the caller's position, once this turn is over."""
        return None if self.is_running else self.details.second_turn_id

    def text_of(self, message: Message) -> str:
        """Return a message's text, without the prompt that wraps the caller's position."""
        if self.details.position is not None and message is self.transcript.messages[0]:
            return self.details.position
        return message.text

    async def ended(self) -> None:
        """Wait until the turn is closed."""
        await until([self], lambda: not self.is_running)

    def announce(self) -> None:
        self.changed.set()
        super().announce()

    def apply(self, event: events.Event) -> None:
        """Update the turn with one of Codex's events. Events after the turn's end are ignored."""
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
                # A report that comes before any output repeats the previous turn's usage.
                if self.transcript.has_output:
                    self.usage.add(event)
            case RateLimits():
                self.usage.limit(event)
            case events.Began():
                self.progress.has_begun = True
            case events.ItemSeen(item, finished):
                self.transcript.add(item, finished=finished)
                self.warn(item.warning)
                if finished:
                    self.progress.is_stored = True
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
                self._error_warning = f"Codex reported an error during the turn: {reason}"
            case events.Ended(codex_turn):
                self.codex_end = _end_of(codex_turn, self.usage.limit_causes)
            case events.Disconnected(reason):
                self.codex_end = self._end_after_disconnect(reason)
            case _:
                assert_never(event)
        self.announce()

    def show_activity(self, phase: Phase, detail: str) -> None:
        """Tell callers what the server itself is doing in this turn."""
        self.progress.activity = (phase, detail)
        self.progress.heard_at = time.time()
        self.announce()

    def warn(self, *texts: str | None) -> None:
        """Add each text as a one-line warning. Skip duplicates, empty texts and None."""
        for text in texts:
            if not text:
                continue
            line = one_line(text, WARNING_BYTES)
            if line not in self.warnings:
                self.warnings.append(line)

    def settle(self, outcome: End) -> None:
        """Set the turn's outcome, and add the final warnings about its answer and rate limits."""
        self.outcome = outcome
        self.codex_end = self.codex_end or outcome
        if outcome.status == "completed":
            self.warn(self.transcript.missing_answer_warning(), self._error_warning)
        else:
            self.transcript.restore_withdrawn()
        self.warn(*self.usage.warnings())

    def close(self) -> None:
        """Mark the turn as ended, which shows its outcome to callers and wakes those who wait."""
        self.is_running = False
        self.announce()

    def _end_after_disconnect(self, loss: DiscussionError) -> End:
        """Return the end of a turn whose Codex is gone. A shutdown for a cancel is no error."""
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
    """Convert Codex's report of an ended turn. Add `limit_causes` to an error about quota."""
    if codex_turn.status in ("completed", "interrupted"):
        return End(codex_turn.status)
    error = failed_turn(codex_turn.error)
    if limit_causes and is_out_of_quota(error):
        message = f"{error.message} The account reports: {'; '.join(limit_causes)}."
        error = DiscussionError(error.code, message, **error.details)
    return End("failed", error)
