"""Dataclasses for what we send to Codex, and for what Codex answers.

A subclass of `Value` is parsed from Codex's JSON. Any field that the class lacks is ignored.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Generic, Literal, Self, TypeVar

from codex_discussion_mcp.util.values import Value
from codex_discussion_mcp.util.wire import Json

T = TypeVar("T")
FAST_TIER = "priority"  # The id of the service tier that a fast turn asks for.


class Mode(Enum):
    """How the model reads the project. Codex stores the value as the thread's `threadSource`."""

    COMMANDS = "codex-discussion"  # The model runs shell commands in a sandbox.
    TOOLS = "codex-discussion-reading-tools"  # The model calls our tools for reading files.
    TEXT_ONLY = "codex-discussion-text-only"  # The model sees only what is in the messages.


@dataclass(frozen=True, kw_only=True)
class Page(Value, Generic[T]):
    """One page of a listing. The last page has no `next_cursor`."""

    data: list[T]
    next_cursor: str | None = None


@dataclass(frozen=True, kw_only=True)
class Greeting(Value):
    """Codex's answer to `initialize`."""

    user_agent: str
    codex_home: Path


@dataclass(frozen=True, kw_only=True)
class Shell(Value):
    """The shell in which the model's commands run."""

    name: str


@dataclass(frozen=True, kw_only=True)
class Effort(Value):
    """A level of reasoning effort that a model supports."""

    reasoning_effort: str
    description: str = ""


@dataclass(frozen=True, kw_only=True)
class ServiceTier(Value):
    id: str


@dataclass(frozen=True, kw_only=True)
class Model(Value):
    id: str
    model: str
    display_name: str
    description: str
    is_default: bool
    default_reasoning_effort: str | None
    supported_reasoning_efforts: list[Effort]
    hidden: bool = False
    input_modalities: list[str] = field(default_factory=lambda: ["text", "image"])
    service_tiers: list[ServiceTier] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Account(Value):
    type: str
    email: str | None = None
    plan_type: str | None = None


@dataclass(frozen=True, kw_only=True)
class LoginStatus(Value):
    account: Account | None = None
    requires_openai_auth: bool


@dataclass(frozen=True, kw_only=True)
class Thread(Value):
    """A conversation, as Codex describes it."""

    id: str
    cwd: Path
    model: str | None = None
    reasoning_effort: str | None = None
    model_provider: str | None = None
    path: Path | None = None  # The file in which Codex records the thread.
    originator: str | None = None  # The name of the client that started the thread.
    name: str | None = None
    preview: str = ""
    updated_at: int = 0
    thread_source: str | None = None
    forked_from_id: str | None = None

    @property
    def mode(self) -> Mode:
        for mode in Mode:
            if mode.value == self.thread_source:
                return mode
        return Mode.COMMANDS


@dataclass(frozen=True, kw_only=True)
class TurnError(Value):
    message: str
    additional_details: str | None = None
    # Either the error's kind, or a table with one entry that maps the kind to its details.
    codex_error_info: str | dict[str, object] | None = None

    @property
    def kind(self) -> str:
        """Codex's name for this kind of error, such as "unauthorized"."""
        info = self.codex_error_info or "other"
        if isinstance(info, str):
            return info
        return next(iter(info))

    @property
    def http_status(self) -> object:
        if not isinstance(self.codex_error_info, dict):
            return None
        details = self.codex_error_info.get(self.kind)
        if not isinstance(details, dict):
            return None
        return details.get("httpStatusCode")

    @property
    def reason(self) -> str:
        parts = (self.message, self.additional_details)
        return " ".join(part for part in parts if part)


@dataclass(frozen=True, kw_only=True)
class CodexTurn(Value):
    """A turn as Codex reports it, without its items."""

    id: str
    status: Literal["inProgress", "completed", "failed", "interrupted"]
    error: TurnError | None = None
    started_at: int | None = None
    completed_at: int | None = None
    root_turn_id: str | None = None

    @property
    def has_end(self) -> bool:
        """Whether Codex has recorded the turn's end.

        The status alone does not tell. A turn that has crashed, or is still running in another
        process, is stored as "interrupted" with no `completed_at`.
        """
        return self.completed_at is not None or self.status in ("completed", "failed")

    @property
    def root_id(self) -> str:
        """The id of the whole turn, of which this may be one part. See `StoredTurn`."""
        return self.root_turn_id or self.id


@dataclass(frozen=True)
class StoredTurn:
    """A turn from Codex's history, with its parts joined.

    Most turns have one part. Codex stores a turn of its own review mode as two: the reviewer's
    work, and the result. The result is the root, and has the id and the status of the whole turn.
    """

    turn: CodexTurn
    part_ids: list[str]  # The root comes last.
    bookmark: str | None  # The cursor with which `Codex.turns` continues at this turn.

    @classmethod
    def of(cls, parts: list[CodexTurn], bookmark: str | None) -> Self:
        parts = sorted(parts, key=lambda part: part.id == part.root_id)  # The root sorts last.
        turn = replace(parts[-1], id=parts[-1].root_id)
        return cls(turn, [part.id for part in parts], bookmark)


@dataclass(frozen=True, kw_only=True)
class Tokens(Value):
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int


@dataclass(frozen=True, kw_only=True)
class TokenUsage(Value):
    """The tokens of the latest request to the model, and of the whole thread."""

    last: Tokens
    total: Tokens


@dataclass(frozen=True, kw_only=True)
class RateWindow(Value):
    """How much of a rate limit is used up in one period of time."""

    used_percent: int | float
    window_duration_mins: int | None = None
    resets_at: int | None = None


@dataclass(frozen=True, kw_only=True)
class RateLimits(Value):
    """One rate limit of the account, which has up to two windows."""

    limit_id: str | None = None
    limit_name: str | None = None
    primary: RateWindow | None = None
    secondary: RateWindow | None = None
    rate_limit_reached_type: str | None = None
    spend_control_reached: bool | None = None
    credits: Json | None = None

    @property
    def causes(self) -> list[str]:
        """The reasons that OpenAI's backend gives for refusing further use, as phrases."""
        causes = []
        if self.rate_limit_reached_type:
            causes.append(self.rate_limit_reached_type.replace("_", " "))
        if self.spend_control_reached:
            causes.append("the spending limit is reached")
        if self.credits and not (self.credits.get("hasCredits") or self.credits.get("unlimited")):
            causes.append("there are no credits")
        return causes

    @property
    def name(self) -> str | None:
        """The limit's name, or None for the account's main limit."""
        if self.limit_id in (None, "codex"):
            return None
        return self.limit_name or self.limit_id


@dataclass(frozen=True, kw_only=True)
class AllLimits(Value):
    """The account's main rate limit, and all of its limits by id."""

    rate_limits: RateLimits
    rate_limits_by_limit_id: dict[str, RateLimits] | None = None


@dataclass(frozen=True)
class LoadCall:
    """The request with which `Codex.load_thread` starts, resumes or forks a thread."""

    method: str
    params: Json

    @classmethod
    def new(cls) -> Self:
        return cls("thread/start", {})

    @classmethod
    def ephemeral(cls) -> Self:
        """Return the call for a new thread that is not stored, and so appears in no list."""
        return cls("thread/start", {"ephemeral": True})

    @classmethod
    def empty_fork(cls, thread_id: str, first_turn_id: str) -> Self:
        """Return the call for a fork that ends before the first turn, and is not stored.

        The fork has no history, but shares its parent's tools and prompt cache key. A new thread or
        a stored fork would get a key of its own, and so miss the cache (openai/codex#44716).
        """
        params = {"threadId": thread_id, "beforeTurnId": first_turn_id}
        return cls("thread/fork", params | {"ephemeral": True, "excludeTurns": True})

    @classmethod
    def forked_before(cls, thread_id: str, turn_id: str) -> Self:
        """Return the call for a fork without the turn `turn_id` and all later ones."""
        params = {"threadId": thread_id, "beforeTurnId": turn_id, "excludeTurns": True}
        return cls("thread/fork", params)

    @classmethod
    def resumed(cls, thread_id: str) -> Self:
        return cls("thread/resume", {"threadId": thread_id, "excludeTurns": True})

    @classmethod
    def forked(cls, thread_id: str, last_turn_id: str | None) -> Self:
        """Return the call for a fork that ends with `last_turn_id`. None keeps all turns."""
        params = {"threadId": thread_id, "lastTurnId": last_turn_id, "excludeTurns": True}
        return cls("thread/fork", params)


@dataclass(frozen=True)
class Prompt:
    """A message to the model."""

    text: str
    images: Sequence[str] = ()  # The paths of image files.
    answer_schema: Json | None = None  # A JSON Schema for the model's answer.
    attached: Sequence[str] = ()  # Further parts of the message, which a transcript leaves out.
    context: str | None = None  # A note from this server to the model, for this turn only.


@dataclass(frozen=True, kw_only=True)
class ThreadOverrides(Value):
    """What the caller has set for a whole discussion. It is stored with the thread."""

    developer_instructions: str | None = None
    base_instructions: str | None = None
    config: Json = field(default_factory=dict)
    # Several processes add turns to the thread, as hooks do, so an idle one must not keep its lock.
    is_shared: bool = False
    # The thread began as a review, or as a judge, which concludes another discussion.
    is_reviewer: bool = False
