"""The inputs of a `Runner`: the caller's request, and the services that all discussions share."""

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
    """Says which thread a discussion runs in: a new one, a resumed one or a fork."""

    thread_id: str | None = None  # The thread to resume or fork. None starts a new thread.
    is_fork: bool = False
    last_turn_id: str | None = None  # The last turn that a fork keeps. None keeps all turns.
    cwd: Path | None = None  # The project's folder. None keeps the existing thread's.
    explore: bool | None = None  # Whether Codex may read the project. False means text-only.
    overrides: ThreadOverrides | None = None  # For a new thread. An existing one keeps its own.
    mode: Mode | None = None  # For a new thread. None picks the most capable mode that is allowed.
    # A new thread that judges another discussion (see `judge.py`) takes these from that discussion.
    pinned: PinnedPolicy | None = None  # The policy and rules as they were when a review began.
    folders: Sequence[str] = ()  # Extra folders that Codex may read.


@dataclass(frozen=True)
class TurnRequest:
    """One turn as the caller asked for it, before its model and attachments are checked."""

    prompt: Prompt
    choice: Choice = field(default_factory=Choice)
    deadline: float | None = None  # A value of `time.monotonic()`.
    files: Sequence[str] = ()  # Text files to attach to the message.
    folders: Sequence[str] = ()  # Extra folders that Codex may read, as the caller typed them.
    title: str | None = None
    steer: bool = False  # If a turn is running, add the message to that turn instead of failing.
    position: str | None = None  # The caller's own view, sent as a second turn after the answer.
    is_fast: bool | None = None  # Use the fast service tier. None keeps the last turn's setting.
    warnings: Sequence[str] = ()  # Warnings to show in the turn's result.


@dataclass(frozen=True)
class Services:
    """The objects and limits that all discussions in this process share."""

    pool: Pool
    checker: SettingsChecker
    history: History
    idle_seconds: float  # How long a discussion keeps its Codex process while it has no request.
    max_threads: int  # How many threads one turn may run at once, counting its own.
    on_model_output: Callable[[], None]  # Called when the model begins to respond in a turn.
    # Maps a discussion's old id to its new one. A discussion continues in a fork, which has a new
    # id, after Codex's provider has changed or has refused an image.
    moved: dict[str, str] = field(default_factory=dict)
