"""Finds an approved plan in Claude Code's transcript, for a user who has only the stop hook."""

import json
import os
from contextlib import suppress

from codex_discussion_mcp.util.wire import MALFORMED

MAX_BYTES = 32 * 2**20


def size_of(transcript: str | None) -> int:
    with suppress(OSError, ValueError):
        return os.path.getsize(transcript or "")
    return 0


def last_plan(transcript: str | None, offset: int) -> str | None:
    """The last plan that was presented after `offset`. The format is the host's own."""
    plan = None
    if size_of(transcript) - offset > MAX_BYTES or not os.path.isfile(transcript or ""):
        return None
    with suppress(OSError, *MALFORMED), open(transcript or "", "rb") as file:
        file.seek(offset)
        for line in file:
            entry = json.loads(line) if b'"ExitPlanMode"' in line else {}
            for block in entry["message"]["content"] if entry.get("type") == "assistant" else []:
                if block.get("name") == "ExitPlanMode":
                    plan = block["input"].get("plan") or plan
    return plan if isinstance(plan, str) else None
