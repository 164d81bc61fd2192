"""A thread while one child has it loaded: what can be done to its turns. One task uses it."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext, suppress

from codex_discussion_mcp import prompts, timing
from codex_discussion_mcp.access.reading import HiddenError, use_tool
from codex_discussion_mcp.codex.events import Notice
from codex_discussion_mcp.codex.requests import ThreadOverrides
from codex_discussion_mcp.codex.rollout import RolloutTail
from codex_discussion_mcp.codex.values import Mode, Thread
from codex_discussion_mcp.conditions import until
from codex_discussion_mcp.discussion.plan import Plan, checked_prompt, make_plan
from codex_discussion_mcp.discussion.request import TurnRequest
from codex_discussion_mcp.discussion.services import Services
from codex_discussion_mcp.discussion.setup import Setup, SetupChecker
from codex_discussion_mcp.discussion.workshop import Workshop, replay_proofs
from codex_discussion_mcp.errors import DiscussionError, invalid
from codex_discussion_mcp.evidence.refused import hidden_paths_warning
from codex_discussion_mcp.review.places import in_diff
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.scratch.space import watching_disk
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.turn.selection import Choice
from codex_discussion_mcp.turn.state import End, Turn
from codex_discussion_mcp.wire import one_line

TITLE_BYTES = 120


class Session:
    """With a workshop it has one turn only."""

    def __init__(
        self, child: Child, thread: Thread, setup: Setup, workshop: Workshop | None
    ) -> None:
        self.child = child
        self.thread = thread
        self.setup = setup
        self.workshop = workshop
        self.turn: Turn | None = None
        self._codex = child.codex
        # Events can overtake the answer that names their turn.
        self._early: list[Notice] | None = child.warnings
        self._steers = 0
        self._kept_back: list[str] = []
        self._record = RolloutTail(None)
        child.listener = self._hear

    async def plan(self, order: TurnRequest, services: Services) -> Plan | None:
        """None if the order needs the thread loaded anew."""
        if order.scratch or not self.child.is_current():
            return None
        if not await services.checker.is_current(self._codex, self.setup):
            return None
        last_round = (
            await services.history.last_round(self._codex, self.thread) if order.review else None
        )
        plan = await make_plan(order, self.setup, Choice.saved_in(self.thread), last_round)
        loses_effort = self.thread.reasoning_effort and not plan.selection.effort
        return None if loses_effort else plan

    async def begin(self, plan: Plan) -> Turn:
        model, effort = plan.selection.model, plan.selection.effort
        self._steers, self._kept_back, self._record = 0, [], RolloutTail.of(self.thread.path)
        is_first = not self.turn
        early = self._early = self._early or []
        turn_id = await self._codex.start_turn(
            self.thread.id, plan.prompt, model, effort, self.setup.mark
        )
        self.thread = self.thread.but(model=model, reasoning_effort=effort)
        turn = self.turn = Turn(self.thread, turn_id, plan.selection, plan.prompt.text)
        turn.access, turn.has_copy = self.setup.access, bool(self.workshop)
        turn.round = Round(plan.brief, self.thread.cwd) if plan.brief else None
        turn.warn(*plan.warnings)
        self._early = None
        for notice in early:
            self._hear(notice)
        # Until Codex has stored the question, a crash or a cancel would lose it.
        await until([turn], lambda: turn.is_recorded or turn.end, timing.RECORD)
        with suppress(DiscussionError):  # The turn runs, and its caller must learn its id.
            if plan.title and plan.title.strip():
                await self._codex.name_thread(self.thread.id, one_line(plan.title, TITLE_BYTES))
            if is_first and self.setup.overrides != ThreadOverrides():
                await self._codex.save_overrides(self.thread.id, self.setup.overrides)
        return turn

    async def steer(self, turn: Turn, order: TurnRequest) -> bool:
        """Whether the turn took it. If not, the turn is over."""
        selection = self.setup.catalog.select(order.choice, Choice.saved_in(self.thread))
        if selection != turn.selection or order.prompt.answer_schema is not None:
            raise invalid(
                "A running turn cannot change its model, effort or answerSchema. Leave them out, "
                "or wait for its end and then reply.",
            )
        if order.scratch and not self.workshop:
            raise invalid("A running turn cannot get a copy. Wait for its end, and then reply.")
        prompt = checked_prompt(order, self.setup, selection)
        taken = await self._codex.steer(self.thread.id, turn.id, prompt)
        self._steers += taken
        return taken

    async def serve_tool(self, turn: Turn) -> None:
        call = turn.tool_calls.popleft()
        try:
            if self.setup.mode is not Mode.TOOLS:  # A text-only fork inherits the tools.
                raise invalid(prompts.TEXT_ONLY)
            text = await use_tool(self.setup.access, call.name, call.arguments)
            self._codex.answer_tool(call, text, success=True)
        except DiscussionError as error:
            self._codex.answer_tool(call, error.message, success=False)
            if isinstance(error, HiddenError):
                self._kept_back.append(error.path)

    async def conclude(self, turn: Turn, checker: SetupChecker) -> None:
        """What is left to do once Codex has ended the turn."""
        commands = turn.transcript.of_kind("command")
        if self.workshop or not all(command.is_finished for command in commands):
            try:
                await self._codex.end_commands(self.thread.id)
            except DiscussionError:
                await self.stop(turn)
        turn.warn(hidden_paths_warning(self.setup.access, turn, self._kept_back, self._record))
        if len(turn.transcript.of_kind("user")) <= self._steers:
            turn.warn("A steer did not reach the model. Send it again.")
        if self._record.lost_an_image():
            turn.warn("The model did not get an image, because Codex could not decode it.")
        if turn.usage.lacks_main_limit:
            with suppress(DiscussionError, TimeoutError):
                async with asyncio.timeout(timing.RATE_LIMITS):
                    turn.usage.limit((await self._codex.rate_limits())[0])
        if (review := turn.round) and (standing := review.ledger.standing):
            verdicts = await in_diff(standing, review.brief.change, self.setup.access)
            review.seen = review.seen.but(in_diff=verdicts)
            copies = self.workshop.copies if self.workshop else None
            await replay_proofs(turn, self._codex, checker, copies)
        elif self.workshop and not turn.round:
            await self.workshop.collect_patch(turn)

    def watching_disk(self) -> AbstractAsyncContextManager[None]:
        return watching_disk(self.workshop.copies.folder) if self.workshop else nullcontext()

    async def save_note(self, turn: Turn, end: End) -> None:
        if note := turn.note(end):
            try:
                await self._codex.save_note(self.thread.id, turn.id, note.as_json())
            except DiscussionError as error:
                turn.warn(
                    f"A later process will not know what the server saw in this turn: {error}"
                )

    def interrupt(self) -> None:
        if (turn := self.turn) and not turn.end:
            turn.cancel_requested = True
            if turn.has_begun and not self._codex.has_interrupted:
                self._codex.interrupt(self.thread.id, turn.id)

    async def stop(self, turn: Turn) -> None:
        """Ends the session too: commands outlive an interrupt, but not their Codex."""
        await until([turn], lambda: turn.has_begun or turn.end, timing.RECORD)
        self.interrupt()
        await until([turn], lambda: turn.end, timing.INTERRUPT)
        self.child.retire()
        await self.child.gone()

    def _hear(self, notice: Notice) -> None:
        if self._early is not None:
            self._early.append(notice)
        elif (
            (turn := self.turn)
            and notice.thread_id in (None, self.thread.id)
            and notice.turn_id in (None, turn.id)
        ):
            turn.apply(notice.event)
