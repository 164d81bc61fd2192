"""Keeps track of the discussions that are in use, and routes each request to its `Runner`."""

import asyncio

from codex_discussion_mcp.discussion.handler import TurnHandler
from codex_discussion_mcp.discussion.request import Services, ThreadRequest, TurnRequest
from codex_discussion_mcp.discussion.runner import Queued, Runner
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.supervisor.pool import shutting_down
from codex_discussion_mcp.util.conditions import until
from codex_discussion_mcp.util.errors import DiscussionError


class Registry:
    """The entry point for starting, continuing, finding and cancelling turns."""

    def __init__(self, services: Services, max_children: int, tasks: asyncio.TaskGroup) -> None:
        self._services = services
        self._max_children = max_children
        self._tasks = tasks
        self._runners: dict[Runner, asyncio.Task[None]] = {}
        self._is_closed = False

    async def start(
        self, wanted: ThreadRequest, request: TurnRequest, handler: TurnHandler
    ) -> Turn:
        """Start a discussion, and return its first turn as soon as that is running."""
        runner = Runner(wanted, self._services)
        queued = self._submit(runner, request, handler)
        try:
            return await _wait_for_turn(runner, queued)
        except asyncio.CancelledError:
            runner.abandon()
            raise

    async def reply(self, discussion_id: str, request: TurnRequest, handler: TurnHandler) -> Turn:
        """Send a message in an existing discussion, and return the running turn that has it.

        Raise DISCUSSION_BUSY if a turn is already running, unless `request.steer` asks to add the
        message to that turn.
        """
        discussion_id = self._current_id(discussion_id)
        runner = self._runner(discussion_id) or Runner(ThreadRequest(discussion_id), self._services)
        # There must be no await between this check and `_submit`. Otherwise two replies could both
        # pass it, and the second would be merged into the first one's turn.
        if runner.is_busy and not request.steer:
            details = {"discussionId": discussion_id}
            if runner.running_turn:
                details["turnId"] = runner.running_turn.id
            message = "A turn is running in this discussion. Wait for it to end, or cancel it."
            raise DiscussionError("DISCUSSION_BUSY", message, **details)
        queued = self._submit(runner, request, handler)
        return await _wait_for_turn(runner, queued)

    async def turn(
        self, discussion_id: str, turn_id: str | None = None, seconds: float | None = None
    ) -> Turn:
        """Return the named turn, or else the discussion's latest.

        If no turn is named and a reply is queued, wait up to `seconds` for that reply to start.
        Otherwise the caller would get the previous answer.
        """
        history = self._services.history
        pending = self._runner(self._current_id(discussion_id))
        if pending and not turn_id:
            is_ready = await until(
                [pending], lambda: pending.running_turn or not pending.has_requests, seconds
            )
            if not is_ready:
                message = "This discussion's next turn is still being prepared. Wait again."
                raise DiscussionError("DISCUSSION_BUSY", message, discussionId=discussion_id)

        # Look the runner up again: during the wait, the discussion may have moved to a fork.
        discussion_id = self._current_id(discussion_id)
        runner = self._runner(discussion_id)
        latest = runner.turn if runner else None
        if latest:
            if turn_id in (None, latest.id):
                return latest
            turn = history.known(discussion_id).get(turn_id or "")
            if turn:
                turn.thread = latest.thread
                return turn
        try:
            return await history.find(discussion_id, turn_id)
        except DiscussionError as error:
            raise error.about(discussion_id) from None

    async def cancel(self, discussion_id: str, turn_id: str | None) -> Turn:
        """Cancel the named turn, or else the latest, and return it once it has ended.

        If the turn was followed by a second turn with the caller's position, cancel and return that
        second turn.
        """
        while True:
            turn = await self.turn(discussion_id, turn_id)
            if self._services.history.is_elsewhere(turn):
                message = "This turn runs in another process. Cancel it there, or wait for it."
                raise DiscussionError("DISCUSSION_BUSY", message, discussionId=discussion_id)
            self.stop(turn)
            await turn.ended()
            if not turn.next_turn_id:
                return turn
            turn_id = turn.next_turn_id

    def live_turn(self, discussion_id: str) -> Turn | None:
        """Return the discussion's latest turn if this process has its thread loaded."""
        runner = self._runner(discussion_id)
        return runner.turn if runner else None

    def stop(self, turn: Turn) -> None:
        """Begin to cancel a turn, or the position turn that follows it, without waiting."""
        runner = self._runner(turn.thread.id)
        if not runner:
            return
        running = runner.running_turn
        if running and turn.id in (running.id, running.details.first_turn_id):
            runner.cancel()

    def close(self) -> None:
        """Begin to shut down every runner and child. The task group waits for them to finish."""

        def interrupt_all() -> None:
            for runner in self._runners:
                runner.interrupt()

        if self._is_closed:
            return
        self._is_closed = True
        self._services.pool.close(interrupt_all)
        for runner, task in self._runners.items():
            if runner.running_turn:
                runner.abandon()
            else:
                task.cancel()

    def _current_id(self, discussion_id: str) -> str:
        """Return the id under which a discussion continues. See `Services.moved`."""
        while discussion_id in self._services.moved:
            discussion_id = self._services.moved[discussion_id]
        return discussion_id

    def _runner(self, discussion_id: str) -> Runner | None:
        return next((runner for runner in self._runners if runner.id == discussion_id), None)

    def _submit(self, runner: Runner, request: TurnRequest, handler: TurnHandler) -> Queued:
        """Queue a request with a runner, and start the runner's task if it is new."""
        if self._is_closed:
            raise shutting_down()
        if not runner.needs_child:
            self._make_room()
        if runner not in self._runners:
            self._runners[runner] = self._tasks.create_task(self._run(runner))
        return runner.submit(request, handler)

    async def _run(self, runner: Runner) -> None:
        try:
            await runner.run()
        finally:
            # There must be no await before this line. Otherwise a request could be queued with
            # a runner that has finished, and would never be answered.
            del self._runners[runner]

    def _make_room(self) -> None:
        """Evict the longest-idle discussion if the children are at their limit.

        Raise TOO_MANY_DISCUSSIONS if none is idle.
        """
        holders = [runner for runner in self._runners if runner.needs_child]
        if len(holders) < self._max_children:
            return
        idle = [runner for runner in holders if not runner.is_busy]
        if not idle:
            raise DiscussionError(
                "TOO_MANY_DISCUSSIONS",
                f"{self._max_children} discussions are running, which is the limit "
                "(--max-children). Wait for one to end, or cancel one.",
            )
        longest_idle = min(idle, key=lambda runner: runner.idle_since)
        longest_idle.evict()


async def _wait_for_turn(runner: Runner, queued: Queued) -> Turn:
    """Wait until the runner has handled a request. Return its turn, or raise its error."""
    await until([runner], lambda: queued.outcome)
    if isinstance(queued.outcome, Turn):
        return queued.outcome
    raise queued.outcome or shutting_down()
