"""Finds the discussion that a caller means by a part of its id, or by `last`."""

import re
import sys
from pathlib import Path

from codex_discussion_mcp.api.listing import is_hooks_review
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.history.listing import our_threads
from codex_discussion_mcp.discussion.request import Services
from codex_discussion_mcp.util.errors import DiscussionError, invalid

MAX_RUNNING = 10  # How many of the newest discussions are checked for a running turn.
_PART_OF_AN_ID = re.compile(r"[0-9a-f-]{1,35}")
_HOW_TO_LIST = "Find it with discussions_list or the command `show`."


async def full_id(services: Services, typed: str) -> str:
    """The id that has this unique start or end. Any other text comes back unchanged."""
    part = typed.strip().lower()
    if not _PART_OF_AN_ID.fullmatch(part):
        return typed
    threads = await services.pool.query(
        lambda codex: our_threads(codex, None, "", sys.maxsize, None)
    )
    found = [each.id for each in threads if each.id.endswith(part) or each.id.startswith(part)]
    if len(found) > 1:
        raise invalid(f"Several ids fit {part}: {', '.join(found[:5])}. Give more of it.")
    if not found:
        message = f"There is no discussion whose id fits {part}. {_HOW_TO_LIST}"
        raise DiscussionError("DISCUSSION_NOT_FOUND", message)
    return found[0]


async def latest_id(services: Services, project: Path, *, prefers_running: bool) -> str:
    """The project's latest discussion. It is no judge, and a hook's review only if all are."""

    async def find(codex: Codex) -> list[Thread]:
        async def is_discussion(thread: Thread) -> bool:
            if await is_hooks_review(codex, thread):
                return False
            return not await services.history.is_judge(codex, thread)

        async def is_no_judge(thread: Thread) -> bool:
            return not await services.history.is_judge(codex, thread)

        if prefers_running:
            for thread in await our_threads(codex, project, "", MAX_RUNNING, None):
                if await services.history.status(codex, thread) == "inProgress":
                    return [thread]
        discussions = await our_threads(codex, project, "", 1, None, is_discussion)
        return discussions or await our_threads(codex, project, "", 1, None, is_no_judge)

    found = await services.pool.query(find)
    if not found:
        message = "There is no discussion in this project. `show` lists them."
        raise DiscussionError("DISCUSSION_NOT_FOUND", message)
    return found[0].id
