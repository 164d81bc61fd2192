"""The list of discussions, with what tells one row from another."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from codex_discussion_mcp.api import requests, results
from codex_discussion_mcp.api.paging import CURSOR_ROOM, Budget
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.history.listing import cursor_after, our_threads, snippet_in
from codex_discussion_mcp.discussion.judge import title_for
from codex_discussion_mcp.discussion.registry import Registry
from codex_discussion_mcp.discussion.request import Services
from codex_discussion_mcp.discussion.session import TITLE_BYTES
from codex_discussion_mcp.review.round import decide_outcome
from codex_discussion_mcp.review.rows import ReviewRow
from codex_discussion_mcp.review.target import OWN_WORK_TITLE
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import one_line

_AMONG_HOOKS = ".hooks"  # Ends a cursor that has passed all discussions.


async def list_discussions(
    services: Services, registry: Registry, request: requests.ListDiscussions, page_bytes: int
) -> results.Listing:
    async def fetch(codex: Codex) -> results.Listing:
        threads = await _threads_in_order(codex, request)
        entries = []
        for thread in threads[: request.limit]:
            live = registry.live_turn(thread.id)
            status = live.status if live else await services.history.status(codex, thread)
            entry = await described(services, codex, thread, results.Entry.of(thread, status))
            entries.append(replace(entry, snippet=await snippet_in(codex, thread, request.query)))
        budget = Budget(page_bytes)
        budget.spend(results.Listing(discussions=[], next_cursor=CURSOR_ROOM))
        entries = budget.take(entries) or entries[:1]
        cursor = None
        if len(entries) < len(threads):
            last = threads[len(entries) - 1]
            is_among_hooks = not request.query.strip() and await is_hooks_review(codex, last)
            cursor = cursor_after(last) + (_AMONG_HOOKS if is_among_hooks else "")
        return results.Listing(discussions=entries, next_cursor=cursor)

    return await services.pool.query(fetch)


async def _threads_in_order(codex: Codex, request: requests.ListDiscussions) -> list[Thread]:
    """More threads than a page holds, if there are so many.

    A day has dozens of reviews by the hooks, so without a query those come after all others.
    """

    async def is_discussion(thread: Thread) -> bool:
        return not await is_hooks_review(codex, thread)

    cwd, enough, cursor = request.cwd, request.limit + 1, request.cursor
    if request.query.strip():
        return await our_threads(codex, cwd, request.query, enough, cursor)
    threads = []
    if cursor and cursor.endswith(_AMONG_HOOKS):
        cursor = cursor.removesuffix(_AMONG_HOOKS)
    else:
        threads = await our_threads(codex, cwd, "", enough, cursor, is_discussion)
        cursor = None
    if len(threads) < enough:
        is_review = partial(is_hooks_review, codex)
        threads += await our_threads(codex, cwd, "", enough - len(threads), cursor, is_review)
    return threads


async def is_hooks_review(codex: Codex, thread: Thread) -> bool:
    """Only a hook's thread is shared. Asking Codex for that takes a request, so titles go first."""
    title = thread.name or thread.preview
    if title.startswith(OWN_WORK_TITLE):
        return True
    return title.startswith("Review") and (await codex.overrides(thread.id)).is_shared


async def described(
    services: Services, codex: Codex, thread: Thread, entry: results.Entry
) -> results.Entry:
    """The entry with what the store knows of its discussion."""
    overview = await services.history.overview(ReviewRow, thread.id)
    entry = replace(entry, branch=overview.branch, concludes=overview.judged_id)
    judge = await services.history.latest_judge(thread.id)
    if judge:
        entry = replace(entry, conclusion_id=judge.thread_id, conclusion_outdated=judge.is_outdated)
    if overview.latest and entry.status != "inProgress":
        outcome = decide_outcome(overview.latest.round, is_completed=overview.is_completed)
        entry = replace(entry, verdict=outcome.verdict, findings=len(outcome.ledger.standing))
    if overview.judged_id:  # A judge is listed under the present title of what it judged.
        with suppress(DiscussionError):
            title = title_for(await codex.thread(overview.judged_id))
            entry = replace(entry, title=one_line(title, TITLE_BYTES))
    return entry
