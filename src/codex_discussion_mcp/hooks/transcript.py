"""Finds the agent's plan in Claude Code's transcript, a file with one JSON message on each line.

A review of the agent's work gets the approved plan as part of its task. If the plan hook is not
installed, no event has that plan, and the transcript is the only source.
"""

import json
import os
from contextlib import suppress

from codex_discussion_mcp.util.wire import MALFORMED

MAX_BYTES = 32 * 2**20  # If one turn has added more to the transcript, it is not searched.


def size_of(transcript: str | None) -> int:
    """Return the size in bytes of the transcript at this path, or 0 if there is none."""
    with suppress(OSError, ValueError):
        return os.path.getsize(transcript or "")
    return 0


def last_plan(transcript: str | None, offset: int) -> str | None:
    """Return the last plan that the agent presented after the byte `offset`, if there is one.

    The format is internal to Claude Code, so an unexpected message ends the search quietly.
    """
    plan = None
    if size_of(transcript) - offset > MAX_BYTES or not os.path.isfile(transcript or ""):
        return None
    with suppress(OSError, *MALFORMED), open(transcript or "", "rb") as file:
        file.seek(offset)
        for line in file:
            if b'"ExitPlanMode"' not in line:  # The tool with which the agent presents a plan.
                continue
            entry = json.loads(line)
            if entry.get("type") != "assistant":
                continue
            for block in entry["message"]["content"]:
                if block.get("name") == "ExitPlanMode":
                    plan = block["input"].get("plan") or plan
    return plan if isinstance(plan, str) else None
