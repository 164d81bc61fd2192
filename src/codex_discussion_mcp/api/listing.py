"""The list of discussions, with what tells one row from another."""

from contextlib import suppress
from dataclasses import replace

from codex_discussion_mcp.api import requests, results
from codex_discussion_mcp.api.paging import CURSOR_ROOM, Budget
from codex_discussion_mcp.base.errors import DiscussionError
from codex_discussion_mcp.base.wire import one_line
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.conclusion import CONCLUSION, JUDGED, mark_for, title_for
from codex_discussion_mcp.discussion.registry import Registry
from codex_discussion_mcp.discussion.request import Services
from codex_discussion_mcp.discussion.session import BRANCH, TITLE_BYTES
from codex_discussion_mcp.history.listing import cursor_after, our_threads, snippet_in
from codex_discussion_mcp.review.round import ROUND, conclude


async def list_discussions(
    services: Services, registry: Registry, request: requests.ListDiscussions, page_bytes: int
) -> results.Listing:
    async def fetch(codex: Codex) -> results.Listing:
        limit, entries = request.limit, []
        threads = await our_threads(codex, request.cwd, request.query, limit + 1, request.cursor)
        for thread in threads[:limit]:
            live = registry.live_turn(thread.id)
            status = live.status if live else await services.history.status(codex, thread)
            entry = await described(services, codex, thread, results.Entry.of(thread, status))
            entries.append(replace(entry, snippet=await snippet_in(codex, thread, request.query)))
        budget = Budget(page_bytes)
        budget.spend(results.Listing(discussions=[], next_cursor=CURSOR_ROOM))
        entries = budget.take(entries) or entries[:1]
        cursor = cursor_after(threads[len(entries) - 1]) if len(entries) < len(threads) else None
        return results.Listing(discussions=entries, next_cursor=cursor)

    return await services.pool.query(fetch)


async def described(
    services: Services, codex: Codex, thread: Thread, entry: results.Entry
) -> results.Entry:
    """The entry with what the record knows of its discussion."""
    history = services.history
    branch, _ = await history.recorded_fact(thread.id, BRANCH)
    entry = replace(entry, branch=branch, conclusion_id=await conclusion_id(services, thread.id))
    review, status = await history.recorded_fact(thread.id, ROUND)
    if review and entry.status != "inProgress":
        outcome = conclude(review, is_completed=status == "completed")
        entry = replace(entry, verdict=outcome.verdict, findings=len(outcome.ledger.standing))
    subject_id, _ = await history.recorded_fact(thread.id, JUDGED)
    if subject_id:
        entry = replace(entry, concludes=subject_id)
        with suppress(DiscussionError):  # Release 0.3 could leave the subject out of the title.
            title = title_for(await codex.thread(subject_id))
            entry = replace(entry, title=one_line(title, TITLE_BYTES))
    return entry


async def conclusion_id(services: Services, discussion_id: str) -> str | None:
    """The id of the latest judge's discussion that came to a conclusion."""
    for thread_id, _ in await services.history.with_fact(mark_for(discussion_id)):
        conclusion, _ = await services.history.recorded_fact(thread_id, CONCLUSION)
        if conclusion:
            return thread_id
    return None
