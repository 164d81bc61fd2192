"""One child for each discussion in use, and one spare. Nothing starts until it is needed."""

import asyncio
import gc
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.supervisor.slot import Slot
from codex_discussion_mcp.supervisor.tree import survey

T = TypeVar("T")

SHUTDOWN_SECONDS = 0.25  # Claude Code kills us 0.5 s after its first signal.
# A child reads its login and configuration once, so it would repeat these after the cure.
_SET_UP_FAULTS = ("NOT_LOGGED_IN", "APP_SERVER_ERROR", "SANDBOX_UNAVAILABLE")


class Pool:
    codex_home: Path  # Known from the first query on.

    def __init__(self, launch: Launch, idle_seconds: float, max_children: int) -> None:
        self.launch = launch
        self._idle_seconds = idle_seconds
        self._max_children = max_children
        self._slots: list[Slot] = []
        self._leased: set[Slot] = set()
        self._spare: Slot | None = None
        self._closed = False

    async def query(self, ask: Callable[[Codex], Awaitable[T]]) -> T:
        """Ask the spare. `ask` must change nothing: it runs again if the spare is lost."""
        return await once_more_if_lost(lambda: self._query(ask))

    async def lease(self) -> Slot:
        """A started child for a discussion, held once for the caller."""
        self._make_room()
        slot, self._spare = self.ensure_spare(), None
        self._leased.add(slot)
        slot.hold()
        try:
            # A child on its way out may still hold the lock of the thread that comes next.
            if leaving := [other.lifetime for other in self._slots if not other.is_usable()]:
                await asyncio.wait(leaving)
            await slot.ready()
        except BaseException:
            slot.retire()
            raise
        return slot

    def ensure_spare(self) -> Slot:
        if self._closed:
            raise DiscussionError("CONNECTION_LOST", "The server is shutting down.")
        if self._spare is None or not self._spare.is_usable():
            newest = self._slots[-1] if self._slots else None
            slot = self._spare = Slot(self.launch, self._idle_seconds, after=newest)
            self._slots.append(slot)
            slot.lifetime.add_done_callback(lambda _: self._forget(slot))
        return self._spare

    async def close(self, last_requests: Callable[[], None]) -> None:
        self._closed = True
        if self._slots:
            # First, because a survey is slow once every child is busy ending.
            survey(*(slot.child.tree for slot in self._slots))
            last_requests()
            for slot in self._slots:
                slot.dismiss(SHUTDOWN_SECONDS)
            await asyncio.wait([slot.lifetime for slot in self._slots])

    async def _query(self, ask: Callable[[Codex], Awaitable[T]]) -> T:
        slot = self.ensure_spare()
        with slot.held():
            try:
                codex = (await slot.ready()).codex
                self.codex_home = codex.home
                return await ask(codex)
            except DiscussionError as error:
                if error.code in _SET_UP_FAULTS and slot is self._spare:
                    self._spare, slot.idle_seconds = None, 0
                raise

    def _make_room(self) -> None:
        occupied = [slot for slot in self._leased if slot.is_usable()]
        if len(occupied) < self._max_children:
            return
        idle = [slot for slot in occupied if not slot.users]
        if not idle:
            raise DiscussionError(
                "TOO_MANY_DISCUSSIONS",
                f"{self._max_children} discussions are running, which is the limit "
                "(--max-children). Wait for one to end, or cancel one.",
            )
        min(idle, key=lambda slot: slot.idle_since).retire()

    def _forget(self, slot: Slot) -> None:
        self._slots.remove(slot)
        self._leased.discard(slot)
        if slot is self._spare:
            self._spare = None
        # A child and its discussion form a cycle that holds whole answers. By now it is so old
        # that Python would leave it for hours. Imports are frozen, so this has little to walk.
        if not self._closed:
            asyncio.get_running_loop().call_soon(gc.collect)


async def once_more_if_lost(attempt: Callable[[], Awaitable[T]]) -> T:
    """For work that runs no inference: the child may have died unnoticed while it was idle."""
    try:
        return await attempt()
    except DiscussionError as error:
        if error.code != "CONNECTION_LOST":
            raise
    return await attempt()
