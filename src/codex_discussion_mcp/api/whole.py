"""A discussion as a whole, for a person to read or to watch."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from codex_discussion_mcp.api import results
from codex_discussion_mcp.api.paging import chunk_of
from codex_discussion_mcp.api.reviews import review_result
from codex_discussion_mcp.api.waiting import POLL_SECONDS
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.rollout import selections_in
from codex_discussion_mcp.conclusion.turn import conclusion_of, mark_for
from codex_discussion_mcp.discussion.position import (
    FIRST_TURN,
    NEXT_TURN,
    callers_words,
    next_turn_id,
)
from codex_discussion_mcp.discussion.services import Services
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.review.round import round_of
from codex_discussion_mcp.scratch.turn import PATCH
from codex_discussion_mcp.turn.state import Turn

_KINDS = {NEXT_TURN: "independent", FIRST_TURN: "position"}


async def whole_discussion(services: Services, discussion_id: str) -> results.Whole:
    async def fetch(codex: Codex) -> results.Whole:
        thread = await codex.thread(discussion_id)
        turns = [_whole(turn) async for turn in services.history.oldest_first(codex, thread)]
        if not all(turn.model for turn in turns):  # An earlier release ran them.
            stored = await asyncio.to_thread(selections_in, thread.path)
            turns = [
                turn if turn.model else turn.but(**stored.get(turn.turn_id, {})) for turn in turns
            ]
        about = results.Entry.of(thread, turns[-1].status if turns else None)
        return results.Whole(about=about, turns=turns)

    whole = await services.pool.query(fetch)
    return whole.but(conclusion=await _latest_conclusion(services, whole.about.discussion_id))


async def follow_turn(
    services: Services, discussion_id: str, turn_id: str
) -> AsyncIterator[results.WholeTurn]:
    """The turn again and again, until its work has ended. It only reads, so it blocks nothing."""
    turn = await services.history.find(discussion_id, turn_id)
    while True:
        yield _whole(turn)
        if turn.is_running:
            await asyncio.sleep(POLL_SECONDS)
            turn = await services.history.refresh(turn)
        elif following := next_turn_id(turn):
            turn = await services.history.find(discussion_id, following)
        else:
            return


def _whole(turn: Turn) -> results.WholeTurn:
    review = None if turn.is_running else round_of(turn)
    kind = next((kind for fact, kind in _KINDS.items() if fact in turn.facts), None)
    texts = (
        (m, callers_words(m.text) if m.role == "user" else m.text) for m in turn.transcript.messages
    )
    return results.WholeTurn.of(
        turn,
        messages=[chunk_of(turn, message, text) for message, text in texts],
        kind=kind,
        patch=turn.facts.get(PATCH),
        review=review_result(review) if review else None,
    )


async def _latest_conclusion(services: Services, discussion_id: str) -> results.Judged | None:
    for thread_id, turn_id in await services.history.with_fact(mark_for(discussion_id)):
        with suppress(DiscussionError):  # The judge's thread has been deleted.
            turn = await services.history.find(thread_id, turn_id)
            if conclusion := conclusion_of(turn):
                summary = results.Summary.of(turn)
                return results.Judged.model_validate(
                    dict(summary) | dict(conclusion) | {"text": conclusion.as_text()}
                )
    return None
