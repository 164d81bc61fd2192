"""Reads a host's event as one of the state machine's."""

import os
from pathlib import Path

from codex_discussion_mcp.hooks.hosts import SESSION_END, HookHost
from codex_discussion_mcp.hooks.messages import (
    BackgroundTask,
    HostEvent,
    PlanPresented,
    Prompted,
    SessionEnded,
    Stopped,
)
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.wire import Json, file_text, one_line


def is_ours(host: HookHost, event: Json) -> bool:
    """Whether the hook may answer this event.

    Cursor loads Claude Code's hooks, and blocks a tool if an answer is not in its own form.
    """
    name = text_in(event, "hook_event_name")
    if "cursor_version" in event:
        return False
    if name == host.tool_event:
        return event.get("tool_name") == host.plan_tool
    return name in (host.prompt_event, host.stop_event, SESSION_END)


def parse_event(host: HookHost, event: Json, project: Path) -> HostEvent:
    name = event["hook_event_name"]
    if name == host.prompt_event:
        prompt_id = event.get("prompt_id")
        return Prompted(str(event.get("prompt") or ""), str(prompt_id) if prompt_id else None)
    if name == host.stop_event:
        tasks = []
        for task in event.get("background_tasks") or []:
            if isinstance(task, dict):
                tasks.append(BackgroundTask(str(task.get("id")), str(task.get("type"))))
        return Stopped(str(event.get(host.last_message) or ""), tasks)
    if name == SESSION_END:
        return SessionEnded()
    return _plan_in(event.get("tool_input"), project)


def text_in(event: Json, name: str) -> str:
    value = event.get(name)
    if not isinstance(value, str):
        raise invalid(f"The host's event has no {name}.")
    return value


def _plan_in(given: object, project: Path) -> PlanPresented:
    given = given if isinstance(given, dict) else {}
    text = given.get("plan")
    name = given.get("planFilePath") or given.get("plan_filename")
    if text and isinstance(text, str):
        plan = PlanPresented(text)
    elif name and isinstance(name, str):
        file = _plan_file(name, project)
        plan = PlanPresented(file_text(file.read_bytes()), str(file))
    else:
        raise invalid("The event has no plan.")
    if not plan.text.strip():
        raise invalid("The plan is empty.")
    return plan


def _plan_file(name: str, project: Path) -> Path:
    """Gemini CLI names a plan's file from its folder of plans, or from the project."""
    plans = Path(os.environ.get("GEMINI_PLANS_DIR") or project)
    for file in (plans / name, project / name, plans / Path(name).name):
        if file.is_file():
            return file
    raise invalid(f"The plan's file {one_line(name, 200)!r} does not exist.")
