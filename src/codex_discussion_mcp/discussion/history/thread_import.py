"""Recovers a turn's details from Codex's thread, when the server's store has no rows for it.

Releases 0.1 and 0.2 had no store, and a later release's store can be lost. The recovered turn is
stored, so each turn is imported only once.

A judge's turn and a turn that sent the caller's position can then be recognised only by the wording
of their prompts. This module has its own copy of that wording, so that changing the current prompts
does not break the import of old turns.
"""

import asyncio
import json
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.rollout import RolloutTail
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.turn.selection import Selection
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import MALFORMED

_JUDGES_HEADLINE = "Judge the argument below, in which you took no part."
# Matches the prompt that wraps the caller's position. Group 1 is the position itself.
_POSITION = re.compile(
    r"Here is my own view, which I kept back until you had answered\.\n\n(.*)\n\n"
    r"Where do we differ\? For each difference, [^\n]*say so briefly\.",
    re.DOTALL,
)


async def import_turn(turn: Turn, ran_in: Thread) -> None:
    """Fill in a turn's model, effort and position, and whether it was a judge's turn.

    `ran_in` is the thread that ran the turn, as `thread_that_ran` returns it.
    """
    transcript = turn.transcript
    if ran_in.path:
        with suppress(OSError):
            size = ran_in.path.stat().st_size
            selections = await asyncio.to_thread(_selections_in, ran_in.path, size)
            turn.selection = selections.get(turn.id)
    import_position(turn)
    messages = transcript.messages
    turn.details.is_judge = bool(messages) and messages[0].text == _JUDGES_HEADLINE


async def thread_that_ran(codex: Codex, thread: Thread, turn_id: str) -> Thread:
    """Return the thread that ran a turn: `thread` itself, or one that it was forked from.

    A fork lists its source's turns as its own. Ids sort by time, so a turn whose id is lower than
    the fork's came from the source.
    """
    with suppress(DiscussionError):  # The source has been deleted.
        while thread.forked_from_id and turn_id < thread.id:
            thread = await codex.thread(thread.forked_from_id)
    return thread


def import_position(turn: Turn) -> None:
    """Set `turn.details.position` if the turn's first message is a wrapped position."""
    messages = turn.transcript.messages
    if not messages:
        return
    wrapped = _POSITION.fullmatch(messages[0].text)
    if wrapped:
        turn.details.position = wrapped[1]


@lru_cache(maxsize=4)
def _selections_in(rollout: Path, size: int) -> dict[str, Selection]:
    """Return the model and effort of each turn in a rollout (Codex's log of a thread), by turn id.

    `size` is only part of the cache key, so that a file that has grown is read again.
    """
    selections = {}
    for line in RolloutTail(rollout).lines(b'"type":"turn_context"'):
        with suppress(*MALFORMED):
            context = json.loads(line)["payload"]
            selections[context["turn_id"]] = Selection(context["model"], context.get("effort"))
    return selections
