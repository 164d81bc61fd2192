"""What we can ask of a thread, and how Codex spells it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.wire import Json


@dataclass(frozen=True)
class Origin:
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

    def as_input(self) -> list[Json]:
        images = [{"type": "localImage", "path": path} for path in self.images]
        return [*({"type": "text", "text": text} for text in (self.text, *self.attached)), *images]


class ThreadOverrides(Value):
    """What the caller has set for a whole discussion. It is stored with the thread."""

    developer_instructions: str | None = None
    base_instructions: str | None = None
    config: Json = {}
    is_shared: bool = False  # Processes take turns in it, so none may hold it while idle.
