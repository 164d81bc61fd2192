"""Records which files each of the agent's tool calls changes, in a journal for the state machine.

The host waits for this module before and after every call that can change a file. To stay fast, it
starts no git, reads none of the project's files, imports little, and does not load the session's
state. `runner.py` replays the journal at the next prompt, plan or stop.
"""

import json
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from codex_discussion_mcp.hooks.folders import digest, locked, session_folder, writers_folder
from codex_discussion_mcp.hooks.hosts import HookHost
from codex_discussion_mcp.hooks.stamps import Stamps
from codex_discussion_mcp.util.paths import folded
from codex_discussion_mcp.util.wire import MALFORMED, Json

EVERYTHING = "/"  # The root folder. As a changed path, it means that any file may have changed.
_JOURNAL = "journal"

# A "command" here is a call of any tool that may change any file, such as a shell or an MCP tool.
NoteKind = Literal[
    "began",  # A command began.
    "ended",  # A command ended.
    "backgrounded",  # A command returned to the agent, but keeps running in the background.
    "edited",  # An editing tool wrote a file.
    "looked",  # The files were scanned at another event, while a command was still open.
]


@dataclass(frozen=True)
class CallNote:
    """One line of the journal."""

    kind: NoteKind
    # The file that an editing tool wrote, or else all that has changed since the last scan. Paths
    # are absolute, and a folder's path ends with a slash.
    changed: list[str]
    call: str = ""  # The call's id.
    is_subagents: bool = False  # A subagent made the call.
    time: float = 0


def is_a_call(host: HookHost, event: Json) -> bool:
    """Return whether an event is a tool call's start or end, other than a plan's presentation."""
    name = event.get("hook_event_name")
    is_plan = name == host.tool_event and event.get("tool_name") == host.plan_tool
    return name in (host.tool_event, *host.call_end_events) and not is_plan


def note_call(host: HookHost, event: Json) -> None:
    """Add a tool event to its session's journal, unless the tool cannot change files."""
    tool = str(event.get("tool_name"))
    if re.fullmatch(host.harmless_tools, tool):
        return
    folder = session_folder(event["session_id"])
    success_event = host.call_end_events[0]
    with locked(folder):
        if tool not in host.editing_tools:
            _note_command(host, event, folder)
        elif event["hook_event_name"] == success_event:
            _note_edit(event, folder)


def _note_command(host: HookHost, event: Json, folder: Path) -> None:
    """Record a command's start or end, with the files that have changed since the last scan."""
    kind: NoteKind = "ended"
    if event["hook_event_name"] == host.tool_event:
        kind = "began"
    elif _dict_in(event, "tool_response").get("backgroundTaskId"):
        kind = "backgrounded"
    call_id = event.get("tool_use_id")
    if not call_id:  # Gemini CLI's calls have no id, so the arguments pair a start with its end.
        call_id = digest([event["tool_name"], event.get("tool_input")])
    earlier = Stamps.load(folder)
    now = earlier.taken_again() if earlier else None
    changed = _changed_between(earlier, now, folder)
    if now:
        changed += now.unwatched(Path(os.path.realpath(event["cwd"])))
    is_subagents = "agent_id" in event
    _append(folder, CallNote(kind, changed, str(call_id), is_subagents, time.time()))
    # The scan is saved after the note. If the hook is killed in between, the next scan finds the
    # same changes again.
    if now:
        now.save(folder)


def _note_edit(event: Json, folder: Path) -> None:
    """Record the file that an editing tool wrote, and this session as the file's last writer."""
    arguments = _dict_in(event, "tool_input")
    file_name = arguments.get("file_path") or arguments.get("notebook_path")
    if _dict_in(event, "tool_response").get("error"):
        return
    if not isinstance(file_name, str):
        _append(folder, CallNote("edited", [EVERYTHING], time=time.time()))
        return
    path = os.path.realpath(Path(event["cwd"], file_name))
    _append(folder, CallNote("edited", [path], time=time.time()))
    writers_folder().mkdir(exist_ok=True)
    (writers_folder() / digest(folded(path))).write_text(folder.name)


def note_look(folder: Path, new_scan: Stamps | None = None) -> CallNote:
    """Scan the files, and return a note of what has changed since the saved scan. Save nothing.

    A caller that has just made a scan passes it as `new_scan`, and no other is made.
    """
    earlier = Stamps.load(folder)
    now = new_scan
    if earlier and not now:
        now = earlier.taken_again()
    changed = _changed_between(earlier, now, folder)
    if now:
        changed += now.large_folders
    return CallNote("looked", changed, time=time.time())


def _changed_between(earlier: Stamps | None, now: Stamps | None, folder: Path) -> list[str]:
    """Return the paths that differ between two scans, except those that another session wrote."""
    if not (earlier and now):
        return [EVERYTHING]
    changed = now.changed_since(earlier)
    return [path for path in changed if not is_another_sessions(path, folder, earlier.taken_at)]


def is_another_sessions(path: str, folder: Path, since: float) -> bool:
    """Return whether the last editing tool to write a file ran in another session, after `since`.

    `folder` is this session's folder.
    """
    record = writers_folder() / digest(folded(path))
    with suppress(OSError):
        return record.stat().st_mtime >= since and record.read_text() not in ("", folder.name)
    return False


def _dict_in(event: Json, name: str) -> Json:
    value = event.get(name)
    return value if isinstance(value, dict) else {}


def _append(folder: Path, note: CallNote) -> None:
    with open(folder / _JOURNAL, "a", encoding="ascii") as journal:
        # The newline comes first, so that a half line from a killed hook cannot spoil this one.
        journal.write(f"\n{json.dumps(vars(note))}")


def read_journal(folder: Path) -> list[CallNote]:
    """Return a session's notes in order. A damaged line counts as an edit of every file."""
    notes = []
    with suppress(FileNotFoundError):
        for line in (folder / _JOURNAL).read_bytes().split(b"\n"):
            if not line:
                continue
            try:
                notes.append(CallNote(**json.loads(line)))
            except MALFORMED:
                notes.append(CallNote("edited", [EVERYTHING], time=time.time()))
    return notes


def clear_journal(folder: Path) -> None:
    (folder / _JOURNAL).unlink(missing_ok=True)
