"""What a turn cost, summed over its requests to the model."""

from collections import Counter
from datetime import UTC, datetime

from codex_discussion_mcp.codex.values import RateLimits, RateWindow, Tokens, TokenUsage

NEARLY_SPENT_PERCENT = 90


class Usage:
    """Tokens and rate limits. It is empty if Codex reported nothing."""

    def __init__(self) -> None:
        self.tokens: Counter[str] = Counter()
        self.limits: dict[str | None, RateLimits] = {}  # By name. The main one has none.
        self._thread_total: Tokens | None = None

    def add(self, report: TokenUsage) -> None:
        if report.total != self._thread_total:  # Codex repeats a report when the limits change.
            self._thread_total = report.total
            self.tokens.update(report.last.model_dump())

    def limit(self, update: RateLimits) -> None:
        if update.primary or update.secondary:
            known = self.limits.get(update.name, update)
            changes = {key: value for key, value in update if value is not None}
            self.limits[update.name] = known.but(**changes)

    def include(self, helper: "Usage") -> None:
        self.tokens.update(helper.tokens)
        for limits in helper.limits.values():
            self.limit(limits)

    @property
    def lacks_main_limit(self) -> bool:
        """Whether only other limits came: of several, Codex may pass on just the last."""
        return bool(self.limits) and None not in self.limits

    def warnings(self) -> list[str]:
        return [
            f"{describe(limits.name, window)}."
            for limits in self.limits.values()
            for window in (limits.primary, limits.secondary)
            if window and window.used_percent >= NEARLY_SPENT_PERCENT
        ]


def describe(name: str | None, window: RateWindow) -> str:
    text = f"The {name or 'main'} rate limit is at {window.used_percent:g}%"
    if window.window_duration_mins:
        text += f" of its {window.window_duration_mins / 60:g} h window"
    if window.resets_at:
        text += (
            f", and resets at {datetime.fromtimestamp(window.resets_at, UTC):%Y-%m-%d %H:%M} UTC"
        )
    return text
