"""The result of checking an answer's citations."""

from dataclasses import dataclass, field

from codex_discussion_mcp.util.values import Value


@dataclass(frozen=True, kw_only=True)
class Checked(Value):
    broken: list[str] = field(default_factory=list)
    timed_out: bool = False
