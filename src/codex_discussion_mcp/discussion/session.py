"""Defines `Session`, which sends, follows, steers and stops the turns of a loaded thread."""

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

# A callback that returns the result of a tool call, or None if the tool is not one of its own.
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
    # `permissions` and `tools` have no effect if the thread is already loaded.
    permissions: Permissions | None = None  # Replaces the default, read-only permissions.
    tools: Sequence[Json] = ()  # The handler's tools. Codex accepts tools only for a new thread.


class Session:
    """A thread that is loaded in a child (a `codex app-server` process).

    The session applies Codex's events to the latest `Turn`, and answers the model's tool calls.
    """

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
        self.can_write = can_write  # Codex's commands may write to a scratch copy of the project.
        self.turn: Turn | None = None  # The latest turn that this session began.
        self.last: LastTurn | None = None  # The thread's latest turn, even from before the session.
        self._codex = child.codex
        self._isolation = isolation
        # The thread's commands have this value in their environment, so their processes can be
        # found and killed.
        self._marker = marker
        # A turn's first events can arrive before the response that gives the turn's id. They are
        # buffered here until the `Turn` exists. None means that events are applied at once.
        self._early_notices: list[Notice] | None = list(child.early_notices)
        self._tool_calls: asyncio.Queue[ToolCalled] = asyncio.Queue()
        self._has_interrupted = False
        self._thread_total: Tokens | None = None
        # `begin` resets the following attributes for each turn.
        self._steer_count = 0
        self._refused_paths: list[str] = []
        self._rollout = RolloutTail(None)
        child.listeners.append(self._on_notice)

    @classmethod
    async def load(cls, child: Child, load_call: LoadCall, prepared: PreparedTurn) -> "Session":
        """Start, resume or fork a thread in `child`, with the sandbox that `prepared` needs."""
        settings = prepared.settings
        selection = prepared.selection
        marker = child.tree.new_marker()
        isolation = await settings.isolation(
            child.codex, prepared.permissions, prepared.tools, marker
        )
        thread = await child.codex.load_thread(
            load_call, settings.access.project, isolation, selection.model, selection.effort
        )
        return cls(child, thread, settings, isolation, marker, can_write=bool(prepared.permissions))

    async def begin(self, prepared: PreparedTurn) -> Turn:
        """Send the message, wait briefly for Codex to store it, and return the running turn."""
        model = prepared.selection.model
        effort = prepared.selection.effort
        self._steer_count = 0
        self._refused_paths = []
        self._rollout = RolloutTail.of(self.thread.path)
        self._tool_calls = asyncio.Queue()
        is_first = not self.turn
        early_notices = self._early_notices or []
        self._early_notices = early_notices

        await self._scan_for_secrets()
        turn_id = await self._codex.start_turn(
            self.thread.id,
            prepared.prompt,
            model,
            effort,
            self.settings.digest,
            prepared.details.is_fast,
        )
        self.thread = replace(self.thread, model=model, reasoning_effort=effort)
        turn = Turn(self.thread, turn_id, prepared.selection, prepared.prompt.text)
        self.turn = turn
        turn.usage.thread_total = self._thread_total
        rows = prepared.details.handler_rows
        branch = branch_at(self.thread.cwd) or ""
        turn.details = replace(
            prepared.details,
            handler_rows={table: replace(row, turn=turn_id) for table, row in rows.items()},
            pinned=self.settings.pinned,
            folders=[str(folder) for folder in self.settings.access.folders],
            branch=one_line(branch, TITLE_BYTES) or None,
        )
        self.last = LastTurn(turn_id, turn.details, date.today())
        turn.warn(*prepared.warnings)
        if prepared.details.is_fast:
            turn.warn(self.settings.catalog.why_not_fast(prepared.selection))
        self._warn_of_masked_keys(turn)

        self._early_notices = None
        for notice in early_notices:
            self._on_notice(notice)
        # Until Codex has stored the question, a crash or a cancel would lose it.
        await until(
            [turn], lambda: turn.progress.is_stored or turn.codex_end, timing.QUESTION_STORED
        )
        # The turn is already running, so a failure here must not keep its id from the caller.
        with suppress(DiscussionError):
            if prepared.title and prepared.title.strip():
                await self._codex.name_thread(self.thread.id, one_line(prepared.title, TITLE_BYTES))
            has_overrides = self.settings.overrides != ThreadOverrides()
            if is_first and self.thread.path and has_overrides:
                await self._codex.save_overrides(self.thread.id, self.settings.overrides)
        return turn

    async def follow(self, turn: Turn, answer_tool: AnswerTool) -> None:
        """Answer tool calls until Codex ends the turn, then end its commands and add warnings."""
        # A read-only thread can still write to its here-document folder, and could fill the disk.
        folder = None if self.can_write else self.settings.heredoc_folder
        disk_guard = watching_growth(folder) if folder else nullcontext()
        async with disk_guard, in_background(self._serve_tools(answer_tool)):
            await until([turn], lambda: turn.codex_end)
        self._warn_of_masked_keys(turn)

        commands = turn.transcript.of_kind("command")
        if self.can_write or not all(command.is_finished for command in commands):
            try:
                await self._codex.end_commands(self.thread.id)
            except DiscussionError:
                await self.stop()
        if commands:
            await end_marked({self._marker})  # Kill any daemon that a command left behind.

        if turn.codex_end == End("completed"):
            await self._warn_if_commands_cannot_run(turn)
        turn.warn(*refusal_warnings(self.settings.access, turn, self._refused_paths, self._rollout))
        steers_seen = len(turn.transcript.of_kind("user")) - 1  # The first is the question.
        if steers_seen < self._steer_count:
            turn.warn("A message sent with `steer` did not reach the model. Send it again.")
        if self._rollout.lost_an_image():
            turn.warn(
                "The model did not get an image, because Codex could not decode it. "
                "Check the file, and send it again."
            )
        if turn.usage.lacks_main_limit:
            for limits in await self._codex.rate_limits_if_quick():
                turn.usage.limit(limits)

    async def steer(self, turn: Turn, request: TurnRequest) -> bool:
        """Add a message to the running turn. Return False if Codex has already ended the turn."""
        selection = self.settings.catalog.select(request.choice, Choice.saved_in(self.thread))
        if selection != turn.selection or request.prompt.answer_schema is not None:
            raise invalid(
                "A running turn cannot change its model, effort or answerSchema. Leave them out, "
                "or wait for its end and then reply.",
            )
        if self.lacks_folders(request):
            raise invalid("A running turn cannot get more folders. Wait for it to end, then reply.")
        access = await self._scan_for_secrets()
        prompt = checked_prompt(request, replace(self.settings, access=access), selection)
        was_accepted = await self._codex.steer(self.thread.id, turn.id, prompt)
        if was_accepted:
            self._steer_count += 1
        return was_accepted

    def lacks_folders(self, request: TurnRequest) -> bool:
        """Return whether the request names a folder that this thread was loaded without."""
        access = self.settings.access
        folders = named_folders(request.folders, access.project)
        return any(folder not in access.folders for folder in folders)

    def interrupt(self) -> None:
        """Mark the running turn as cancelled, and ask Codex to end it.

        The request is sent only once, because Codex ignores or rejects a second one.
        """
        turn = self.turn
        if turn and not turn.codex_end:
            turn.cancel_requested = True
            if turn.progress.has_begun and not self._has_interrupted:
                self._has_interrupted = True
                self._codex.interrupt(self.thread.id, turn.id)

    async def stop(self) -> None:
        """Interrupt the turn, then shut the child down and wait until it has exited.

        An interrupt alone would leave the turn's commands running. They end with the child.
        """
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
        """Answer the model's tool calls one at a time, until cancelled."""
        while True:
            call = await self._tool_calls.get()
            try:
                text = await answer_tool(call) or await self._run_reading_tool(call)
                await self._scan_for_secrets()
                self._codex.answer_tool(call, text, success=True)
            except Exception as error:
                self._codex.answer_tool(call, reportable(error).message, success=False)
                if isinstance(error, HiddenError):
                    self._refused_paths.append(error.path)

    async def _run_reading_tool(self, call: ToolCalled) -> str:
        """Run one of the server's own tools for reading the project, such as `read_file`."""
        # A text-only fork inherits these tools from its source, but must not use them.
        if self.settings.mode is not Mode.TOOLS:
            raise invalid(prompts.NO_SUCH_TOOL)
        access = await self._scan_for_secrets()
        return await use_tool(access, self._codex.masker, call.name, call.arguments)

    async def _scan_for_secrets(self) -> ReadAccess:
        """Give the masker any new secrets, and return a `ReadAccess` that hides their files.

        Call this before any text goes to the model.
        """
        assert self.settings.watch, "the thread is loaded"
        return await self.settings.watch.look()

    async def _warn_if_commands_cannot_run(self, turn: Turn) -> None:
        """Add a warning if the turn's last command failed because commands no longer start.

        Without this check, only the model would see that the command never ran.
        """
        commands = self.settings.commands
        if commands:
            turn.commands_fault = await commands.fault_of(self.thread, self._isolation)
            turn.warn(turn.commands_fault)

    def _on_notice(self, notice: Notice) -> None:
        """Apply an event of this thread to the latest turn, or buffer it until the turn exists."""
        if notice.thread_id not in (None, self.thread.id):
            return
        if self._early_notices is not None:
            self._early_notices.append(notice)
        elif self.turn and notice.turn_id not in (None, self.turn.id):
            if isinstance(notice.event, TokenUsage):  # Codex sends this when it resumes a thread.
                self.turn.usage.thread_total = notice.event.total
        elif self.turn:
            self.turn.apply(notice.event)
            self._thread_total = self.turn.usage.thread_total
            if isinstance(notice.event, ToolCalled):
                self._tool_calls.put_nowait(notice.event)


def checked_prompt(request: TurnRequest, settings: ThreadSettings, selection: Selection) -> Prompt:
    """Return the request's prompt with its attachments. Raise if one of them cannot be sent."""
    if request.prompt.images and not settings.catalog.takes_images(selection):
        raise invalid(
            f"images: {selection.model} takes no images. Leave them out, or choose another model."
        )
    return with_attachments(request.prompt, request.files, settings.access)
