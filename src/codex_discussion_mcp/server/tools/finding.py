"""The tools that find a model or a discussion."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from codex_discussion_mcp.discussion.listing import list_page
from codex_discussion_mcp.discussion.paging import Budget
from codex_discussion_mcp.server.arguments import NUMBER, Folder, Name
from codex_discussion_mcp.server.tools.base import READS_LOCALLY, Call, Hints, Tool
from codex_discussion_mcp.wire import Json


class ModelsList(Tool):
    """List the models and reasoning efforts that Codex offers. Needed only to choose other than
    the default. Pass an entry's `model`, not its `id`. Listing does not prove that the account
    may use a model."""

    name, title = "models_list", "List Codex models"
    hints = Hints(read_only=True, idempotent=True, open_world=True)

    include_hidden: bool = Field(False, description="Also list hidden models.")

    async def run(self, call: Call) -> Json:
        models = (await call.discussions.catalog()).models(include_hidden=self.include_hidden)
        return {
            "models": [model.model_dump(by_alias=True) for model in models],
            "retrievedAt": datetime.now(UTC).isoformat(timespec="seconds"),
            "accessVerified": False,
        }


class DiscussionsList(Tool):
    """Find earlier discussions to resume or read, newest first. The user's other Codex threads
    are left out."""

    name, title, hints = "discussions_list", "List discussions", READS_LOCALLY

    cwd: Folder | None = Field(None, description="Only this project (absolute path). Default: all.")
    query: str = Field(
        "", max_length=256, description="Words that the title or first message must all contain."
    )
    limit: Annotated[int, Field(ge=1, le=100), NUMBER] = Field(
        20, description="Most discussions to return, 1 to 100. Default 20."
    )
    cursor: Name | None = Field(None, description="A nextCursor from the same search.")

    async def run(self, call: Call) -> Json:
        pool, budget = call.discussions.pool, Budget(call.pager.page_bytes)
        return await list_page(pool, self.cwd, self.query, self.limit, self.cursor, budget)
