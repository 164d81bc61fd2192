"""Finds our discussions among all of the user's Codex threads."""

from datetime import UTC, datetime
from pathlib import Path

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.supervisor.pool import Pool
from codex_discussion_mcp.wire import Json, brief

TITLE_BYTES = 120


async def our_threads(pool: Pool, cwd: Path | None) -> list[Thread]:
    """Newest first."""

    async def scan(codex: Codex) -> list[Thread]:
        return [thread async for thread in codex.threads(cwd) if thread.originator == COMMAND]

    return await pool.query(scan)


def describe(thread: Thread) -> Json:
    return {
        "discussionId": thread.id,
        "title": brief(thread.name or thread.preview, TITLE_BYTES),
        "cwd": str(thread.cwd),
        "model": thread.model,
        "effort": thread.reasoning_effort,
        "updatedAt": datetime.fromtimestamp(thread.updated_at, UTC).isoformat(),
    }
