"""Reads from Claude Code's transcript which files a session's tools can have changed.

The format is the host's own. So whatever is not understood counts as "it may have changed any".
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from codex_discussion_mcp.base.wire import MALFORMED, Json

MAX_BYTES = 32 * 2**20
_EDITING = {"Edit", "MultiEdit", "Write", "NotebookEdit"}
_READING = {"Read", "Grep", "Glob", "WebFetch", "WebSearch", "TodoWrite", "ToolSearch"}
_READING |= {"AskUserQuestion", "EnterPlanMode", "ExitPlanMode"}


@dataclass
class ToolUse:
    edited: set[str] = field(default_factory=set)  # Real paths.
    is_all: bool = False  # No other file can have changed.
    has_only_read: bool = False  # So far.
    plan: str | None = None  # The last one that was presented.


def size_of(transcript: str | None) -> int:
    with suppress(OSError, ValueError):
        return os.path.getsize(transcript or "")
    return 0


def tool_use(transcript: str | None, offset: int, last_message: str) -> ToolUse:
    """What was done after `offset`. The file is whole only if it ends with `last_message`."""
    use, ran_something_else, has_the_end = ToolUse(), False, False
    try:
        blocks = list(_blocks(transcript or "", offset))
        for block in blocks:
            has_the_end = block["type"] == "text" and block["text"].strip() == last_message.strip()
            if block["type"] == "tool_use":
                name, given = block["name"], block["input"]
                if name in _EDITING:
                    use.edited.add(
                        os.path.realpath(given.get("file_path") or given["notebook_path"])
                    )
                elif name == "ExitPlanMode" and isinstance(given.get("plan"), str):
                    use.plan = given["plan"]
                ran_something_else |= name not in _EDITING | _READING
    except (OSError, *MALFORMED):
        return use
    use.has_only_read = bool(blocks) and not (ran_something_else or use.edited)
    use.is_all = has_the_end and not ran_something_else
    return use


def _blocks(transcript: str, offset: int) -> Iterator[Json]:
    """The parts of the model's messages."""
    if size_of(transcript) - offset > MAX_BYTES or not os.path.isfile(transcript):
        return
    with open(transcript, "rb") as file:
        file.seek(offset)
        for line in file:
            entry = json.loads(line) if b'"assistant"' in line else {}
            if entry.get("type") == "assistant":
                yield from entry["message"]["content"]
