"""Lends out children, each to one user at a time, and keeps one spare."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.codex.refusals import StoreContendedError
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.supervisor.login import Login
from codex_discussion_mcp.supervisor.tree import scan
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.conditions import Observable, until
from codex_discussion_mcp.util.errors import DiscussionError

T = TypeVar("T")

START_ATTEMPTS = 8
QUERIES_AT_ONCE = 2  # So that a slow one holds up no other, and a panel starts no crowd.
# A child would repeat these after a cure that changes no file, such as the network's return.
_SET_UP_FAULTS = ("NOT_LOGGED_IN", "APP_SERVER_ERROR", "SANDBOX_UNAVAILABLE")


class Pool(Observable):
    """Starts and retires children.

    Nothing starts until it is needed. Each child lives in a task of `tasks`.
    """

    def __init__(self, launch: Launch, idle_seconds: float, tasks: asyncio.TaskGroup) -> None:
        super().__init__()
        self._launch = launch
        self._login = Login()
        self._idle_seconds = idle_seconds
        self._tasks = tasks
        self._children: set[Child] = set()
        self._spare: tuple[Child, asyncio.TimerHandle] | None = None
        self._querying = asyncio.Semaphore(QUERIES_AT_ONCE)
        self._is_closed = False
        tasks.create_task(self._keep_login_fresh())

    def codex_home(self) -> Path:
        """Codex's home as the last child reported it. A wrapper may set another than ours."""
        return self._login.home

    async def query(self, ask: Callable[[Codex], Awaitable[T]]) -> T:
        """Runs `ask` on any child. It must change nothing, as it runs again if that is lost."""

        async def attempt() -> T:
            async with self.lease() as child:
                return await ask(child.codex)

        async with self._querying:
            return await once_more_if_lost(attempt)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[Child]:
        """Lends a child. Afterwards it is the spare, or it is gone with any thread's lock."""
        child = await self._started_child()
        try:
            yield child
        except DiscussionError as error:
            if error.code in _SET_UP_FAULTS:
                child.retire()
            raise
        finally:
            if not self._keep_as_spare(child):
                await child.gone()

    def warm_up(self) -> None:
        login = self._login
        if not (self._has_spare() or self._is_closed or login.is_in_keyring or login.is_due()):
            self._keep_as_spare(self._new_child())

    def close(self, last_requests: Callable[[], None]) -> None:
        self._is_closed = True
        self.announce()
        if self._children:
            # First, because a scan is slow once every child is busy ending.
            scan(*(tree for child in self._children for tree in child.trees))
            last_requests()
            for child in self._children:
                child.retire(scanned=True)

    async def _keep_login_fresh(self) -> None:
        """Has a new child refresh a login that is due, before the running turns all try to."""
        while not await until([self], lambda: self._is_closed, timing.LOGIN_CHECK):
            if self._children and self._login.needs_refresh():
                with suppress(DiscussionError):
                    await self.query(Codex.ping)

    async def _started_child(self) -> Child:
        attempt = 0
        while True:
            spare = self._take_spare()
            child = spare or self._new_child()
            try:
                await child.ready()
                if not spare or spare.is_current():
                    return child
                spare.retire()
            except StoreContendedError:
                attempt = attempt + 1
                if attempt == START_ATTEMPTS:
                    raise
                await asyncio.sleep(random.uniform(0.05, 0.2) * attempt)
            except asyncio.CancelledError:
                child.retire()
                raise

    def _new_child(self) -> Child:
        if self._is_closed:
            raise shutting_down()
        child = Child(self._launch, self._login)
        self._children.add(child)
        life = self._tasks.create_task(child.run())
        life.add_done_callback(lambda _: self._children.remove(child))
        return child

    def _has_spare(self) -> bool:
        return bool(self._spare and self._spare[0].is_usable())

    def _take_spare(self) -> Child | None:
        if not self._spare:
            return None
        (child, idle_timer), self._spare = self._spare, None
        idle_timer.cancel()
        return child if child.is_usable() else None

    def _keep_as_spare(self, child: Child) -> bool:
        """Keeps a child as the spare if it is fit for that, and otherwise retires it."""
        if self._has_spare() or not (
            child.is_usable() and child.codex.is_blank and child.is_current()
        ):
            child.retire()
            return False
        loop = asyncio.get_running_loop()
        self._spare = child, loop.call_later(self._idle_seconds, child.retire)
        return True


def shutting_down() -> DiscussionError:
    return DiscussionError("CONNECTION_LOST", "The server is shutting down.")


async def once_more_if_lost(attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeats work that runs no inference, if its child died unnoticed while it was idle."""
    try:
        return await attempt()
    except DiscussionError as error:
        if error.code != "CONNECTION_LOST":
            raise
    return await attempt()
