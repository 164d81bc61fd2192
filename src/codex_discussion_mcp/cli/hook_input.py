"""A hook's event, and the answer to those that need neither git nor the command line."""

import json
import os
import sys
from contextlib import suppress
from functools import cache

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.hooks.calls import is_a_call, needs_a_look, note_call
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS
from codex_discussion_mcp.hooks.memory import Memory
from codex_discussion_mcp.util.wire import MALFORMED, decode


@cache
def event_text() -> str:
    return decode(sys.stdin.buffer.read()).removeprefix("\ufeff")


def note_quickly() -> bool:
    """Returns whether the event is dealt with. The long way reports whatever is wrong with it."""
    is_plain_run = sys.getfilesystemencoding() == "utf-8" and not {"-h", "--help"} & {*sys.argv}
    if not is_plain_run or MARKER_VARIABLE in os.environ:
        return False
    with suppress(OSError, *MALFORMED):
        host = HOOK_HOSTS[sys.argv[sys.argv.index("hook") + 1]]
        event = json.loads(event_text())
        if is_a_call(host, event):
            with Memory.of(event["session_id"]) as memory:
                if not memory.is_in_turn or needs_a_look(host, event, memory):
                    return False
                note_call(host, event, memory)
            return True
    return False
