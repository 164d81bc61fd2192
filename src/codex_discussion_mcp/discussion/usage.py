"""What a turn cost, summed over its requests to the model."""

from collections import Counter

from codex_discussion_mcp.codex.values import RateLimits, Tokens, TokenUsage
from codex_discussion_mcp.wire import Json


class Usage:
    def __init__(self) -> None:
        self._tokens: Counter[str] = Counter()
        self._thread_total: Tokens | None = None
        self._rate_limits: Json = {}

    def add(self, report: TokenUsage) -> None:
        if report.total != self._thread_total:  # Codex repeats a report when the limits change.
            self._thread_total = report.total
            self._tokens.update(report.last.model_dump(by_alias=True))

    def limit(self, limits: RateLimits) -> None:
        self._rate_limits |= limits.model_dump(by_alias=True, exclude_none=True)

    def as_json(self) -> Json:
        """Empty if Codex reported nothing, as for stored turns and reviews."""
        return {**self._tokens, **({"rateLimits": self._rate_limits} if self._rate_limits else {})}
