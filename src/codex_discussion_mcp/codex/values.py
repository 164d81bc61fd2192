"""What we ask of a thread, and what Codex answers. Fields that are not named here are ignored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Generic, Literal, Self, TypeVar

from codex_discussion_mcp.util.values import Value
from codex_discussion_mcp.util.wire import Json

T = TypeVar("T")
FAST_TIER = "priority"


class Mode(Enum):
    """How Codex reads the project. Codex stores the value as the thread's source."""

    COMMANDS = "codex-discussion"
    TOOLS = "codex-discussion-reading-tools"
    TEXT_ONLY = "codex-discussion-text-only"


@dataclass(frozen=True, kw_only=True)
class Page(Value, Generic[T]):
    data: list[T]
    next_cursor: str | None = None


@dataclass(frozen=True, kw_only=True)
class Greeting(Value):
    user_agent: str
    codex_home: Path


@dataclass(frozen=True, kw_only=True)
class Shell(Value):
    name: str


@dataclass(frozen=True, kw_only=True)
class Effort(Value):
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
    id: str
    cwd: Path
    model: str | None = None
    reasoning_effort: str | None = None
    model_provider: str | None = None
    path: Path | None = None
    originator: str | None = None
    name: str | None = None
    preview: str = ""
    updated_at: int = 0
    thread_source: str | None = None
    forked_from_id: str | None = None

    @property
    def mode(self) -> Mode:
        return next((mode for mode in Mode if mode.value == self.thread_source), Mode.COMMANDS)


@dataclass(frozen=True, kw_only=True)
class TurnError(Value):
    message: str
    additional_details: str | None = None
    codex_error_info: str | dict[str, object] | None = None

    @property
    def kind(self) -> str:
        info = self.codex_error_info or "other"
        return info if isinstance(info, str) else next(iter(info))

    @property
    def http_status(self) -> object:
        info = self.codex_error_info
        details = info.get(self.kind) if isinstance(info, dict) else None
        return details.get("httpStatusCode") if isinstance(details, dict) else None

    @property
    def reason(self) -> str:
        return " ".join(filter(None, [self.message, self.additional_details]))


@dataclass(frozen=True, kw_only=True)
class CodexTurn(Value):
    id: str
    status: Literal["inProgress", "completed", "failed", "interrupted"]
    error: TurnError | None = None
    started_at: int | None = None
    completed_at: int | None = None
    root_turn_id: str | None = None

    @property
    def has_end(self) -> bool:
        """A turn that died, or runs in another process, is stored as interrupted at no time."""
        return self.completed_at is not None or self.status in ("completed", "failed")

    @property
    def root_id(self) -> str:
        return self.root_turn_id or self.id


@dataclass(frozen=True)
class StoredTurn:
    """A turn in Codex's store, which may keep it in two parts: the work, and the result."""

    turn: CodexTurn
    part_ids: list[str]
    bookmark: str | None

    @classmethod
    def of(cls, parts: list[CodexTurn], bookmark: str | None) -> Self:
        parts = sorted(parts, key=lambda part: part.id == part.root_id)
        turn = replace(parts[-1], id=parts[-1].root_id)
        return cls(turn, [part.id for part in parts], bookmark)


@dataclass(frozen=True, kw_only=True)
class Tokens(Value):
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int


@dataclass(frozen=True, kw_only=True)
class TokenUsage(Value):
    last: Tokens
    total: Tokens


@dataclass(frozen=True, kw_only=True)
class RateWindow(Value):
    used_percent: int | float
    window_duration_mins: int | None = None
    resets_at: int | None = None


@dataclass(frozen=True, kw_only=True)
class RateLimits(Value):
    limit_id: str | None = None
    limit_name: str | None = None
    primary: RateWindow | None = None
    secondary: RateWindow | None = None
    rate_limit_reached_type: str | None = None
    spend_control_reached: bool | None = None
    credits: Json | None = None

    @property
    def causes(self) -> list[str]:
        """What the backend says about why no more can be used."""
        causes = [(self.rate_limit_reached_type or "").replace("_", " ")]
        if self.spend_control_reached:
            causes.append("the spending limit is reached")
        if self.credits and not (self.credits.get("hasCredits") or self.credits.get("unlimited")):
            causes.append("there are no credits")
        return list(filter(None, causes))

    @property
    def name(self) -> str | None:
        """The limit's name, which the main limit lacks."""
        return None if self.limit_id in (None, "codex") else self.limit_name or self.limit_id


@dataclass(frozen=True, kw_only=True)
class AllLimits(Value):
    rate_limits: RateLimits
    rate_limits_by_limit_id: dict[str, RateLimits] | None = None


@dataclass(frozen=True)
class LoadCall:
    """Where a loaded thread comes from."""

    method: str
    params: Json

    @classmethod
    def new(cls) -> Self:
        return cls("thread/start", {})

    @classmethod
    def ephemeral(cls) -> Self:
        """A new thread that is not stored, and so appears in no list."""
        return cls("thread/start", {"ephemeral": True})

    @classmethod
    def empty_fork(cls, thread_id: str, first_turn_id: str) -> Self:
        """A thread that is not stored. It has another's tools and cache key, and no history.

        A new or stored thread would get a cache key of its own (openai/codex#44716).
        """
        params = {"threadId": thread_id, "beforeTurnId": first_turn_id}
        return cls("thread/fork", params | {"ephemeral": True, "excludeTurns": True})

    @classmethod
    def forked_before(cls, thread_id: str, turn_id: str) -> Self:
        params = {"threadId": thread_id, "beforeTurnId": turn_id, "excludeTurns": True}
        return cls("thread/fork", params)

    @classmethod
    def resumed(cls, thread_id: str) -> Self:
        return cls("thread/resume", {"threadId": thread_id, "excludeTurns": True})

    @classmethod
    def forked(cls, thread_id: str, last_turn_id: str | None) -> Self:
        params = {"threadId": thread_id, "lastTurnId": last_turn_id, "excludeTurns": True}
        return cls("thread/fork", params)


@dataclass(frozen=True)
class Prompt:
    text: str
    images: Sequence[str] = ()
    answer_schema: Json | None = None
    attached: Sequence[str] = ()  # Further parts of the message, which a transcript leaves out.
    context: str | None = None  # From us, not from the caller, and for this turn.


@dataclass(frozen=True, kw_only=True)
class ThreadOverrides(Value):
    """What the caller has set for a whole discussion. It is stored with the thread."""

    developer_instructions: str | None = None
    base_instructions: str | None = None
    config: Json = field(default_factory=dict)
    is_shared: bool = False  # Processes take turns in it, so none may hold it while idle.
    is_reviewer: bool = False  # The thread began as a review or as a judge.
