"""The ways to load a discussion and begin its turn: new, forked, as a review, or resumed."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.codex.requests import Origin, Prompt, ReviewTarget
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.history import find_stored
from codex_discussion_mcp.discussion.images import with_checked_images
from codex_discussion_mcp.discussion.live import LiveDiscussion
from codex_discussion_mcp.discussion.loader import Loader, Setup
from codex_discussion_mcp.discussion.review import checked_target
from codex_discussion_mcp.discussion.selection import Choice, Selection
from codex_discussion_mcp.discussion.turn import Turn
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.supervisor.pool import Pool


@dataclass(frozen=True)
class Opening:
    """Checked in full, while no thread is loaded yet."""

    origin: Origin
    setup: Setup
    selection: Selection
    begin: Callable[[LiveDiscussion], Awaitable[Turn]]
    title: str | None = None  # Where Codex's own, the first message, would mislead.


@dataclass(frozen=True)
class Fork:
    """`cwd` and `explore` are what the caller asked for, if anything."""

    source_id: str
    turn_id: str | None
    cwd: Path | None
    explore: bool | None


class Openings:
    def __init__(self, pool: Pool, loader: Loader) -> None:
        self._query = pool.query
        self._prepare = loader.prepare

    async def new(self, prompt: Prompt, choice: Choice, project: Path, text_only: bool) -> Opening:
        setup = await self._prepare(project, text_only=text_only)
        return _asking(prompt, Origin.new(), setup, setup.catalog.select(choice))

    async def resumed(self, prompt: Prompt, choice: Choice, thread_id: str) -> Opening:
        thread = await self._query(lambda codex: codex.thread(thread_id))
        setup = await self._prepare(thread.cwd, text_only=thread.is_text_only)
        selection = setup.catalog.select(choice, Choice.saved_in(thread))
        return _asking(prompt, Origin.resumed(thread_id), setup, selection)

    async def forked(self, prompt: Prompt, choice: Choice, fork: Fork) -> Opening:
        source = await self._query(lambda codex: codex.thread(fork.source_id))
        _require_same_reach(fork, source)
        last_id = None
        if fork.turn_id:
            last = await self._query(lambda codex: find_stored(codex, source.id, fork.turn_id))
            last_id = last.part_ids[-1]
        text_only = source.is_text_only or fork.explore is False
        setup = await self._prepare(source.cwd, text_only=text_only)
        selection = setup.catalog.select(choice, Choice.saved_in(source))
        return _asking(prompt, Origin.forked(source.id, last_id), setup, selection, prompt.text)

    async def review(self, target: ReviewTarget, choice: Choice, project: Path) -> Opening:
        setup = await self._prepare(project)
        selection = setup.catalog.select(choice)
        checked = await self._query(lambda codex: checked_target(codex, project, target))
        return Opening(
            Origin.new(),
            setup,
            selection,
            lambda live: live.review(checked, selection),
            checked.title,
        )


def _asking(
    prompt: Prompt, origin: Origin, setup: Setup, selection: Selection, title: str | None = None
) -> Opening:
    checked = with_checked_images(prompt, setup)
    return Opening(origin, setup, selection, lambda live: live.ask(checked, selection), title)


def _require_same_reach(fork: Fork, source: Thread) -> None:
    if fork.cwd not in (None, source.cwd):
        message = f"A fork keeps its source's folder, {str(source.cwd)!r}. Leave cwd out."
        raise DiscussionError("INVALID_ARGUMENT", message)
    if fork.explore and source.is_text_only:
        message = "A fork of a text-only discussion stays text-only. Leave explore out."
        raise DiscussionError("INVALID_ARGUMENT", message)
