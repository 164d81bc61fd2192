"""The changed files that a review did not cover, and the warnings about them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from codex_discussion_mcp.util.values import Value

Reason = Literal["binary", "submodule", "generated", "skipped", "hidden", "tooLarge", "failed"]

# For each reason, the start of the warning that lists the files.
_WARNINGS: dict[str, str] = {
    "failed": "The review failed for",
    "tooLarge": "Too large to send (try them in a separate review, with `paths`)",
    "hidden": "Not sent, because the policy hides them from Codex (see `doctor`)",
    "generated": "Not sent, because they are generated",
    "skipped": "Not sent, because they match `skip` in the [review] settings",
    "binary": "Not sent, because they are binary",
    "submodule": "Not sent, because they are submodules whose commits cannot be shown",
}
# Each reason as it is written in a sentence. Only "tooLarge" needs another spelling.
REASONS_IN_WORDS = {reason: reason for reason in _WARNINGS} | {"tooLarge": "too large"}


@dataclass(frozen=True, kw_only=True)
class Unseen(Value):
    """A changed file that was not sent to Codex, or whose reviewer did not finish."""

    path: str
    reason: Reason
    # The change itself makes the file hidden, as by adding a rule to the policy. That could be a
    # way to get code past the review.
    is_hidden_by_change: bool = False

    @property
    def rules_out_clean(self) -> bool:
        """Whether the file needed a review, so that the verdict cannot be `clean`."""
        return self.reason in ("tooLarge", "failed") or self.is_hidden_by_change


def coverage_warnings(unseen: Iterable[Unseen], *, was_cancelled: bool) -> Iterator[str]:
    """Yield one warning for each reason, which names the first few files with that reason."""
    labels = dict(_WARNINGS)
    if was_cancelled:
        labels["failed"] = "The review was cancelled for"
    paths_by_label = defaultdict(list)
    for file in unseen:
        label = "The change hides from Codex" if file.is_hidden_by_change else labels[file.reason]
        paths_by_label[label].append(file.path)
    for label, paths in paths_by_label.items():
        warning = f"{label}: {', '.join(paths[:5])}"
        if len(paths) > 5:
            warning += f", and {len(paths) - 5:,} more in review.coverage"
        yield warning
