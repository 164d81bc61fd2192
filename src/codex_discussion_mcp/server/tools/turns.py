"""The tools that begin or stop a turn."""

from abc import abstractmethod
from typing import Annotated, Self

from pydantic import Field, model_validator

from codex_discussion_mcp.codex.requests import Prompt, ReviewTarget
from codex_discussion_mcp.discussion.opening import Fork
from codex_discussion_mcp.discussion.selection import Choice
from codex_discussion_mcp.discussion.service import Discussions
from codex_discussion_mcp.discussion.turn import Turn
from codex_discussion_mcp.server.arguments import Folder, Key, Name, Schema, Strings, Text
from codex_discussion_mcp.server.tools.base import Call, DiscussionId, Hints, Tool
from codex_discussion_mcp.wire import Json

Project = Annotated[
    Folder | None, Field(description="Absolute path of the project. Default: the server's folder.")
]


class TurnTool(Tool):
    hints = Hints(read_only=False, idempotent=False, open_world=True)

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
        turn = await self.begin(call.discussions)
        return turn.summary() | {"next": "Call discussion_wait with this discussionId."}


class MessageTool(TurnTool):
    message: Text = Field(description="What to say, with its context. 1 to 1,000,000 characters.")
    answer_schema: Schema | None = Field(
        None,
        description="A JSON Schema, as a JSON string, that this turn's answer must follow. OpenAI "
        "needs an object with every property required and additionalProperties false.",
    )
    images: Strings = Field([], description="Paths of up to 16 PNG, JPEG, GIF or WebP files.")

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.message, self.images, self.answer_schema)


class DiscussionStart(MessageTool):
    """Ask Codex for a second opinion in a new discussion. Codex can read the project but not
    your conversation, so the message must carry the context. Returns at once, without the
    answer: call discussion_wait next."""

    name, title = "discussion_start", "Start a discussion with Codex"

    cwd: Project = None
    explore: bool | None = Field(
        None, description="false: text only, for good. Codex reads no file and needs no sandbox."
    )
    fork_from: Key | None = Field(
        None, description="Begin from a copy of this discussion, with its folder and model."
    )
    fork_turn_id: Key | None = Field(
        None, description="With forkFrom: the last turn to copy. Default: all."
    )

    @model_validator(mode="after")
    def _fork_has_a_source(self) -> Self:
        if self.fork_turn_id and not self.fork_from:
            raise ValueError("forkTurnId needs forkFrom, the discussion that has this turn.")
        return self

    async def begin(self, discussions: Discussions) -> Turn:
        if self.fork_from:
            fork = Fork(self.fork_from, self.fork_turn_id, self.cwd, self.explore)
            return await discussions.fork(self.prompt, self.choice, fork)
        text_only = self.explore is False
        return await discussions.start(self.prompt, self.choice, self.cwd, text_only)


class DiscussionReply(MessageTool):
    """Continue a discussion, also one from an earlier session: object, add evidence or ask more.
    Codex remembers the earlier turns. One turn runs at a time. Returns at once, without the
    answer: call discussion_wait next."""

    name, title = "discussion_reply", "Reply to Codex"

    discussion_id: DiscussionId
    steer: bool = Field(False, description="If a turn is running, add the message to that turn.")

    async def begin(self, discussions: Discussions) -> Turn:
        send = discussions.steer if self.steer else discussions.reply
        return await send(self.discussion_id, self.prompt, self.choice)


class DiscussionReview(TurnTool):
    """Run Codex's code reviewer on a git repository, as a new discussion that you can then argue
    with. Give at most one of base, commit and instructions; with none, it reviews the
    uncommitted changes. Returns at once: call discussion_wait next."""

    name, title = "discussion_review", "Get a code review from Codex"

    cwd: Project = None
    base: Name | None = Field(None, description="Review the changes against this branch.")
    commit: Name | None = Field(None, description="Review this one commit.")
    instructions: Text | None = Field(None, description="Say what to review, and what to look for.")

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if sum(map(bool, (self.base, self.commit, self.instructions))) > 1:
            raise ValueError("Give at most one of base, commit and instructions.")
        return self

    async def begin(self, discussions: Discussions) -> Turn:
        target = ReviewTarget(self.base, self.commit, self.instructions)
        return await discussions.review(target, self.choice, self.cwd)


class DiscussionCancel(Tool):
    """Stop a running turn and its commands. Its text so far stays readable, and the discussion
    can go on. A finished turn is left as it is."""

    name, title = "discussion_cancel", "Cancel a turn"
    hints = Hints(read_only=False, idempotent=True, open_world=False)

    discussion_id: DiscussionId
    turn_id: Key = Field(description="The turn to stop.")

    async def run(self, call: Call) -> Json:
        return (await call.discussions.cancel(self.discussion_id, self.turn_id)).summary()
