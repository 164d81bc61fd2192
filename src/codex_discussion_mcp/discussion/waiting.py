"""Waiting for turns, without polling."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from codex_discussion_mcp.discussion.turn import Turn


async def until(turns: Sequence[Turn], condition: Callable[[], object], seconds: float) -> bool:
    """Whether `condition` came true in time. Cancelling this leaves the turns alone."""
    changed = asyncio.Event()
    for turn in turns:
        turn.watchers.add(changed.set)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    changed.clear()
                    await changed.wait()
    finally:
        for turn in turns:
            turn.watchers.discard(changed.set)
    return bool(condition())


async def until_news(turn: Turn, seconds: float) -> None:
    """Until the turn ends, or Codex finishes a remark or a question."""
    seen = turn.transcript.interim_count
    await until(
        [turn], lambda: not turn.is_running or turn.transcript.interim_count > seen, seconds
    )
