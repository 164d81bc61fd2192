"""`ask`: one turn. The answer goes to stdout, and all else to stderr."""

import asyncio
import os
import sys
from argparse import Namespace

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.commands import terminal
from codex_discussion_mcp.discussion.answers import outcome_of
from codex_discussion_mcp.discussion.service import Discussions
from codex_discussion_mcp.discussion.turn import Turn
from codex_discussion_mcp.discussion.waiting import until
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.server.tools.turns import DiscussionReply, DiscussionStart, TurnTool
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.wire import Json, brief

REDRAW_SECONDS = 0.25
MAX_STDIN_CHARACTERS = 1_000_001  # One over the limit, so that it is refused and not cut.


def main(settings: Settings, arguments: Namespace) -> int:
    given = vars(arguments) | {"command": None, "message": _message(arguments.message)}
    given["images"] = [os.path.abspath(os.path.expanduser(path)) for path in arguments.images]
    if arguments.discussionId is not None and arguments.explore is not None:
        raise DiscussionError("INVALID_ARGUMENT", "--no-explore is for a new discussion only.")
    tool = (DiscussionStart if arguments.discussionId is None else DiscussionReply).parse(given)
    return terminal.run(settings, lambda discussions: _ask(discussions, tool))


def _message(words: list[str]) -> str:
    if words != ["-"]:
        return " ".join(words)
    try:
        with open(0, encoding="utf-8-sig", closefd=False) as stdin:
            return stdin.read(MAX_STDIN_CHARACTERS)
    except (UnicodeError, OSError) as error:
        raise DiscussionError("INVALID_ARGUMENT", f"stdin is not UTF-8 text: {error}") from None


async def _ask(discussions: Discussions, tool: TurnTool) -> int:
    turn = await tool.begin(discussions)
    _tell(f"Discussion {turn.thread.id} ({turn.thread.model}, {turn.thread.reasoning_effort})")
    try:
        await _follow(turn)
    except asyncio.CancelledError:
        await discussions.close()
    _report(turn, (await outcome_of(turn, discussions.loader)).result)
    return {"completed": 0, "interrupted": terminal.INTERRUPTED}.get(turn.status, 1)


async def _follow(turn: Turn) -> None:
    """A terminal gets one line that is redrawn. A pipe gets a line for each command and retry."""
    shown = ""
    try:
        while not await until([turn], lambda: not turn.is_running, REDRAW_SECONDS):
            activity = turn.activity()
            line = "{phase}: {detail}".format(**activity)
            if sys.stderr.isatty():
                _redraw(f"{activity['elapsedMs'] // 1000} s {line}")
            elif line != shown and activity["phase"] in ("exploring", "retrying"):
                _tell(shown := line)
    finally:
        if sys.stderr.isatty():
            _redraw("")


def _redraw(line: str) -> None:
    sys.stderr.write("\r\x1b[K")
    columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    terminal.say(brief(line, columns - 1), sys.stderr, end="")


def _report(turn: Turn, result: Json) -> None:
    if result["answer"]:
        terminal.say(result["answer"])
    for question in result.get("questions", []):
        _tell(f"Codex asks: {question}")
    if files := result["evidence"]["filesRead"]:
        _tell(f"Read: {', '.join(files)}")
    if broken := result["evidence"]["brokenCitations"]:
        _tell(f"Cited, but not in the project: {', '.join(broken)}")
    if "inputTokens" in (usage := result.get("usage", {})):
        _tell(
            "Tokens: {inputTokens} in ({cachedInputTokens} cached), {outputTokens} out".format(
                **usage
            )
        )
    for warning in turn.warnings:
        _tell(f"Warning: {warning}")
    if turn.status != "completed":
        _tell(turn.outcome)
    _tell(f"Continue with: {COMMAND} ask --discussion {turn.thread.id} MESSAGE")


def _tell(text: str) -> None:
    terminal.say(text, sys.stderr)
