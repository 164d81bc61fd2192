"""`conclude`: asks a fresh Codex thread, which took no part in a discussion, to judge it."""

from argparse import Namespace

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import Waited
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.options import turn_options
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    async def conclude(session: terminal.Terminal) -> int:
        fields = {"discussionId": arguments.discussionId, **turn_options(arguments)}
        fields = await session.with_full_ids(fields)
        streams = terminal.is_interactive() and not arguments.json
        turn = await session.api.conclude(requests.Conclude.parse(fields), session.caller)
        result = await session.follow(turn, streams=streams)
        if arguments.json:
            terminal.print_json(Waited(results=[result]).as_json())
        elif not streams:
            terminal.say_safely(result.answer)
        terminal.tell_footnotes(result)
        status = terminal.exit_status(result)
        if status == 0 and result.conclusion is None:
            return 1
        return status

    with terminal.failure_as_json(arguments.json):
        return terminal.run(settings, conclude)
