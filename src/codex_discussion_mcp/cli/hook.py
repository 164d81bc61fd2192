"""`hook`: answers one event of a host. `entry.py` turns every failure into a line for the user."""

import asyncio
import json
import os
import sys
import time
from argparse import Namespace

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.base.errors import invalid
from codex_discussion_mcp.base.settings import Settings
from codex_discussion_mcp.base.wire import decode
from codex_discussion_mcp.hooks.events import Hook, Job
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.gate import Relay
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
    options = HookOptions.of(arguments)
    deadline = time.monotonic() + options.timeout

    async def review(job: Job) -> Relay:
        # Slow to import, and most events need none.
        from codex_discussion_mcp.hooks.review import run_job

        return await run_job(settings, options, job, deadline)

    answer = asyncio.run(Hook(HOOK_HOSTS[arguments.host], event, options, review).answer())
    if answer:
        print(json.dumps(answer), flush=True)
    return 0
