"""What the server itself saw of a turn. Codex keeps it beside the thread, for later processes."""

from typing import Literal

from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.errors import Code
from codex_discussion_mcp.review.round import Observations
from codex_discussion_mcp.wire import Json, encode

MAX_NOTE_BYTES = 60_000


class Stop(Value):
    """We ended the turn, which Codex may have completed by then."""

    status: Literal["failed", "interrupted"]
    code: Code | None = None
    message: str = ""


class Note(Value):
    """Stored in users' threads: a field may be added, with a default, but never changed."""

    seen: Observations = Observations()
    warnings: list[str] = []
    stop: Stop | None = None
    has_copy: bool = False
    patch: str | None = None

    def as_json(self) -> Json:
        whole = self.model_dump(exclude_defaults=True)
        if len(encode(whole)) <= MAX_NOTE_BYTES:
            return whole
        replays = {name: replay.but(output="") for name, replay in self.seen.replays.items()}
        return self.but(seen=self.seen.but(replays=replays), patch=None).model_dump(
            exclude_defaults=True
        )
