"""The result of one review by a hook, reduced to what the state machine needs for its decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# How much of the work a review has covered.
Coverage = Literal[
    "whole",
    "part",  # The review finished, but a file that needs a review could not be sent to Codex.
    "failed",  # The review did not start or did not finish. There may still be some findings.
    "nothingToSend",  # All changed files are of kinds that Codex never gets, such as images.
]


@dataclass(frozen=True)
class RelayedFinding:
    """A review's finding, in the form in which the hook passes it to the user and the agent."""

    id: str
    priority: int  # From 0, the most urgent, to 3.
    title: str  # Ends with the file and line, as in "The last page is lost (pages.sh:1)".
    path: str = ""
    body: str = ""
    evidence: str = ""  # Codex's confidence, and the results of `--verify` and `--prove`.
    is_serious: bool = True  # The finding reaches the threshold of `--fail-on`.
    is_about_tests: bool = False  # The finding reports our run of the tests, and is not Codex's.
    is_stale: bool = False  # The finding's lines changed while Codex was reviewing them.


@dataclass(frozen=True)
class TestsOutcome:
    """The result of running the project's tests on the agent's work.

    The status "broken" means that the work makes tests fail, "alreadyFailing" that they fail
    without it too, and "notRun" that the run gave no usable result.
    """

    status: Literal["passes", "broken", "alreadyFailing", "notRun", "noCommand"]
    command: str = ""
    reason: str = ""  # Explains the status to the user.
    failed: Sequence[str] = ()  # The names of the tests that failed.
    output: str = ""


@dataclass(frozen=True)
class ReviewOutcome:
    coverage: Coverage
    cause: str = ""  # Why the review failed, or why nothing was sent.
    tests: TestsOutcome | None = None  # None if nobody asked for a run of the tests.
    # The remaining fields are set only if the review got as far as asking Codex.
    discussion_id: str | None = None
    findings: Sequence[RelayedFinding] = ()  # All open findings, including those of earlier rounds.
    resolved: Sequence[str] = ()  # The ids of the findings that were fixed, in any round.
    last_number: int = 0  # The highest number in any finding's id, such as 7 for F7.
    tokens: int = 0
    notes: Sequence[str] = ()  # Sentences for the user, such as which files Codex did not see.

    @property
    def is_done(self) -> bool:
        """Whether the review covered all that it could, so that a retry would gain nothing."""
        return self.coverage != "failed"

    @property
    def are_tests_fine(self) -> bool:
        """Whether the tests pass, or there were none to run."""
        return not self.tests or self.tests.status in ("passes", "noCommand")

    @property
    def is_clean(self) -> bool:
        return self.coverage == "whole" and not self.findings and self.are_tests_fine


@dataclass(frozen=True)
class Decision:
    """A review's findings, sorted by what the state machine does about them."""

    sent_back: Sequence[RelayedFinding] = ()  # Serious findings that go to the agent.
    is_sent_back_for_tests: bool = False  # The agent is told that its work breaks the tests.
    # Serious findings that only the user is told of, since their lines have changed.
    stale: Sequence[RelayedFinding] = ()
    # Serious findings that only the user is told of, since the agent has already had them twice.
    told_twice: Sequence[RelayedFinding] = ()
    new_minor: Sequence[RelayedFinding] = ()  # New findings below the threshold of `--fail-on`.
    fixed: Sequence[str] = ()  # The titles of the serious findings that this review found fixed.
