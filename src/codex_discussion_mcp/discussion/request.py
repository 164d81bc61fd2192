"""What a caller wants of a discussion."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.access.terms import Terms
from codex_discussion_mcp.codex.requests import Prompt, ThreadOverrides
from codex_discussion_mcp.codex.values import Mode
from codex_discussion_mcp.turn.selection import Choice


@dataclass(frozen=True)
class Source:
    """Where the thread comes from. The optional parts are what the caller asked for."""

    thread_id: str | None = None
    is_fork: bool = False
    last_turn_id: str | None = None
    cwd: Path | None = None
    explore: bool | None = None
    overrides: ThreadOverrides | None = None
    mode: Mode | None = None  # For a new thread. Default: the best that is allowed.
    terms: Terms | None = None  # For a new thread that continues another's work.


@dataclass(frozen=True)
class TurnRequest:
    """One turn, as it was asked for."""

    prompt: Prompt
    choice: Choice = field(default_factory=Choice)
    deadline: float | None = None  # On the monotonic clock.
    files: Sequence[str] = ()
    title: str | None = None
    steer: bool = False
    position: str | None = None  # Sent as the next turn, once this one has its answer.
