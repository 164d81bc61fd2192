"""Takes a host's event to its handler, and deals with those that never start a Codex."""

import zlib

from codex_discussion_mcp.hooks.calls import is_a_call, note_call
from codex_discussion_mcp.hooks.handler import EventHandler
from codex_discussion_mcp.hooks.hosts import SESSION_END
from codex_discussion_mcp.hooks.memory import (
    forget,
    forget_old_sessions,
)
from codex_discussion_mcp.hooks.plan import PlanHandler
from codex_discussion_mcp.hooks.stop import StopHandler
from codex_discussion_mcp.hooks.task import add_prompt
from codex_discussion_mcp.hooks.tracking import close_calls
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.wire import MALFORMED, Json, one_line, printable

_NOTIFICATION = "<task-notification>"  # How Claude Code tells its model of a background task.
_DAMAGE = (FileNotFoundError, zlib.error, *MALFORMED)


class Hook(EventHandler):
    async def answer(self) -> Json:
        try:
            await self._dispatch()
        except _DAMAGE:
            forget(self._session)
            with self._memory() as memory:
                memory.notes.append(
                    "The hook's saved state was damaged or from an earlier release, so the "
                    "agent's earlier work may not have been reviewed. Run `review` for it."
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
        shared = host, self._event, self._options, self._reviewer, self._answer
        if name == host.prompt_event:
            await self._on_prompt()
        elif name == host.stop_event:
            await StopHandler(*shared).handle()
        elif name == SESSION_END and self._options.watch_tools:
            await self._on_end()
        elif is_a_call(host, self._event):
            if self._options.watch_tools:
                await self._on_call()
        elif name == host.tool_event:
            await PlanHandler(*shared).handle()
        else:
            raise invalid(f"This hook is not meant for the event {one_line(name, 60)}.")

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
