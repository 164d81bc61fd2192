"""Decides what a host's event calls for. Only `review` starts a Codex."""

import os
import time
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.base.errors import DiscussionError, invalid
from codex_discussion_mcp.base.settings import existing_folder
from codex_discussion_mcp.base.wire import MALFORMED, Json, file_text, one_line, printable
from codex_discussion_mcp.git.layout import other_worktrees, root_of
from codex_discussion_mcp.hooks import transcript
from codex_discussion_mcp.hooks.checkout import Checkout, Work
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.gate import (
    MAX_SENT_BACK,
    Answer,
    Relay,
    note_dismissals,
    without_dismissals,
)
from codex_discussion_mcp.hooks.hosts import HookHost
from codex_discussion_mcp.hooks.memory import Gate, Memory, digest, forget_old_sessions

MAX_PROMPTS = 10
MAX_TASK_CHARACTERS = 10_000  # For each prompt, the plan and the agent's last message.
MAX_CHECKOUTS = 8
ACTIVE_SECONDS = 6 * 3600  # A session that has been "working" for longer was interrupted.
_NOTIFICATION = "<task-notification>"  # How Claude Code tells its model of a background task.


@dataclass(frozen=True)
class Job:
    """One review. It is of a plan, or else of the `old` files against the working tree."""

    folder: Path
    gate: Gate
    task: str | None
    plan: Json = field(default_factory=dict)  # The argument `plan` or `planFile`.
    checkout: Checkout | None = None
    old: dict[str, str | None] = field(default_factory=dict)


Review = Callable[[Job], Awaitable[Relay]]
"""Raises if no turn was taken."""


class Hook:
    def __init__(self, host: HookHost, event: Json, options: HookOptions, review: Review) -> None:
        self._run_review = review
        self._host = host
        self._event = event
        self._options = options
        self._name, self._session = self._text("hook_event_name"), self._text("session_id")
        self._project = existing_folder(self._text("cwd"))
        self._answer = Answer()

    async def answer(self) -> Json:
        host, name = self._host, self._name
        if name == host.prompt_event:
            await self._on_prompt()
        elif name == host.stop_event:
            await self._on_stop()
        elif name != host.tool_event:
            raise invalid(f"This hook is not meant for the event {one_line(name, 60)}.")
        elif self._event.get("tool_name") == host.plan_tool:
            await self._on_plan()
        told, for_agent = self._answer.for_user(), self._answer.for_agent()
        answer = host.sending_back(name, printable(for_agent)) if for_agent else {}
        return answer | ({"systemMessage": printable(told)} if told else {})

    # A prompt

    async def _on_prompt(self) -> None:
        """Accounts for the user's own edits, and starts the count anew."""
        try:
            await self._note_prompt(Memory.load(self._session))
        except (FileNotFoundError, zlib.error, *MALFORMED):  # A damaged memory is replaced.
            await self._note_prompt(Memory.empty(self._session))
        forget_old_sessions()

    async def _note_prompt(self, memory: Memory) -> None:
        prompt, prompt_id = str(self._event.get("prompt") or ""), self._event.get("prompt_id")
        if prompt_id and prompt_id == memory.prompt_id:
            return
        # Gemini CLI sends our own findings as a further prompt.
        is_ours = bool(memory.sent_text and memory.sent_text in prompt)
        is_users = not (is_ours or prompt.lstrip().startswith(_NOTIFICATION))
        checkouts = []
        if is_users:
            memory.prompt_id = prompt_id
            for gate in (
                memory.plan,
                *(checkpoint.gate for checkpoint in memory.checkpoints.values()),
            ):
                gate.sent_back = 0
            self._keep_prompt(memory, prompt)
            if memory.phase == "idle":
                checkouts = await self._begin_work(memory)
            else:
                memory.was_interrupted = True
        if memory.began_at:
            memory.phase = "working"
        self._save(memory, checkouts)

    async def _begin_work(self, memory: Memory) -> list[Checkout]:
        memory.began_at, memory.was_interrupted = time.time(), False
        memory.transcript = self._event.get("transcript_path")
        memory.transcript_offset = transcript.size_of(memory.transcript)
        checkouts = []
        for root in self._roots(memory):
            try:
                checkouts.append(await _with_users_edits(root, memory))
            except DiscussionError:  # The stop hook says so, if there is one.
                memory.checkpoints.pop(str(root), None)
        memory.worktrees = [str(tree) for each in checkouts for tree in other_worktrees(each.root)]
        return checkouts

    def _keep_prompt(self, memory: Memory, prompt: str) -> None:
        if memory.is_task_reviewed or not self._options.send_task:
            memory.prompts, memory.plan_text, memory.is_task_reviewed = [], None, False
        if self._options.send_task and prompt.strip():
            memory.prompts = [*memory.prompts, prompt[:MAX_TASK_CHARACTERS]][-MAX_PROMPTS:]

    # A stop

    async def _on_stop(self) -> None:
        memory, answer = await self._memory_for_a_stop(), self._answer
        said = str(self._event.get(self._host.last_message) or "")
        for checkpoint in memory.checkpoints.values():
            note_dismissals(checkpoint.gate, said, answer)
        roots = self._roots(memory, with_new_worktrees=True)
        if not roots and not memory.has_said_no_git:
            memory.has_said_no_git = True
            answer.tell(
                "Codex does not review this session: its folder is not in a git repository."
            )
        checkouts = [await Checkout.read(root, memory) for root in roots]
        if self._event.get("background_tasks"):
            memory.phase = "background"
            if any(each.has_new_files for each in checkouts):
                answer.tell("Codex has not reviewed the changes yet: background work is running.")
            memory.save()
            return
        use = transcript.tool_use(memory.transcript, memory.transcript_offset, said)
        if self._options.send_task:
            memory.plan_text = use.plan or memory.plan_text
        if memory.transcript != self._event.get("transcript_path"):
            use = transcript.ToolUse()
        for checkout in checkouts:
            await self._check(checkout, memory, use, said)
        # Whatever changes before the next stop is the agent's, if it was sent back.
        memory.phase = "working" if answer.for_agent() else "idle"
        memory.was_interrupted = False
        self._save(memory, checkouts)

    async def _memory_for_a_stop(self) -> Memory:
        """A plan that is accepted with cleared context goes on in a new session, with no prompt."""
        root = root_of(self._project)
        try:
            memory = Memory.load(self._session)
        except MALFORMED:
            memory = Memory.empty(self._session)
        if memory.began_at or not root:
            return memory
        working = [
            (last_event, other)
            for other, last_event in memory.others()
            if _is_at_work(other, last_event) and str(root) in other.checkpoints
        ]
        if working:
            return memory.inheriting(max(working, key=lambda each: each[0])[1])
        self._save(memory, await self._begin_work(memory))
        raise invalid(
            "The hook saw no prompt in this session, so whose changes these are is unknown."
        )

    async def _check(
        self, checkout: Checkout, memory: Memory, use: transcript.ToolUse, said: str
    ) -> None:
        """Has the agent's new work reviewed, or tells the user why it was not."""
        checkpoint, answer = checkout.checkpoint, self._answer
        gate = checkpoint.gate
        if not checkout.has_moved:
            if gate.sent_back:
                answer.tell_unchanged(gate)
            return
        work = await self._agents_work(checkout, memory, use)
        old = await checkout.without_passed(work, self._options.threshold)
        is_done = not old
        if old and gate.sent_back >= MAX_SENT_BACK:
            answer.tell(
                "Codex sent the changes back twice. The last version was not reviewed.", gate
            )
        elif old and checkout.has_new_files:
            job = Job(checkout.root, gate, self._task(memory, said), checkout=checkout, old=old)
            is_done = await self._review(job, "the changes")
            memory.is_task_reviewed |= is_done
        # What was not reviewed gets one more try, with the next edit. The user has been told.
        is_given_up = checkpoint.is_overdue and checkout.has_new_files
        checkpoint.is_overdue = not (is_done or is_given_up)
        checkout.settle(old if checkpoint.is_overdue else {})

    async def _agents_work(
        self, checkout: Checkout, memory: Memory, use: transcript.ToolUse
    ) -> Work:
        """Finds the work, and tells the user of each change whose owner cannot be told."""
        others = [
            transcript.tool_use(other.transcript, other.transcript_offset, "")
            for other, last_event in memory.others()
            if str(checkout.root) in other.checkpoints and other.folder.name != memory.heir_of
            if _is_at_work(other, last_event) or last_event > memory.began_at
        ]
        others = [other for other in others if not other.has_only_read]
        theirs = {path for other in others for path in other.edited}

        def may_have_edited(name: str) -> bool:
            path = str(checkout.root / name)
            return path in use.edited or not (use.is_all or path in theirs)

        work = await checkout.agents_work(memory.began_at, may_have_edited)
        tell = self._answer.note
        if work.old and memory.was_interrupted:
            tell("Edits of yours during an interrupt or background work count as the agent's.")
        if work.old and others and (not use.is_all or theirs & use.edited):
            tell("Another session was at work in this checkout, and some changes may be its own.")
        if work.is_doubtful:
            tell("Git cannot tell whether the agent made some of the new commits.")
        if work.has_stashed:
            tell("What the agent left in a stash or on another branch was not reviewed.")
        if work.unknown:
            names = one_line(", ".join(work.unknown), 200)
            tell(f"Not reviewed, as secret, binary or too large to keep: {names}.")
        return work

    def _roots(self, memory: Memory, *, with_new_worktrees: bool = False) -> list[Path]:
        """The checkouts of this session: those that it has been in, or has made."""
        memory.checkpoints = {
            r: a for r, a in memory.checkpoints.items() if root_of(Path(r)) == Path(r)
        }
        roots = [Path(root) for root in memory.checkpoints]
        known = {Path(root, name) for root, a in memory.checkpoints.items() for name in a.positions}
        here = root_of(self._project)
        if here and here not in known:
            roots.append(here)
        if with_new_worktrees:
            new = {tree for root in roots for tree in other_worktrees(root)} - {*roots}
            new -= set(map(Path, memory.worktrees))
            if new:
                new -= {Path(root) for other, _ in memory.others() for root in other.checkpoints}
            roots += sorted(new)
        if len(roots) > MAX_CHECKOUTS and with_new_worktrees:
            self._answer.tell(f"Only the last {MAX_CHECKOUTS} checkouts of a session are reviewed.")
        return roots[-MAX_CHECKOUTS:]

    # A plan

    async def _on_plan(self) -> None:
        memory, given = Memory.load(self._session), self._event.get("tool_input") or {}
        gate, plan = memory.plan, given.get("plan")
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
        note_dismissals(gate, plan, self._answer)
        steps = digest(without_dismissals(plan).split())
        memory.plan_text, may_be_sent = None, "plan" in argument
        if steps == gate.reviewed:
            self._answer.tell_unchanged(gate)
        elif gate.sent_back >= MAX_SENT_BACK:
            text = "Codex sent the plan back twice. The last version was not reviewed."
            self._answer.tell(text, gate)
        elif await self._review(Job(self._project, gate, self._task(memory), argument), "the plan"):
            gate.reviewed = steps
        if self._options.send_task and (may_be_sent or steps == gate.reviewed):
            memory.plan_text = plan[:MAX_TASK_CHARACTERS]
        self._save(memory, [])

    def _plan_file(self, name: str) -> Path:
        """Gemini CLI names it from its folder of plans, or from the project."""
        folders = [os.environ.get("GEMINI_PLANS_DIR") or self._project, self._project]
        files = [Path(folders[0], name), Path(folders[1], name), Path(folders[0], Path(name).name)]
        return next(filter(Path.is_file, files), files[0])

    # All events

    async def _review(self, job: Job, what: str) -> bool:
        """Runs a review, and adds its findings to the answer. Returns whether it was done."""
        try:
            relay = await self._run_review(job)
        except DiscussionError as error:
            if error.details.get("kind") == "nothingToReview":
                self._answer.tell(error.message)
                return True
            self._answer.tell(f"Codex did not review this: {error}")
            return False
        self._answer.add(relay, job.gate, what, job.folder if job.folder != self._project else None)
        return relay.failure is None

    def _task(self, memory: Memory, said: str = "") -> str | None:
        """In tags, since words of ours around them could decide the review's language."""
        if not self._options.send_task:
            return None
        parts = [("user_prompt", prompt) for prompt in memory.prompts]
        parts += [("approved_plan", memory.plan_text or ""), ("agent_claims", said)]
        texts = [f"<{tag}>\n{text[:MAX_TASK_CHARACTERS]}\n</{tag}>" for tag, text in parts if text]
        return "\n".join(texts) or None

    def _save(self, memory: Memory, checkouts: list[Checkout]) -> None:
        """Raises if it cannot: with no count, the agent could be sent back for ever."""
        memory.sent_text = self._answer.for_agent()[:40] or memory.sent_text
        memory.save()
        for checkout in checkouts:
            checkout.tidy()

    def _text(self, name: str) -> str:
        value = self._event.get(name)
        if not isinstance(value, str):
            raise invalid(f"The host's event has no {name}.")
        return value


async def _with_users_edits(root: Path, memory: Memory) -> Checkout:
    checkout = await Checkout.read(root, memory)
    await checkout.take_in_users_edits()
    return checkout


def _is_at_work(memory: Memory, last_event: float) -> bool:
    return memory.phase != "idle" and time.time() - last_event < ACTIVE_SECONDS
