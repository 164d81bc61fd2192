"""A thread while one child has it loaded: what can be done to its turns. One task uses it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import date

from codex_discussion_mcp.codex.events import Notice, ToolCalled
from codex_discussion_mcp.codex.isolation import Isolation, Permissions
from codex_discussion_mcp.codex.rollout import RolloutTail
from codex_discussion_mcp.codex.values import (
    LoadCall,
    Mode,
    Prompt,
    Thread,
    ThreadOverrides,
    Tokens,
    TokenUsage,
)
from codex_discussion_mcp.discussion import prompts
from codex_discussion_mcp.discussion.attachments import named_folders, with_attachments
from codex_discussion_mcp.discussion.news import LastTurn
from codex_discussion_mcp.discussion.refusals import refusal_warnings
from codex_discussion_mcp.discussion.request import TurnRequest
from codex_discussion_mcp.discussion.thread_settings import ThreadSettings
from codex_discussion_mcp.discussion.turn.details import Details
from codex_discussion_mcp.discussion.turn.selection import Choice, Selection
from codex_discussion_mcp.discussion.turn.state import End, Turn
from codex_discussion_mcp.git.layout import branch_at
from codex_discussion_mcp.masking.masker import MASKED_WARNING
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.privacy.reading import HiddenError, use_tool
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.supervisor.tempfolders import watching_growth
from codex_discussion_mcp.supervisor.tree import end_marked
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.conditions import in_background, until
from codex_discussion_mcp.util.errors import DiscussionError, invalid, reportable
from codex_discussion_mcp.util.wire import Json, one_line

TITLE_BYTES = 120

AnswerTool = Callable[[ToolCalled], Awaitable[str | None]]


@dataclass(frozen=True)
class PreparedTurn:
    """A turn that has been checked in full, and is ready to be sent."""

    prompt: Prompt
    selection: Selection
    settings: ThreadSettings
    title: str | None = None
    warnings: Sequence[str] = ()
    details: Details = field(default_factory=Details)
    # These two count only where the thread is loaded for this turn.
    permissions: Permissions | None = None  # In place of the read-only one.
    tools: Sequence[Json] = ()  # The handler's own. Only a new thread takes them.


class Session:
    def __init__(
        self,
        child: Child,
        thread: Thread,
        settings: ThreadSettings,
        isolation: Isolation,
        marker: str,
        *,
        can_write: bool,
    ) -> None:
        self.child = child
        self.thread = thread
        self.settings = settings
        self.can_write = can_write
        self.turn: Turn | None = None
        self.last: LastTurn | None = None
        self._codex = child.codex
        self._isolation = isolation
        self._marker = marker
        # Events can overtake the answer that names their turn.
        self._early: list[Notice] | None = list(child.unheard)
        self._tool_calls: asyncio.Queue[ToolCalled] = asyncio.Queue()
        self._has_interrupted = False
        self._thread_total: Tokens | None = None
        # About the latest turn
        self._steers = 0
        self._refused_paths: list[str] = []
        self._rollout = RolloutTail(None)
        child.listeners.append(self._on_notice)

    @classmethod
    async def load(cls, child: Child, load_call: LoadCall, prepared: PreparedTurn) -> "Session":
        """Starts, resumes or forks a thread in `child`, under the turn's isolation."""
        settings, selection = prepared.settings, prepared.selection
        marker = child.tree.new_marker()
        isolation = await settings.isolation(
            child.codex, prepared.permissions, prepared.tools, marker
        )
        thread = await child.codex.load_thread(
            load_call, settings.access.project, isolation, selection.model, selection.effort
        )
        return cls(child, thread, settings, isolation, marker, can_write=bool(prepared.permissions))

    async def begin(self, prepared: PreparedTurn) -> Turn:
        """Sends the message, and returns once Codex has stored it."""
        model, effort = prepared.selection.model, prepared.selection.effort
        self._steers, self._refused_paths = 0, []
        self._rollout, self._tool_calls = RolloutTail.of(self.thread.path), asyncio.Queue()
        is_first = not self.turn
        early = self._early = self._early or []
        await self._look_for_secrets()
        turn_id = await self._codex.start_turn(
            self.thread.id,
            prepared.prompt,
            model,
            effort,
            self.settings.digest,
            prepared.details.is_fast,
        )
        self.thread = replace(self.thread, model=model, reasoning_effort=effort)
        turn = self.turn = Turn(self.thread, turn_id, prepared.selection, prepared.prompt.text)
        turn.usage.thread_total = self._thread_total
        rows = prepared.details.handlers_rows
        turn.details = replace(
            prepared.details,
            handlers_rows={table: replace(row, turn=turn_id) for table, row in rows.items()},
            pinned=self.settings.pinned,
            folders=[str(folder) for folder in self.settings.access.folders],
            branch=one_line(branch_at(self.thread.cwd) or "", TITLE_BYTES) or None,
        )
        self.last = LastTurn(turn_id, turn.details, date.today())
        turn.warn(*prepared.warnings)
        if prepared.details.is_fast:
            turn.warn(self.settings.catalog.why_not_fast(prepared.selection))
        self._warn_of_masked_keys(turn)
        self._early = None
        for notice in early:
            self._on_notice(notice)
        # Until Codex has stored the question, a crash or a cancel would lose it.
        await until(
            [turn], lambda: turn.progress.is_stored or turn.codex_end, timing.QUESTION_STORED
        )
        with suppress(DiscussionError):  # The turn runs, and its caller must learn its id.
            if prepared.title and prepared.title.strip():
                await self._codex.name_thread(self.thread.id, one_line(prepared.title, TITLE_BYTES))
            if is_first and self.thread.path and self.settings.overrides != ThreadOverrides():
                await self._codex.save_overrides(self.thread.id, self.settings.overrides)
        return turn

    async def follow(self, turn: Turn, answer_tool: AnswerTool) -> None:
        """Answers tools until Codex ends the turn, and then notes what the turn lacks."""
        folder = None if self.can_write else self.settings.heredoc_folder
        guard = watching_growth(folder) if folder else nullcontext()
        async with guard, in_background(self._serve_tools(answer_tool)):
            await until([turn], lambda: turn.codex_end)
        self._warn_of_masked_keys(turn)
        commands = turn.transcript.of_kind("command")
        if self.can_write or not all(command.is_finished for command in commands):
            try:
                await self._codex.end_commands(self.thread.id)
            except DiscussionError:
                await self.stop()
        if commands:
            await end_marked({self._marker})
        if turn.codex_end == End("completed"):
            await self._check_commands(turn)
        turn.warn(*refusal_warnings(self.settings.access, turn, self._refused_paths, self._rollout))
        if len(turn.transcript.of_kind("user")) <= self._steers:
            turn.warn("A steer did not reach the model. Send it again.")
        if self._rollout.lost_an_image():
            turn.warn("The model did not get an image, because Codex could not decode it.")
        if turn.usage.lacks_main_limit:
            for limits in await self._codex.rate_limits_if_quick():
                turn.usage.limit(limits)

    async def steer(self, turn: Turn, request: TurnRequest) -> bool:
        """Adds a message to the running turn. False if Codex has ended the turn already."""
        selection = self.settings.catalog.select(request.choice, Choice.saved_in(self.thread))
        if selection != turn.selection or request.prompt.answer_schema is not None:
            raise invalid(
                "A running turn cannot change its model, effort or answerSchema. Leave them out, "
                "or wait for its end and then reply.",
            )
        if self.lacks_folders(request):
            raise invalid("A running turn cannot get further folders. Reply after its end.")
        access = await self._look_for_secrets()
        prompt = checked_prompt(request, replace(self.settings, access=access), selection)
        taken = await self._codex.steer(self.thread.id, turn.id, prompt)
        self._steers += taken
        return taken

    def lacks_folders(self, request: TurnRequest) -> bool:
        """Whether the request names a folder that this thread was loaded without."""
        access = self.settings.access
        return not set(named_folders(request.folders, access.project)) <= set(access.folders)

    def interrupt(self) -> None:
        """Asks Codex to end the running turn. It answers only the first such request."""
        turn = self.turn
        if turn and not turn.codex_end:
            turn.cancel_requested = True
            if turn.progress.has_begun and not self._has_interrupted:
                self._has_interrupted = True
                self._codex.interrupt(self.thread.id, turn.id)

    async def stop(self) -> None:
        """Ends the turn and the child. Commands outlive an interrupt, but not their Codex."""
        turn = self.turn
        if turn:
            await until([turn], lambda: turn.progress.has_begun or turn.codex_end, timing.INTERRUPT)
            self.interrupt()
            await until([turn], lambda: turn.codex_end, timing.INTERRUPT)
        self.child.retire()
        await self.child.gone()

    def _warn_of_masked_keys(self, turn: Turn) -> None:
        kinds = self._codex.masker.take_masked_kinds()
        if kinds:
            turn.warn(f"{MASKED_WARNING}: {', '.join(kinds)}.")

    async def _serve_tools(self, answer_tool: AnswerTool) -> None:
        while True:
            call = await self._tool_calls.get()
            try:
                text = await answer_tool(call) or await self._read_for(call)
                await self._look_for_secrets()
                self._codex.answer_tool(call, text, success=True)
            except Exception as error:
                self._codex.answer_tool(call, reportable(error).message, success=False)
                if isinstance(error, HiddenError):
                    self._refused_paths.append(error.path)

    async def _read_for(self, call: ToolCalled) -> str:
        if self.settings.mode is not Mode.TOOLS:  # A text-only fork inherits the tools.
            raise invalid(prompts.NO_SUCH_TOOL)
        access = await self._look_for_secrets()
        return await use_tool(access, self._codex.masker, call.name, call.arguments)

    async def _look_for_secrets(self) -> ReadAccess:
        assert self.settings.watch, "the thread is loaded"
        return await self.settings.watch.look()

    async def _check_commands(self, turn: Turn) -> None:
        """A command that fails may never have started, and only the model would know that."""
        commands = self.settings.commands
        if commands:
            turn.commands_fault = await commands.fault_of(self.thread, self._isolation)
            turn.warn(turn.commands_fault)

    def _on_notice(self, notice: Notice) -> None:
        if notice.thread_id not in (None, self.thread.id):
            return
        if self._early is not None:
            self._early.append(notice)
        elif self.turn and notice.turn_id not in (None, self.turn.id):
            if isinstance(notice.event, TokenUsage):  # Codex sends this when it resumes a thread.
                self.turn.usage.thread_total = notice.event.total
        elif self.turn:
            self.turn.apply(notice.event)
            self._thread_total = self.turn.usage.thread_total
            if isinstance(notice.event, ToolCalled):
                self._tool_calls.put_nowait(notice.event)


def checked_prompt(request: TurnRequest, settings: ThreadSettings, selection: Selection) -> Prompt:
    if request.prompt.images and not settings.catalog.takes_images(selection):
        raise invalid(f"images: {selection.model} takes none. Choose another model.")
    return with_attachments(request.prompt, request.files, settings.access)
