"""A place for one child: starts it, counts its users, and retires it when it is idle."""

import asyncio
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.supervisor.tree import survey
from codex_discussion_mcp.tasks import Tasks

START_ATTEMPTS = 8
QUEUE_SECONDS = 2  # Children start one at a time, but a stuck one must not hold up the rest.
RETIRE_SECONDS = 1  # Codex needs about 0.1 s to exit by itself.


class Slot:
    _started: asyncio.Task[None]

    def __init__(self, launch: Launch, idle_seconds: float, after: "Slot | None") -> None:
        self.child = Child()
        self.users = 0
        self.idle_since = time.monotonic()
        self.idle_seconds = idle_seconds
        self._retired = False
        self._idle_timer = asyncio.get_running_loop().call_later(idle_seconds, self.retire)
        tasks = Tasks()
        self._started = tasks.spawn(self._start(launch, after._started if after else None))
        self.lifetime = tasks.spawn(self._live())

    async def ready(self) -> Child:
        await asyncio.wait([self._started])  # Unlike `await`, this cancels nothing.
        if self._started.cancelled():
            raise DiscussionError("CONNECTION_LOST", "Codex was shut down as it started.")
        self._started.result()
        return self.child

    def is_usable(self) -> bool:
        return not self._retired and (not self._started.done() or self.child.is_usable())

    def hold(self) -> None:
        self.users += 1
        self._idle_timer.cancel()

    def release(self) -> None:
        self.users -= 1
        if not self.users and not self._retired:
            self.idle_since = time.monotonic()
            self._idle_timer = asyncio.get_running_loop().call_later(self.idle_seconds, self.retire)

    @contextmanager
    def held(self) -> Iterator[None]:
        self.hold()
        try:
            yield
        finally:
            self.release()

    def retire(self) -> None:
        if not self._retired:
            survey(self.child.tree)
            self.dismiss(RETIRE_SECONDS)

    def dismiss(self, grace: float) -> None:
        """Survey the tree first."""
        self._retired = True
        if not self._started.cancel():  # A start that is cancelled retires its own child.
            self.child.retire(grace)

    async def _start(self, launch: Launch, previous: asyncio.Task[None] | None) -> None:
        if previous:
            await asyncio.wait([previous], timeout=QUEUE_SECONDS)
        for attempt in range(1, START_ATTEMPTS + 1):
            try:
                await self.child.spawn(launch)
                return
            except DiscussionError as error:
                # Codexes that start together on a new home race to create its database.
                if "sqlite" not in error.message or attempt == START_ATTEMPTS:
                    raise _failed_start(error) from None
            await asyncio.sleep(random.uniform(0.05, 0.2) * attempt)
            self.child = Child()

    async def _live(self) -> None:
        await asyncio.wait([self._started])
        if self._started.cancelled() or self._started.exception():
            survey(self.child.tree)
            self.dismiss(grace=0)
        await self.child.gone.wait()
        self._retired = True
        self._idle_timer.cancel()


def _failed_start(error: DiscussionError) -> DiscussionError:
    if error.code != "CONNECTION_LOST":
        return error
    return DiscussionError(
        "APP_SERVER_ERROR",
        f"Codex did not start. {error} `codex-discussion-mcp doctor` checks the set-up.",
    )
