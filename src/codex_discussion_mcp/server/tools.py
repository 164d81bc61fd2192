"""The tools. Each class is its arguments, its docstring is what the host's model reads."""

from abc import abstractmethod
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, ClassVar

from pydantic import Field

from codex_discussion_mcp.discussion.paging import Pager
from codex_discussion_mcp.discussion.selection import Choice
from codex_discussion_mcp.discussion.service import Discussions
from codex_discussion_mcp.discussion.turn import Turn
from codex_discussion_mcp.discussion.waiting import until_news
from codex_discussion_mcp.server.arguments import NUMBER, Arguments, Folder, Key, Name, Text
from codex_discussion_mcp.wire import Json

INSTRUCTIONS = """\
Get an independent second opinion from OpenAI Codex on a design, bug or change. Codex reads the \
project and can change nothing. Call discussion_start, then discussion_read for the answer, and \
discussion_reply to argue.

Codex cannot see your conversation: put the goal, constraints, relevant paths and your own view in \
the message. Turns use the user's Codex quota and can take minutes. Only status "completed" is a \
full answer, and nothing is run again automatically. Check Codex's claims, and tell the user where \
you still disagree. Keep the discussionId: it resumes the discussion in any later session."""


@dataclass(frozen=True)
class Call:
    discussions: Discussions
    pager: Pager


@dataclass(frozen=True)
class Hints:
    read_only: bool
    idempotent: bool
    open_world: bool


READS_LOCALLY = Hints(read_only=True, idempotent=True, open_world=False)
RUNS_A_TURN = Hints(read_only=False, idempotent=False, open_world=True)

DiscussionId = Annotated[Key, Field(description="The id that discussion_start returned.")]
Project = Annotated[
    Folder | None, Field(description="Absolute path of the project. Default: the server's folder.")
]


class Tool(Arguments):
    name: ClassVar[str]
    title: ClassVar[str]
    hints: ClassVar[Hints]

    @abstractmethod
    async def run(self, call: Call) -> Json: ...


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


class TurnTool(Tool):
    hints = RUNS_A_TURN

    model: Name | None = Field(
        None, description="A `model` from models_list. Default: as before, or Codex's default."
    )
    effort: Key | None = Field(
        None,
        description="An effort that the model supports. Default: as before, or for a new model "
        "its default.",
    )

    @property
    def choice(self) -> Choice:
        return Choice(self.model, self.effort)

    @abstractmethod
    async def begin(self, discussions: Discussions) -> Turn: ...

    async def run(self, call: Call) -> Json:
        return (await self.begin(call.discussions)).summary()


class DiscussionStart(TurnTool):
    """Ask Codex for a second opinion in a new discussion. Codex can read the project but not
    your conversation, so the message must carry the context. Returns at once, without the
    answer: call discussion_read next."""

    name, title = "discussion_start", "Start a discussion with Codex"

    message: Text = Field(description="The question and its context, 1 to 1,000,000 characters.")
    cwd: Project = None

    async def begin(self, discussions: Discussions) -> Turn:
        return await discussions.start(self.message, self.choice, self.cwd)


class DiscussionReply(TurnTool):
    """Continue a discussion, also one from an earlier session: object, add evidence or ask more.
    Codex remembers the earlier turns. One turn runs at a time. Returns at once, without the
    answer: call discussion_read next."""

    name, title = "discussion_reply", "Reply to Codex"

    discussion_id: DiscussionId
    message: Text = Field(description="Your reply, 1 to 1,000,000 characters.")

    async def begin(self, discussions: Discussions) -> Turn:
        return await discussions.reply(self.discussion_id, self.message, self.choice)


class DiscussionRead(Tool):
    """Read a turn's status and transcript: your message, Codex's messages and one line for each
    command. Long messages come in chunks with one id and a rising textOffset; follow nextCursor
    until it is null. While status is inProgress, read again with waitMs."""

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


class DiscussionCancel(Tool):
    """Stop a running turn and its commands. Its text so far stays readable, and the discussion
    can go on. A finished turn is left as it is."""

    name, title = "discussion_cancel", "Cancel a turn"
    hints = Hints(read_only=False, idempotent=True, open_world=False)

    discussion_id: DiscussionId
    turn_id: Key = Field(description="The turn to stop.")

    async def run(self, call: Call) -> Json:
        return (await call.discussions.cancel(self.discussion_id, self.turn_id)).summary()


TOOLS: dict[str, type[Tool]] = {
    tool.name: tool
    for tool in (ModelsList, DiscussionStart, DiscussionReply, DiscussionRead, DiscussionCancel)
}
