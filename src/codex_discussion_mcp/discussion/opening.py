"""Loads a thread into a child: a new one, a fork, or one that is resumed.

A `TurnOwner` knows all that is particular to one kind of turn, and the runner knows none of it.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from codex_discussion_mcp.access.environment import login_shell
from codex_discussion_mcp.access.git_wrapper import GitWrapper
from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.base.errors import DiscussionError, invalid
from codex_discussion_mcp.base.paths import true_path
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.events import ToolCalled
from codex_discussion_mcp.codex.values import Mode, Origin, StoredTurn, Thread, ThreadOverrides
from codex_discussion_mcp.discussion import prompts
from codex_discussion_mcp.discussion.attachments import named_folders, require_readable
from codex_discussion_mcp.discussion.citations import check_citations
from codex_discussion_mcp.discussion.request import Services, Source, TurnRequest
from codex_discussion_mcp.discussion.session import PreparedTurn, Session, checked_prompt
from codex_discussion_mcp.discussion.setup import Setup
from codex_discussion_mcp.domain.citations import Checked
from codex_discussion_mcp.store.history import find_stored
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.supervisor.tempfolders import own_folder
from codex_discussion_mcp.turn.selection import Choice
from codex_discussion_mcp.turn.state import Turn


@dataclass(frozen=True)
class Preparation:
    """What an owner may use before its turn is sent."""

    codex: Codex
    services: Services
    is_new_thread: bool
    earlier_turns: Callable[[], AsyncIterator[Turn]]  # Newest first.
    cleanup: AsyncExitStack  # Closed before the turn's end is shown, and after Codex is gone.


class TurnOwner:
    """The owner of a plain turn, and the base of all others. Each serves one request."""

    needs_copy = False
    sets_terms = False  # It works out the `Terms` anew, and takes none from earlier turns.
    needs_own_session = False  # The thread is loaded for this turn alone, with its own settings.

    def default_model(self, config: Config) -> str | None:
        """The model of a new discussion that names none."""
        return None

    async def prepare(self, draft: PreparedTurn, preparation: Preparation) -> PreparedTurn:
        """Completes the turn, or refuses it. Called only where the thread is being loaded."""
        return draft

    async def run(
        self, session: Session, turn: Turn, codex_turn: Callable[[], Awaitable[None]]
    ) -> None:
        """Does the turn's work, of which `codex_turn` is Codex's part. A cancel can stop it."""
        await codex_turn()

    async def answer_tool(self, call: ToolCalled) -> str | None:
        """Answers one of the owner's own tools. None if it is not one of them."""
        return None

    def finish(self, turn: Turn) -> None:
        """Completes the result of a settled turn, however it ended."""

    async def check_citations(self, turn: Turn, access: ReadAccess) -> Checked:
        answer = turn.transcript.answer
        return await check_citations(answer.text if answer else "", access)


_INCOMPLETE = (
    "Codex's store lacks all or the end of the previous turn, so the model may not know it. "
    "A crash or a full disk does that."
)


@dataclass(frozen=True)
class Opening:
    """A thread that is about to be loaded, with its first turn as the request alone gives it."""

    child: Child
    services: Services
    origin: Origin
    saved: Thread | None  # The thread that is resumed or forked.
    last: StoredTurn | None  # The last turn that is taken from it.
    draft: PreparedTurn

    @classmethod
    async def check(
        cls,
        child: Child,
        services: Services,
        source: Source,
        request: TurnRequest,
        owner: TurnOwner,
    ) -> Self:
        codex = child.codex
        saved = await codex.thread(source.thread_id) if source.thread_id else None
        project = source.cwd or (saved.cwd if saved else None)
        assert project, "a new discussion names its project"
        last = await _last_turn(codex, source)
        terms, earlier_folders = source.terms, source.folders
        if saved:
            inherited = await services.history.inheritance(codex, saved.id)
            earlier_folders = inherited.folders
            if project == saved.cwd and not owner.sets_terms:
                terms = inherited.terms
        project, mode = existing_project(project), _mode(source, saved)
        named = named_folders(request.folders, project)
        folders = list(dict.fromkeys([*map(Path, earlier_folders), *named]))
        setup = await services.checker.inspect(
            codex, project, mode, owner.needs_copy, terms, folders
        )
        require_readable(named, setup.access, setup.mode)
        overrides = await codex.overrides(saved.id) if saved else source.overrides
        setup = replace(setup, overrides=overrides or ThreadOverrides())
        warnings = list(setup.warnings)
        previous = Choice.saved_in(saved) if saved else None
        title = request.title or (request.prompt.text if source.is_fork else None)
        if saved and saved.model_provider not in (None, setup.config.provider):
            # Codex resumes a thread only on the provider that it began on.
            source, title = replace(source, is_fork=True), title or saved.name or saved.preview
            warnings.append(_new_provider(saved, setup.config.provider))
            previous = previous if saved.model == setup.config.model else None
        if saved and not source.last_turn_id and await services.history.is_behind(saved.id, last):
            warnings.append(_INCOMPLETE)
        draft = replace(draft_of(request, owner, setup, previous), title=title, warnings=warnings)
        return cls(child, services, _origin(source, last), saved, last, draft)

    def preparation(self, cleanup: AsyncExitStack) -> Preparation:
        async def earlier_turns() -> AsyncIterator[Turn]:
            if self.saved:
                async for turn in self.services.history.newest_first(self.child.codex, self.saved):
                    yield turn

        return Preparation(self.child.codex, self.services, not self.saved, earlier_turns, cleanup)

    async def load(self, prepared: PreparedTurn, cleanup: AsyncExitStack) -> Session:
        codex, setup = self.child.codex, prepared.setup
        if setup.runs_commands:
            setup = replace(setup, git_wrapper=await GitWrapper.open(setup.access, cleanup))
            if login_shell().name == "zsh":  # It writes each here-document to a file.
                folder = await cleanup.enter_async_context(own_folder()) / "zsh"
                folder.mkdir()
                setup = replace(setup, heredoc_folder=folder)
        session = await Session.load(self.child, self.origin, replace(prepared, setup=setup))
        if self.saved and session.thread.id == self.saved.id:
            await self._require_no_later_turn(self.saved.id)
        # Codex takes new instructions, but sends them only after the next compaction.
        if self.saved and self.last and await codex.mark(self.saved.id, self.last) != setup.digest:
            text = f"{prompts.REPLACEMENT}\n\n{setup.instructions}"
            await codex.add_message(session.thread.id, "developer", text)
        return session

    async def _require_no_later_turn(self, thread_id: str) -> None:
        """We hold the thread's lock only now, and what we prepared rests on its last turn."""
        latest = await _last_turn(self.child.codex, Source(thread_id))
        if latest and not (self.last and self.last.record.id == latest.record.id):
            message = "Another process has just taken a turn in this discussion. Try again."
            raise DiscussionError("DISCUSSION_BUSY", message)


def draft_of(
    request: TurnRequest, owner: TurnOwner, setup: Setup, previous: Choice | None
) -> PreparedTurn:
    """Checks the model, the effort and the attachments."""
    choice = request.choice
    if not (choice.model or previous):
        choice = Choice(owner.default_model(setup.config), choice.effort)
    selection = setup.catalog.select(choice, previous)
    return PreparedTurn(checked_prompt(request, setup, selection), selection, setup, request.title)


def existing_project(project: Path) -> Path:
    if not project.is_dir():
        raise invalid(
            f"The project folder {str(project)!r} no longer exists. Restore it, or continue in "
            "another with discussion_start's forkFrom and cwd.",
        )
    return true_path(project.resolve())  # It may have moved, and left a link behind.


async def _last_turn(codex: Codex, source: Source) -> StoredTurn | None:
    if not source.thread_id:
        return None
    if source.last_turn_id:
        return await find_stored(codex, source.thread_id, source.last_turn_id)
    return await anext(codex.turns(source.thread_id, page_size=3), None)


def _origin(source: Source, last: StoredTurn | None) -> Origin:
    if not source.thread_id:
        return Origin.new()
    if source.is_fork:
        last_id = last.part_ids[-1] if last and source.last_turn_id else None
        return Origin.forked(source.thread_id, last_id)
    return Origin.resumed(source.thread_id)


def _new_provider(saved: Thread, provider: str) -> str:
    return (
        f"Codex's provider is now {provider!r}, not {saved.model_provider!r}. The discussion goes "
        "on there as a copy, under this result's discussionId."
    )


def _mode(source: Source, saved: Thread | None) -> Mode | None:
    mode = saved.mode if saved else source.mode
    if source.explore and mode is Mode.TEXT_ONLY:
        raise invalid("A fork of a text-only discussion stays text-only. Leave explore out.")
    return Mode.TEXT_ONLY if source.explore is False else mode
