"""Gives one event of a host to the state machine, and carries out the actions that follow.

The work is done in steps, each like a transaction: it locks the session, loads the state, and saves
the state only if nothing went wrong. So an error or a kill leaves the state of the last finished
step.

A review runs between two steps, without the lock. Other hooks of the session must be able to run
meanwhile, since the user can type the next prompt, and a background review overlaps the next turn.
"""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.hooks import transcript
from codex_discussion_mcp.hooks.calls import clear_journal, note_look, read_journal
from codex_discussion_mcp.hooks.checkpoint import Work
from codex_discussion_mcp.hooks.events import parse_event, text_in
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.folders import (
    locked,
    session_folder,
    try_review_lock,
)
from codex_discussion_mcp.hooks.hosts import HookHost
from codex_discussion_mcp.hooks.machine import Machine, Situation
from codex_discussion_mcp.hooks.memory import Memory, forget_old_sessions
from codex_discussion_mcp.hooks.messages import (
    Action,
    AwaitReviewer,
    HookFailed,
    Input,
    MarkReviewed,
    Prompted,
    ReadFiles,
    ReviewEnded,
    ReviewerFree,
    ReviewWasKilled,
    SendBack,
    SessionEnded,
    StartReview,
    Stopped,
    StoreDismissals,
)
from codex_discussion_mcp.hooks.outcome import ReviewOutcome
from codex_discussion_mcp.hooks.pausing import is_paused
from codex_discussion_mcp.hooks.reading import FileReader
from codex_discussion_mcp.hooks.state import PLAN
from codex_discussion_mcp.util.errors import reportable
from codex_discussion_mcp.util.settings import existing_folder
from codex_discussion_mcp.util.wire import Json, one_line, printable

LOCK_POLL_SECONDS = 0.2


class ReviewRunner(Protocol):
    """Runs reviews for a `Hook`, which therefore need not import the slow code for Codex."""

    async def review(self, review: StartReview, folder: Path, work: Work | None) -> ReviewOutcome:
        """Review `work` in the checkout at `folder`. If `work` is None, review the plan."""

    async def dismiss(self, discussion_id: str, entries: Sequence[str]) -> None:
        """Record in a review's discussion that the agent has rejected some findings."""


class Hook:
    """Handles one prompt, plan, stop or session's end. Call `answer` once."""

    def __init__(self, host: HookHost, event: Json, options: HookOptions, reviewer: ReviewRunner):
        self._host = host
        self._event = event
        self._options = options
        self._reviewer = reviewer
        self._folder = session_folder(text_in(event, "session_id"))
        self._project = existing_folder(text_in(event, "cwd"))
        self._root = root_of(self._project)
        self._is_prompt = event["hook_event_name"] == host.prompt_event
        situation = Situation(
            options=options,
            now=time.time(),
            is_prompt=self._is_prompt,
            is_paused=is_paused(self._project),
            is_in_git=bool(self._root),
        )
        self._machine = Machine(situation)
        self._for_agent: list[str] = []  # The texts with which the agent is sent back.
        self._work: Work | None = None  # The input of the next review of a checkout.
        self._has_review_lock = False
        # These two are reset at each step, and take effect only if the step is saved.
        self._has_read_journal = False
        self._unsaved_for_agent: list[str] = []

    async def answer(self) -> Json:
        """Handle the event, and return the JSON that the host expects from a hook.

        With --detached, return `{"wake": text}` if the agent is to be woken, and otherwise `{}`.
        """
        event = parse_event(self._host, self._event, self._project)
        if self._should_handle(event):
            try:
                await self._run(event)
            except Exception as error:
                with self._step() as memory:
                    cause = one_line(reportable(error).message, 500)
                    self._machine.receive(memory.session, HookFailed(cause))

        for_agent = printable("\n\n".join(self._for_agent))
        # The host shows the user nothing from a detached hook, or at a session's end. The texts for
        # the user then stay in the saved state, for a later hook to print.
        if self._options.detached:
            return {"wake": for_agent} if for_agent else {}
        if isinstance(event, SessionEnded):
            return {}
        with self._step() as memory:
            for_user = self._machine.pop_user_message(memory.session)
        answer = {}
        if for_agent:
            answer = self._host.sending_back(self._event["hook_event_name"], for_agent)
        if for_user:
            answer["systemMessage"] = printable(for_user)
        return answer

    def _should_handle(self, event: Input) -> bool:
        """Return whether this process gives the event to the state machine.

        With --background, the host starts two processes at a stop: a detached one that reviews, and
        an ordinary one that only prints earlier outcomes. In a headless session a detached hook
        cannot be relied on to wake the agent, so there the ordinary one reviews.
        """
        if not isinstance(event, Stopped):
            return True
        is_attended = os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"
        if self._options.background and is_attended:
            return self._options.detached
        return not self._options.detached

    async def _run(self, event: Input) -> None:
        """Run steps and reviews until the machine asks for nothing more. Then remove old data."""
        if isinstance(event, SessionEnded):
            # The host may not wait for the files to be read, so the session's end is saved first.
            with self._step() as memory:
                self._catch_up(memory)
                self._machine.receive(memory.session, event)
        with ExitStack() as review_lock:
            message = event
            while True:
                with self._step() as memory:
                    self._catch_up(memory)
                    message = self._use_transcript(memory, message)
                    slow_action = await self._run_quick_actions(memory, message)
                if not slow_action:
                    break
                message = await self._run_slow_action(slow_action, review_lock)
        with self._step() as memory:
            if not memory.session.is_in_review:  # Another hook's review may need older snapshots.
                for root, checkpoint in memory.checkpoints.items():
                    memory.snapshots(root).keep_only(checkpoint.states)
        if self._is_prompt:
            forget_old_sessions()

    @contextmanager
    def _step(self) -> Iterator[Memory]:
        """Lock the session and yield its state. Save the state if the block does not raise.

        A text for the agent counts only once the state is saved. The state has the number of times
        that the agent was sent back, and without that number it could be sent back for ever.
        """
        with locked(self._folder):
            memory = Memory.load(self._folder)
            self._has_read_journal = False
            self._unsaved_for_agent = []
            yield memory
            memory.save()
            self._for_agent += self._unsaved_for_agent
            if self._has_read_journal:
                clear_journal(self._folder)

    def _catch_up(self, memory: Memory) -> None:
        """Tell the machine what has happened since the last step: tool calls, or a killed review.

        A new session first takes over an earlier session's unfinished work, if there is any.
        """
        if memory.session.phase == "new" and self._root:
            self._take_over_a_session(memory, self._root)
        self._replay_journal(memory)
        self._has_read_journal = True
        if memory.session.is_in_review and not self._has_review_lock:
            lock = try_review_lock(self._folder)
            if lock:  # The lock was free, so the process that began the review has died.
                lock.close()
                self._machine.receive(memory.session, ReviewWasKilled())

    def _replay_journal(self, memory: Memory) -> None:
        """Give the machine the recorded tool calls, and what any open call has changed since."""
        for note in read_journal(memory.folder):
            self._machine.receive(memory.session, note)
        if memory.session.activity.open_calls:
            self._machine.receive(memory.session, note_look(memory.folder))

    def _take_over_a_session(self, memory: Memory, root: Path) -> None:
        """Take over the latest session in this repository that the machine wants to continue."""
        for folder in memory.neighbours(root):
            # A locked session is skipped. Two new sessions that waited for each other's locks
            # would deadlock.
            with locked(folder, waits=False) as is_locked:
                if not is_locked:
                    continue
                other = Memory.load(folder)
                for note in read_journal(folder):
                    self._machine.receive(other.session, note)
                session = self._machine.continued(memory.session, other.session)
                if session:
                    memory.take_over(other, session)
                    return

    def _use_transcript(self, memory: Memory, message: Input) -> Input:
        """Return `message`, with the turn's plan from the host's transcript added if it is a stop.

        At a prompt that begins a turn, remember where the turn starts in the transcript.
        """
        path = self._event.get("transcript_path")
        if isinstance(message, Prompted) and memory.session.phase != "working":
            memory.transcript_offset = transcript.size_of(path)
        if isinstance(message, Stopped) and self._options.send_task:
            plan = transcript.last_plan(path, memory.transcript_offset)
            return replace(message, approved_plan=plan)
        return message

    async def _run_quick_actions(
        self, memory: Memory, message: Input
    ) -> AwaitReviewer | StartReview | None:
        """Give the machine a message, and carry out the actions that fit into the current step.

        Return the slow action, if any, that must run after the session is unlocked.
        """
        actions = self._machine.receive(memory.session, message)
        slow_action: AwaitReviewer | StartReview | None = None
        while actions:
            action = actions.pop(0)
            match action:
                case ReadFiles():
                    actions += await self._read_files(memory, action)
                case StoreDismissals(discussion_id, entries):
                    await self._reviewer.dismiss(discussion_id, entries)
                case MarkReviewed(root, have_passed) if root in memory.checkpoints:
                    checkpoint = memory.checkpoints[root]
                    snapshots = memory.snapshots(root)
                    checkpoint.mark_reviewed(snapshots, have_passed=have_passed)
                    self._machine.receive(memory.session, checkpoint.as_read(root, snapshots))
                case SendBack(text):
                    self._unsaved_for_agent.append(text)
                case StartReview(subject=root) if root != PLAN:
                    self._work = memory.checkpoints[root].begin_review(memory.snapshots(root))
                    slow_action = action
                case StartReview() | AwaitReviewer():
                    slow_action = action
        return slow_action

    async def _read_files(self, memory: Memory, request: ReadFiles) -> list[Action]:
        """Read the checkouts, and return the machine's next actions.

        At a prompt, also save the scan of the files with which the turn's tool calls compare.
        """
        reader = FileReader(memory, self._project, self._options, request)
        actions = self._machine.receive(memory.session, await reader.read())
        if self._is_prompt and self._options.watch_tools:
            stamps = await reader.stamps()
            # What an open call has changed since the old scan would be lost with that scan.
            if memory.session.activity.open_calls:
                self._machine.receive(memory.session, note_look(self._folder, stamps))
            stamps.save(self._folder)
        return actions

    async def _run_slow_action(
        self, action: AwaitReviewer | StartReview, review_lock: ExitStack
    ) -> Input:
        """Wait for the review lock or run a review, and return the answer for the machine.

        The lock is put on the stack `review_lock`, and is held until the caller closes that.
        """
        if isinstance(action, AwaitReviewer):
            lock = try_review_lock(self._folder)
            while not lock:
                await asyncio.sleep(LOCK_POLL_SECONDS)
                lock = try_review_lock(self._folder)
            review_lock.enter_context(lock)
            self._has_review_lock = True
            return ReviewerFree()
        folder = self._project if action.subject == PLAN else Path(action.subject)
        try:
            outcome = await self._reviewer.review(action, folder, self._work)
        except Exception as error:
            outcome = ReviewOutcome("failed", one_line(reportable(error).message, 500))
        return ReviewEnded(action, outcome)
