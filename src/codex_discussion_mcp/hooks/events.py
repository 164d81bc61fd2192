"""Parses the JSON event that a host sends to a hook into an input of the state machine."""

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
    """Return whether the hook may answer this event: a prompt, plan, stop or session's end.

    Cursor's events get no answer. Cursor loads Claude Code's hooks too, and blocks a tool if a
    hook's answer is not in Cursor's own format.
    """
    name = text_in(event, "hook_event_name")
    if "cursor_version" in event:
        return False
    if name == host.tool_event:
        return event.get("tool_name") == host.plan_tool
    return name in (host.prompt_event, host.stop_event, SESSION_END)


def parse_event(host: HookHost, event: Json, project: Path) -> HostEvent:
    """Parse an event that `is_ours` has accepted."""
    name = event["hook_event_name"]
    if name == host.prompt_event:
        text = str(event.get("prompt") or "")
        prompt_id = str(event["prompt_id"]) if event.get("prompt_id") else None
        return Prompted(text, prompt_id)
    if name == host.stop_event:
        tasks = []
        for task in event.get("background_tasks") or []:
            if isinstance(task, dict):
                tasks.append(BackgroundTask(str(task.get("id")), str(task.get("type"))))
        return Stopped(str(event.get(host.last_message) or ""), tasks)
    if name == SESSION_END:
        return SessionEnded()
    return _parse_plan(event.get("tool_input"), project)


def text_in(event: Json, name: str) -> str:
    """Return an event's field `name`. Raise INVALID_ARGUMENT if it is missing or not a string."""
    value = event.get(name)
    if not isinstance(value, str):
        raise invalid(f"The JSON event on the hook's stdin has no {name}.")
    return value


def _parse_plan(tool_input: object, project: Path) -> PlanPresented:
    """Return the plan from the arguments of the host's plan tool, which has its text or file."""
    arguments = tool_input if isinstance(tool_input, dict) else {}
    text = arguments.get("plan")
    name = arguments.get("planFilePath") or arguments.get("plan_filename")
    if text and isinstance(text, str):
        plan = PlanPresented(text)
    elif name and isinstance(name, str):
        file = _find_plan_file(name, project)
        plan = PlanPresented(file_text(file.read_bytes()), str(file))
    else:
        raise invalid("The JSON event on the hook's stdin has no plan and names no plan file.")
    if not plan.text.strip():
        raise invalid("The plan is empty.")
    return plan


def _find_plan_file(name: str, project: Path) -> Path:
    """Find a plan's file. Gemini CLI's name for it is relative to its plans or to the project."""
    plans = Path(os.environ.get("GEMINI_PLANS_DIR") or project)
    for file in (plans / name, project / name, plans / Path(name).name):
        if file.is_file():
            return file
    raise invalid(f"The plan's file {one_line(name, 200)!r} does not exist.")
