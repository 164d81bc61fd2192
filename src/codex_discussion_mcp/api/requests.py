"""The requests that callers can make, with one class for each tool's arguments.

The descriptions of the fields are sent to the calling agent's model, as part of each tool's schema.
"""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from codex_discussion_mcp.api.arguments import (
    NUMBER,
    Arguments,
    Command,
    Folder,
    Key,
    Name,
    PathText,
    Schema,
    Strings,
    Text,
)

DiscussionId = Annotated[Key, Field(description="An id, or its end.")]
Project = Annotated[
    Folder | None, Field(description="The project's absolute path. Default: your root folder.")
]
Title = Annotated[Name | None, Field(description="Its name in lists.")]


Folders = Annotated[
    Strings,
    Field(max_length=16, description="Up to 16 folders outside the project that Codex may read."),
]


# The arguments of every tool that starts a turn.
class TurnArguments(Arguments):
    model: Name | None = Field(None, description="From models_list. Default: as before.")
    effort: Key | None = Field(None, description="Such as high. See models_list.")
    fast: bool | None = Field(None, description="The fast service tier, at more quota. It stays.")
    deadline_ms: Annotated[int, Field(ge=1, le=86_400_000), NUMBER] | None = Field(
        None, description="Cancel the turn after this many ms."
    )
    wait: bool = Field(False, description="Pass true to get the answer in this call.")


# The arguments of the tools that send the caller's own message to Codex.
class MessageArguments(TurnArguments):
    message: Text = Field(description="The question, with its context. 1 to 1,000,000 characters.")
    position: Text | None = Field(
        None, description="Your own view. Keep it out of message, which Codex answers first."
    )
    answer_schema: Schema | None = Field(
        None,
        description="A JSON Schema for the answer, as a string, in OpenAI's strict form.",
    )
    images: Strings = Field(
        [], max_length=16, description="Paths of up to 16 PNG, JPEG, GIF or WebP files."
    )
    files: Strings = Field([], max_length=32, description="Up to 32 text files to send whole.")
    folders: Folders = []
    scratch: bool = Field(
        False, description="Let Codex run tests and try edits in a copy: see patch."
    )


class Start(MessageArguments):
    cwd: Project = None
    title: Title = None
    explore: bool | None = Field(
        None, description="false: text only, for good. Codex reads no file and needs no sandbox."
    )
    fork_from: Key | None = Field(
        None, description="Begin from a copy of this discussion, with its model. cwd may move it."
    )
    fork_turn_id: Key | None = Field(
        None, description="With forkFrom: the last turn to copy. Default: all."
    )

    @property
    def needs_a_project(self) -> bool:
        return not (self.cwd or self.fork_from)

    @model_validator(mode="after")
    def _fork_has_a_source(self) -> Self:
        if self.fork_turn_id and not self.fork_from:
            raise ValueError("forkTurnId needs forkFrom, the discussion that has this turn.")
        return self


class Reply(MessageArguments):
    discussion_id: DiscussionId
    steer: bool = Field(False, description="If a turn is running, add the message to that turn.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.steer and self.position:
            raise ValueError("A steer cannot have a position. Wait for the turn's end, then reply.")
        return self


class Conclude(TurnArguments):
    discussion_id: DiscussionId


class Review(TurnArguments):
    cwd: Project = None
    title: Title = None
    base: Name | None = Field(None, description="Review all changes since this branch forked off.")
    commit: Name | None = Field(None, description="Review this one commit.")
    staged: bool = Field(False, description="Review the staged changes.")
    range: Name | None = Field(None, description="Review the commits A..B.")
    plan: Text | None = Field(None, description="Review this plan against the code, not a change.")
    plan_file: PathText | None = Field(None, description="Review the plan in this file.")
    paths: Strings = Field([], max_length=1000, description="Only these files or folders.")
    folders: Folders = []
    task: Text | None = Field(
        None, description="What it is meant to do: the user's request, an issue or a PR's text."
    )
    instructions: Text | None = Field(
        None, description="What to look for. With no target, also what to review."
    )
    discussion_id: Key | None = Field(
        None,
        description="Review again in this discussion, with the same target and options.",
    )
    dismiss: Strings = Field(
        [],
        max_length=1000,
        description="With discussionId: findings that you reject, as 'F2' or 'F2: the reason'.",
    )
    prove: bool | None = Field(
        None,
        description="Codex writes a test and a fix for each finding, and the server runs them: "
        "see proof. Slower.",
    )
    run_tests: bool | None = Field(
        None, description="The server runs the project's test_command too: see review.tests."
    )
    test_command: Command | None = Field(
        None, description="The shell command for runTests, which it implies."
    )
    panel: Strings | None = Field(
        None, max_length=3, description="Up to 3 further models that each review it too."
    )
    verify: bool | None = Field(
        None, description="Have a fresh thread check each unproven finding: see check.status."
    )

    @property
    def needs_a_project(self) -> bool:
        return not (self.cwd or self.discussion_id)

    @property
    def is_plan(self) -> bool:
        return bool(self.plan or self.plan_file)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        targets = [self.base, self.commit, self.staged, self.range, self.plan, self.plan_file]
        chosen_targets = [target for target in targets if target]
        if len(chosen_targets) > 1:
            raise ValueError("Give at most one of base, commit, staged, range, plan and planFile.")
        if self.is_plan and (self.paths or self.prove):
            raise ValueError("paths and prove are for a change, not for a plan.")
        if self.is_plan and (self.run_tests or self.test_command):
            raise ValueError("runTests and testCommand are for a change, not for a plan.")
        if self.test_command and self.run_tests is False:
            raise ValueError("testCommand runs the tests, but runTests is false. Leave one out.")
        if self.dismiss and not self.discussion_id:
            raise ValueError(
                "dismiss needs discussionId (--discussion), the review that has those findings."
            )
        return self


# A request that only names a discussion, such as that of discussion_recheck.
class OneDiscussion(Arguments):
    discussion_id: DiscussionId


class Cancel(OneDiscussion):
    turn_id: Key | None = Field(None, description="The turn to stop. Default: the latest.")


class Read(OneDiscussion):
    turn_id: Key | None = Field(None, description="The turn to read. Default: the latest.")
    all_turns: bool = Field(False, description="Read the whole discussion, from its first turn.")
    cursor: Name | None = Field(None, description="A nextCursor or patchCursor of this turn.")
    limit: Annotated[int, Field(ge=1, le=100), NUMBER] = Field(
        20, description="Most chunks to return, 1 to 100. Default 20."
    )
    wait_ms: Annotated[int, Field(ge=0, le=20_000), NUMBER] = Field(
        0, description="Wait for the turn's end or a new remark, 0 to 20000 ms. Default 0."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.all_turns and self.turn_id and not self.cursor:
            raise ValueError("Give allTurns or turnId, not both.")
        return self


def _as_keyword(value: object) -> str:
    return str(value).strip().lower()


class Wait(Arguments):
    discussion_ids: Strings = Field(
        min_length=1, max_length=16, description="1 to 16 discussion ids."
    )
    turn_id: Key | None = Field(None, description="With one id: this turn, not the latest.")
    until: Annotated[Literal["all", "any"], BeforeValidator(_as_keyword)] = Field(
        "all", description='Return when "all" (the default) or "any" have ended.'
    )
    timeout_ms: Annotated[int, Field(ge=0, le=3_600_000), NUMBER] | None = Field(
        None, description="0 to 3600000. Leave it out for the longest that your host allows."
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.turn_id and len(self.discussion_ids) > 1:
            raise ValueError("turnId goes with one discussion only.")
        return self


class ListDiscussions(Arguments):
    cwd: Folder | None = Field(
        None, description="Only this repository (absolute path). Default: all projects."
    )
    query: str = Field(
        "", max_length=256, description="Words that must all be in its title or messages."
    )
    limit: Annotated[int, Field(ge=1, le=100), NUMBER] = Field(
        20, description="Most discussions to return, 1 to 100. Default 20."
    )
    cursor: Name | None = Field(None, description="A nextCursor from the same search.")


class ListModels(Arguments):
    include_hidden: bool = Field(False, description="Also list hidden models.")
