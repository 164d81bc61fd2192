"""`watch`: prints every turn in this repository as it happens, until Ctrl-C."""

import sys
from argparse import Namespace
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.output.watch_pipe import WatchPipe
from codex_discussion_mcp.util.settings import Settings

if TYPE_CHECKING:
    from codex_discussion_mcp.cli.output.watch_screen import WatchScreen


def main(settings: Settings, arguments: Namespace) -> int:
    async def watch(session: terminal.Terminal) -> int:
        updates = session.api.watch(session.caller)
        with closing(_new_view()) as view:
            first_turns = await anext(updates)
            terminal.tell(f"Watching Codex in {settings.folder()}. Press Ctrl-C to stop.")
            view.show(first_turns)
            async for turns in updates:
                view.show(turns)
        return 0

    return terminal.run(settings, watch)


def _new_view() -> "WatchPipe | WatchScreen":
    if not sys.stdout.isatty():
        return WatchPipe(partial(print, end="", flush=True))
    from codex_discussion_mcp.cli.output.watch_screen import WatchScreen

    return WatchScreen()
