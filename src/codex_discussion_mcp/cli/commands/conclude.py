"""`conclude`: has a fresh thread judge a discussion."""

from argparse import Namespace

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import Waited
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.options import turn_options
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    async def conclude(session: terminal.Terminal) -> int:
        given = {"discussionId": arguments.discussionId, **turn_options(arguments)}
        given = await session.with_full_ids(given)
        streams = terminal.is_interactive() and not arguments.json
        result = await session.follow(
            await session.api.conclude(requests.Conclude.parse(given), session.caller),
            streams=streams,
        )
        if arguments.json:
            terminal.print_json(Waited(results=[result]).as_json())
        elif not streams:
            terminal.say_safely(result.answer)
        terminal.tell_footnotes(result)
        return terminal.exit_status(result) or int(result.conclusion is None)

    with terminal.failure_as_json(arguments.json):
        return terminal.run(settings, conclude)
