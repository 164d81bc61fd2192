"""Decides what a host's event calls for. Only the `Reviewer` starts a Codex.

The session's memory is locked while it is used, and never during a review, since the user types
ahead and a background review runs beside the agent's next turn.
"""

import asyncio
import os
import time
import zlib
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.base.errors import DiscussionError, invalid
from codex_discussion_mcp.base.settings import existing_folder
from codex_discussion_mcp.base.wire import MALFORMED, Json, file_text, one_line, printable
from codex_discussion_mcp.git.layout import common_folder, other_worktrees, root_of
from codex_discussion_mcp.hooks import transcript
from codex_discussion_mcp.hooks.calls import is_a_call, note_call
from codex_discussion_mcp.hooks.checkout import Checkout
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.gate import (
    MAX_SENT_BACK,
    Answer,
    Job,
    Relay,
    Reviewer,
    note_dismissals,
    without_dismissals,
)
from codex_discussion_mcp.hooks.hosts import SESSION_END, HookHost
from codex_discussion_mcp.hooks.memory import (
    Call,
    Gate,
    Memory,
    digest,
    forget,
    forget_old_sessions,
    try_review_lock,
)
from codex_discussion_mcp.hooks.pausing import is_paused
from codex_discussion_mcp.hooks.task import MAX_CHARACTERS, add_prompt, task_text
from codex_discussion_mcp.hooks.tracking import WHOLE_TURN, close_calls, listed, look

MAX_FAILURES = 2
_NOTIFICATION = "<task-notification>"  # How Claude Code tells its model of a background task.
_DAMAGE = (FileNotFoundError, zlib.error, *MALFORMED)


class Hook:
    def __init__(self, host: HookHost, event: Json, options: HookOptions, reviewer: Reviewer):
        self._host = host
        self._event = event
        self._options = options
        self._reviewer = reviewer
        self._name, self._session = self._text("hook_event_name"), self._text("session_id")
        self._project = existing_folder(self._text("cwd"))
        self._said = str(event.get(host.last_message) or "")
        self._answer = Answer()
        # A headless run has nobody to wake, so there the review blocks.
        is_attended = os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"
        self._is_in_background = options.background and is_attended

    async def answer(self) -> Json:
        try:
            await self._dispatch()
        except _DAMAGE:
            forget(self._session)
            with self._memory() as memory:
                memory.notes.append(
                    "Codex did not review this: the hook's saved state was damaged, so the "
                    "agent's work up to now is unknown. Run `review` for it."
                )
                await self._begin_turn(memory)
                memory.is_in_turn = self._name != self._host.stop_event
                if not memory.is_in_turn:
                    memory.calls = {}
                    self._answer.tell(memory.notes.pop(0))
            if self._name != self._host.stop_event:
                await self._dispatch()
        told, for_agent = self._answer.for_user(), self._answer.for_agent()
        if self._options.detached:  # The host shows nothing that this entry prints.
            with self._memory() as memory:
                memory.unseen_lines += [told] if told else []
            return {"wake": printable(for_agent)} if for_agent else {}
        answer = self._host.sending_back(self._name, printable(for_agent)) if for_agent else {}
        return answer | ({"systemMessage": printable(told)} if told else {})

    async def _dispatch(self) -> None:
        host, name = self._host, self._name
        if name == host.prompt_event:
            await self._on_prompt()
        elif name == host.stop_event:
            await self._on_stop()
        elif name == SESSION_END and self._options.watch_tools:
            await self._on_end()
        elif is_a_call(host, self._event):
            if self._options.watch_tools:
                await self._on_call()
        elif name == host.tool_event:
            await self._on_plan()
        else:
            raise invalid(f"This hook is not meant for the event {one_line(name, 60)}.")

    # A prompt, and a tool call

    async def _on_prompt(self) -> None:
        prompt, prompt_id = str(self._event.get("prompt") or ""), self._event.get("prompt_id")
        with self._memory() as memory:
            if not memory.began_at:
                self._adopt_earlier_work(memory, has_prompt=True)
            memory.has_ended = False
            # Gemini CLI sends our own findings as a further prompt.
            is_ours = bool(memory.sent_text and memory.sent_text in prompt)
            is_users = not (is_ours or prompt.lstrip().startswith(_NOTIFICATION))
            is_typed_ahead = bool(prompt_id) and prompt_id == memory.prompt_id
            if is_users and self._options.send_task:
                add_prompt(memory, prompt, begins_a_task=not is_typed_ahead)
            if is_users and not is_typed_ahead:
                memory.prompt_id = prompt_id
                for gate in (memory.plan, *(each.gate for each in memory.checkpoints.values())):
                    gate.sent_back = 0
            if not is_typed_ahead:
                await self._begin_turn(memory, ends_calls=is_users)
            self._show_unseen_lines(memory)
        forget_old_sessions()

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

    async def _on_call(self) -> None:
        with self._memory() as memory:
            if not memory.began_at:
                self._adopt_earlier_work(memory, has_prompt=False)
            is_an_edit = self._event.get("tool_name") in self._host.editing_tools
            if is_an_edit:
                note_call(self._host, self._event, memory)
            await self._begin_turn(memory)
            if not is_an_edit:
                note_call(self._host, self._event, memory)

    async def _on_end(self) -> None:
        with self._memory() as memory:
            memory.has_ended = True
            memory.save()  # The host may not wait for the rest.
            if memory.calls:  # Or all that changes until the next session would be the agent's.
                await self._look(memory)
                close_calls(memory, list(memory.calls))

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

    # A stop

    async def _on_stop(self) -> None:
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
            elif point.failures < MAX_FAILURES:  # It gets one more try, with the next edit.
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

    # A plan

    async def _on_plan(self) -> None:
        given = self._event.get("tool_input") or {}
        plan = given.get("plan")
        argument = {"plan": plan}
        if not plan:
            name = given.get("planFilePath") or given.get("plan_filename")
            if not name:
                raise invalid("The event has no plan.")
            file = self._plan_file(name)
            plan = file_text(file.read_bytes())
            argument = {"planFile": str(file)}  # The review reads it, under the policy.
        if not plan.strip():
            raise invalid("The plan is empty.")
        steps = digest(without_dismissals(plan).split())
        with self._memory() as memory:
            gate, memory.plan_text, memory.has_presented_a_plan = memory.plan, None, True
            await self._take_dismissals(gate, plan)
            task = task_text(memory) if self._options.send_task else None
        if is_paused(self._project):
            self._answer.tell("Codex is paused, and did not review the plan.")
        elif steps == gate.reviewed:
            self._answer.tell_unchanged(gate)
        elif gate.sent_back >= MAX_SENT_BACK:
            text = "Codex sent the plan back twice. The last version was not reviewed."
            self._answer.tell(text, gate)
        else:
            job = Job(self._project, gate, task, argument)
            if self._relay(await self._run(job), job, gate, "the plan"):
                gate.reviewed = steps
        with self._memory() as memory:
            memory.plan = gate
            memory.sent_text = self._answer.for_agent()[:40] or memory.sent_text
            if self._options.send_task and ("plan" in argument or steps == gate.reviewed):
                memory.plan_text = plan[:MAX_CHARACTERS]

    def _plan_file(self, name: str) -> Path:
        """Gemini CLI names it from its folder of plans, or from the project."""
        folders = [os.environ.get("GEMINI_PLANS_DIR") or self._project, self._project]
        files = [Path(folders[0], name), Path(folders[1], name), Path(folders[0], Path(name).name)]
        found = next(filter(Path.is_file, files), None)
        if not found:
            raise invalid(f"The plan's file {one_line(name, 200)!r} does not exist.")
        return found

    # All events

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

    async def _look_at(
        self, memory: Memory, root: Path, *, holds_the_lock: bool = False
    ) -> Checkout | None:
        checkouts = await self._look(memory, holds_the_lock=holds_the_lock)
        return next((each for each in checkouts if each.root == root), None)

    def _is_reviewing(self) -> bool:
        lock = try_review_lock(self._session)
        if lock:
            lock.close()
        return not lock

    def _tidy(self, memory: Memory, checkouts: list[Checkout]) -> None:
        memory.save()  # Or a kill would leave it with states that are gone.
        for checkout in checkouts:
            checkout.tidy()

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
