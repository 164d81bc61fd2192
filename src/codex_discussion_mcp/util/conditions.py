"""Waiting: for a state without polling, for several things at once, and for a stop signal."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar, overload

T = TypeVar("T")
U = TypeVar("U")


class Observable:
    """Something that `until` can wait on. It announces each change of its state."""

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


@overload
async def together(
    first: Coroutine[Any, Any, T], second: Coroutine[Any, Any, U], /
) -> tuple[T, U]: ...
@overload
async def together(*work: Coroutine[Any, Any, T]) -> tuple[T, ...]: ...
async def together(*work: Coroutine[Any, Any, Any]) -> tuple[Any, ...]:
    """Runs all of `work` at once. A failure stops the rest, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return tuple(task.result() for task in tasks)


@asynccontextmanager
async def in_background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs `work` for as long as the block does."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(work)
            yield
            task.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


def on_stop_signal(stop: Callable[[], object]) -> None:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in [signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])]:
        asyncio.get_running_loop().add_signal_handler(number, stop)
