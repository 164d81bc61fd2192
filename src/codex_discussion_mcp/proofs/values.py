"""A proof, and what a replay of it showed."""

from typing import Literal

from codex_discussion_mcp.codex.values import Value


class Proof(Value):
    command: str
    test: str = ""
    fix: str = ""


class Replay(Value):
    """What became of a new proof."""

    status: Literal["proven", "notReproduced", "inconclusive"]
    reason: str | None = None
    output: str = ""


class Recheck(Value):
    """What a proof's command does on a later state."""

    status: Literal["stillFails", "passes", "inconclusive"]
    reason: str | None = None
    output: str = ""
