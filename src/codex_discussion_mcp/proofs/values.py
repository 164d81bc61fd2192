"""A proof, and what a replay of it showed."""

from typing import Literal

from codex_discussion_mcp.codex.values import Value


class Proof(Value):
    command: str
    test: str = ""
    fix: str = ""


class Replay(Value):
    status: Literal["proven", "notReproduced", "inconclusive"]
    reason: str | None = None
    output: str = ""
