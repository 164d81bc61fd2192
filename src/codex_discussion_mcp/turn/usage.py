"""What a turn cost, summed over its requests to the model."""

from collections import Counter

from codex_discussion_mcp.codex.values import RateLimits, Tokens, TokenUsage


class Usage:
    """Empty if Codex reported nothing, as for stored turns."""

    def __init__(self) -> None:
        self.tokens: Counter[str] = Counter()
        self.limits = RateLimits()
        self._thread_total: Tokens | None = None

    def add(self, report: TokenUsage) -> None:
        if report.total != self._thread_total:  # Codex repeats a report when the limits change.
            self._thread_total = report.total
            self.tokens.update(report.last.model_dump())

    def limit(self, limits: RateLimits) -> None:
        self.limits = self.limits.model_copy(update={k: v for k, v in limits if v is not None})
