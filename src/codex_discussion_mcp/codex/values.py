"""What Codex answers to requests. Fields that are not named here are ignored."""

from pathlib import Path
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

T = TypeVar("T")


class Value(BaseModel):
    # Built on first use: most servers that a host starts are never called.
    model_config = ConfigDict(
        alias_generator=to_camel, populate_by_name=True, frozen=True, defer_build=True
    )


class Page(Value, Generic[T]):
    data: list[T]
    next_cursor: str | None = None


class Greeting(Value):
    user_agent: str
    codex_home: Path


class Effort(Value):
    reasoning_effort: str
    description: str = ""


class Model(Value):
    id: str
    model: str
    display_name: str
    description: str
    is_default: bool
    default_reasoning_effort: str | None
    supported_reasoning_efforts: list[Effort]
    hidden: bool = Field(default=False, exclude=True)


class Config(Value):
    """The user's and the project's settings, merged."""

    model: str | None = None
    model_provider: str | None = None
    model_reasoning_effort: str | None = None
    mcp_servers: dict[str, object] | None = None

    @property
    def has_custom_provider(self) -> bool:
        return self.model_provider not in (None, "openai")


class Account(Value):
    account: object = None
    requires_openai_auth: bool


class CommandResult(Value):
    exit_code: int
    stdout: str
    stderr: str


class Thread(Value):
    id: str
    cwd: Path
    model: str | None = None
    reasoning_effort: str | None = None
    originator: str | None = None
    name: str | None = None
    preview: str = ""
    updated_at: int = 0


class TurnError(Value):
    message: str
    additional_details: str | None = None
    codex_error_info: str | dict[str, object] | None = None

    @property
    def kind(self) -> str:
        info = self.codex_error_info or "other"
        return info if isinstance(info, str) else next(iter(info))

    @property
    def reason(self) -> str:
        return " ".join(filter(None, [self.message, self.additional_details]))


class TurnRecord(Value):
    id: str
    status: Literal["inProgress", "completed", "failed", "interrupted"]
    error: TurnError | None = None
    completed_at: int | None = None
