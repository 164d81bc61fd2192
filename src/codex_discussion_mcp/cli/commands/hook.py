"""`hook`: answers one event of a host. `cli/entry.py` turns a failure into a line for the user."""

import asyncio
import json
import os
import sys
import time
from argparse import Namespace
from dataclasses import dataclass

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.cli.hook_input import event_text
from codex_discussion_mcp.hooks.events import Hook
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.gate import Job, Relay
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS, WAKE_STATUS
from codex_discussion_mcp.hooks.memory import Memory
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import one_line


def main(settings: Settings, arguments: Namespace) -> int:
    if MARKER_VARIABLE in os.environ:  # One of our own reviews has started this host.
        return 0
    try:
        event = json.loads(event_text())
    except ValueError as error:
        raise invalid(f"The host's event is not JSON: {error}.") from None
    if not isinstance(event, dict):
        raise invalid("The host's event is not a JSON object.")
    options = HookOptions.of(arguments)
    reviewer = _Reviewer(settings, options, time.monotonic() + options.timeout)
    try:
        answer = asyncio.run(Hook(HOOK_HOSTS[arguments.host], event, options, reviewer).answer())
    except Exception as error:
        if options.detached:  # Nobody would see it, and no news would look like a pass.
            with Memory.of(event["session_id"]) as memory:
                memory.unseen_lines.append(one_line(f"Codex did not review this: {error}", 500))
        raise
    if "wake" in answer:
        print(answer["wake"], file=sys.stderr, flush=True)
        return WAKE_STATUS
    if answer:
        print(json.dumps(answer), flush=True)
    return 0


@dataclass(frozen=True)
class _Reviewer:
    """Imports the reviewing code only when it is needed. That is slow, and few events need it."""

    settings: Settings
    options: HookOptions
    deadline: float

    async def review(self, job: Job) -> Relay:
        from codex_discussion_mcp.hooks.review import run_job

        return await run_job(self.settings, self.options, job, self.deadline)

    async def dismiss(self, discussion_id: str, entries: list[str]) -> None:
        from codex_discussion_mcp.hooks.review import store_dismissals

        await store_dismissals(discussion_id, entries)
