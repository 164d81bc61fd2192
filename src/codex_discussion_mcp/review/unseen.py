"""The changed files that a review did not see."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from codex_discussion_mcp.util.values import Value

Reason = Literal["binary", "submodule", "generated", "skipped", "hidden", "tooLarge", "failed"]

_WARNINGS: dict[str, str] = {
    "failed": "The review failed for",
    "tooLarge": "Too large to send (review them apart, with paths)",
    "hidden": "The policy hides changed files",
    "generated": "Not sent, as generated",
    "skipped": "Not sent, as `skip` in the [review] table says",
    "binary": "Not sent, as binary",
    "submodule": "Not sent, as submodules whose commits cannot be shown",
}
REASONS_IN_WORDS = {reason: reason for reason in _WARNINGS} | {"tooLarge": "too large"}


@dataclass(frozen=True, kw_only=True)
class Unseen(Value):
    path: str
    reason: Reason
    is_hidden_by_change: bool = False

    @property
    def rules_out_clean(self) -> bool:
        return self.reason in ("tooLarge", "failed") or self.is_hidden_by_change


def coverage_warnings(unseen: Iterable[Unseen], *, was_cancelled: bool) -> Iterator[str]:
    labels = _WARNINGS | ({"failed": "The review was cancelled for"} if was_cancelled else {})
    groups = defaultdict(list)
    for each in unseen:
        label = "The change itself hides" if each.is_hidden_by_change else labels[each.reason]
        groups[label].append(each.path)
    for label, paths in groups.items():
        more = f", and {len(paths) - 5:,} more in review.coverage" if len(paths) > 5 else ""
        yield f"{label}: {', '.join(paths[:5])}{more}"
