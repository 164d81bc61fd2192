"""Background tasks with an owner, and the signals that end them."""

import asyncio
import logging
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from codex_discussion_mcp.errors import DiscussionError

T = TypeVar("T")
log = logging.getLogger(__name__)


class Tasks:
    """Keeps tasks alive and logs their failures. Unlike a TaskGroup, one failure ends no other."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, DiscussionError):
            log.debug("%s: %s", error.code, error)
        elif error:
            log.error("A background task failed", exc_info=error)


def on_stop_signal(stop: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop)
