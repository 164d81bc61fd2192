"""The result of checking the `path:line` citations in an answer."""

from dataclasses import dataclass, field

from codex_discussion_mcp.util.values import Value


@dataclass(frozen=True, kw_only=True)
class CitationReport(Value):
    broken: list[str] = field(default_factory=list)  # Citations of a missing file or line.
    timed_out: bool = False  # The check did not finish, so `broken` may be incomplete.
