"""Follows all turns in one repository for the `watch` command, whichever process runs them.

Every server writes its running turns to the shared store, so watching only needs to poll that.
Codex is queried when a turn is first seen and when it ends. Those queries do not take Codex's lock
on the thread, so they never block the process that runs the turn.
"""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from codex_discussion_mcp.api.lookups import whole_turn
from codex_discussion_mcp.api.results import WholeTurn
from codex_discussion_mcp.api.waiting import POLL_SECONDS
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.discussion.history.listing import same_repository_as
from codex_discussion_mcp.discussion.request import Services
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.review.rows import round_of
from codex_discussion_mcp.store.database import StoreError
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import MALFORMED

# New turns are found by the time in their ids. A turn reaches the store some time after it gets its
# id, so each poll looks this much further back.
LATE_SECONDS = 60
# A finding's title or a judge's point in JSON that may be unfinished, such as `"title": "A typo"`.
# The group is the complete string, with its quotes.
_HEADLINE = re.compile(r'"(?:title|point)"\s*:\s*("(?:[^"\\]|\\.)*+")')


@dataclass(frozen=True)
class WatchedTurn:
    """The current state of a turn, with the labels that the `watch` command shows for it."""

    turn: WholeTurn
    role: Literal["Codex", "Reviewer", "Judge"]
    judged_id: str | None  # For a judge, the discussion that it concludes.
    # The titles of a reviewer's findings or a judge's points, from the JSON answer so far.
    headlines: list[str]


async def watch_turns(
    services: Services, project: Path, notify: Callable[[str], None]
) -> AsyncIterator[list[WatchedTurn]]:
    """Yield the repository's running turns several times a second, for ever.

    A turn that has ended is included one last time. `notify` receives messages about errors.
    """
    history = services.history
    is_in_repository = same_repository_as(project)
    # Start Codex first. The store is in Codex's home, and only Codex can say where that is.
    await services.pool.query(Codex.ping)
    turns: list[Turn] = []
    async for new_turns in _new_turns(services, notify):
        lookups = [history.refresh(turn) for turn in turns if turn.is_running]
        lookups += [history.find(new_turns[turn_id], turn_id) for turn_id in sorted(new_turns)]
        turns = []
        for result in await asyncio.gather(*lookups, return_exceptions=True):
            if isinstance(result, DiscussionError):
                notify(f"A turn cannot be shown. {result}")
            elif isinstance(result, BaseException):
                raise result
            elif is_in_repository(result.thread.cwd):
                turns.append(result)
        yield [_watched(turn) for turn in turns]


async def _new_turns(
    services: Services, notify: Callable[[str], None]
) -> AsyncIterator[dict[str, str]]:
    """Poll the store. Yield the running turns first, and then those begun since the last poll.

    Each value maps a turn's id to its thread's id. A repeated error is reported only once.
    """
    history = services.history
    seen: dict[str, str] | None = None  # None until the first poll succeeds.
    polled_at = time.time()
    last_error = ""
    while True:
        now = time.time()
        new_turns = {}
        try:
            recent = await history.turns_begun_since(polled_at - LATE_SECONDS)
            if seen is None:
                new_turns = await history.running_turns()
            else:
                new_turns = {turn_id: recent[turn_id] for turn_id in recent.keys() - seen.keys()}
            seen = recent | new_turns
            polled_at = now
        except StoreError as error:
            if str(error) != last_error:
                last_error = str(error)
                notify(last_error)
        yield new_turns
        await asyncio.sleep(POLL_SECONDS)


def _watched(turn: Turn) -> WatchedTurn:
    if turn.details.is_judge:
        return WatchedTurn(whole_turn(turn), "Judge", turn.details.judged_id, _headlines(turn))
    if round_of(turn):
        return WatchedTurn(whole_turn(turn), "Reviewer", None, _headlines(turn))
    return WatchedTurn(whole_turn(turn), "Codex", None, [])


def _headlines(turn: Turn) -> list[str]:
    """Return the titles or points in a running turn's JSON answer, as far as it has streamed."""
    answer = turn.transcript.answer
    if not (turn.is_running and answer):
        return []
    try:
        return [json.loads(quoted) for quoted in _HEADLINE.findall(answer.text)]
    except MALFORMED:
        return []
