"""Gives one event of a host to the state machine, and carries out the actions that follow.

The work goes in steps. Each step locks the session, loads its state, and saves it only if all went
well. So an error or a kill leaves the state of the last whole step. No step includes a review,
because the user types ahead, and a background review runs beside the agent's next turn.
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
    Failed,
    Input,
    MarkReviewed,
    Prompted,
    ReadFiles,
    Review,
    ReviewEnded,
    ReviewerFree,
    ReviewWasKilled,
    SendBack,
    SessionEnded,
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


class Reviewer(Protocol):
    async def review(self, review: Review, folder: Path, work: Work | None) -> ReviewOutcome:
        """Reviews a checkout's `work`, or else the plan."""

    async def dismiss(self, discussion_id: str, entries: Sequence[str]) -> None: ...


class Hook:
    def __init__(self, host: HookHost, event: Json, options: HookOptions, reviewer: Reviewer):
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
        self._for_agent: list[str] = []
        self._work: Work | None = None  # Of the review that is due.
        self._has_review_lock = False
        # About the current step
        self._has_read_journal = False
        self._unsaved_for_agent: list[str] = []

    async def answer(self) -> Json:
        """The answer in the host's form. An entry that runs detached gets `wake` or nothing."""
        event = parse_event(self._host, self._event, self._project)
        # With --background a stop has two entries. A headless run has nobody to wake, so it blocks.
        is_attended = os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"
        is_in_background = self._options.background and is_attended
        if not isinstance(event, Stopped) or self._options.detached == is_in_background:
            try:
                await self._run(event)
            except Exception as error:
                with self._step() as memory:
                    cause = one_line(reportable(error).message, 500)
                    self._machine.receive(memory.session, Failed(cause))

        for_agent = printable("\n\n".join(self._for_agent))
        if self._options.detached:  # The host shows nothing that this entry prints.
            return {"wake": for_agent} if for_agent else {}
        if isinstance(event, SessionEnded):
            return {}
        with self._step() as memory:
            line = self._machine.take_line(memory.session)
        answer = {}
        if for_agent:
            answer = self._host.sending_back(self._event["hook_event_name"], for_agent)
        return answer | ({"systemMessage": printable(line)} if line else {})

    async def _run(self, event: Input) -> None:
        if isinstance(event, SessionEnded):
            # The host may not wait for the files to be read, so the end is saved first.
            with self._step() as memory:
                self._catch_up(memory)
                self._machine.receive(memory.session, event)
        with ExitStack() as review_lock:
            given: Input | None = event
            while given:
                with self._step() as memory:
                    self._catch_up(memory)
                    slow = await self._advance(memory, self._with_transcript(memory, given))
                given = await self._wait_for(slow, review_lock) if slow else None
        with self._step() as memory:
            if not memory.session.is_in_review:
                for root, checkpoint in memory.checkpoints.items():
                    memory.snapshots(root).keep_only(checkpoint.states)
        if self._is_prompt:
            forget_old_sessions()

    @contextmanager
    def _step(self) -> Iterator[Memory]:
        """Raises if the state cannot be saved: with no count, the agent could loop for ever."""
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
        """Tells the machine what has happened since the last step."""
        if memory.session.phase == "new" and self._root:
            self._take_over_a_session(memory, self._root)
        self._replay_journal(memory)
        self._has_read_journal = True
        if memory.session.is_in_review and not self._has_review_lock:
            lock = try_review_lock(self._folder)
            if lock:
                lock.close()
                self._machine.receive(memory.session, ReviewWasKilled())

    def _replay_journal(self, memory: Memory) -> None:
        for note in read_journal(memory.folder):
            self._machine.receive(memory.session, note)
        if memory.session.activity.open_calls:
            self._machine.receive(memory.session, note_look(memory.folder))

    def _take_over_a_session(self, memory: Memory, root: Path) -> None:
        for folder in memory.neighbours(root):
            # Two new sessions could each wait for the other's lock, so a busy one is passed over.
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

    def _with_transcript(self, memory: Memory, given: Input) -> Input:
        """Finds the approved plan for a user who has only the stop hook."""
        path = self._event.get("transcript_path")
        if isinstance(given, Prompted) and memory.session.phase != "working":
            memory.transcript_offset = transcript.size_of(path)
        if isinstance(given, Stopped) and self._options.send_task:
            plan = transcript.last_plan(path, memory.transcript_offset)
            return replace(given, approved_plan=plan)
        return given

    async def _advance(self, memory: Memory, given: Input) -> AwaitReviewer | Review | None:
        """Carries out the quick actions. Returns the one that must run without the lock, if any."""
        actions = self._machine.receive(memory.session, given)
        slow: AwaitReviewer | Review | None = None
        while actions:
            match action := actions.pop(0):
                case ReadFiles():
                    actions += await self._read_files(memory, action)
                case StoreDismissals(discussion_id, entries):
                    await self._reviewer.dismiss(discussion_id, entries)
                case MarkReviewed(root, have_passed) if root in memory.checkpoints:
                    checkpoint, snapshots = memory.checkpoints[root], memory.snapshots(root)
                    checkpoint.mark_reviewed(snapshots, have_passed=have_passed)
                    self._machine.receive(memory.session, checkpoint.as_read(root, snapshots))
                case SendBack(text):
                    self._unsaved_for_agent.append(text)
                case Review(subject=root) if root != PLAN:
                    self._work = memory.checkpoints[root].begin_review(memory.snapshots(root))
                    slow = action
                case Review() | AwaitReviewer():
                    slow = action
        return slow

    async def _read_files(self, memory: Memory, request: ReadFiles) -> list[Action]:
        reader = FileReader(memory, self._project, self._options, request)
        actions = self._machine.receive(memory.session, await reader.read())
        if self._is_prompt and self._options.watch_tools:
            stamps = await reader.stamps()
            if memory.session.activity.open_calls:
                self._machine.receive(memory.session, note_look(self._folder, stamps))
            stamps.save(self._folder)
        return actions

    async def _wait_for(self, action: AwaitReviewer | Review, review_lock: ExitStack) -> Input:
        if isinstance(action, AwaitReviewer):
            while not (lock := try_review_lock(self._folder)):
                await asyncio.sleep(LOCK_POLL_SECONDS)
            review_lock.enter_context(lock)
            self._has_review_lock = True
            return ReviewerFree()
        folder = self._project if action.subject == PLAN else Path(action.subject)
        try:
            outcome = await self._reviewer.review(action, folder, self._work)
        except Exception as error:
            outcome = ReviewOutcome("failed", one_line(reportable(error).message, 500))
        return ReviewEnded(action, outcome)
