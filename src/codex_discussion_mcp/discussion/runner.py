"""The one task that owns a discussion: its child's lease, its turns, and the clean-up.

Callers only queue requests and wait, so none of them can cancel anything halfway.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace

from codex_discussion_mcp.codex.refusals import ImageRefusedError
from codex_discussion_mcp.codex.values import Mode
from codex_discussion_mcp.discussion.handler import TurnHandler
from codex_discussion_mcp.discussion.helpers import CodexThreads
from codex_discussion_mcp.discussion.loading import ThreadLoader, draft_of
from codex_discussion_mcp.discussion.news import head_of, news_since
from codex_discussion_mcp.discussion.position import awaiting_position, position_turn
from codex_discussion_mcp.discussion.readings import changed_files, readings_after
from codex_discussion_mcp.discussion.request import Services, ThreadRequest, TurnRequest
from codex_discussion_mcp.discussion.session import PreparedTurn, Session
from codex_discussion_mcp.discussion.turn.endings import warn_of_unsent_position
from codex_discussion_mcp.discussion.turn.selection import Choice
from codex_discussion_mcp.discussion.turn.state import End, Turn
from codex_discussion_mcp.supervisor.pool import once_more_if_lost, shutting_down
from codex_discussion_mcp.util.conditions import Observable, together, until
from codex_discussion_mcp.util.errors import DiscussionError, invalid, reportable

_TOO_LATE = DiscussionError(
    "DEADLINE_EXCEEDED",
    "The turn was cancelled at its deadline. Repeat the call in this discussion, with more time.",
)
_NOT_SENT = DiscussionError(
    "DEADLINE_EXCEEDED",
    "The deadline passed before anything was sent. Send it again, with more time.",
)

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Queued:
    """A request in the runner's queue. Its caller waits for `outcome`."""

    request: TurnRequest
    handler: TurnHandler
    outcome: Turn | DiscussionError | None = None


class Runner(Observable):
    def __init__(self, wanted: ThreadRequest, services: Services) -> None:
        super().__init__()
        self.id = None if wanted.is_fork else wanted.thread_id
        self.idle_since = time.monotonic()
        # The latest, while we can be sure that no other process has run a later one.
        self.turn: Turn | None = None
        self._wanted = wanted
        self._services = services
        self._queue: deque[Queued] = deque()
        self._session: Session | None = None
        self._limit: asyncio.Timeout | None = None  # Set while the work can be cancelled.
        self._is_abandoned = False

    # For callers

    @property
    def running_turn(self) -> Turn | None:
        return self.turn if self.turn and self.turn.is_running else None

    @property
    def has_requests(self) -> bool:
        return bool(self._queue)

    @property
    def is_busy(self) -> bool:
        return self.has_requests or bool(self.running_turn)

    @property
    def needs_child(self) -> bool:
        return self.is_busy or bool(self._session and self._session.child.is_usable())

    def submit(self, request: TurnRequest, handler: TurnHandler) -> Queued:
        queued = Queued(request, handler)
        self._queue.append(queued)
        self.announce()
        return queued

    def cancel(self) -> None:
        turn = self.running_turn
        if turn:
            turn.cancel_requested = True
        self._stop_by(0)

    def abandon(self) -> None:
        """Stops the work for good: its caller has gone, and nobody else could stop it."""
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
            while self._queue:
                first = self._queue[0]
                try:
                    await once_more_if_lost(self._serve)
                except Exception as error:
                    if first.outcome:  # The failure is not that of a request which came since.
                        log.warning("A discussion's clean-up failed: %s", reportable(error))
                    else:
                        self._answer(error)
        finally:
            while self._queue:
                self._answer(shutting_down())

    async def _serve(self) -> None:
        """Takes turns in one child. Raises before the first request is sent, or in cleaning up."""
        async with self._services.pool.lease() as child, AsyncExitStack() as cleanup:
            request, handler = self._queue[0].request, self._queue[0].handler
            loader = await ThreadLoader.check(child, self._services, self._wanted, request, handler)
            prepared: PreparedTurn | None
            try:
                async with self._cancellable(request.deadline):
                    prepared = await handler.prepare(loader.draft, loader.context(cleanup))
            except TimeoutError:
                raise _NOT_SENT from None
            session = await loader.load(prepared, cleanup)
            if self.id and self.id != session.thread.id:
                self._services.moved[self.id] = session.thread.id
            self._session, self.id = session, session.thread.id
            self._wanted = ThreadRequest(self.id)
            try:
                while prepared:
                    await self._take_turn(session, prepared, cleanup)
                    prepared = await self._next_turn(session)
            finally:
                self._session = self.turn = None
                child.listeners.clear()

    async def _take_turn(
        self, session: Session, prepared: PreparedTurn, cleanup: AsyncExitStack
    ) -> None:
        request, handler = self._queue[0].request, self._queue[0].handler
        history = self._services.history
        turn: Turn | None
        try:
            prepared = await self._catch_up(session, prepared, request)
            turn = await self._begin(
                session, awaiting_position(prepared) if request.position else prepared
            )
        except Exception as error:
            self._answer(error)
            return
        self._answer(turn)
        while turn:
            following = None
            try:
                turn.settle(await self._run_turn(session, turn, handler, request.deadline))
                handler.finish(turn)
                access = session.settings.access
                turn.details.citations = await handler.check_citations(turn, access)
                if session.settings.mode is not Mode.TEXT_ONLY:
                    turn.details.readings = await asyncio.to_thread(readings_after, turn, access)
                if turn.details.position_state:
                    following = await self._send_position(session, turn, prepared, request)
                if handler.needs_own_session and not following:
                    await history.save(turn)
                    await session.stop()
                    await cleanup.aclose()
            except Exception as error:
                turn.outcome = End("failed", reportable(error))
                await session.stop()
            finally:
                turn.outcome = turn.outcome or End("interrupted")
                warn_of_unsent_position(turn)
                await history.close(turn)
                self.idle_since = time.monotonic()
            turn = following

    async def _catch_up(
        self, session: Session, prepared: PreparedTurn, request: TurnRequest
    ) -> PreparedTurn:
        """Tells Codex what it has missed, and takes the service tier over from the last turn."""
        head = await head_of(session.settings)
        details = replace(prepared.details, head=head, is_fast=request.is_fast)
        last = session.last
        if not last:
            return replace(prepared, details=details)

        if request.is_fast is None:
            details.is_fast = last.details.is_fast
        access = session.settings.access
        details.readings = dict(last.details.readings)
        changed = await asyncio.to_thread(changed_files, details.readings, access)
        for path in changed:  # Codex is told once, until it reads the file again.
            del details.readings[path]
        conclusion = await self._services.history.conclusion_after(session.thread.id, last.id)
        news = news_since(last, conclusion, head, changed, access.project)
        if news:
            await session.child.codex.add_message(session.thread.id, "user", news)
        return replace(prepared, details=details)

    async def _begin(self, session: Session, prepared: PreparedTurn) -> Turn:
        try:
            turn = await session.begin(prepared)
        except Exception:
            session.child.retire()  # The turn may have begun, and nobody could see it.
            raise
        turn.cancel_requested |= bool(self.running_turn and self.running_turn.cancel_requested)
        self.turn = turn
        await self._services.history.begin(turn)
        return turn

    async def _send_position(
        self, session: Session, first: Turn, prepared: PreparedTurn, request: TurnRequest
    ) -> Turn | None:
        """Begins the second turn, if the first has a whole answer and nobody has stopped it."""
        if first.outcome != End("completed") or first.transcript.gap() or not request.position:
            return None
        if first.cancel_requested or (request.deadline and request.deadline <= time.monotonic()):
            first.outcome = End("interrupted", None if first.cancel_requested else _TOO_LATE)
            return None
        first.details.position_state = "sending"
        await self._services.history.save(first)
        try:
            second = await self._begin(session, position_turn(request.position, prepared, first))
        except Exception as error:
            first.outcome = End("failed", reportable(error))
            return None
        first.details.position_state, first.details.second_turn_id = "sent", second.id
        return second

    async def _run_turn(
        self, session: Session, turn: Turn, handler: TurnHandler, deadline: float | None
    ) -> End:
        async def codex_turn() -> None:
            await together(session.follow(turn, handler.answer_tool), self._steer(session, turn))

        threads = CodexThreads(session, turn, codex_turn, self._services.max_threads)
        try:
            async with self._cancellable(deadline):
                await handler.run(turn, threads)
            assert turn.codex_end, "the handler waits for it"
            return turn.codex_end
        except TimeoutError:
            end = End("interrupted", None if turn.cancel_requested else _TOO_LATE)
        except Exception as error:
            end = End("failed", reportable(error))
        turn.outcome = end  # At once: a host that shuts us down may not wait for the rest.
        await self._services.history.save(turn)
        await session.stop()
        own = turn.codex_end  # Codex may have ended the turn first.
        if own and own.status != "interrupted" and end.status == "interrupted":
            was_cut_short = handler.needs_own_session and own.status == "completed"
            return end if was_cut_short else own
        return end

    async def _steer(self, session: Session, turn: Turn) -> None:
        """Adds queued messages to the turn. One that comes too late stays queued, as a reply."""

        def needs_us() -> object:
            return turn.codex_end or self._queue

        await until([self, turn], lambda: needs_us() or turn.transcript.has_output)
        if turn.transcript.has_output:
            self._services.on_model_output()
        while await until([self, turn], needs_us) and not turn.codex_end:
            queued = self._queue[0]
            try:
                if queued.handler.needs_copy and not session.can_write:
                    raise invalid("A running turn cannot get a copy. Reply after its end.")
                if not await session.steer(turn, queued.request):
                    return
                self._stop_by(queued.request.deadline)
                self._answer(turn)
            except Exception as error:
                self._answer(error)

    async def _next_turn(self, session: Session) -> PreparedTurn | None:
        """Waits for a request. None if the session is idle for long, lost, or unfit for it."""
        child, services = session.child, self._services
        while True:
            idle = 0 if session.settings.overrides.is_shared else services.idle_seconds
            await until([self, child], lambda: self._queue or not child.is_usable(), idle)
            if not (self._queue and child.is_usable() and child.is_current()):
                return None
            request, handler = self._queue[0].request, self._queue[0].handler
            try:
                if handler.needs_own_session or session.lacks_folders(request):
                    return None
                if session.turn and isinstance(session.turn.error, ImageRefusedError):
                    return None
                if not await services.checker.is_current(child.codex, session.settings):
                    return None
                draft = draft_of(
                    request, handler, session.settings, Choice.saved_in(session.thread)
                )
                loses_effort = session.thread.reasoning_effort and not draft.selection.effort
                return None if loses_effort else draft
            except Exception as error:
                self._answer(error)

    @asynccontextmanager
    async def _cancellable(self, deadline: float | None) -> AsyncIterator[None]:
        """Ends the block with TimeoutError at the deadline. A cancel is one that is due now."""
        try:
            async with asyncio.timeout_at(deadline) as self._limit:
                turn = self.running_turn
                if self._is_abandoned or (turn and turn.cancel_requested):
                    self.cancel()
                yield
        finally:
            self._limit = None

    def _stop_by(self, deadline: float | None) -> None:
        if self._limit and not self._limit.expired() and deadline is not None:
            earlier = self._limit.when()
            self._limit.reschedule(deadline if earlier is None else min(deadline, earlier))

    def _answer(self, outcome: Turn | Exception) -> None:
        """Settles the oldest request."""
        if isinstance(outcome, Exception):
            outcome = reportable(outcome).about(self.id or self._wanted.thread_id)
        self._queue.popleft().outcome = outcome
        self.announce()
