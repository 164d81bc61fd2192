"""Reads a turn that has no rows from Codex's own thread. It runs once, as the result is stored.

Releases 0.1 and 0.2 kept no file of their own, and later ones can lose theirs. They told some turns
only by the wording of a prompt. That wording is frozen here, so that today's prompts can change.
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
_POSITION = re.compile(
    r"Here is my own view, which I kept back until you had answered\.\n\n(.*)\n\n"
    r"Where do we differ\? For each difference, [^\n]*say so briefly\.",
    re.DOTALL,
)


async def import_turn(turn: Turn, ran_in: Thread) -> None:
    """Gives a turn its model and effort, and tells a position and a judge by their wording."""
    transcript = turn.transcript
    if ran_in.path:
        with suppress(OSError):
            size = ran_in.path.stat().st_size
            turn.selection = (await asyncio.to_thread(_selections_in, ran_in.path, size)).get(
                turn.id
            )
    import_position(turn)
    turn.details.is_judge = any(m.text == _JUDGES_HEADLINE for m in transcript.messages[:1])


async def thread_that_ran(codex: Codex, thread: Thread, turn_id: str) -> Thread:
    """A fork shows its source's turns as its own. Ids rise with time, so they are older."""
    with suppress(DiscussionError):  # The source has been deleted.
        while thread.forked_from_id and turn_id < thread.id:
            thread = await codex.thread(thread.forked_from_id)
    return thread


def import_position(turn: Turn) -> None:
    for message in turn.transcript.messages[:1]:
        wrapped = _POSITION.fullmatch(message.text)
        if wrapped:
            turn.details.position = wrapped[1]


@lru_cache(maxsize=4)
def _selections_in(rollout: Path, size: int) -> dict[str, Selection]:
    """The model and effort of each turn, by its id. The size is for the cache."""
    selections = {}
    for line in RolloutTail(rollout).lines(b'"type":"turn_context"'):
        with suppress(*MALFORMED):
            context = json.loads(line)["payload"]
            selections[context["turn_id"]] = Selection(context["model"], context.get("effort"))
    return selections
