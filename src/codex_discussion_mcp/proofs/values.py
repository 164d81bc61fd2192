"""A proof, and what a replay of it showed."""

from typing import Literal

from codex_discussion_mcp.base.values import Value


class Proof(Value):
    command: str
    test: str = ""
    fix: str = ""


class Replay(Value):
    """What became of a new proof."""

    status: Literal["proven", "notReproduced", "inconclusive"]
    reason: str | None = None
    output: str = ""
    before_change: Literal["passes", "fails", "notRun"] = "notRun"
    # For a recheck
    test_signs: dict[str, list[str]] = {}  # By file, the lines that only the test has.
    skipped: int | None = None  # How many tests the run with the fix skipped.


class Captured(Value):
    """A proof that the server took from the model's copy, and replayed."""

    proof: Proof
    replay: Replay


class Recheck(Value):
    """What a proof's command does on a later state."""

    status: Literal["stillFails", "passes", "inconclusive"]
    reason: str | None = None
    output: str = ""
