"""Waiting for turns, without polling."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from codex_discussion_mcp.discussion.turn import Turn

GLANCE_SECONDS = 1
HEARTBEAT_SECONDS = 10  # Some hosts give up on a call that sends no progress.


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


async def until_ended(
    turns: Sequence[Turn], count: int, seconds: float, report: Callable[[str], Awaitable[None]]
) -> None:
    """Until `count` of them have ended, reporting meanwhile what the others do."""

    def enough() -> bool:
        return sum(not turn.is_running for turn in turns) >= count

    clock = asyncio.get_running_loop().time
    deadline, heartbeat, reported = clock() + seconds, 0.0, ""
    while not enough() and clock() < deadline:
        doing = _progress(turns)
        if doing != reported or clock() >= heartbeat:
            await report(reported := doing)
            heartbeat = clock() + HEARTBEAT_SECONDS
        await until(turns, enough, min(GLANCE_SECONDS, deadline - clock()))


def _progress(turns: Sequence[Turn]) -> str:
    doing = ["{phase}: {detail}".format(**turn.activity()) for turn in turns if turn.is_running]
    if len(turns) == 1:
        return doing[0]
    return f"{len(turns) - len(doing)} of {len(turns)} ended; {'; '.join(dict.fromkeys(doing))}"
