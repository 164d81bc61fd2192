"""The agent presents a plan: has it reviewed, unless it is the one that Codex has seen."""

import os
from pathlib import Path

from codex_discussion_mcp.hooks.gate import (
    MAX_SENT_BACK,
    Job,
    without_dismissals,
)
from codex_discussion_mcp.hooks.handler import EventHandler
from codex_discussion_mcp.hooks.memory import (
    digest,
)
from codex_discussion_mcp.hooks.pausing import is_paused
from codex_discussion_mcp.hooks.task import MAX_CHARACTERS, task_text
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.wire import file_text, one_line


class PlanHandler(EventHandler):
    async def handle(self) -> None:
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
