"""What one review by a hook came to, in the terms that the state machine decides on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Coverage = Literal[
    "whole",
    "part",  # The review ended well, but some file that counts could not be sent.
    "failed",  # It did not begin, or did not end well. Some of its threads may have found things.
    "nothingToSend",  # No changed file is of a kind that Codex is sent.
]


@dataclass(frozen=True)
class RelayedFinding:
    id: str
    priority: int
    title: str  # With its place.
    path: str = ""
    body: str = ""
    evidence: str = ""  # Its confidence, its check and its proof.
    is_serious: bool = True  # It reaches the threshold of `--fail-on`.
    is_about_tests: bool = False  # The server's own finding, that the project's tests fail.
    is_stale: bool = False  # Its lines changed while Codex was reviewing them.


@dataclass(frozen=True)
class TestsOutcome:
    status: Literal["passes", "broken", "alreadyFailing", "notRun", "noCommand"]
    command: str = ""
    reason: str = ""
    failed: Sequence[str] = ()  # The names of tests.
    output: str = ""


@dataclass(frozen=True)
class ReviewOutcome:
    coverage: Coverage
    cause: str = ""  # Why it failed, or why nothing was sent.
    tests: TestsOutcome | None = None  # None if nobody asked for them.
    # The rest is known only if Codex took a turn.
    discussion_id: str | None = None
    findings: Sequence[RelayedFinding] = ()  # All that stand.
    resolved: Sequence[str] = ()  # The ids of the findings that were fixed, in any round.
    last_number: int = 0  # Of the latest id that was given out.
    tokens: int = 0
    notes: Sequence[str] = ()  # For the user, such as the files that Codex did not see.

    @property
    def is_done(self) -> bool:
        """Whether another try would see nothing more."""
        return self.coverage != "failed"

    @property
    def are_tests_fine(self) -> bool:
        return not self.tests or self.tests.status in ("passes", "noCommand")

    @property
    def is_clean(self) -> bool:
        return self.coverage == "whole" and not self.findings and self.are_tests_fine


@dataclass(frozen=True)
class Decision:
    """What the state machine made of an outcome, given the findings that it knew before."""

    sent_back: Sequence[RelayedFinding] = ()
    is_sent_back_for_tests: bool = False
    stale: Sequence[RelayedFinding] = ()  # Serious, and not sent since their lines have changed.
    told_twice: Sequence[RelayedFinding] = ()  # Serious, and not sent a third time.
    new_minor: Sequence[RelayedFinding] = ()
    fixed: Sequence[str] = ()  # The titles of the serious findings that were fixed just now.
