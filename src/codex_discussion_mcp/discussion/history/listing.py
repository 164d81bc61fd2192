"""Finds our discussions among all of the user's Codex threads."""

import asyncio
import itertools
import math
import re
import unicodedata
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from functools import cache
from pathlib import Path

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.config import leaves
from codex_discussion_mcp.codex.rollout import messages_in
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.git.layout import common_folder, root_of
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import true_path
from codex_discussion_mcp.util.values import find_object
from codex_discussion_mcp.util.wire import one_line

SNIPPET_BYTES = 200
_PROSE_KEYS = ("point", "reason", "settleBy", "recommendation", "summary", "title", "body")
LEAD_CHARACTERS = 30
READ_AHEAD = 150  # More than a page of Codex's list.


async def our_threads(
    codex: Codex,
    cwd: Path | None,
    query: str,
    enough: int,
    after: str | None,
    is_wanted: Callable[[Thread], Awaitable[bool]] | None = None,
) -> list[Thread]:
    """Our discussions that are near `cwd`, match `query` and pass `is_wanted`.

    Newest first. A cursor names the last thread seen, so it holds while others are added.
    """
    newest = _time_in(after) if after else math.inf
    is_near = same_repository_as(cwd)
    ours = (
        thread
        async for thread in codex.threads()
        if thread.originator == COMMAND and thread.updated_at <= newest and is_near(thread.cwd)
    )
    found: list[Thread] = []
    async with aclosing(_judged(codex, ours, _folded(query).split())) as judged:
        async for thread, matches in judged:
            if len(found) >= enough and thread.updated_at < newest:
                break
            if cursor_after(thread) == after:
                found.clear()  # Those were of the same second, and seen already.
            elif matches and (not is_wanted or await is_wanted(thread)):
                found.append(thread)
    return found


async def _judged(
    codex: Codex, threads: AsyncIterator[Thread], words: list[str]
) -> AsyncGenerator[tuple[Thread, bool], None]:
    """Each, with whether it has all the words. Files are read while Codex lists the next ones."""

    async def oldest() -> tuple[Thread, bool]:
        thread, reading = pending.popleft()
        try:
            found = reading.result() if reading.done() else await asyncio.wrap_future(reading)
            return thread, found
        except OSError:  # Codex has compressed the file.
            return thread, _has_all(thread, await codex.messages(thread.id), words)

    pending: deque[tuple[Thread, Future[bool]]] = deque()
    reader = ThreadPoolExecutor(1)
    try:
        async for thread in threads:
            pending.append(
                (thread, reader.submit(_has_all, thread, messages_in(thread.path), words))
            )
            while len(pending) > (READ_AHEAD if words else 0):
                yield await oldest()
        while pending:
            yield await oldest()
    finally:
        reader.shutdown(wait=False, cancel_futures=True)


def same_repository_as(cwd: Path | None) -> Callable[[Path], bool]:
    """A test for the folders of one repository, in any of its worktrees. None passes all."""
    if not cwd:
        return lambda _: True
    root = root_of(cwd) or cwd
    shared = common_folder(root)

    @cache
    def is_near(stored: Path) -> bool:
        folder = true_path(stored)
        return folder.is_relative_to(root) or common_folder(root_of(folder) or folder) == shared

    return is_near


def _has_all(thread: Thread, messages: Iterable[str], words: list[str]) -> bool:
    """Whether the title and messages have all the words. Reads no further than it must."""
    for text in itertools.chain([thread.name or "", thread.preview], messages):
        folded = _folded(text) if words else ""
        words = [word for word in words if word not in folded]
        if not words:
            return True
    return False


async def snippet_in(codex: Codex, thread: Thread, query: str) -> str | None:
    """Some words around a match, from the message that has the most of the query."""
    words = _folded(query).split()
    if not words:
        return None
    try:
        messages = await asyncio.to_thread(lambda: list(messages_in(thread.path)))
    except OSError:
        messages = list(await codex.messages(thread.id))
    return await asyncio.to_thread(_snippet, [*map(_prose_in, messages), thread.name or ""], words)


def _prose_in(message: str) -> str:
    """A judge and a reviewer answer in JSON."""
    if not message.lstrip().startswith(("{", "```")):
        return message
    found = find_object(message, "recommendation") or find_object(message, "findings")
    texts = [value for key, value in leaves(found or {}) if key.rpartition(".")[2] in _PROSE_KEYS]
    return " ".join(text for text in texts if isinstance(text, str)) or message


def _snippet(texts: list[str], words: list[str]) -> str:
    best = max(texts, key=lambda text: sum(map(_folded(text).__contains__, words)))
    text = " ".join(unicodedata.normalize("NFKC", best).split())
    folded = text.lower()  # Unlike casefold, it keeps the places.
    place = min((folded.find(word) for word in words if word in folded), default=0)
    start = max(place - LEAD_CHARACTERS, 0)
    return "…" * bool(start) + one_line(text[start : start + SNIPPET_BYTES + 1], SNIPPET_BYTES)


def cursor_after(thread: Thread) -> str:
    return f"{thread.updated_at}.{thread.id}"


def _time_in(cursor: str) -> int:
    match = re.fullmatch(r"([0-9]+)\.[0-9a-f-]{36}", cursor)
    if match:
        return int(match[1])
    raise DiscussionError(
        "INVALID_CURSOR", "This is no nextCursor of discussions_list. List again without it."
    )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
