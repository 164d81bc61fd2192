"""Notes the agent's tool calls. This runs at each of them, so it imports little, and no git."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.hooks.hosts import HookHost
from codex_discussion_mcp.hooks.memory import Call, Edit, Memory, digest
from codex_discussion_mcp.util.paths import open_plainly
from codex_discussion_mcp.util.secret_names import is_named_like_a_secret
from codex_discussion_mcp.util.wire import MALFORMED, Json

MAX_EDITED_BYTES = 16 * 2**20
_WATCH_LIST = "watched.json"
_ORIGINAL_KEYS = ("originalFile", "original_file", "originalContent")


def is_a_call(host: HookHost, event: Json) -> bool:
    is_plan = (
        event["hook_event_name"] == host.tool_event and event.get("tool_name") == host.plan_tool
    )
    return event["hook_event_name"] in (host.tool_event, *host.call_end_events) and not is_plan


def needs_a_look(host: HookHost, event: Json, memory: Memory) -> bool:
    """Whether the files must be read before this event is noted."""
    tool = str(event.get("tool_name"))
    if re.fullmatch(host.harmless_tools, tool) or tool in host.editing_tools:
        return False
    try:
        watched = json.loads((memory.folder / _WATCH_LIST).read_bytes())
        is_elsewhere = watched["cwd"] != os.path.realpath(event["cwd"])
        return is_elsewhere or any(_has_changed(path, watched["at"]) for path in watched["paths"])
    except (OSError, *MALFORMED):
        return True


def watch(memory: Memory, cwd: str, paths: list[str], read_at: int) -> None:
    """While none of these paths changes, the files are as they were read."""
    (memory.folder / _WATCH_LIST).write_text(
        json.dumps({"cwd": cwd, "paths": paths, "at": read_at})
    )


def _has_changed(path: str, since: int) -> bool:
    changed_at = os.lstat(path).st_ctime_ns
    is_coarse = changed_at % 10**9 == 0  # Some file systems count in steps of two seconds.
    return changed_at + (2 * 10**9 if is_coarse else 0) >= since


def note_call(host: HookHost, event: Json, memory: Memory) -> None:
    tool, name = str(event.get("tool_name")), event["hook_event_name"]
    response = event.get("tool_response")
    response = response if isinstance(response, dict) else {}
    if re.fullmatch(host.harmless_tools, tool):
        return
    if tool in host.editing_tools:
        if name == host.call_end_events[0] and not response.get("error"):
            _note_edit(event, response, memory)
        return
    # Gemini CLI's calls have no id, and two that run at once may be alike.
    key = event.get("tool_use_id") or digest([tool, event.get("tool_input")])
    if name == host.tool_event:
        while key in memory.calls and "tool_use_id" not in event:
            key += "+"
        memory.calls[key] = Call(is_subagents="agent_id" in event)
    elif response.get("backgroundTaskId"):
        memory.calls.setdefault(key, Call()).is_background = True
    else:
        alike = [each for each in memory.calls if each.rstrip("+") == key]
        memory.calls.pop(max(alike, default=""), None)


def _note_edit(event: Json, response: Json, memory: Memory) -> None:
    given = event.get("tool_input") or {}
    named = given.get("file_path") or given.get("notebook_path")
    if not isinstance(named, str):  # The next look tells the user of whatever has changed.
        return
    path = os.path.realpath(Path(event["cwd"], named))
    edit = Edit(path, len(memory.edits), has_before=False, has_after=False)
    memory.edits.append(edit)
    if is_named_like_a_secret(os.path.basename(path)):
        return
    shown = response.get("returnDisplay")
    told = shown if isinstance(shown, dict) else response
    for key in told.keys() & _ORIGINAL_KEYS:
        is_new = told[key] is None and told.get("type", "create") == "create"
        edit.has_before = is_new or isinstance(told[key], str)
        if isinstance(told[key], str) and not told.get("isNewFile"):
            memory.content_file(edit, "before").write_text(told[key], errors="replace", newline="")
    with suppress(OSError), open(path, "rb", opener=open_plainly) as file:
        if os.fstat(file.fileno()).st_size <= MAX_EDITED_BYTES:
            memory.content_file(edit, "after").write_bytes(file.read())
            edit.has_after = True
