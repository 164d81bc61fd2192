"""Loads a thread into a child: a new one, a fork, or one that is resumed."""

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.requests import Origin
from codex_discussion_mcp.codex.values import Mode, Thread
from codex_discussion_mcp.discussion.orders import Order, Source
from codex_discussion_mcp.discussion.plan import Plan, make_plan
from codex_discussion_mcp.discussion.session import Session
from codex_discussion_mcp.discussion.setup import Inspector
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.history.store import find_stored
from codex_discussion_mcp.supervisor.child import Child


async def open_session(
    child: Child, inspector: Inspector, source: Source, order: Order
) -> tuple[Session, Plan]:
    codex = child.codex
    saved = await codex.thread(source.thread_id) if source.thread_id else None
    project = saved.cwd if saved else source.cwd
    assert project, "a new discussion names its project"
    if source.cwd not in (None, project):
        raise invalid(f"A fork keeps its source's folder, {str(project)!r}. Leave cwd out.")
    origin = await _origin(codex, source)
    setup = await inspector.inspect(codex, project, _mode(source, saved))
    plan = await make_plan(codex, order, setup, saved)
    thread = await codex.load_thread(
        origin, project, setup.isolation(), plan.selection.model, plan.selection.effort
    )
    # Where Codex's own title, the first message, would mislead.
    title = plan.review.title if plan.review else order.prompt.text if source.is_fork else None
    return Session(child, thread, setup, title), plan


async def _origin(codex: Codex, source: Source) -> Origin:
    if not source.thread_id:
        return Origin.new()
    if not source.is_fork:
        return Origin.resumed(source.thread_id)
    if not source.last_turn_id:
        return Origin.forked(source.thread_id, None)
    last = await find_stored(codex, source.thread_id, source.last_turn_id)
    return Origin.forked(source.thread_id, last.part_ids[-1])


def _mode(source: Source, saved: Thread | None) -> Mode:
    mode = saved.mode if saved else Mode.COMMANDS
    if source.explore and mode is Mode.TEXT_ONLY:
        raise invalid("A fork of a text-only discussion stays text-only. Leave explore out.")
    return Mode.TEXT_ONLY if source.explore is False else mode
