"""Lists and searches this server's discussions among all of the user's Codex threads.

Codex cannot filter its list by client, so the filtering is done here. A search reads Codex's files
directly, because asking Codex for every thread's messages is too slow.
"""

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
from codex_discussion_mcp.discussion.turn.conclusion import Conclusion
from codex_discussion_mcp.git.layout import common_folder, root_of
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import true_path
from codex_discussion_mcp.util.values import find_object
from codex_discussion_mcp.util.wire import one_line

SNIPPET_BYTES = 200
# The keys whose values are prose, in the JSON answer of a judge or a reviewer.
_PROSE_KEYS = ("reason", "summary", "title", "body")
LEAD_CHARACTERS = 30  # How much of the text before a match a snippet shows.
READ_AHEAD = 150  # How many threads may be queued for searching. More than a page of Codex's list.


async def our_threads(
    codex: Codex,
    cwd: Path | None,
    query: str,
    enough: int,
    after: str | None,
    is_wanted: Callable[[Thread], Awaitable[bool]] | None = None,
) -> list[Thread]:
    """Return the discussions in `cwd`'s repository that match `query` and pass `is_wanted`.

    The newest come first, and the search stops once it has at least `enough`. `after` is a cursor
    from `cursor_after`. It names the last thread seen, so it stays valid while threads are added.
    """
    cursor_time = _time_in(after) if after else math.inf
    is_in_repository = same_repository_as(cwd)

    def is_candidate(thread: Thread) -> bool:
        if thread.originator != COMMAND or thread.updated_at > cursor_time:
            return False
        return is_in_repository(thread.cwd)

    candidates = (thread async for thread in codex.threads() if is_candidate(thread))
    words = _folded(query).split()
    threads: list[Thread] = []
    async with aclosing(_search(codex, candidates, words)) as results:
        async for thread, matches in results:
            if len(threads) >= enough and thread.updated_at < cursor_time:
                break
            if cursor_after(thread) == after:
                # Times are in whole seconds. The threads collected so far share the cursor's
                # second and come before it, so an earlier page has shown them.
                threads.clear()
            elif matches and (not is_wanted or await is_wanted(thread)):
                threads.append(thread)
    return threads


async def _search(
    codex: Codex, threads: AsyncIterator[Thread], words: list[str]
) -> AsyncGenerator[tuple[Thread, bool], None]:
    """Yield each thread in order, with whether it contains all the words.

    A worker searches the threads' files while Codex lists the next page of threads.
    """
    pending: deque[tuple[Thread, Future[bool]]] = deque()

    async def next_result() -> tuple[Thread, bool]:
        thread, search = pending.popleft()
        try:
            if search.done():
                return thread, search.result()
            return thread, await asyncio.wrap_future(search)
        except OSError:  # The file cannot be read, as when Codex has compressed it.
            messages = await codex.messages(thread.id)
            return thread, _has_all_words(thread, messages, words)

    max_pending = READ_AHEAD if words else 0
    worker = ThreadPoolExecutor(1)
    try:
        async for thread in threads:
            # `messages_in` is a generator, so the worker is the one that reads the file.
            search = worker.submit(_has_all_words, thread, messages_in(thread.path), words)
            pending.append((thread, search))
            while len(pending) > max_pending:
                yield await next_result()
        while pending:
            yield await next_result()
    finally:
        worker.shutdown(wait=False, cancel_futures=True)


def same_repository_as(cwd: Path | None) -> Callable[[Path], bool]:
    """Return a function that tells whether a folder is in any worktree of `cwd`'s repository.

    If `cwd` is None, the function accepts every folder.
    """
    if not cwd:
        return lambda _: True
    root = root_of(cwd) or cwd
    git_folder = common_folder(root)

    @cache
    def is_in_repository(path: Path) -> bool:
        folder = true_path(path)
        if folder.is_relative_to(root):
            return True
        other_root = root_of(folder) or folder
        return common_folder(other_root) == git_folder

    return is_in_repository


def _has_all_words(thread: Thread, messages: Iterable[str], words: list[str]) -> bool:
    """Return whether each word is in the title or a message. Stop reading once all are found."""
    for text in itertools.chain([thread.name or "", thread.preview], messages):
        folded = _folded(text) if words else ""
        words = [word for word in words if word not in folded]
        if not words:
            return True
    return False


async def snippet_in(codex: Codex, thread: Thread, query: str) -> str | None:
    """Return an excerpt around a match, from the message with the most words of the query."""
    words = _folded(query).split()
    if not words:
        return None
    try:
        messages = await asyncio.to_thread(lambda: list(messages_in(thread.path)))
    except OSError:
        messages = list(await codex.messages(thread.id))
    texts = [_prose_in(message) for message in messages]
    texts.append(thread.name or "")
    return await asyncio.to_thread(_snippet, texts, words)


def _prose_in(message: str) -> str:
    """Return the prose in a judge's or a reviewer's JSON answer, or any other message as it is."""
    if not message.lstrip().startswith(("{", "```")):
        return message
    conclusion = Conclusion.in_answer(message)
    if conclusion:
        return conclusion.as_text()
    answer = find_object(message, "findings")
    texts = []
    for dotted_key, value in leaves(answer or {}):
        key = dotted_key.rpartition(".")[2]
        if key in _PROSE_KEYS and isinstance(value, str):
            texts.append(value)
    return " ".join(texts) or message


def _snippet(texts: list[str], words: list[str]) -> str | None:
    def count_matches(text: str) -> int:
        folded = _folded(text)
        return len([word for word in words if word in folded])

    best = max(texts, key=count_matches)
    if not count_matches(best):  # The words are only in what a judge was given to read.
        return None
    text = " ".join(unicodedata.normalize("NFKC", best).split())
    lowered = text.lower()  # `casefold` would shift the offsets, as it turns "ß" into "ss".
    offsets = [lowered.find(word) for word in words if word in lowered]
    first_match = min(offsets, default=0)
    start = max(first_match - LEAD_CHARACTERS, 0)
    snippet = one_line(text[start : start + SNIPPET_BYTES + 1], SNIPPET_BYTES)
    return f"…{snippet}" if start else snippet


def cursor_after(thread: Thread) -> str:
    """Return the cursor with which a listing continues after this thread."""
    return f"{thread.updated_at}.{thread.id}"


def _time_in(cursor: str) -> int:
    """Return the Unix time in a cursor, which has the form "<time>.<thread id>"."""
    match = re.fullmatch(r"([0-9]+)\.[0-9a-f-]{36}", cursor)
    if match:
        return int(match[1])
    raise DiscussionError(
        "INVALID_CURSOR",
        "The cursor is not a nextCursor from discussions_list. List again without it.",
    )


def _folded(text: str) -> str:
    """Return the text in a form for comparing, without differences of case or Unicode form."""
    return unicodedata.normalize("NFKC", text).casefold()
