"""What all discussions of one process share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from codex_discussion_mcp.discussion.setup import SetupChecker
from codex_discussion_mcp.history.store import History
from codex_discussion_mcp.supervisor.pool import Pool


@dataclass(frozen=True)
class Services:
    pool: Pool
    checker: SetupChecker
    history: History
    idle_seconds: float
    max_threads: int  # That one turn may run at once.
    on_model_output: Callable[[], None]
    moved: dict[str, str] = field(default_factory=dict)  # To a copy, for a new provider.
