"""What the handlers of all events share.

The session's memory is locked while it is used, and never during a review, since the user types
ahead and a background review runs beside the agent's next turn.
"""

import os
import time
from contextlib import AbstractContextManager
from pathlib import Path

from codex_discussion_mcp.git.layout import common_folder, other_worktrees, root_of
from codex_discussion_mcp.hooks import transcript
from codex_discussion_mcp.hooks.checkout import Checkout
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.gate import (
    HookOutput,
    HookReviews,
    Job,
    Relay,
    note_dismissals,
)
from codex_discussion_mcp.hooks.hosts import HookHost
from codex_discussion_mcp.hooks.memory import (
    Call,
    Gate,
    Memory,
    try_review_lock,
)
from codex_discussion_mcp.hooks.tracking import WHOLE_TURN, close_calls, look
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.settings import existing_folder
from codex_discussion_mcp.util.wire import Json


class EventHandler:
    def __init__(
        self,
        host: HookHost,
        event: Json,
        options: HookOptions,
        reviewer: HookReviews,
        answer: HookOutput | None = None,
    ):
        self._host = host
        self._event = event
        self._options = options
        self._reviewer = reviewer
        self._name, self._session = self._text("hook_event_name"), self._text("session_id")
        self._project = existing_folder(self._text("cwd"))
        self._said = str(event.get(host.last_message) or "")
        self._answer = answer or HookOutput()
        # A headless run has nobody to wake, so there the review blocks.
        is_attended = os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"
        self._is_in_background = options.background and is_attended

    async def _begin_turn(self, memory: Memory, *, ends_calls: bool = False) -> None:
        """Reads the files, and begins a turn unless one is open, as after an interrupt."""
        checkouts = await self._look(memory)
        if ends_calls:
            calls = memory.calls.items()
            close_calls(memory, [k for k, c in calls if not (c.is_background or c.is_subagents)])
        if not memory.is_in_turn:
            memory.began_at, memory.is_in_turn = time.time(), True
            memory.transcript_offset = transcript.size_of(self._event.get("transcript_path"))
            memory.worktrees = [str(t) for each in checkouts for t in other_worktrees(each.root)]
            for checkout in checkouts:
                await checkout.begin_turn()
        if not self._options.watch_tools:
            memory.calls.setdefault(WHOLE_TURN, Call())

    def _adopt_earlier_work(self, memory: Memory, *, has_prompt: bool) -> None:
        """A cleared session goes on under a new id, and an accepted plan even with no prompt."""
        root = root_of(self._project)
        for other in memory.others() if root else []:
            points = other.checkpoints.values()
            is_near = any(
                common_folder(Path(r)) == common_folder(root or self._project)
                for r in other.checkpoints
            )
            has_work = other.calls or other.edits or any(p.reviewed != p.seen for p in points)
            goes_on = other.has_ended or (other.has_presented_a_plan and not has_prompt)
            if not (is_near and (has_work or (other.is_in_turn and goes_on))):
                continue
            may_be_cleared = other.has_presented_a_plan or not self._options.watch_tools
            if other.has_ended or (may_be_cleared and not has_prompt):
                memory.take_over(other)
                for point in points if has_prompt else []:
                    point.gate = Gate()
                return
            memory.notes.append(
                "Another session in this checkout has not finished its turn. What it changed "
                "before this one began is not reviewed here."
            )

    def _memory(self) -> AbstractContextManager[Memory]:
        """Raises if it cannot be saved: with no count, the agent could be sent back for ever."""
        return Memory.of(self._session)

    async def _look(self, memory: Memory, *, holds_the_lock: bool = False) -> list[Checkout]:
        checkouts = await look(memory, self._project, watches=self._options.watch_tools)
        for checkout in checkouts:
            if checkout.checkpoint.in_review and (holds_the_lock or not self._is_reviewing()):
                await checkout.put_back()
                memory.unseen_lines.append(
                    "Codex's last review was stopped before its end. That work is still unreviewed."
                )
        return checkouts

    def _is_reviewing(self) -> bool:
        lock = try_review_lock(self._session)
        if lock:
            lock.close()
        return not lock

    def _show_unseen_lines(self, memory: Memory) -> None:
        for line in memory.unseen_lines:
            self._answer.tell(line)
        memory.unseen_lines = []

    async def _take_dismissals(self, gate: Gate, said: str) -> None:
        entries = note_dismissals(gate, said, self._answer)
        if entries and gate.discussion_id:
            await self._reviewer.dismiss(gate.discussion_id, entries)

    async def _run(self, job: Job) -> Relay | DiscussionError:
        try:
            return await self._reviewer.review(job)
        except DiscussionError as error:
            return error

    def _relay(self, outcome: Relay | DiscussionError, job: Job, gate: Gate, what: str) -> bool:
        """Adds a review's outcome to the answer. Returns whether the review was done."""
        if isinstance(outcome, DiscussionError):
            return self._answer.add_refusal(outcome, gate)
        gate.dismissals = [each for each in gate.dismissals if each not in job.gate.dismissals]
        self._answer.add(outcome, gate, what, job.folder if job.folder != self._project else None)
        return outcome.failure is None

    def _text(self, name: str) -> str:
        value = self._event.get(name)
        if not isinstance(value, str):
            raise invalid(f"The host's event has no {name}.")
        return value
