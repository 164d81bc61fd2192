"""Follows every turn in one repository, whichever process runs it.

Each server writes its running turns to the store, so this only reads. Codex is asked when a turn
is first seen and when it has ended, and never for a thread's lock.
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

LATE_SECONDS = 60  # A turn may reach the store so long after Codex has made its id.
# A whole string under the key of a finding's title, or of a judge's point.
_HEADLINE = re.compile(r'"(?:title|point)"\s*:\s*("(?:[^"\\]|\\.)*+")')


@dataclass(frozen=True)
class WatchedTurn:
    """A turn as it is now, with what a reader needs to tell it from the others."""

    turn: WholeTurn
    role: Literal["Codex", "Reviewer", "Judge"]
    judged_id: str | None
    # A reviewer and a judge answer in JSON. These are the findings or points that it has so far.
    headlines: list[str]


async def watch_turns(
    services: Services, project: Path, notify: Callable[[str], None]
) -> AsyncIterator[list[WatchedTurn]]:
    """Yields the running turns several times a second, for ever. An ended turn comes once more."""
    history = services.history
    is_ours = same_repository_as(project)
    await services.pool.query(Codex.ping)  # Only Codex can say where its home, and the store, is.
    turns: list[Turn] = []
    async for found in _new_turns(services, notify):
        earlier, turns = turns, []
        readings = [history.refresh(turn) for turn in earlier if turn.is_running]
        readings += [history.find(found[turn_id], turn_id) for turn_id in sorted(found)]
        for result in await asyncio.gather(*readings, return_exceptions=True):
            if isinstance(result, DiscussionError):
                notify(f"A turn cannot be shown. {result}")
            elif isinstance(result, BaseException):
                raise result
            elif is_ours(result.thread.cwd):
                turns.append(result)
        yield [_watched(turn) for turn in turns]


async def _new_turns(
    services: Services, notify: Callable[[str], None]
) -> AsyncIterator[dict[str, str]]:
    """Yields the turns that are running now, and after each pause those that have begun since."""
    history = services.history
    known: dict[str, str] | None = None
    looked_at = time.time()
    last_fault = ""
    while True:
        now, found = time.time(), {}
        try:
            recent = await history.turns_begun_since(looked_at - LATE_SECONDS)
            if known is None:
                found = await history.running_turns()
            else:
                found = {turn: recent[turn] for turn in recent.keys() - known.keys()}
            known, looked_at = recent | found, now
        except StoreError as error:
            if str(error) != last_fault:
                last_fault = str(error)
                notify(last_fault)
        yield found
        await asyncio.sleep(POLL_SECONDS)


def _watched(turn: Turn) -> WatchedTurn:
    if turn.details.is_judge:
        return WatchedTurn(whole_turn(turn), "Judge", turn.details.judged_id, _headlines(turn))
    if round_of(turn):
        return WatchedTurn(whole_turn(turn), "Reviewer", None, _headlines(turn))
    return WatchedTurn(whole_turn(turn), "Codex", None, [])


def _headlines(turn: Turn) -> list[str]:
    answer = turn.transcript.answer
    if not (turn.is_running and answer):
        return []
    try:
        return [json.loads(quoted) for quoted in _HEADLINE.findall(answer.text)]
    except MALFORMED:
        return []
