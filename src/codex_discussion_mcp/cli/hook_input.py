"""A hook's event, and the short way for a tool event, which needs no git and no command line."""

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
    return decode(sys.stdin.buffer.read()).removeprefix("\ufeff")


def note_quickly() -> bool:
    """Returns whether the event was a tool event. The long way deals with all others."""
    is_plain_run = sys.getfilesystemencoding() == "utf-8" and not {"-h", "--help"} & {*sys.argv}
    if not is_plain_run or MARKER_VARIABLE in os.environ:
        return False
    try:
        host = HOOK_HOSTS[sys.argv[sys.argv.index("hook") + 1]]
        event = json.loads(event_text())
        if not is_a_call(host, event):
            return False
    except (IndexError, *MALFORMED):
        return False
    # A tool event never answers, since a host could take that for a refusal. What it fails to
    # note shows up at the stop, as a change outside the agent's calls.
    with suppress(Exception):
        note_call(host, event)
    return True
