"""Lists of discussions and of models, and a discussion as a whole."""

import re
import sys
from datetime import UTC, datetime
from pathlib import Path

from codex_discussion_mcp.api import requests, results
from codex_discussion_mcp.api.budget import CURSOR_ROOM, Budget
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.conclusion.turn import is_a_conclusion
from codex_discussion_mcp.discussion.registry import Registry
from codex_discussion_mcp.discussion.services import Services
from codex_discussion_mcp.errors import DiscussionError, invalid
from codex_discussion_mcp.history.listing import cursor_after, our_threads
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.supervisor.pool import Pool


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


async def list_models(
    services: Services, project: Path | None, request: requests.ListModels
) -> results.Models:
    catalog = await services.pool.query(lambda codex: services.checker.catalog(codex, project))
    models = catalog.models(include_hidden=request.include_hidden)
    return results.Models(
        models=[results.ModelResult.model_validate(model) for model in models],
        retrieved_at=datetime.now(UTC).isoformat(timespec="seconds"),
        access_verified=False,
    )


async def full_id(pool: Pool, typed: str, settings: Settings) -> str:
    """A discussion's id, from `last` (the project's newest) or from its last 8 characters."""
    short = typed.strip().lower()

    async def find(codex: Codex) -> list[str]:
        if short == "last":
            threads = await our_threads(codex, settings.project(), "", 50, None)
            return [thread.id for thread in threads if not is_a_conclusion(thread)][:1]
        threads = await our_threads(codex, None, "", sys.maxsize, None)
        return [thread.id for thread in threads if thread.id.endswith(short)]

    if not re.fullmatch(r"last|[0-9a-f]{8}", short):
        return typed
    found = await pool.query(find)
    if len(found) > 1:
        raise invalid(f"Several ids end in {short}: {', '.join(found[:5])}. Give a whole one.")
    if not found:
        what = "in this project" if short == "last" else f"whose id ends in {short}"
        raise DiscussionError("DISCUSSION_NOT_FOUND", f"There is no discussion {what}.")
    return found[0]
