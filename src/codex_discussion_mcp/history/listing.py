"""Finds our discussions among all of the user's Codex threads."""

import math
import re
import unicodedata
from pathlib import Path

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.supervisor.pool import Pool


async def our_threads(
    pool: Pool,
    cwd: Path | None,
    query: str = "",
    enough: float = math.inf,
    after: str | None = None,
) -> list[Thread]:
    """Newest first. A cursor names the last thread seen, so it holds while others are added."""
    newest = _time_in(after) if after else math.inf
    words = _folded(query).split()

    async def scan(codex: Codex) -> list[Thread]:
        found: list[Thread] = []
        async for thread in codex.threads(cwd):
            if len(found) >= enough and thread.updated_at < newest:
                break
            if cursor_after(thread) == after:
                found.clear()  # Those were of the same second, and seen already.
            elif thread.originator == COMMAND and thread.updated_at <= newest:
                text = _folded(f"{thread.name or ''} {thread.preview}") if words else ""
                if all(word in text for word in words):
                    found.append(thread)
        return found

    return await pool.query(scan)


def cursor_after(thread: Thread) -> str:
    return f"{thread.updated_at}.{thread.id}"


def _time_in(cursor: str) -> int:
    if match := re.fullmatch(r"([0-9]+)\.[0-9a-f-]{36}", cursor):
        return int(match[1])
    raise DiscussionError(
        "INVALID_CURSOR", "This is no nextCursor of discussions_list. List again without it."
    )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
