"""Notes which files each tool call changes, in a journal that the next prompt or stop reads.

This runs before and after every call. So it starts no git, reads no file's content, imports
little, and does not open the session's state.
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

EVERYTHING = "/"  # As a changed folder: it is not known which files changed.
_JOURNAL = "journal"

NoteKind = Literal[
    "began",  # A command, or any other tool that may change any file.
    "ended",
    "backgrounded",  # The host has moved on, and the command still runs.
    "edited",  # An editing tool wrote a file.
    "looked",  # No call began or ended.
]


@dataclass(frozen=True)
class CallNote:
    """One line of the journal."""

    kind: NoteKind
    # What has changed since the last note: absolute paths. That of a folder ends with a slash.
    changed: list[str]
    call: str = ""
    is_subagents: bool = False
    time: float = 0


def is_a_call(host: HookHost, event: Json) -> bool:
    name = event.get("hook_event_name")
    is_plan = name == host.tool_event and event.get("tool_name") == host.plan_tool
    return name in (host.tool_event, *host.call_end_events) and not is_plan


def note_call(host: HookHost, event: Json) -> None:
    tool = str(event.get("tool_name"))
    if re.fullmatch(host.harmless_tools, tool):
        return
    folder = session_folder(event["session_id"])
    with locked(folder):
        if tool not in host.editing_tools:
            _note_command(host, event, folder)
        elif event["hook_event_name"] == host.call_end_events[0]:
            _note_edit(event, folder)


def _note_command(host: HookHost, event: Json, folder: Path) -> None:
    kind: NoteKind = "ended"
    if event["hook_event_name"] == host.tool_event:
        kind = "began"
    elif _table_in(event, "tool_response").get("backgroundTaskId"):
        kind = "backgrounded"
    # Gemini CLI's calls have no id.
    call = str(event.get("tool_use_id") or digest([event["tool_name"], event.get("tool_input")]))
    earlier = Stamps.load(folder)
    now = earlier.taken_again() if earlier else None
    changed = _changed_here(earlier, now, folder)
    if now:
        changed += now.unwatched(Path(os.path.realpath(event["cwd"])))
    _append(folder, CallNote(kind, changed, call, "agent_id" in event, time.time()))
    if now:
        now.save(folder)  # After the note, so that a kill in between loses no change.


def _note_edit(event: Json, folder: Path) -> None:
    given = _table_in(event, "tool_input")
    named = given.get("file_path") or given.get("notebook_path")
    if _table_in(event, "tool_response").get("error"):
        return
    if not isinstance(named, str):
        _append(folder, CallNote("edited", [EVERYTHING], time=time.time()))
        return
    path = os.path.realpath(Path(event["cwd"], named))
    _append(folder, CallNote("edited", [path], time=time.time()))
    writers_folder().mkdir(exist_ok=True)
    (writers_folder() / digest(folded(path))).write_text(folder.name)


def note_look(folder: Path, replacement: Stamps | None = None) -> CallNote:
    """What has changed since the last note. A `replacement` has just been taken."""
    earlier = Stamps.load(folder)
    now = replacement or (earlier.taken_again() if earlier else None)
    changed = _changed_here(earlier, now, folder)
    if now:
        changed += now.large_folders
    return CallNote("looked", changed, time=time.time())


def _changed_here(earlier: Stamps | None, now: Stamps | None, folder: Path) -> list[str]:
    if not (earlier and now):
        return [EVERYTHING]
    changed = now.changed_since(earlier)
    return [path for path in changed if not is_another_sessions(path, folder, earlier.taken_at)]


def is_another_sessions(path: str, folder: Path, since: float) -> bool:
    """Whether another session's editing tool was the last to write this file, after `since`."""
    note = writers_folder() / digest(folded(path))
    with suppress(OSError):
        return note.stat().st_mtime >= since and note.read_text() not in ("", folder.name)
    return False


def _table_in(event: Json, name: str) -> Json:
    value = event.get(name)
    return value if isinstance(value, dict) else {}


def _append(folder: Path, note: CallNote) -> None:
    with open(folder / _JOURNAL, "a", encoding="ascii") as journal:
        journal.write(f"\n{json.dumps(vars(note))}")  # A line that a kill cut short stays apart.


def read_journal(folder: Path) -> list[CallNote]:
    notes = []
    with suppress(FileNotFoundError):
        for line in filter(None, (folder / _JOURNAL).read_bytes().split(b"\n")):
            try:
                notes.append(CallNote(**json.loads(line)))
            except MALFORMED:
                notes.append(CallNote("edited", [EVERYTHING], time=time.time()))
    return notes


def clear_journal(folder: Path) -> None:
    (folder / _JOURNAL).unlink(missing_ok=True)
