"""What a runner is given: the caller's request, and the services that all discussions share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.codex.values import Mode, Prompt, ThreadOverrides
from codex_discussion_mcp.discussion.history.finder import History
from codex_discussion_mcp.discussion.thread_settings import SettingsChecker
from codex_discussion_mcp.discussion.turn.selection import Choice
from codex_discussion_mcp.privacy.rules import PinnedPolicy
from codex_discussion_mcp.supervisor.pool import Pool


@dataclass(frozen=True)
class ThreadRequest:
    """Where the thread comes from. The optional parts are what the caller asked for."""

    thread_id: str | None = None
    is_fork: bool = False
    last_turn_id: str | None = None
    cwd: Path | None = None
    explore: bool | None = None
    overrides: ThreadOverrides | None = None
    mode: Mode | None = None  # For a new thread. Default: the best that is allowed.
    pinned: PinnedPolicy | None = None  # For a new thread that continues another's work.
    folders: Sequence[str] = ()  # For the same.


@dataclass(frozen=True)
class TurnRequest:
    """One turn, as it was asked for."""

    prompt: Prompt
    choice: Choice = field(default_factory=Choice)
    deadline: float | None = None  # On the monotonic clock.
    files: Sequence[str] = ()
    folders: Sequence[str] = ()  # As they were typed.
    title: str | None = None
    steer: bool = False
    position: str | None = None  # Sent as the next turn, once this one has its answer.
    is_fast: bool | None = None  # None leaves it as it was.
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Services:
    pool: Pool
    checker: SettingsChecker
    history: History
    idle_seconds: float
    max_threads: int  # That one turn may run at once.
    on_model_output: Callable[[], None]
    moved: dict[str, str] = field(default_factory=dict)  # To a copy, for a new provider.
