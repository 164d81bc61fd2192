"""The discussions that are in use, each with its runner."""

import asyncio

from codex_discussion_mcp.discussion.handler import TurnHandler
from codex_discussion_mcp.discussion.request import Services, ThreadRequest, TurnRequest
from codex_discussion_mcp.discussion.runner import Queued, Runner
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.supervisor.pool import shutting_down
from codex_discussion_mcp.util.conditions import until
from codex_discussion_mcp.util.errors import DiscussionError


class Registry:
    def __init__(self, services: Services, max_children: int, tasks: asyncio.TaskGroup) -> None:
        self._services = services
        self._max_children = max_children
        self._tasks = tasks
        self._runners: dict[Runner, asyncio.Task[None]] = {}
        self._is_closed = False

    async def start(
        self, wanted: ThreadRequest, request: TurnRequest, handler: TurnHandler
    ) -> Turn:
        runner, queued = self._submit(Runner(wanted, self._services), request, handler)
        try:
            return await _outcome(runner, queued)
        except asyncio.CancelledError:
            runner.abandon()
            raise

    async def reply(self, discussion_id: str, request: TurnRequest, handler: TurnHandler) -> Turn:
        discussion_id = self._present_id(discussion_id)
        runner = self._runner(discussion_id) or Runner(ThreadRequest(discussion_id), self._services)
        # Before any await: Codex would merge a second message into the running turn.
        if runner.is_busy and not request.steer:
            raise DiscussionError(
                "DISCUSSION_BUSY",
                "A turn is running in this discussion. Wait for its end, or cancel it.",
                discussionId=discussion_id,
                **({"turnId": turn.id} if (turn := runner.running_turn) else {}),
            )
        return await _outcome(*self._submit(runner, request, handler))

    async def turn(
        self, discussion_id: str, turn_id: str | None = None, seconds: float | None = None
    ) -> Turn:
        """The named turn, or else the latest. A reply on its way is awaited for `seconds`."""
        history = self._services.history
        pending = self._runner(self._present_id(discussion_id))
        # Or the last answer would pass for that of the reply.
        if (
            pending
            and not turn_id
            and not await until(
                [pending], lambda: pending.running_turn or not pending.has_requests, seconds
            )
        ):
            message = "This discussion's next turn is still being prepared. Wait again."
            raise DiscussionError("DISCUSSION_BUSY", message, discussionId=discussion_id)
        discussion_id = self._present_id(discussion_id)
        runner = self._runner(discussion_id)
        if runner and (latest := runner.turn):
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
        """Stops the turn, by default the latest, or the one in which its work goes on."""
        while True:
            turn = await self.turn(discussion_id, turn_id)
            if self._services.history.is_elsewhere(turn):
                message = "This turn runs in another process, which alone can cancel it."
                raise DiscussionError("DISCUSSION_BUSY", message, discussionId=discussion_id)
            self.stop(turn)
            await turn.ended()
            following = turn.next_turn_id
            if not following:
                return turn
            turn_id = following

    def live_turn(self, discussion_id: str) -> Turn | None:
        runner = self._runner(discussion_id)
        return runner.turn if runner else None

    def stop(self, turn: Turn) -> None:
        runner = self._runner(turn.thread.id)
        running = runner.running_turn if runner else None
        if runner and running and turn.id in (running.id, running.details.first_turn_id):
            runner.cancel()

    def close(self) -> None:
        """Begins the end of every runner and child. Their task group waits for it."""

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

    def _present_id(self, discussion_id: str) -> str:
        while discussion_id in self._services.moved:
            discussion_id = self._services.moved[discussion_id]
        return discussion_id

    def _runner(self, discussion_id: str) -> Runner | None:
        return next((runner for runner in self._runners if runner.id == discussion_id), None)

    def _submit(
        self, runner: Runner, request: TurnRequest, handler: TurnHandler
    ) -> tuple[Runner, Queued]:
        if self._is_closed:
            raise shutting_down()
        if not runner.needs_child:
            self._make_room()
        if runner not in self._runners:
            self._runners[runner] = self._tasks.create_task(self._run(runner))
        return runner, runner.submit(request, handler)

    async def _run(self, runner: Runner) -> None:
        try:
            await runner.run()
        finally:
            del self._runners[runner]  # With no await between, so that no request is left behind.

    def _make_room(self) -> None:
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
        min(idle, key=lambda runner: runner.idle_since).evict()


async def _outcome(runner: Runner, queued: Queued) -> Turn:
    await until([runner], lambda: queued.outcome)
    if isinstance(queued.outcome, Turn):
        return queued.outcome
    raise queued.outcome or shutting_down()
