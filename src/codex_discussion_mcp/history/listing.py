"""Finds our discussions among all of the user's Codex threads."""

import math
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.home import messages_in
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.git.layout import common_folder, root_of


async def our_threads(
    codex: Codex, cwd: Path | None, query: str, enough: int, after: str | None
) -> list[Thread]:
    """Newest first. A cursor names the last thread seen, so it holds while others are added."""
    newest = _time_in(after) if after else math.inf
    words, is_near = _folded(query).split(), _near(cwd)
    found: list[Thread] = []
    async for thread in codex.threads():
        if len(found) >= enough and thread.updated_at < newest:
            break
        if cursor_after(thread) == after:
            found.clear()  # Those were of the same second, and seen already.
        elif (
            thread.originator == COMMAND
            and thread.updated_at <= newest
            and is_near(thread.cwd)
            and (not words or await _has_all(codex, thread, words))
        ):
            found.append(thread)
    return found


def _near(cwd: Path | None) -> Callable[[Path], bool]:
    """Tells the folders of one repository, in any of its worktrees."""
    if not cwd:
        return lambda _: True
    root = root_of(cwd) or cwd
    shared = common_folder(root)
    return cache(lambda f: f.is_relative_to(root) or common_folder(root_of(f) or f) == shared)


async def _has_all(codex: Codex, thread: Thread, words: list[str]) -> bool:
    """Reads no further than it must."""

    def completes(text: str) -> bool:
        folded = _folded(text)
        missing[:] = [word for word in missing if word not in folded]
        return not missing

    missing = list(words)
    if completes(f"{thread.name or ''} {thread.preview}"):
        return True
    try:
        return any(map(completes, messages_in(thread.path)))
    except OSError:  # Codex has compressed it.
        return any(map(completes, await codex.messages(thread.id)))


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
