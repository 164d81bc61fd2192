"""`ask`: one turn. The answer goes to stdout, and all else to stderr."""

import fcntl
import os
import termios
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.arguments import MAX_SCHEMA_CHARACTERS
from codex_discussion_mcp.api.results import Answer, Waited
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.options import turn_options
from codex_discussion_mcp.cli.terminal import Terminal
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import Json, given_text


def main(settings: Settings, arguments: Namespace) -> int:
    with terminal.failure_as_json(arguments.json):
        given = _request(arguments)
        return terminal.run(settings, lambda session: _ask(session, given, arguments))


async def _ask(session: Terminal, given: Json, arguments: Namespace) -> int:
    given = await session.with_full_ids(given)
    if arguments.discussionId is None:
        turn = await session.api.start(requests.Start.parse(given), session.caller)
    else:
        turn = await session.api.reply(requests.Reply.parse(given), session.caller)
    streams = terminal.is_interactive() and not (arguments.json or arguments.answerSchema)
    result = await session.follow(turn, streams=streams)
    if not _reads_stdin(arguments.message) and _has_waiting_input():
        unread = "Input on stdin was not sent. To send it, put a - after the message."
        result = replace(result, warnings=[*result.warnings, unread])
    if arguments.json:
        terminal.print_json(Waited(results=[result]).as_json())
    elif streams:
        _show_patch(result.patch)
    elif text := "\n\n".join(filter(None, [_answers(result), result.patch])):
        terminal.say(text.removesuffix("\n") if result.patch else text)  # `git apply` takes it.
    terminal.tell_footnotes(result)
    shown = terminal.shown_id(result.discussion_id)
    terminal.tell(f"Continue with: {COMMAND} ask --discussion {shown} MESSAGE")
    return terminal.exit_status(result)


def _show_patch(patch: str | None) -> None:
    from codex_discussion_mcp.cli.output.console import diff, new_console

    new_console().print(diff(patch) if patch else "")


def _answers(result: Answer) -> str:
    if result.independent_answer is None:
        return result.answer
    return f"{result.independent_answer}\n\n--- After hearing your position ---\n\n{result.answer}"


def _request(arguments: Namespace) -> Json:
    if arguments.discussionId is not None and arguments.explore is not None:
        raise invalid("--no-explore is for a new discussion only.")
    given = {
        "message": _message(arguments.message),
        "position": arguments.position,
        "images": [os.path.abspath(os.path.expanduser(path)) for path in arguments.images],
        "files": [os.path.abspath(os.path.expanduser(path)) for path in arguments.files],
        "folders": arguments.folders,
        "answerSchema": arguments.answerSchema,
        "scratch": arguments.scratch,
        "explore": arguments.explore,
        "discussionId": arguments.discussionId,
        "forkFrom": arguments.forkFrom,
        **turn_options(arguments),
    }
    schema = arguments.answerSchema
    if schema and not schema.lstrip().startswith(("{", "[")):
        try:
            with Path(schema).expanduser().open("rb") as file:
                given["answerSchema"] = given_text(file, MAX_SCHEMA_CHARACTERS)
        except (OSError, ValueError) as error:
            raise invalid(f"--answer-schema is neither JSON nor a readable file: {error}") from None
        if not given["answerSchema"].strip():
            raise invalid(f"--answer-schema: the file {schema!r} is blank.")
    return given


def _message(words: list[str]) -> str:
    """The message. Only a - at either end stands for stdin: "is a - b right?" is a question."""
    if not _reads_stdin(words):
        return " ".join(words)
    piped = terminal.read_stream("-")
    own = " ".join(words[:-1] if words[-1] == "-" else words[1:])
    if own and not piped.strip():
        raise invalid("stdin is empty. Leave the - out to send the message alone.")
    return "\n\n".join(filter(None, [own, piped]))


def _reads_stdin(words: list[str]) -> bool:
    return "-" in (words[0], words[-1])


def _has_waiting_input() -> bool:
    """Whether stdin has input. It reads none, as a loop that calls us may read lines there."""
    with suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False
