"""The agent has stopped: ends its turn, and has its new work reviewed."""

import asyncio
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.hooks import transcript
from codex_discussion_mcp.hooks.checkout import Checkout
from codex_discussion_mcp.hooks.gate import (
    MAX_SENT_BACK,
    Job,
    Relay,
)
from codex_discussion_mcp.hooks.handler import EventHandler
from codex_discussion_mcp.hooks.memory import (
    Call,
    Memory,
    digest,
    try_review_lock,
)
from codex_discussion_mcp.hooks.pausing import is_paused
from codex_discussion_mcp.hooks.task import MAX_CHARACTERS, task_text
from codex_discussion_mcp.hooks.tracking import WHOLE_TURN, close_calls, listed
from codex_discussion_mcp.util.wire import file_text

MAX_FAILURES = 2


class StopHandler(EventHandler):
    async def handle(self) -> None:
        if self._options.detached != self._is_in_background:
            if not self._options.detached:
                with self._memory() as memory:
                    self._show_unseen_lines(memory)
            return
        with self._memory() as memory:
            roots = await self._end_turn(memory)
        if roots:
            while not (lock := try_review_lock(self._session)):
                await asyncio.sleep(0.2)
            with lock:
                for root in roots:
                    await self._review_work(root)
        if self._answer.for_agent():
            with self._memory() as memory:
                memory.sent_text = self._answer.for_agent()[:40]
                await self._begin_turn(memory)

    async def _end_turn(self, memory: Memory) -> list[Path]:
        """Returns the checkouts that have work to review."""
        answer = self._answer
        if not memory.began_at:
            self._adopt_earlier_work(memory, has_prompt=False)
        if not (memory.began_at or self._options.watch_tools) and root_of(self._project):
            answer.tell(
                "Codex did not review this: the hook saw no prompt in this session, so whose "
                "changes these are is unknown."
            )
        for point in memory.checkpoints.values():
            await self._take_dismissals(point.gate, self._said)
        if self._options.send_task:
            path, offset = self._event.get("transcript_path"), memory.transcript_offset
            memory.plan_text = transcript.last_plan(path, offset) or memory.plan_text
            memory.last_said = self._said[-MAX_CHARACTERS:]
        if memory.began_at and not self._options.watch_tools:
            memory.calls.setdefault(
                WHOLE_TURN, Call()
            )  # Another hook may have sent the agent back.
        checkouts = await self._look(memory)
        if not root_of(self._project) and not (checkouts or memory.has_said_no_git):
            memory.has_said_no_git = True
            answer.tell(
                "Codex does not review this session: its folder is not in a git repository."
            )
        if self._must_wait(memory):
            if any(each.unreviewed() for each in checkouts):
                answer.tell("Codex has not reviewed the changes yet: background work is running.")
            return []

        memory.calls.pop(WHOLE_TURN, None)
        close_calls(memory, list(memory.calls))
        for checkout in checkouts:
            memory.notes += await checkout.leave_out_pulled_lines(memory.began_at)
        if memory.outside:
            text = f"Changed outside the agent's calls, and not reviewed: {listed(memory.outside)}."
            memory.notes.append(text)
        for note in memory.notes:
            answer.note(note)
        memory.notes, memory.outside, memory.is_in_turn = [], [], False
        memory.has_presented_a_plan = False
        with_work = [each for each in checkouts if each.unreviewed()]
        for checkout in checkouts:
            if checkout not in with_work and checkout.checkpoint.gate.sent_back:
                answer.tell_unchanged(checkout.checkpoint.gate)
        self._tidy(memory, checkouts)
        if with_work and is_paused(self._project):
            answer.tell("Codex is paused, and reviews these changes after `resume`.")
            return []
        return [each.root for each in with_work]

    def _must_wait(self, memory: Memory) -> bool:
        """Subagents are waited for. A command may be a server, so it gets one stop at most."""
        tasks = [
            each for each in self._event.get("background_tasks") or [] if isinstance(each, dict)
        ]
        ids = [str(task.get("id")) for task in tasks]
        has_subagent = any("agent" in str(task.get("type")) for task in tasks)
        has_new_command = not set(ids) <= set(memory.background_ids)
        memory.was_postponed = has_new_command and not memory.was_postponed
        memory.background_ids = ids
        return has_subagent or memory.was_postponed

    async def _review_work(self, root: Path) -> None:
        with self._memory() as memory:
            # If the agent is at work again, its next stop has this reviewed too.
            if memory.has_ended or (self._options.detached and memory.is_in_turn):
                return
            checkout = await self._look_at(memory, root, holds_the_lock=True)
            job = checkout and await self._job_for(checkout, memory)
            parts = len(memory.task)
        if not job:
            return
        outcome = await self._run(job)
        with self._memory() as memory:
            checkout = None if memory.has_ended else await self._look_at(memory, root)
            if not checkout:
                return
            point = checkout.checkpoint
            if isinstance(outcome, Relay) and self._options.detached:
                outcome = _with_stale_findings_marked(outcome, checkout, job)
            is_done = self._relay(outcome, job, point.gate, "the changes")
            point.failures = 0 if is_done else point.failures + 1
            if is_done:
                memory.reviewed_parts = parts
            elif point.failures < MAX_FAILURES:
                self._answer.note("The hook tries again after the agent's next edit.")
                await checkout.put_back()
            else:
                self._answer.note(f"These stay unreviewed: {listed(list(job.old))}.")
                point.failures = 0
            point.in_review = []
            self._tidy(memory, [checkout])

    async def _job_for(self, checkout: Checkout, memory: Memory) -> Job | None:
        options, point = self._options, checkout.checkpoint
        command = (options.test_command or "") if options.runs_tests else None
        old = await checkout.not_yet_passed(options.threshold, command)
        new = {name: checkout.state.files.get(name) for name in old}
        if old and digest(new) == point.tried and (point.failures or point.gate.sent_back):
            return None
        point.tried = digest(new)
        if old and point.gate.sent_back >= MAX_SENT_BACK:
            text = "Codex sent the changes back twice. The last version was not reviewed."
            self._answer.tell(text, point.gate)
            return None
        without_session = checkout.without_session()
        checkout.begin_review(old)
        if not old:
            return None
        task = task_text(memory, self._said) if options.send_task else None
        return Job(checkout.root, point.gate, task, {}, checkout, old, without_session)

    async def _look_at(
        self, memory: Memory, root: Path, *, holds_the_lock: bool = False
    ) -> Checkout | None:
        checkouts = await self._look(memory, holds_the_lock=holds_the_lock)
        return next((each for each in checkouts if each.root == root), None)

    def _tidy(self, memory: Memory, checkouts: list[Checkout]) -> None:
        memory.save()  # Or a kill would leave it with states that are gone.
        for checkout in checkouts:
            checkout.tidy()


def _with_stale_findings_marked(relay: Relay, checkout: Checkout, job: Job) -> Relay:
    """The agent is not woken for lines that have changed while Codex was reviewing them."""
    assert job.checkout, "it was a review of a change"
    then, now, findings = job.checkout.state.files, checkout.state.files, []
    for finding in relay.findings:
        if then.get(finding.path) != now.get(finding.path):
            text = ""
            if finding.path in now and finding.path not in checkout.state.unstored:
                text = file_text((checkout.root / finding.path).read_bytes())
            is_still_there = bool(finding.lines) and all(line in text for line in finding.lines)
            finding = replace(finding, is_stale=not is_still_there)
        findings.append(finding)
    return replace(relay, findings=findings)
