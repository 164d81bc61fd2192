"""Loads a new, forked or resumed thread into a child (a `codex app-server` process)."""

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

_INCOMPLETE_HISTORY_WARNING = (
    "Codex did not save all of the previous turn, perhaps because of a crash or a full disk. "
    "The model may not remember that turn, so repeat what matters from it."
)
_REFUSED_IMAGE_WARNING = (
    "The provider refused an image. The discussion goes on as a copy without the failed turns, "
    "under a new id. Use this result's discussionId from now on."
)


@dataclass(frozen=True)
class ThreadLoader:
    """Loads a thread in two steps, so that a handler can prepare the first turn in between.

    `check` validates the request and drafts the turn. `load` then opens the thread in Codex.
    """

    child: Child
    services: Services
    load_call: LoadCall
    saved: Thread | None  # The thread that is resumed or forked.
    last: StoredTurn | None  # The last turn of `saved` that the loaded thread will have.
    draft: PreparedTurn  # The first turn, before the handler has prepared it.
    inherited: Details  # What the first turn inherits from the turns of `saved`.

    @classmethod
    async def check(
        cls,
        child: Child,
        services: Services,
        wanted: ThreadRequest,
        request: TurnRequest,
        handler: TurnHandler,
    ) -> Self:
        """Work out the thread's settings and its first turn. Raise if the request cannot run."""
        codex = child.codex
        saved = await codex.thread(wanted.thread_id) if wanted.thread_id else None
        project = wanted.cwd
        if not project and saved:
            project = saved.cwd
        assert project, "a new discussion names its project"
        last = await _last_turn(codex, wanted)

        # An existing thread passes on its extra folders and its pinned policy.
        pinned = wanted.pinned
        earlier_folders = wanted.folders
        inherited = Details()
        if saved:
            inherited = await services.history.inheritance(codex, saved.id)
            earlier_folders = inherited.folders
            if project == saved.cwd and not handler.pins_policy:
                pinned = inherited.pinned

        project = existing_project(project)
        mode = _requested_mode(wanted, saved)
        new_folders = named_folders(request.folders, project)
        folders = list(dict.fromkeys([*map(Path, earlier_folders), *new_folders]))
        settings = await services.checker.inspect(
            child, project, mode, handler.needs_copy, pinned, folders
        )
        require_readable(new_folders, settings.access, settings.mode)
        overrides = await codex.overrides(saved.id) if saved else wanted.overrides
        settings = replace(settings, overrides=overrides or ThreadOverrides())

        warnings = [*request.warnings, *settings.warnings]
        previous = Choice.saved_in(saved) if saved else None
        title = request.title or None
        if not title and wanted.is_fork:
            title = request.prompt.text

        if saved and saved.model_provider not in (None, settings.config.provider):
            # Codex resumes a thread only on the provider that it began on, so fork it instead.
            wanted = replace(wanted, is_fork=True)
            title = title or saved.name or saved.preview
            warnings.append(_new_provider_warning(saved, settings.config.provider))
            if saved.model != settings.config.model:
                previous = None

        load_call = _load_call(wanted, last)
        if saved and not wanted.last_turn_id:
            if await services.history.is_behind(saved.id, last):
                warnings.append(_INCOMPLETE_HISTORY_WARNING)
            if last and has_refused_image(last.turn):
                # The image stays in the thread's history, where it would fail every later turn.
                load_call, last = await _without_refused_turns(codex, saved.id, last)
                title = title or saved.name or saved.preview
                warnings.append(_REFUSED_IMAGE_WARNING)

        draft = draft_of(request, handler, settings, previous)
        draft = replace(draft, title=title, warnings=warnings)
        return cls(child, services, load_call, saved, last, draft, inherited)

    def context(self, cleanup: AsyncExitStack) -> TurnContext:
        """Return the context to pass to `TurnHandler.prepare`."""

        async def earlier_turns() -> AsyncIterator[Turn]:
            if self.saved:
                async for turn in self.services.history.newest_first(self.child.codex, self.saved):
                    yield turn

        is_new_thread = not self.saved
        return TurnContext(self.child.codex, self.services, is_new_thread, earlier_turns, cleanup)

    async def load(self, prepared: PreparedTurn, cleanup: AsyncExitStack) -> Session:
        """Open the thread in Codex, and return its session. Temporary files go on `cleanup`."""
        codex = self.child.codex
        settings = prepared.settings
        if settings.runs_commands:
            git_wrapper = await GitWrapper.open(settings.access, cleanup)
            settings = replace(settings, git_wrapper=git_wrapper)
            # zsh writes each here-document to a file, so it needs a writable folder.
            if login_shell().name == "zsh":
                thread_folder = await cleanup.enter_async_context(folder_for_a_thread())
                heredoc_folder = thread_folder / "zsh"
                heredoc_folder.mkdir()
                settings = replace(settings, heredoc_folder=heredoc_folder)

        watch = SecretWatch(settings.access, codex.masker, settings.git_wrapper)
        # Scan before loading: the instructions include AGENTS.md files, which may quote a secret.
        await watch.look()
        if settings.commands:
            settings.commands.relay.watch = watch
        prepared = replace(prepared, settings=replace(settings, watch=watch))
        session = await Session.load(self.child, self.load_call, prepared)

        if self.last:
            seen = await self.services.history.what_codex_saw(self.last.turn.id, self.inherited)
            session.last = LastTurn.stored(self.last, seen)
        if self.saved and session.thread.id == self.saved.id:
            await self._require_no_later_turn(self.saved.id)
        if self.saved and self.last:
            # Codex accepts new instructions for an existing thread, but shows them to the model
            # only after the next compaction. If they have changed, send them as a message.
            # `Session.begin` stores the digest of the instructions as each turn's mark.
            last_digest = await codex.mark(self.saved.id, self.last)
            if last_digest != settings.digest:
                text = f"{prompts.REPLACEMENT}\n\n{settings.instructions}"
                await codex.add_message(session.thread.id, "developer", text)
        return session

    async def _require_no_later_turn(self, thread_id: str) -> None:
        """Raise DISCUSSION_BUSY if another process has added a turn since `check`.

        Codex locks a thread only once it is loaded, and the new turn was prepared before that.
        """
        latest = await _last_turn(self.child.codex, ThreadRequest(thread_id))
        expected_id = self.last.turn.id if self.last else None
        if latest and latest.turn.id != expected_id:
            message = "Another process has just taken a turn in this discussion. Try again."
            raise DiscussionError("DISCUSSION_BUSY", message)


def draft_of(
    request: TurnRequest, handler: TurnHandler, settings: ThreadSettings, previous: Choice | None
) -> PreparedTurn:
    """Return the turn that a request asks for. Raise for a bad model, effort or attachment.

    `previous` is the model and effort that the thread has saved, or None if there are none to keep.
    """
    catalog = settings.catalog
    choice = request.choice
    default_model = None
    if not choice.model and not previous:
        default_model = handler.default_model(catalog.config)
    if default_model and not choice.effort:
        configured_effort = catalog.config.model_reasoning_effort
        selection = catalog.select_with_fallback(Choice(default_model, configured_effort))
    else:
        selection = catalog.select(Choice(choice.model or default_model, choice.effort), previous)
    prompt = checked_prompt(request, settings, selection)
    return PreparedTurn(prompt, selection, settings, request.title)


def existing_project(project: Path) -> Path:
    """Return the project folder's canonical path. Raise if the folder no longer exists."""
    if not project.is_dir():
        raise invalid(
            f"The project folder {str(project)!r} no longer exists. Restore it, or continue in "
            "another with forkFrom and cwd (`ask --fork-from`).",
        )
    return true_path(project.resolve())  # The folder may have moved, and left a symlink behind.


async def _last_turn(codex: Codex, wanted: ThreadRequest) -> StoredTurn | None:
    """Return the turn that a fork should end with, or else the thread's latest turn, if any."""
    if not wanted.thread_id:
        return None
    if wanted.last_turn_id:
        return await find_stored(codex, wanted.thread_id, wanted.last_turn_id)
    return await anext(codex.turns(wanted.thread_id, page_size=3), None)


async def _without_refused_turns(
    codex: Codex, thread_id: str, first_refused: StoredTurn
) -> tuple[LoadCall, StoredTurn | None]:
    """Return a call that forks the thread without its latest turns that failed on an image.

    Also return the last turn that the fork keeps, if there is one.
    """
    # Codex may store one turn as several parts. The fork must end before the first of them.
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


def _new_provider_warning(saved: Thread, provider: str) -> str:
    return (
        f"Codex's provider is now {provider!r}, not {saved.model_provider!r}. The discussion goes "
        "on there as a copy, under a new id. Use this result's discussionId from now on."
    )


def _requested_mode(wanted: ThreadRequest, saved: Thread | None) -> Mode | None:
    """Return how Codex should read the project, or None if the mode is still to be chosen."""
    mode = saved.mode if saved else wanted.mode
    if wanted.explore and mode is Mode.TEXT_ONLY:
        raise invalid(
            "The original discussion is text-only, so its fork cannot read files either. "
            "Leave `explore` out, or start a new discussion."
        )
    return Mode.TEXT_ONLY if wanted.explore is False else mode
