"""The list of discussions, with what tells one row from another."""

from contextlib import suppress
from dataclasses import replace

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
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import one_line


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
