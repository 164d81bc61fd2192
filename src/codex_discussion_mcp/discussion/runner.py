"""Defines `Runner`, the one task that owns a discussion while it is in use.

The runner leases a child (a `codex app-server` process) from the pool, loads the thread into it,
runs the turns and cleans up. Callers only queue requests and wait, so a caller that is cancelled
cannot leave any of that half done.

A request can come with a position, which is the caller's own view of the question. The runner sends
it as a second turn, the position turn, after Codex has answered. See `position.py`.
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

_DEADLINE_DURING_TURN = DiscussionError(
    "DEADLINE_EXCEEDED",
    "The turn was cancelled at its deadline. Repeat the call in this discussion, with more time.",
)
_DEADLINE_BEFORE_SENDING = DiscussionError(
    "DEADLINE_EXCEEDED",
    "The deadline passed before anything was sent. Send it again, with more time.",
)

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Queued:
    """A request in the runner's queue.

    The caller waits for `outcome`, which becomes the running turn, or the error that prevented it.
    """

    request: TurnRequest
    handler: TurnHandler
    outcome: Turn | DiscussionError | None = None


class Runner(Observable):
    """Runs the requests of one discussion in order, and keeps its thread loaded between them."""

    def __init__(self, wanted: ThreadRequest, services: Services) -> None:
        super().__init__()
        # The discussion's id. A new thread or a fork has none until it is loaded.
        self.id = None if wanted.is_fork else wanted.thread_id
        self.idle_since = time.monotonic()
        # The latest turn. It is reset when the thread is unloaded, because another process can
        # then run a later one.
        self.turn: Turn | None = None
        self._wanted = wanted
        self._services = services
        self._queue: deque[Queued] = deque()
        self._session: Session | None = None
        self._timeout: asyncio.Timeout | None = None  # Set while the work can be cancelled.
        self._is_abandoned = False

    # Methods for other tasks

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
        """Whether this runner holds a child or will take one, and so counts towards the limit."""
        return self.is_busy or bool(self._session and self._session.child.is_usable())

    def submit(self, request: TurnRequest, handler: TurnHandler) -> Queued:
        queued = Queued(request, handler)
        self._queue.append(queued)
        self.announce()
        return queued

    def cancel(self) -> None:
        """Stop the running turn, or the handler's preparation of one, without waiting."""
        turn = self.running_turn
        if turn:
            turn.cancel_requested = True
        self._tighten_deadline(0)  # A deadline in the past expires at once.

    def abandon(self) -> None:
        """Cancel the current work and any that this runner begins later.

        This is for work whose caller has gone, which nobody else could cancel.
        """
        self._is_abandoned = True
        self.cancel()

    def interrupt(self) -> None:
        """Ask Codex to end its running turn, without cancelling the handler's work."""
        if self._session:
            self._session.interrupt()

    def evict(self) -> None:
        """Shut down this runner's child, to make room for another discussion."""
        if self._session:
            self._session.child.retire()

    # The runner's own task

    async def run(self) -> None:
        """Serve requests until the queue is empty and the thread has been unloaded."""
        try:
            while self._queue:
                first = self._queue[0]
                try:
                    await once_more_if_lost(self._serve)
                except Exception as error:
                    # If the first request has its outcome, the error came from the clean-up. It
                    # must not fail a request that was queued later.
                    if first.outcome:
                        log.warning("A discussion's clean-up failed: %s", reportable(error))
                    else:
                        self._resolve_request(error)
        finally:
            while self._queue:
                self._resolve_request(shutting_down())

    async def _serve(self) -> None:
        """Lease a child, load the thread, and run turns until it is idle or must be reloaded.

        This raises only before the first request is sent or during the clean-up, so a retry never
        repeats a turn.
        """
        async with self._services.pool.lease() as child, AsyncExitStack() as cleanup:
            request = self._queue[0].request
            handler = self._queue[0].handler
            loader = await ThreadLoader.check(child, self._services, self._wanted, request, handler)
            prepared: PreparedTurn | None
            try:
                async with self._cancellable(request.deadline):
                    prepared = await handler.prepare(loader.draft, loader.context(cleanup))
            except TimeoutError:
                raise _DEADLINE_BEFORE_SENDING from None
            session = await loader.load(prepared, cleanup)
            if self.id and self.id != session.thread.id:
                self._services.moved[self.id] = session.thread.id
            self._session = session
            self.id = session.thread.id
            self._wanted = ThreadRequest(self.id)  # Any later child resumes this thread.
            try:
                while prepared:
                    await self._take_turn(session, prepared, cleanup)
                    prepared = await self._next_turn(session)
            finally:
                self._session = None
                self.turn = None
                child.listeners.clear()

    async def _take_turn(
        self, session: Session, prepared: PreparedTurn, cleanup: AsyncExitStack
    ) -> None:
        """Run the oldest request's turn to its end, and then its position turn if it has one."""
        request = self._queue[0].request
        handler = self._queue[0].handler
        history = self._services.history
        turn: Turn | None
        try:
            prepared = await self._catch_up(session, prepared, request)
            first = awaiting_position(prepared) if request.position else prepared
            turn = await self._begin(session, first)
        except Exception as error:
            self._resolve_request(error)
            return
        self._resolve_request(turn)

        while turn:
            second_turn = None
            try:
                outcome = await self._run_turn(session, turn, handler, request.deadline)
                turn.settle(outcome)
                handler.finish(turn)
                access = session.settings.access
                turn.details.citations = await handler.check_citations(turn, access)
                if session.settings.mode is not Mode.TEXT_ONLY:
                    turn.details.readings = await asyncio.to_thread(readings_after, turn, access)
                if turn.details.position_state:
                    second_turn = await self._send_position(session, turn, prepared, request)
                if handler.needs_own_session and not second_turn:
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
            turn = second_turn

    async def _catch_up(
        self, session: Session, prepared: PreparedTurn, request: TurnRequest
    ) -> PreparedTurn:
        """Tell Codex what has changed since its last turn, such as files that were edited.

        Return `prepared` with the project's HEAD, and with the service tier and the record of files
        read that it inherits from the last turn.
        """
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
        for path in changed:  # Report each file only once, unless Codex reads it again.
            del details.readings[path]
        conclusion = await self._services.history.conclusion_after(session.thread.id, last.id)
        news = news_since(last, conclusion, head, changed, access.project)
        if news:
            await session.child.codex.add_message(session.thread.id, "user", news)
        return replace(prepared, details=details)

    async def _begin(self, session: Session, prepared: PreparedTurn) -> Turn:
        """Send a turn to Codex, make it the runner's latest turn, and start recording it."""
        try:
            turn = await session.begin(prepared)
        except Exception:
            # Codex may have started the turn anyway. End the child, or the turn would run unseen.
            session.child.retire()
            raise
        # A cancel that arrived while a position was being sent applies to the position's turn.
        previous = self.running_turn
        if previous and previous.cancel_requested:
            turn.cancel_requested = True
        self.turn = turn
        await self._services.history.begin(turn)
        return turn

    async def _send_position(
        self, session: Session, first: Turn, prepared: PreparedTurn, request: TurnRequest
    ) -> Turn | None:
        """Begin the turn that sends the caller's position, and return it.

        Return None if the first turn lacks a whole answer, was cancelled or ran out of time, or if
        the sending fails.
        """
        if (
            first.outcome != End("completed")
            or first.transcript.missing_answer_warning()
            or not request.position
        ):
            return None
        is_past_deadline = request.deadline and request.deadline <= time.monotonic()
        if first.cancel_requested or is_past_deadline:
            first.outcome = _interrupted_end(first)
            return None
        first.details.position_state = "sending"
        await self._services.history.save(first)
        try:
            second = await self._begin(session, position_turn(request.position, prepared, first))
        except Exception as error:
            first.outcome = End("failed", reportable(error))
            return None
        first.details.position_state = "sent"
        first.details.second_turn_id = second.id
        return second

    async def _run_turn(
        self, session: Session, turn: Turn, handler: TurnHandler, deadline: float | None
    ) -> End:
        """Run the handler's work for a turn that has begun, and return how the turn ended.

        A cancel, the deadline or an exception also shuts the child down.
        """

        async def follow_codex() -> None:
            await together(
                session.follow(turn, handler.answer_tool), self._forward_steers(session, turn)
            )

        threads = CodexThreads(session, turn, follow_codex, self._services.max_threads)
        try:
            async with self._cancellable(deadline):
                await handler.run(turn, threads)
            assert turn.codex_end, "the handler waits for it"
            return turn.codex_end
        except TimeoutError:
            end = _interrupted_end(turn)
        except Exception as error:
            end = End("failed", reportable(error))

        # Save the outcome first. A host that is shutting the server down may kill it before the
        # child has stopped.
        turn.outcome = end
        await self._services.history.save(turn)
        await session.stop()

        # If Codex ended the turn by itself before the interrupt took effect, report Codex's end.
        codex_end = turn.codex_end
        if end.status != "interrupted" or not codex_end or codex_end.status == "interrupted":
            return end
        if handler.needs_own_session and codex_end.status == "completed":
            return end  # Codex had finished, but the handler's own work was cut short.
        return codex_end

    async def _forward_steers(self, session: Session, turn: Turn) -> None:
        """Add queued messages to the running turn, until Codex ends it.

        A message that comes too late stays in the queue, and becomes the next turn. This method
        also calls `Services.on_model_output`.
        """

        def has_end_or_request() -> bool:
            return bool(turn.codex_end or self._queue)

        await until([self, turn], lambda: has_end_or_request() or turn.transcript.has_output)
        if turn.transcript.has_output:
            self._services.on_model_output()
        while await until([self, turn], has_end_or_request) and not turn.codex_end:
            queued = self._queue[0]
            try:
                if queued.handler.needs_copy and not session.can_write:
                    raise invalid(
                        "A running turn cannot get a copy of the project (`scratch`). "
                        "Wait for it to end, then reply."
                    )
                if not await session.steer(turn, queued.request):
                    return
                self._tighten_deadline(queued.request.deadline)
                self._resolve_request(turn)
            except Exception as error:
                self._resolve_request(error)

    async def _next_turn(self, session: Session) -> PreparedTurn | None:
        """Wait for the next request, and return its turn if this session can run it.

        Return None if no request comes in time, or if the request needs the thread to be loaded
        again in a new child. Such a request stays in the queue.
        """
        child = session.child
        services = self._services
        while True:
            # Codex locks a loaded thread, so one that other processes use is unloaded at once.
            idle_seconds = 0 if session.settings.overrides.is_shared else services.idle_seconds
            await until([self, child], lambda: self._queue or not child.is_usable(), idle_seconds)
            if not (self._queue and child.is_usable() and child.is_current()):
                return None
            request = self._queue[0].request
            handler = self._queue[0].handler
            try:
                if handler.needs_own_session or session.lacks_folders(request):
                    return None
                if session.turn and isinstance(session.turn.error, ImageRefusedError):
                    return None  # `ThreadLoader` will fork the thread without the image.
                if not await services.checker.is_current(child.codex, session.settings):
                    return None
                previous = Choice.saved_in(session.thread)
                draft = draft_of(request, handler, session.settings, previous)
                if session.thread.reasoning_effort and not draft.selection.effort:
                    return None  # The loaded thread has an effort, and this turn must have none.
                return draft
            except Exception as error:
                self._resolve_request(error)

    @asynccontextmanager
    async def _cancellable(self, deadline: float | None) -> AsyncIterator[None]:
        """Raise TimeoutError from the block at the deadline, or as soon as `cancel` is called."""
        try:
            async with asyncio.timeout_at(deadline) as self._timeout:
                turn = self.running_turn
                if self._is_abandoned or (turn and turn.cancel_requested):
                    self.cancel()
                yield
        finally:
            self._timeout = None

    def _tighten_deadline(self, deadline: float | None) -> None:
        """Make the current `_cancellable` block, if any, end no later than `deadline`."""
        if deadline is None or not self._timeout or self._timeout.expired():
            return
        current_deadline = self._timeout.when()
        if current_deadline is not None:
            deadline = min(deadline, current_deadline)
        self._timeout.reschedule(deadline)

    def _resolve_request(self, outcome: Turn | Exception) -> None:
        """Remove the oldest request from the queue, and give its caller the turn or the error."""
        if isinstance(outcome, Exception):
            outcome = reportable(outcome).about(self.id or self._wanted.thread_id)
        queued = self._queue.popleft()
        queued.outcome = outcome
        self.announce()


def _interrupted_end(turn: Turn) -> End:
    """Return the end of a turn that was stopped. A missed deadline is an error, a cancel is not."""
    if turn.cancel_requested:
        return End("interrupted")
    return End("interrupted", _DEADLINE_DURING_TURN)
