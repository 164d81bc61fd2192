"""The one task that owns a discussion: its child's lease, its turns, and the clean-up.

Callers only queue orders and wait, so none of them can cancel anything halfway.
"""

import asyncio
import time
from collections import deque
from contextlib import AsyncExitStack
from dataclasses import dataclass

from codex_discussion_mcp.conditions import Observable, until
from codex_discussion_mcp.discussion.opening import open_session
from codex_discussion_mcp.discussion.plan import Plan
from codex_discussion_mcp.discussion.request import Source, TurnRequest
from codex_discussion_mcp.discussion.services import Services
from codex_discussion_mcp.discussion.session import Session
from codex_discussion_mcp.errors import DiscussionError, reportable
from codex_discussion_mcp.supervisor.pool import once_more_if_lost, shutting_down
from codex_discussion_mcp.turn.state import End, Turn

_TOO_LATE = DiscussionError(
    "DEADLINE_EXCEEDED", "The turn was cancelled at its deadline. Reply to go on, with more time."
)


@dataclass(eq=False)
class Ticket:
    order: TurnRequest
    outcome: Turn | DiscussionError | None = None


class Runner(Observable):
    def __init__(self, source: Source, services: Services) -> None:
        super().__init__()
        self.id = None if source.is_fork else source.thread_id
        self.idle_since = time.monotonic()
        self._source = source
        self._services = services
        self._tickets: deque[Ticket] = deque()
        self._session: Session | None = None
        self._limit: asyncio.Timeout | None = None  # Set while a turn can be cancelled.
        self._is_abandoned = False

    # For callers

    @property
    def turn(self) -> Turn | None:
        """The latest, while we can be sure that no other process has run a later one."""
        return self._session.turn if self._session else None

    @property
    def running_turn(self) -> Turn | None:
        return self.turn if self.turn and self.turn.is_running else None

    @property
    def has_orders(self) -> bool:
        return bool(self._tickets)

    @property
    def is_busy(self) -> bool:
        return self.has_orders or bool(self.running_turn)

    @property
    def needs_child(self) -> bool:
        return self.is_busy or bool(self._session and self._session.child.is_usable())

    def submit(self, order: TurnRequest) -> Ticket:
        self._tickets.append(ticket := Ticket(order))
        self.announce()
        return ticket

    def cancel(self) -> None:
        if turn := self.running_turn:
            turn.cancel_requested = True
        self._stop_by(0)

    def abandon(self) -> None:
        """Nobody will learn this discussion's id, so nobody else could stop its turn."""
        self._is_abandoned = True
        self.cancel()

    def interrupt(self) -> None:
        if self._session:
            self._session.interrupt()

    def evict(self) -> None:
        if self._session:
            self._session.child.retire()

    # The task

    async def run(self) -> None:
        try:
            while self._tickets:
                try:
                    await once_more_if_lost(self._serve)
                except Exception as error:
                    self._answer(error)
        finally:
            while self._tickets:
                self._answer(shutting_down())

    async def _serve(self) -> None:
        """Takes turns in one child. Raises only while the first order has not been sent."""
        async with self._services.pool.lease() as child, AsyncExitStack() as scratch:
            plan: Plan | None
            order = self._tickets[0].order
            session, plan = await open_session(child, self._services, self._source, order, scratch)
            if self.id and self.id != session.thread.id:
                self._services.moved[self.id] = session.thread.id
            self._session, self.id = session, session.thread.id
            self._source = Source(self.id)
            try:
                while plan:
                    await self._take_turn(session, plan, scratch)
                    plan = await self._next_plan(session)
            finally:
                self._session = child.listener = None

    async def _take_turn(self, session: Session, plan: Plan, scratch: AsyncExitStack) -> None:
        try:
            turn = await session.begin(plan)
        except Exception as error:
            session.child.retire()  # The turn may have begun, and nobody could see it.
            return self._answer(error)
        self._answer(turn)
        end = End("interrupted")
        try:
            end = await self._see_through(session, turn, plan)
            if session.workshop:  # This Codex could write, and so serves no other turn.
                await session.stop(turn)
                await scratch.aclose()
        finally:
            turn.close(end)
            self._services.history.remember(turn)
            self.idle_since = time.monotonic()

    async def _see_through(self, session: Session, turn: Turn, plan: Plan) -> End:
        try:
            async with asyncio.timeout_at(plan.deadline) as self._limit:
                if self._is_abandoned or turn.cancel_requested:
                    self.cancel()
                async with session.watching_disk():
                    await self._follow(session, turn)
                await session.conclude(turn, self._services.checker)
        except TimeoutError:
            end = End("interrupted", None if turn.cancel_requested else _TOO_LATE)
        except Exception as error:
            end = End("failed", reportable(error))
        else:
            assert turn.end, "_follow waits for it"
            await session.save_note(turn, turn.end)
            return turn.end
        finally:
            self._limit = None
        await session.save_note(turn, end)
        await session.stop(turn)
        # Codex may have ended it first. A review or a copy has work after that, which we cut short.
        if turn.end and turn.end.status != "interrupted" and end.status == "interrupted":
            return end if (turn.round or turn.has_copy) and not turn.end.error else turn.end
        return end

    async def _follow(self, session: Session, turn: Turn) -> None:
        """Until Codex ends the turn. A steer that comes too late stays queued, as a reply."""

        def needs_us() -> object:
            return turn.end or turn.tool_calls or self._tickets

        await until([self, turn], lambda: needs_us() or turn.transcript.has_output)
        if turn.transcript.has_output:
            self._services.on_model_heard()
        while True:
            await until([self, turn], needs_us)
            if turn.end:
                return
            if turn.tool_calls:
                await session.serve_tool(turn)
            elif not await self._steer(session, turn):
                break
        await until([turn], lambda: turn.end)

    async def _steer(self, session: Session, turn: Turn) -> bool:
        """Whether the oldest order was settled."""
        try:
            if not await session.steer(turn, order := self._tickets[0].order):
                return False
            self._stop_by(order.deadline)
            self._answer(turn)
        except Exception as error:
            self._answer(error)
        return True

    async def _next_plan(self, session: Session) -> Plan | None:
        """None when the session is over: idle for long, lost, or unfit for the next order."""
        child, idle_seconds = session.child, self._services.idle_seconds
        while True:
            await until([self, child], lambda: self._tickets or not child.is_usable(), idle_seconds)
            if not (self._tickets and child.is_usable()):
                return None
            try:
                return await session.plan(self._tickets[0].order, self._services)
            except Exception as error:
                self._answer(error)

    def _stop_by(self, deadline: float | None) -> None:
        if self._limit and not self._limit.expired() and deadline is not None:
            earlier = self._limit.when()
            self._limit.reschedule(deadline if earlier is None else min(deadline, earlier))

    def _answer(self, outcome: Turn | Exception) -> None:
        """Settles the oldest order."""
        if isinstance(outcome, Exception):
            outcome = reportable(outcome).about(self.id or self._source.thread_id)
        self._tickets.popleft().outcome = outcome
        self.announce()
