"""Finds the discussion that a caller means by a part of its id, or by `last` or `running`."""

import re
import sys
from pathlib import Path

from codex_discussion_mcp.api.listing import is_hook_review
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.history.listing import our_threads
from codex_discussion_mcp.discussion.request import Services
from codex_discussion_mcp.util.errors import DiscussionError, invalid

RECENT_DISCUSSIONS = 10  # How many of the newest discussions are checked for a running turn.
_PART_OF_AN_ID = re.compile(r"[0-9a-f-]{1,35}")  # A whole id is a UUID, of 36 characters.
_HOW_TO_LIST = "Find it with discussions_list or the command `show`."


async def full_id(services: Services, typed: str) -> str:
    """Return the id of the discussion whose id starts or ends with `typed`.

    Raise DiscussionError unless exactly one matches. A whole id, or text that cannot be part of an
    id, is returned unchanged.
    """
    part = typed.strip().lower()
    if not _PART_OF_AN_ID.fullmatch(part):
        return typed
    threads = await services.pool.query(
        lambda codex: our_threads(codex, None, "", sys.maxsize, None)  # All, in any project.
    )
    matches = []
    for thread in threads:
        if thread.id.endswith(part) or thread.id.startswith(part):
            matches.append(thread.id)
    if len(matches) > 1:
        raise invalid(f"Several ids fit {part}: {', '.join(matches[:5])}. Give more of the id.")
    if not matches:
        message = f"There is no discussion whose id fits {part}. {_HOW_TO_LIST}"
        raise DiscussionError("DISCUSSION_NOT_FOUND", message)
    return matches[0]


async def latest_id(services: Services, project: Path, *, prefers_running: bool) -> str:
    """Return the id of the project's latest discussion, or raise DISCUSSION_NOT_FOUND.

    With `prefers_running`, a recent thread that has a running turn is chosen first. Apart from
    that, the thread of a judge (which concludes another discussion) is never chosen, and a review
    that a hook started is chosen only if there is nothing else.
    """

    async def find(codex: Codex) -> list[Thread]:
        async def is_discussion(thread: Thread) -> bool:
            if await is_hook_review(codex, thread):
                return False
            return not await services.history.is_judge(codex, thread)

        async def is_not_a_judge(thread: Thread) -> bool:
            return not await services.history.is_judge(codex, thread)

        if prefers_running:
            recent = await our_threads(codex, project, "", enough=RECENT_DISCUSSIONS, after=None)
            for thread in recent:
                if await services.history.status(codex, thread) == "inProgress":
                    return [thread]
        discussions = await our_threads(
            codex, project, "", enough=1, after=None, is_wanted=is_discussion
        )
        if discussions:
            return discussions
        return await our_threads(codex, project, "", enough=1, after=None, is_wanted=is_not_a_judge)

    threads = await services.pool.query(find)
    if not threads:
        message = "There is no discussion in this project. Start one with `ask` or `review`."
        raise DiscussionError("DISCUSSION_NOT_FOUND", message)
    return threads[0].id
