"""Loads a thread into a child: a new one, a fork, or one that is resumed."""

import os
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp import prompts
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.requests import Origin, ThreadOverrides
from codex_discussion_mcp.codex.values import Mode, StoredTurn, Thread
from codex_discussion_mcp.discussion.plan import Plan, make_plan
from codex_discussion_mcp.discussion.request import Source, TurnRequest
from codex_discussion_mcp.discussion.services import Services
from codex_discussion_mcp.discussion.session import Session
from codex_discussion_mcp.discussion.workshop import Workshop
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.history.store import find_stored
from codex_discussion_mcp.review.target import WORKING_TREE
from codex_discussion_mcp.supervisor.child import Child
from codex_discussion_mcp.turn.selection import Choice

_INCOMPLETE = (
    "Codex's store lacks all or the end of the previous turn, so the model may not know it. "
    "A crash or a full disk does that."
)


async def open_session(
    child: Child, services: Services, source: Source, order: TurnRequest, cleanup: AsyncExitStack
) -> tuple[Session, Plan]:
    """A scratch copy is left to `cleanup`."""
    codex, checker, history = child.codex, services.checker, services.history
    saved = await codex.thread(source.thread_id) if source.thread_id else None
    project = source.cwd or (saved.cwd if saved else None)
    assert project, "a new discussion names its project"
    last = await _last_turn(codex, source)
    setup = await checker.inspect(
        codex, existing_project(project), _mode(source, saved), order.scratch
    )
    overrides = await codex.overrides(saved.id) if saved else source.overrides
    setup = replace(setup, overrides=overrides or ThreadOverrides())
    warnings = list(setup.warnings)
    previous = Choice.saved_in(saved) if saved else None
    title = order.title or (order.prompt.text if source.is_fork else None)  # Or its source's.
    if saved and saved.model_provider not in (None, setup.config.provider):
        # Codex resumes a thread only on the provider that it began on.
        source, title = replace(source, is_fork=True), title or saved.name or saved.preview
        warnings.append(_new_provider(saved, setup.config.provider))
        previous = previous if saved.model == setup.config.model else None
    if saved and not source.last_turn_id and history.is_behind(saved.id, last):
        warnings.append(_INCOMPLETE)

    last_round = await history.last_round(codex, saved) if saved and order.review else None
    plan = await make_plan(order, setup, previous, last_round)
    if plan.brief and not saved:
        title = title or plan.brief.target.title
    plan = replace(plan, title=title, warnings=[*plan.warnings, *warnings])
    workshop = None
    if order.scratch:
        workshop = await Workshop.open(
            setup, plan.brief.change.new if plan.brief else WORKING_TREE, cleanup
        )
        plan = replace(plan, prompt=workshop.announce(plan.prompt))

    isolation = await setup.isolation(codex, workshop.sandbox(codex) if workshop else None)
    thread = await codex.load_thread(
        _origin(source, last),
        setup.access.project,
        isolation,
        plan.selection.model,
        plan.selection.effort,
    )
    # Codex takes new instructions, but sends them only after the next compaction.
    if saved and last and await codex.mark(saved.id, last) != setup.mark:
        await codex.instruct(thread.id, f"{prompts.REPLACEMENT}\n\n{setup.instructions}")
    return Session(child, thread, setup, workshop), plan


def existing_project(project: Path) -> Path:
    if not project.is_dir():
        raise invalid(
            f"The project folder {str(project)!r} no longer exists. Restore it, or continue in "
            "another with discussion_start's forkFrom and cwd.",
        )
    return Path(os.path.realpath(project))  # It may have moved, and left a link behind.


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
    mode = saved.mode if saved else None
    if source.explore and mode is Mode.TEXT_ONLY:
        raise invalid("A fork of a text-only discussion stays text-only. Leave explore out.")
    return Mode.TEXT_ONLY if source.explore is False else mode
