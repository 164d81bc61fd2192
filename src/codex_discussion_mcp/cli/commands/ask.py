"""`ask`: sends Codex one message. The answer goes to stdout, and everything else to stderr."""

import fcntl
import os
import termios
from argparse import Namespace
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
        fields = _request_fields(arguments)
        return terminal.run(settings, lambda session: _ask(session, fields, arguments))


async def _ask(session: Terminal, fields: Json, arguments: Namespace) -> int:
    fields = await session.with_full_ids(fields)
    if arguments.discussionId is None:
        turn = await session.api.start(requests.Start.parse(fields), session.caller)
    else:
        turn = await session.api.reply(requests.Reply.parse(fields), session.caller)
    streams = terminal.is_interactive() and not (arguments.json or arguments.answerSchema)
    result = await session.follow(turn, streams=streams)
    if not _reads_stdin(arguments.message) and _has_waiting_input():
        unread = "Input on stdin was not sent. To send it, put a - after the message."
        result = replace(result, warnings=[*result.warnings, unread])
    if arguments.json:
        terminal.print_json(Waited(results=[result]).as_json())
    elif streams:
        _show_patch(result.patch)
    else:
        _print_answer_and_patch(result)
    terminal.tell_footnotes(result)
    shown = terminal.shown_id(result.discussion_id)
    terminal.tell(f"Continue with: {COMMAND} ask --discussion {shown} MESSAGE")
    return terminal.exit_status(result)


def _print_answer_and_patch(result: Answer) -> None:
    """Print plain text that can be piped to `git apply`, which skips the text before a patch."""
    parts = [part for part in (_answers(result), result.patch) if part]
    if not parts:
        return
    text = "\n\n".join(parts)
    if result.patch:
        text = text.removesuffix("\n")  # Printing adds this newline again.
    terminal.say(text)


def _show_patch(patch: str | None) -> None:
    """Print the patch of --scratch in colour, or a blank line if there is none."""
    from codex_discussion_mcp.cli.output.console import diff, new_console

    new_console().print(diff(patch) if patch else "")


def _answers(result: Answer) -> str:
    """Return the answer. With --position, return the answers before and after Codex heard it."""
    if result.independent_answer is None:
        return result.answer
    return f"{result.independent_answer}\n\n--- After hearing your position ---\n\n{result.answer}"


def _request_fields(arguments: Namespace) -> Json:
    """Return the fields of the request that the command's arguments stand for."""
    if arguments.discussionId is not None and arguments.explore is not None:
        raise invalid("--no-explore is for a new discussion only.")
    fields = {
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
    if schema and not schema.lstrip().startswith(("{", "[")):  # The value is a file's path.
        try:
            with Path(schema).expanduser().open("rb") as file:
                fields["answerSchema"] = given_text(file, MAX_SCHEMA_CHARACTERS)
        except (OSError, ValueError) as error:
            raise invalid(f"--answer-schema is neither JSON nor a readable file: {error}") from None
        if not fields["answerSchema"].strip():
            raise invalid(f"--answer-schema: the file {schema!r} is blank.")
    return fields


def _message(words: list[str]) -> str:
    """Join the words into the message, and append stdin if the first or the last word is "-".

    A "-" in the middle is ordinary text, as in "is a - b right?".
    """
    if not _reads_stdin(words):
        return " ".join(words)
    piped = terminal.read_stream("-")
    other_words = words[:-1] if words[-1] == "-" else words[1:]
    typed = " ".join(other_words)
    if not typed:
        return piped
    if not piped.strip():
        raise invalid("stdin is empty. Leave the - out to send the message alone.")
    return f"{typed}\n\n{piped}"


def _reads_stdin(words: list[str]) -> bool:
    return "-" in (words[0], words[-1])


def _has_waiting_input() -> bool:
    """Return whether a pipe or a file on stdin has unread input.

    Nothing is consumed, because a shell loop that runs this command may be reading lines there.
    """
    if os.isatty(0):
        return False
    try:
        unread_count = fcntl.ioctl(0, termios.FIONREAD, bytes(4))  # The bytes of a C int.
    except OSError:
        return False
    return unread_count != bytes(4)
