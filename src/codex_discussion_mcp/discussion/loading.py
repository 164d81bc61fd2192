"""Loads a thread into a child: a new one, a fork, or one that is resumed."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.refusals import has_refused_image
from codex_discussion_mcp.codex.values import LoadCall, Mode, StoredTurn, Thread, ThreadOverrides
from codex_discussion_mcp.discussion import prompts
from codex_discussion_mcp.discussion.attachments import named_folders, require_readable
from codex_discussion_mcp.discussion.handler import TurnContext, TurnHandler
from codex_discussion_mcp.discussion.history.finder import find_stored
from codex_discussion_mcp.discussion.news import LastTurn
from codex_discussion_mcp.discussion.request import Services, ThreadRequest, TurnRequest
from codex_discussion_mcp.discussion.session import PreparedTurn, Session, checked_prompt
from codex_discussion_mcp.discussion.thread_settings import ThreadSettings
from codex_discussion_mcp.discussion.turn.details import Details
from codex_discussion_mcp.discussion.turn.selection import Choice
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.privacy.environment import login_shell
from codex_discussion_mcp.privacy.git_wrapper import GitWrapper
from codex_discussion_mcp.privacy.watch import SecretWatch
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.supervisor.tempfolders import folder_for_a_thread
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.paths import true_path

_INCOMPLETE = (
    "Codex's store lacks all or the end of the previous turn, so the model may not know it. "
    "A crash or a full disk does that."
)
_WITHOUT_THE_IMAGE = (
    "The provider refused an image. The discussion goes on as a copy without the failed turns, "
    "under this result's discussionId."
)


@dataclass(frozen=True)
class ThreadLoader:
    """A thread that is about to be loaded, with its first turn as the request alone gives it."""

    child: Child
    services: Services
    load_call: LoadCall
    saved: Thread | None  # The thread that is resumed or forked.
    last: StoredTurn | None  # The last turn that is taken from it.
    draft: PreparedTurn
    inherited: Details

    @classmethod
    async def check(
        cls,
        child: Child,
        services: Services,
        wanted: ThreadRequest,
        request: TurnRequest,
        handler: TurnHandler,
    ) -> Self:
        codex = child.codex
        saved = await codex.thread(wanted.thread_id) if wanted.thread_id else None
        project = wanted.cwd or (saved.cwd if saved else None)
        assert project, "a new discussion names its project"
        last = await _last_turn(codex, wanted)
        pinned, earlier_folders = wanted.pinned, wanted.folders
        inherited = Details()
        if saved:
            inherited = await services.history.inheritance(codex, saved.id)
            earlier_folders = inherited.folders
            if project == saved.cwd and not handler.pins_policy:
                pinned = inherited.pinned
        project, mode = existing_project(project), _mode(wanted, saved)
        named = named_folders(request.folders, project)
        folders = list(dict.fromkeys([*map(Path, earlier_folders), *named]))
        settings = await services.checker.inspect(
            child, project, mode, handler.needs_copy, pinned, folders
        )
        require_readable(named, settings.access, settings.mode)
        overrides = await codex.overrides(saved.id) if saved else wanted.overrides
        settings = replace(settings, overrides=overrides or ThreadOverrides())
        warnings = [*request.warnings, *settings.warnings]
        previous = Choice.saved_in(saved) if saved else None
        title = request.title or (request.prompt.text if wanted.is_fork else None)
        if saved and saved.model_provider not in (None, settings.config.provider):
            # Codex resumes a thread only on the provider that it began on.
            wanted, title = replace(wanted, is_fork=True), title or saved.name or saved.preview
            warnings.append(_new_provider(saved, settings.config.provider))
            previous = previous if saved.model == settings.config.model else None
        if saved and not wanted.last_turn_id and await services.history.is_behind(saved.id, last):
            warnings.append(_INCOMPLETE)
        load_call = _load_call(wanted, last)
        if saved and last and has_refused_image(last.turn) and not wanted.last_turn_id:
            load_call, last = await _without_refused_turns(codex, saved.id, last)
            title = title or saved.name or saved.preview
            warnings.append(_WITHOUT_THE_IMAGE)
        draft = replace(
            draft_of(request, handler, settings, previous), title=title, warnings=warnings
        )
        return cls(child, services, load_call, saved, last, draft, inherited)

    def context(self, cleanup: AsyncExitStack) -> TurnContext:
        async def earlier_turns() -> AsyncIterator[Turn]:
            if self.saved:
                async for turn in self.services.history.newest_first(self.child.codex, self.saved):
                    yield turn

        return TurnContext(self.child.codex, self.services, not self.saved, earlier_turns, cleanup)

    async def load(self, prepared: PreparedTurn, cleanup: AsyncExitStack) -> Session:
        codex, settings = self.child.codex, prepared.settings
        if settings.runs_commands:
            settings = replace(
                settings, git_wrapper=await GitWrapper.open(settings.access, cleanup)
            )
            if login_shell().name == "zsh":  # It writes each here-document to a file.
                folder = await cleanup.enter_async_context(folder_for_a_thread()) / "zsh"
                folder.mkdir()
                settings = replace(settings, heredoc_folder=folder)
        watch = SecretWatch(settings.access, codex.masker, settings.git_wrapper)
        await watch.look()  # The instructions have the project's rules, which may quote a secret.
        if settings.commands:
            settings.commands.relay.watch = watch
        prepared = replace(prepared, settings=replace(settings, watch=watch))
        session = await Session.load(self.child, self.load_call, prepared)
        if self.last:
            readings = await self.services.history.readings(self.last.turn.id)
            session.last = LastTurn.stored(self.last, replace(self.inherited, readings=readings))
        if self.saved and session.thread.id == self.saved.id:
            await self._require_no_later_turn(self.saved.id)
        # Codex takes new instructions, but sends them only after the next compaction.
        if (
            self.saved
            and self.last
            and await codex.mark(self.saved.id, self.last) != settings.digest
        ):
            text = f"{prompts.REPLACEMENT}\n\n{settings.instructions}"
            await codex.add_message(session.thread.id, "developer", text)
        return session

    async def _require_no_later_turn(self, thread_id: str) -> None:
        """We hold the thread's lock only now, and what we prepared rests on its last turn."""
        latest = await _last_turn(self.child.codex, ThreadRequest(thread_id))
        if latest and not (self.last and self.last.turn.id == latest.turn.id):
            message = "Another process has just taken a turn in this discussion. Try again."
            raise DiscussionError("DISCUSSION_BUSY", message)


def draft_of(
    request: TurnRequest, handler: TurnHandler, settings: ThreadSettings, previous: Choice | None
) -> PreparedTurn:
    """Checks the model, the effort and the attachments."""
    catalog = settings.catalog
    choice = request.choice
    default_model = None if choice.model or previous else handler.default_model(catalog.config)
    if default_model and not choice.effort:
        configured_effort = catalog.config.model_reasoning_effort
        selection = catalog.select_with_fallback(Choice(default_model, configured_effort))
    else:
        selection = catalog.select(Choice(choice.model or default_model, choice.effort), previous)
    return PreparedTurn(
        checked_prompt(request, settings, selection), selection, settings, request.title
    )


def existing_project(project: Path) -> Path:
    if not project.is_dir():
        raise invalid(
            f"The project folder {str(project)!r} no longer exists. Restore it, or continue in "
            "another with forkFrom and cwd (`ask --fork-from`).",
        )
    return true_path(project.resolve())  # It may have moved, and left a link behind.


async def _last_turn(codex: Codex, wanted: ThreadRequest) -> StoredTurn | None:
    if not wanted.thread_id:
        return None
    if wanted.last_turn_id:
        return await find_stored(codex, wanted.thread_id, wanted.last_turn_id)
    return await anext(codex.turns(wanted.thread_id, page_size=3), None)


async def _without_refused_turns(
    codex: Codex, thread_id: str, first_refused: StoredTurn
) -> tuple[LoadCall, StoredTurn | None]:
    """A fork that ends before the turns in which an image was refused, and its last turn."""
    async for stored in codex.turns(thread_id, page_size=20):
        if not has_refused_image(stored.turn):
            return LoadCall.forked_before(thread_id, first_refused.part_ids[0]), stored
        first_refused = stored
    return LoadCall.forked_before(thread_id, first_refused.part_ids[0]), None


def _load_call(wanted: ThreadRequest, last: StoredTurn | None) -> LoadCall:
    if not wanted.thread_id:
        return LoadCall.new()
    if wanted.is_fork:
        last_id = last.part_ids[-1] if last and wanted.last_turn_id else None
        return LoadCall.forked(wanted.thread_id, last_id)
    return LoadCall.resumed(wanted.thread_id)


def _new_provider(saved: Thread, provider: str) -> str:
    return (
        f"Codex's provider is now {provider!r}, not {saved.model_provider!r}. The discussion goes "
        "on there as a copy, under this result's discussionId."
    )


def _mode(wanted: ThreadRequest, saved: Thread | None) -> Mode | None:
    mode = saved.mode if saved else wanted.mode
    if wanted.explore and mode is Mode.TEXT_ONLY:
        raise invalid("A fork of a text-only discussion stays text-only. Leave explore out.")
    return Mode.TEXT_ONLY if wanted.explore is False else mode
