"""Reads the event that a host sends to a hook, and handles tool events on a fast path.

A tool event reports the start or the end of one of the agent's tool calls. The agent waits for
the hook each time, so this module imports little, runs no git and does not parse the arguments.
"""

import json
import os
import sys
from contextlib import suppress
from functools import cache

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.hooks.calls import is_a_call, note_call
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS
from codex_discussion_mcp.util.wire import MALFORMED, decode


@cache
def event_text() -> str:
    """Return the JSON text of the event. The result is cached, as stdin can be read only once."""
    return decode(sys.stdin.buffer.read()).removeprefix("\ufeff")


def handle_tool_event() -> bool:
    """Record the event on stdin if it is a tool event, and return whether it was one.

    After False, the caller must run the ordinary `hook` command.
    """
    # `entry.main` restarts Python in UTF-8 mode, and needs stdin to be unread for that.
    if sys.getfilesystemencoding() != "utf-8":
        return False
    if "-h" in sys.argv or "--help" in sys.argv:
        return False
    if MARKER_VARIABLE in os.environ:  # The host runs inside a process that this program started.
        return False
    try:
        host_name = sys.argv[sys.argv.index("hook") + 1]
        host = HOOK_HOSTS[host_name]
        event = json.loads(event_text())
        if not is_a_call(host, event):
            return False
    except (IndexError, *MALFORMED):
        return False
    # Print nothing, even after an error, since a host could take any output for a refusal of the
    # call. The stop hook reports an unrecorded edit as a change made outside the agent's calls.
    with suppress(Exception):
        note_call(host, event)
    return True
