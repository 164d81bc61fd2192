"""Waiting for turns, and telling the caller meanwhile what they do."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from codex_discussion_mcp.api.results import Activity
from codex_discussion_mcp.changes import until
from codex_discussion_mcp.turn.state import Turn

GLANCE_SECONDS = 1


@dataclass(frozen=True)
class Caller:
    """`report` hears about once a second what the running turns do."""

    patience: float  # The longest wait that it allows, in seconds.
    report: Callable[[list[Activity]], Awaitable[None]]


async def until_news(turn: Turn, seconds: float) -> None:
    """Until the turn ends, or Codex finishes a remark or a question."""
    seen = turn.transcript.interim_count
    await until(
        [turn], lambda: not turn.is_running or turn.transcript.interim_count > seen, seconds
    )


async def until_ended(turns: Sequence[Turn], count: int, caller: Caller) -> None:
    """Until `count` of them have ended."""

    def enough() -> bool:
        return sum(not turn.is_running for turn in turns) >= count

    clock = asyncio.get_running_loop().time
    deadline = clock() + caller.patience
    while not enough() and clock() < deadline:
        await caller.report([Activity.of(turn) for turn in turns if turn.is_running])
        await until(turns, enough, min(GLANCE_SECONDS, deadline - clock()))


async def until_done(task: "asyncio.Task[object]", detail: str, caller: Caller) -> None:
    began = time.monotonic()
    while not task.done():
        elapsed = round((time.monotonic() - began) * 1000)
        await caller.report(
            [Activity(phase="proving", elapsed_ms=elapsed, quiet_ms=0, detail=detail)]
        )
        await asyncio.wait([task], timeout=GLANCE_SECONDS)
