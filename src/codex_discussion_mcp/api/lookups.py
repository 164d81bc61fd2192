"""Lists of discussions and of models, and a discussion as a whole."""

from datetime import UTC, datetime
from pathlib import Path

from codex_discussion_mcp.api import requests, results
from codex_discussion_mcp.api.budget import CURSOR_ROOM, Budget
from codex_discussion_mcp.api.paging import chunk_of
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.discussion.registry import Registry
from codex_discussion_mcp.discussion.services import Services
from codex_discussion_mcp.history.listing import cursor_after, our_threads
from codex_discussion_mcp.supervisor.pool import Pool
from codex_discussion_mcp.turn.selection import Catalog


async def list_discussions(
    services: Services, registry: Registry, request: requests.ListDiscussions, page_bytes: int
) -> results.Listing:
    async def fetch(codex: Codex) -> results.Listing:
        limit, entries = request.limit, []
        threads = await our_threads(codex, request.cwd, request.query, limit + 1, request.cursor)
        for thread in threads[:limit]:
            live = registry.live_turn(thread.id)
            status = live.status if live else await services.history.status(codex, thread)
            entries.append(results.Entry.of(thread, status))
        budget = Budget(page_bytes)
        budget.spend(results.Listing(discussions=[], next_cursor=CURSOR_ROOM))
        entries = budget.take(entries) or entries[:1]
        cursor = cursor_after(threads[len(entries) - 1]) if len(entries) < len(threads) else None
        return results.Listing(discussions=entries, next_cursor=cursor)

    return await services.pool.query(fetch)


async def list_models(pool: Pool, project: Path, request: requests.ListModels) -> results.Models:
    async def fetch(codex: Codex) -> Catalog:
        config = await codex.config(project)
        return Catalog(await codex.models(), config)

    models = (await pool.query(fetch)).models(include_hidden=request.include_hidden)
    return results.Models(
        models=[results.Model.model_validate(model) for model in models],
        retrieved_at=datetime.now(UTC).isoformat(timespec="seconds"),
        access_verified=False,
    )


async def whole_discussion(services: Services, discussion_id: str) -> results.Whole:
    async def fetch(codex: Codex) -> results.Whole:
        thread = await codex.thread(discussion_id)
        pages = [
            results.Page.of(
                turn,
                messages=[chunk_of(turn, m, m.text) for m in turn.transcript.messages],
                next_cursor=None,
            )
            async for turn in services.history.oldest_first(codex, thread)
        ]
        status = pages[-1].status if pages else None
        return results.Whole(about=results.Entry.of(thread, status), turns=pages)

    return await services.pool.query(fetch)
