"""The pool of children. A child is one `codex app-server` process.

Each child is lent to one borrower at a time. The pool keeps at most one idle child, the spare, so
that the next borrower need not wait for Codex to start.
"""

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
# With a limit of one, a slow query would block all others. With no limit, a burst of queries would
# start a process for each.
QUERIES_AT_ONCE = 2
# A child that has failed with one of these codes is not reused. It would repeat the error even
# after a fix that changes no file, such as the return of the network.
_SET_UP_FAULTS = ("NOT_LOGGED_IN", "APP_SERVER_ERROR", "SANDBOX_UNAVAILABLE")


class Pool(Observable):
    """Starts, lends out and retires children.

    No child starts until one is needed. Each child runs as a task in the group `tasks`. The spare
    is retired after `idle_seconds`.
    """

    def __init__(self, launch: Launch, idle_seconds: float, tasks: asyncio.TaskGroup) -> None:
        super().__init__()
        self._launch = launch
        self._login = Login()
        self._idle_seconds = idle_seconds
        self._tasks = tasks
        self._children: set[Child] = set()
        # The spare, with the timer that retires it.
        self._spare: tuple[Child, asyncio.TimerHandle] | None = None
        self._querying = asyncio.Semaphore(QUERIES_AT_ONCE)
        self._is_closed = False
        tasks.create_task(self._keep_login_fresh())

    def codex_home(self) -> Path:
        """Return Codex's home folder, as the latest child has reported it.

        The folder can differ from our own CODEX_HOME, since a script that wraps Codex may set
        another.
        """
        return self._login.home

    async def query(self, ask: Callable[[Codex], Awaitable[T]]) -> T:
        """Call `ask` with the client of any child, and return the result.

        `ask` must change nothing, because it is called again if the child dies.
        """

        async def attempt() -> T:
            async with self.lease() as child:
                return await ask(child.codex)

        async with self._querying:
            return await once_more_if_lost(attempt)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[Child]:
        """Lend a started child for the block.

        Afterwards the child becomes the spare if it can be reused. Otherwise the block ends only
        once the child is gone, so that Codex's lock on any thread is free.
        """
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
        """Start a spare if there is none, unless the login is in the keyring or about to expire.

        With a login in the keyring, a spare would never be used: see `Child.is_current`.
        """
        if self._has_spare() or self._is_closed:
            return
        if self._login.is_in_keyring or self._login.is_due():
            return
        self._keep_as_spare(self._new_child())

    def close(self, last_requests: Callable[[], None]) -> None:
        """Begin to end all children, and start no new ones.

        If there are children, `last_requests` is called while they can still be sent a request.
        """
        self._is_closed = True
        self.announce()
        if self._children:
            # Scan the processes first, because a scan is slow once every child is busy exiting.
            trees = []
            for child in self._children:
                trees += child.trees
            scan(*trees)
            last_requests()
            for child in self._children:
                child.retire(scanned=True)

    async def _keep_login_fresh(self) -> None:
        """Refresh a login that is about to expire, before the running children all try to."""
        while not await until([self], lambda: self._is_closed, timing.LOGIN_CHECK):
            if self._children and self._login.needs_refresh():
                with suppress(DiscussionError):
                    # The query starts a new child, which refreshes the login as it starts.
                    await self.query(Codex.ping)

    async def _started_child(self) -> Child:
        """Return a ready child: the spare if it is up to date, or else a new one."""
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
                attempt += 1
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
        task = self._tasks.create_task(child.run())
        task.add_done_callback(lambda _: self._children.remove(child))
        return child

    def _has_spare(self) -> bool:
        if not self._spare:
            return False
        child, _ = self._spare
        return child.is_usable()

    def _take_spare(self) -> Child | None:
        if not self._spare:
            return None
        child, idle_timer = self._spare
        self._spare = None
        idle_timer.cancel()
        return child if child.is_usable() else None

    def _keep_as_spare(self, child: Child) -> bool:
        """Make `child` the spare and return True, or else retire it and return False."""
        if self._has_spare() or not _is_reusable(child):
            child.retire()
            return False
        idle_timer = asyncio.get_running_loop().call_later(self._idle_seconds, child.retire)
        self._spare = (child, idle_timer)
        return True


def _is_reusable(child: Child) -> bool:
    return child.is_usable() and child.codex.is_unused and child.is_current()


def shutting_down() -> DiscussionError:
    """Return the error for work that arrives during shutdown."""
    return DiscussionError("CONNECTION_LOST", "The server is shutting down.")


async def once_more_if_lost(attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt`, and call it once more if it fails with CONNECTION_LOST.

    An idle child can die unnoticed, so that its next request fails. Use this only for work that
    does not call the model.
    """
    try:
        return await attempt()
    except DiscussionError as error:
        if error.code != "CONNECTION_LOST":
            raise
    return await attempt()
