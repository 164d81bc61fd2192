"""Helpers for asyncio: wait for a condition without polling, run tasks together, handle signals."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar, overload

T = TypeVar("T")
U = TypeVar("U")


class Observable:
    """An object that `until` can wait on. A subclass calls `announce` whenever it changes."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Event] = set()

    def announce(self) -> None:
        """Wake each `until` that waits on this object, so that it checks its condition again."""
        for waiter in self._waiters:
            waiter.set()


async def until(
    sources: Sequence[Observable], condition: Callable[[], object], seconds: float | None = None
) -> bool:
    """Wait up to `seconds` for `condition()` to be true, and return whether it is.

    The condition is checked at once, and again whenever one of `sources` announces a change.
    """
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


@overload
async def together(
    first: Coroutine[Any, Any, T], second: Coroutine[Any, Any, U], /
) -> tuple[T, U]: ...
@overload
async def together(*work: Coroutine[Any, Any, T]) -> tuple[T, ...]: ...
async def together(*work: Coroutine[Any, Any, Any]) -> tuple[Any, ...]:
    """Run the coroutines concurrently, and return their results in order.

    The first exception cancels the others, and is raised directly, not in an ExceptionGroup.
    """
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return tuple(task.result() for task in tasks)


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run `work` in a task until the block ends. If it raises, the block ends with that error."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(work)
            yield
            task.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


def on_stop_signal(stop: Callable[[], object]) -> None:
    """Call `stop` on SIGINT, SIGTERM and SIGHUP. Under `nohup`, SIGHUP stays ignored."""
    signals = [signal.SIGINT, signal.SIGTERM]
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    if not under_nohup:
        signals.append(signal.SIGHUP)
    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, stop)
