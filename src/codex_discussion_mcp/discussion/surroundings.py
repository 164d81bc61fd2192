from collections.abc import Callable
from dataclasses import dataclass, field

from codex_discussion_mcp.discussion.setup import Inspector
from codex_discussion_mcp.history.store import History
from codex_discussion_mcp.supervisor.pool import Pool


@dataclass(frozen=True)
class Surroundings:
    """What all runners share."""

    pool: Pool
    inspector: Inspector
    history: History
    idle_seconds: float
    on_model_heard: Callable[[], None]
    moved: dict[str, str] = field(default_factory=dict)  # To a copy, for a new provider.
