"""Background tasks with an owner."""

import asyncio
import logging
from collections.abc import Coroutine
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
