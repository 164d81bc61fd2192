"""Lists discussions a page at a time, each with its status, branch, verdict and conclusion."""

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

# The reviews that hooks started are listed last. This suffix marks a cursor that has reached them.
_HOOK_REVIEWS_SUFFIX = ".hooks"


async def list_discussions(
    services: Services, registry: Registry, request: requests.ListDiscussions, page_bytes: int
) -> results.Listing:
    """Return one page of the matching discussions, with a cursor if there are more."""

    async def fetch(codex: Codex) -> results.Listing:
        threads = await _threads_in_order(codex, request)
        entries = []
        for thread in threads[: request.limit]:
            live = registry.live_turn(thread.id)
            status = live.status if live else await services.history.status(codex, thread)
            entry = results.Entry.of(thread, status)
            entry = await with_stored_details(services, codex, thread, entry)
            snippet = await snippet_in(codex, thread, request.query)
            entries.append(replace(entry, snippet=snippet))

        budget = Budget(page_bytes)
        budget.spend(results.Listing(discussions=[], next_cursor=CURSOR_ROOM))
        # Keep the first entry even if it is too large, or the cursor would never advance.
        entries = budget.take(entries) or entries[:1]

        cursor = None
        if len(entries) < len(threads):
            last = threads[len(entries) - 1]
            cursor = cursor_after(last)
            if not request.query.strip() and await is_hook_review(codex, last):
                cursor += _HOOK_REVIEWS_SUFFIX
        return results.Listing(discussions=entries, next_cursor=cursor)

    return await services.pool.query(fetch)


async def _threads_in_order(codex: Codex, request: requests.ListDiscussions) -> list[Thread]:
    """Return the threads for one page, newest first, and at least one more if there is one.

    The hooks can start dozens of reviews a day, which would push the user's discussions off the
    list. Unless there is a query, those reviews therefore come after all other threads.
    """

    async def is_discussion(thread: Thread) -> bool:
        return not await is_hook_review(codex, thread)

    cwd = request.cwd
    cursor = request.cursor
    enough = request.limit + 1  # The extra thread shows that there is a next page.
    if request.query.strip():
        return await our_threads(codex, cwd, request.query, enough, cursor)
    threads = []
    if cursor and cursor.endswith(_HOOK_REVIEWS_SUFFIX):
        cursor = cursor.removesuffix(_HOOK_REVIEWS_SUFFIX)
    else:
        threads = await our_threads(codex, cwd, "", enough, cursor, is_discussion)
        cursor = None  # The hooks' reviews start from their newest.
    if len(threads) < enough:
        is_review = partial(is_hook_review, codex)
        threads += await our_threads(codex, cwd, "", enough - len(threads), cursor, is_review)
    return threads


async def is_hook_review(codex: Codex, thread: Thread) -> bool:
    """Return whether the thread is a review that a hook started.

    Only the hooks set `is_shared` on a thread. Reading that setting costs a request to Codex, so
    the title is checked first.
    """
    title = thread.name or thread.preview
    if title.startswith(OWN_WORK_TITLE):
        return True
    if not title.startswith("Review"):
        return False
    overrides = await codex.overrides(thread.id)
    return overrides.is_shared


async def with_stored_details(
    services: Services, codex: Codex, thread: Thread, entry: results.Entry
) -> results.Entry:
    """Return the entry with its branch, conclusion and review verdict, from the server's store."""
    overview = await services.history.overview(ReviewRow, thread.id)
    entry = replace(entry, branch=overview.branch, concludes=overview.judged_id)
    judge = await services.history.latest_judge(thread.id)
    if judge:
        entry = replace(entry, conclusion_id=judge.thread_id, conclusion_outdated=judge.is_outdated)
    if overview.latest and entry.status != "inProgress":
        outcome = decide_outcome(overview.latest.round, is_completed=overview.is_completed)
        entry = replace(entry, verdict=outcome.verdict, findings=len(outcome.ledger.standing))
    if overview.judged_id:
        # A judge's thread is listed under the current title of the discussion that it judged.
        with suppress(DiscussionError):
            title = title_for(await codex.thread(overview.judged_id))
            entry = replace(entry, title=one_line(title, TITLE_BYTES))
    return entry
