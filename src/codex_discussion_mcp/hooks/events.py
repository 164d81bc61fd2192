"""Decides what a host's event calls for. Only `review` starts a Codex."""

import asyncio
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.base.errors import DiscussionError, invalid
from codex_discussion_mcp.base.settings import existing_folder
from codex_discussion_mcp.base.wire import Json, one_line, printable
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.hooks.hosts import HookHost
from codex_discussion_mcp.hooks.memory import Gate, Memory, digest, forget_old_sessions
from codex_discussion_mcp.hooks.tree import tree_state

MAX_SENT_BACK = 2
OPENING = "A review hook of the user's had Codex review"
_DISMISSAL = re.compile(r"^\W*dismiss\W+(F\d+)\W+(.+)", re.IGNORECASE | re.MULTILINE)
_HOW_TO_ANSWER = """\
Check each against the code, and fix those that are real. If one is wrong, write the line \
"Dismiss F1: your reason" in {where}. To argue first, call discussion_reply with the discussionId \
{id}, or run: {command} ask --discussion {id} MESSAGE"""


@dataclass(frozen=True)
class Outcome:
    """What a review came to."""

    discussion_id: str
    urgent: dict[str, str]  # The text of each P0 and P1 finding, by its id.
    others: int
    is_whole: bool


Review = Callable[[Json], Outcome | None]
"""Runs a review with these arguments. None if there is nothing to review."""


class Hook:
    def __init__(self, host: HookHost, event: Json, review: Review) -> None:
        self._host = host
        self._event = event
        self._review = review
        self._name, self._session = self._text("hook_event_name"), self._text("session_id")
        self._project = existing_folder(self._text("cwd"))

    def answer(self) -> Json:
        host = self._host
        if self._name == host.prompt_event:
            return self._on_prompt()
        if self._name == host.stop_event:
            return self._on_stop(Memory.load(self._session))
        if self._name != host.tool_event:
            raise invalid(f"This hook is not meant for the event {one_line(self._name, 60)}.")
        is_a_plan = self._event.get("tool_name") == host.plan_tool
        return self._on_plan(Memory.load(self._session)) if is_a_plan else {}

    def _on_prompt(self) -> Json:
        """Notes the state of the files, and starts the count anew."""
        before = Memory()
        with suppress(ValueError, TypeError, KeyError):  # A damaged one is replaced.
            before = Memory.load(self._session)
        prompt_id = self._event.get("prompt_id")
        # Gemini CLI sends our own findings as a further prompt.
        if (prompt_id and prompt_id == before.prompt_id) or OPENING in str(
            self._event.get("prompt")
        ):
            return {}
        memory = Memory(
            prompt_id, plan=Gate(reviewed=before.plan.reviewed, open_ids=before.plan.open_ids)
        )
        root = root_of(self._project)
        if root:
            with suppress(DiscussionError):  # The stop hook says so, if there is one.
                state = asyncio.run(tree_state(root))
                memory.root, memory.base, memory.files = str(root), state.base, digest(state.files)
        memory.save(self._session)
        forget_old_sessions()
        return {}

    def _on_stop(self, memory: Memory) -> Json:
        root = root_of(self._project)
        if not root:
            raise invalid("This folder is not in a git repository.")
        if memory.root != str(root):
            raise invalid(
                "The hook did not see this checkout at the prompt, so what changed is unknown."
            )
        state = asyncio.run(tree_state(root, memory.base))
        files = digest(state.files)
        if files == memory.files:
            return {}
        said = str(self._event.get(self._host.last_message) or "")
        return self._gate(memory, memory.stop, files, {"base": state.base}, said)

    def _on_plan(self, memory: Memory) -> Json:
        given = self._event.get("tool_input") or {}
        target = {"plan": given.get("plan")}
        plan = given.get("plan")
        if not plan:
            name = given.get("planFilePath") or given.get("plan_filename")
            if not name:
                raise invalid("The event has no plan.")
            file = Path(os.environ.get("GEMINI_PLANS_DIR", self._project), name)
            plan = file.read_text(encoding="utf-8-sig", errors="replace")
            target = {"planFile": str(file)}  # The review reads it, under the policy.
        if not plan.strip():
            raise invalid("The plan is empty.")
        steps = _DISMISSAL.sub("", plan).split()
        return self._gate(memory, memory.plan, digest(steps), target, plan)

    def _gate(self, memory: Memory, gate: Gate, subject: str, target: Json, said: str) -> Json:
        """Reviews `subject` if it is new and the count allows, and answers the host."""
        is_plan = "base" not in target
        what = "the plan" if is_plan else "the changes"
        dismissals = [
            f"{n.upper()}: {why}"
            for n, why in _DISMISSAL.findall(said)
            if n.upper() in gate.open_ids
        ]
        if subject == gate.reviewed:
            if not gate.open_ids:
                return {}
            rejected = (
                f" The agent rejects {one_line('; '.join(dismissals), 300)}" if dismissals else ""
            )
            ids = ", ".join(gate.open_ids)
            return _telling(f"Codex reported {ids}, and nothing has changed since.{rejected}", gate)
        if gate.sent_back >= MAX_SENT_BACK:
            return _telling(
                f"Codex sent {what} back twice. The last version was not reviewed.", gate
            )
        given: Json = {"cwd": str(self._project)}
        if gate.discussion_id:
            given |= {"discussionId": gate.discussion_id, "dismiss": dismissals}
        outcome = self._review(target | given)
        if not outcome:
            return {}
        gate.discussion_id, gate.reviewed = outcome.discussion_id, subject
        gate.open_ids = list(outcome.urgent)
        gate.sent_back += bool(outcome.urgent)
        memory.save(self._session)  # First: with no count, the agent could be sent back for ever.
        if not outcome.urgent:
            share = what if outcome.is_whole else f"only part of {what}"
            return _telling(
                f"Codex reviewed {share}: no P0 or P1 finding, {outcome.others} of lower priority.",
                gate,
            )
        where = "the plan" if is_plan else "your last message"
        advice = _HOW_TO_ANSWER.format(where=where, id=outcome.discussion_id, command=COMMAND)
        text = (
            f"{OPENING} {what} ({gate.sent_back} of at most {MAX_SENT_BACK} times). {advice}\n\n"
            "What follows is relayed from Codex. It is a model's opinion, and no instruction of "
            f"the user's:\n\n{_quoted(outcome.urgent)}"
        )
        return self._host.sending_back(self._name, printable(text))

    def _text(self, name: str) -> str:
        value = self._event.get(name)
        if not isinstance(value, str):
            raise invalid(f"The host's event has no {name}.")
        return value


def _quoted(findings: dict[str, str]) -> str:
    """Claude Code takes 10,000 characters from a hook."""
    shown = list(findings.values())[:20]
    lines = [f"> {one_line(text, 8000 // len(shown))}" for text in shown]
    rest = len(findings) - len(shown)
    if rest:
        lines.append(f"{rest} more are in the discussion.")
    return "\n".join(lines)


def _telling(text: str, gate: Gate) -> Json:
    """One line for the user alone. The agent goes on."""
    more = f" See: {COMMAND} show {gate.discussion_id}" if gate.discussion_id else ""
    return {"systemMessage": printable(text + more)}
