"""Waiting for a state, without polling."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress


class Observable:
    def __init__(self) -> None:
        self._waiters: set[asyncio.Event] = set()

    def announce(self) -> None:
        for waiter in self._waiters:
            waiter.set()


async def until(
    sources: Sequence[Observable], condition: Callable[[], object], seconds: float | None = None
) -> bool:
    """Whether `condition` came true in time. It is looked at whenever a source announces."""
    changed = asyncio.Event()
    for source in sources:
        source._waiters.add(changed)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    changed.clear()
                    await changed.wait()
    finally:
        for source in sources:
            source._waiters.discard(changed)
    return bool(condition())
