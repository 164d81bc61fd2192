"""`hook`: reads one event of a host from stdin, and prints the answer for the host as JSON.

This module may raise. `cli/entry.py` turns any failure into a message for the user and status 0.
"""

import asyncio
import json
import os
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.cli.hook_input import event_text
from codex_discussion_mcp.hooks.checkpoint import Work
from codex_discussion_mcp.hooks.events import is_ours
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS, WAKE_STATUS
from codex_discussion_mcp.hooks.messages import StartReview
from codex_discussion_mcp.hooks.outcome import ReviewOutcome
from codex_discussion_mcp.hooks.runner import Hook
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import one_line, printable


def main(settings: Settings, arguments: Namespace) -> int:
    # A host that was started from inside one of our reviews must not start another review.
    if MARKER_VARIABLE in os.environ:
        return 0
    try:
        event = json.loads(event_text())
    except ValueError as error:
        raise invalid(f"The event on stdin is not JSON: {error}.") from None
    if not isinstance(event, dict):
        raise invalid("The event on stdin is not a JSON object.")
    host = HOOK_HOSTS[arguments.host]
    if not is_ours(host, event):
        name = one_line(event["hook_event_name"], 60)
        print(printable(f"This hook has nothing to do for the event {name}."), file=sys.stderr)
        return 0
    options = HookOptions.of(arguments)
    reviewer = _LazyReviewRunner(settings, options, time.monotonic() + options.timeout)
    answer = asyncio.run(Hook(host, event, options, reviewer).answer())
    if "wake" in answer:  # A background review wakes the agent, which gets the text on stderr.
        print(answer["wake"], file=sys.stderr, flush=True)
        return WAKE_STATUS
    if answer:
        print(json.dumps(answer), flush=True)
    return 0


@dataclass(frozen=True)
class _LazyReviewRunner:
    """Runs a hook's reviews. Their code is slow to import, so it is loaded only when needed."""

    settings: Settings
    options: HookOptions
    deadline: float

    async def review(self, review: StartReview, folder: Path, work: Work | None) -> ReviewOutcome:
        from codex_discussion_mcp.hooks.review import HookReview

        hook_review = HookReview(self.options, review, folder, work)
        return await hook_review.run(self.settings, self.deadline)

    async def dismiss(self, discussion_id: str, entries: Sequence[str]) -> None:
        from codex_discussion_mcp.hooks.review import store_dismissals

        await store_dismissals(discussion_id, entries)
