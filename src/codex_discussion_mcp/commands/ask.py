"""`ask`: one turn. The answer goes to stdout, and all else to stderr."""

import os
from argparse import Namespace

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.api import requests
from codex_discussion_mcp.commands import terminal
from codex_discussion_mcp.commands.terminal import Terminal
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.settings import Settings

MAX_STDIN_CHARACTERS = 1_000_001  # One over the limit, so that it is refused and not cut.


def main(settings: Settings, arguments: Namespace) -> int:
    given = vars(arguments) | {"command": None, "message": _message(arguments.message)}
    given["images"] = [os.path.abspath(os.path.expanduser(path)) for path in arguments.images]
    if arguments.discussionId is not None and arguments.explore is not None:
        raise invalid("--no-explore is for a new discussion only.")

    async def ask(session: Terminal) -> int:
        if arguments.discussionId is None:
            turn = await session.api.start(requests.Start.parse(given), session.caller)
        else:
            turn = await session.api.reply(requests.Reply.parse(given), session.caller)
        result = await session.follow(turn)
        if result.answer:
            terminal.say(result.answer)
        if result.patch:
            terminal.say(f"\n{result.patch}".removesuffix("\n"))  # `git apply` skips the answer.
        terminal.tell_footnotes(result)
        terminal.tell(f"Continue with: {COMMAND} ask --discussion {turn.discussion_id} MESSAGE")
        by_signal = result.status == "interrupted" and not result.error
        return terminal.INTERRUPTED if by_signal else int(result.status != "completed")

    return terminal.run(settings, ask)


def _message(words: list[str]) -> str:
    if words != ["-"]:
        return " ".join(words)
    try:
        with open(0, encoding="utf-8-sig", closefd=False) as stdin:
            return stdin.read(MAX_STDIN_CHARACTERS)
    except (UnicodeError, OSError) as error:
        raise invalid(f"stdin is not UTF-8 text: {error}") from None
