"""What we can ask of a thread, and how Codex spells it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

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

    def as_input(self) -> list[Json]:
        images = [{"type": "localImage", "path": path} for path in self.images]
        return [{"type": "text", "text": self.text}, *images]


@dataclass(frozen=True)
class ReviewTarget:
    """At most one is set. With none, the uncommitted changes are reviewed."""

    base: str | None = None
    commit: str | None = None
    instructions: str | None = None

    @property
    def title(self) -> str:
        if self.base:
            return f"Review against {self.base}"
        if self.commit:
            return f"Review of commit {self.commit[:12]}"
        return f"Review: {self.instructions or 'uncommitted changes'}"

    def as_json(self) -> Json:
        if self.base:
            return {"type": "baseBranch", "branch": self.base}
        if self.commit:
            return {"type": "commit", "sha": self.commit}
        if self.instructions:
            return {"type": "custom", "instructions": self.instructions}
        return {"type": "uncommittedChanges"}
