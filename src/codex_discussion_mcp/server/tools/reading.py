"""The tools that get what Codex said."""

import asyncio
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from codex_discussion_mcp.discussion.answers import Outcome, fit, outcome_of
from codex_discussion_mcp.discussion.turn import Turn
from codex_discussion_mcp.discussion.waiting import until_ended, until_news
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.server.arguments import NUMBER, Key, Name, Strings
from codex_discussion_mcp.server.tools.base import READS_LOCALLY, Call, DiscussionId, Tool
from codex_discussion_mcp.wire import Json, brief

# Each is just under that host's timeout for a call. Several other hosts stop at 60 s.
WAIT_SECONDS = {"claude-code": 25 * 60, "codex-mcp-client": 280, "gemini-cli-mcp-client": 9 * 60}
OTHER_HOSTS_WAIT_SECONDS = 50


class DiscussionRead(Tool):
    """Read a turn's status and transcript: your message, Codex's messages and one line for each
    command. Long messages come in chunks with one id and a rising textOffset; follow nextCursor
    until it is null. For just the answer, use discussion_wait."""

    name, title, hints = "discussion_read", "Read a turn", READS_LOCALLY

    discussion_id: DiscussionId
    turn_id: Key | None = Field(None, description="The turn to read. Default: the latest.")
    cursor: Name | None = Field(None, description="A nextCursor from the same turn.")
    limit: Annotated[int, Field(ge=1, le=100), NUMBER] = Field(
        20, description="Most chunks to return, 1 to 100. Default 20."
    )
    wait_ms: Annotated[int, Field(ge=0, le=20_000), NUMBER] = Field(
        0, description="Wait for the turn's end or a new remark, 0 to 20000 ms. Default 0."
    )

    async def run(self, call: Call) -> Json:
        turn = await call.discussions.turn(self.discussion_id, self.turn_id)
        if not self.cursor:  # With one, there is unread text already.
            await until_news(turn, self.wait_ms / 1000)
        return call.pager.read(turn, self.cursor, self.limit)


class DiscussionWait(Tool):
    """Wait for the latest turn of one or more discussions, and get each answer with its usage
    and evidence: the files that Codex read, and its path:line citations that do not exist. Safe
    to repeat; a timeout loses nothing. An answer with a nextCursor continues in
    discussion_read."""

    name, title, hints = "discussion_wait", "Wait for Codex's answer", READS_LOCALLY

    discussion_ids: Strings = Field(min_length=1, description="1 to 16 discussion ids.")
    until: Annotated[Literal["all", "any"], BeforeValidator(lambda v: str(v).strip().lower())] = (
        Field("all", description='Return when "all" (the default) or "any" have ended.')
    )
    timeout_ms: Annotated[int, Field(ge=0, le=3_600_000), NUMBER] | None = Field(
        None, description="0 to 3600000. Leave it out: the default is the longest your host allows."
    )

    async def run(self, call: Call) -> Json:
        found = await asyncio.gather(*(_latest(call, typed) for typed in self.discussion_ids))
        turns = [turn for turn in found if isinstance(turn, Turn)]
        count = len(turns if self.until == "all" else turns[:1])
        await until_ended(turns, count, self._seconds(call.host_name), call.report_progress)
        outcomes = await asyncio.gather(*(_outcome(call, entry) for entry in found))
        running = any(outcome.result.get("status") == "inProgress" for outcome in outcomes)
        advice = {"next": "Call discussion_wait again for those that are still inProgress."}
        return fit(outcomes, advice if running else {}, call.pager)

    def _seconds(self, host_name: str) -> float:
        if self.timeout_ms is None:
            return WAIT_SECONDS.get(host_name, OTHER_HOSTS_WAIT_SECONDS)
        return self.timeout_ms / 1000


def checked_id(typed: str) -> str:
    """An id that comes alone, judged as the argument `discussionId` is."""
    return DiscussionRead.parse({"discussionId": typed}).discussion_id


async def _latest(call: Call, typed_id: str) -> Turn | Outcome:
    try:
        return await call.discussions.turn(checked_id(typed_id))
    except DiscussionError as error:
        return Outcome({"discussionId": brief(typed_id, 256), "error": error.as_json()})


async def _outcome(call: Call, found: Turn | Outcome) -> Outcome:
    return await outcome_of(found, call.discussions.loader) if isinstance(found, Turn) else found
