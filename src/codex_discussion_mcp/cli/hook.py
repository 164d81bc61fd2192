"""`hook`: answers one event of a host. `cli.py` turns every failure into a line for the user."""

import json
import os
import sys
from argparse import Namespace
from functools import partial

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.base.errors import invalid
from codex_discussion_mcp.base.settings import Settings
from codex_discussion_mcp.base.wire import Json, decode
from codex_discussion_mcp.hooks.events import Hook, Outcome
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS


def main(settings: Settings, arguments: Namespace) -> int:
    if MARKER_VARIABLE in os.environ:  # One of our own reviews has started this host.
        return 0
    try:
        event = json.loads(decode(sys.stdin.buffer.read()).removeprefix("\ufeff"))
    except ValueError as error:
        raise invalid(f"The host's event is not JSON: {error}.") from None
    if not isinstance(event, dict):
        raise invalid("The host's event is not a JSON object.")
    hook = Hook(HOOK_HOSTS[arguments.host], event, partial(_review, settings, arguments))
    answer = hook.answer()
    if answer:
        print(json.dumps(answer), flush=True)
    return 0


def _review(settings: Settings, arguments: Namespace, given: Json) -> Outcome | None:
    # Slow to import, and most events need none.
    from codex_discussion_mcp.cli.hook_review import review

    options = {name: getattr(arguments, name) for name in ("model", "effort", "deadlineMs")}
    return review(settings, given | options)
