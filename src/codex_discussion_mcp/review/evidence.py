"""The evidence that comes from running code: proofs of findings, and the project's own tests.

A *replay* is the server's own run of a command, on a throw-away copy of the reviewed files. Only
replays count as evidence. What the model says about its own runs is ignored.
"""

from dataclasses import dataclass, field
from typing import Literal

from codex_discussion_mcp.review.suite_outcome import SuiteOutcome
from codex_discussion_mcp.util.values import Value
from codex_discussion_mcp.util.wire import one_line

# "exceeded" means that the command was stopped at a limit on memory or processes.
RunEnding = Literal["passed", "failed", "notStarted", "timedOut", "exceeded"]
# What a proof's test does on the code from before the reviewed change.
BeforeChange = Literal["passes", "fails", "notRun"]


@dataclass(frozen=True, kw_only=True)
class Proof(Value):
    """A shell command that should fail with the `test` diff, and pass once `fix` is applied too."""

    command: str
    test: str = ""
    fix: str = ""


@dataclass(frozen=True, kw_only=True)
class Replay(Value):
    """The result of running a proof, with the facts that a later `Recheck` needs."""

    status: Literal["proven", "notReproduced", "inconclusive"]
    reason: str | None = None
    output: str = ""
    before_change: BeforeChange = "notRun"
    caveats: list[str] = field(default_factory=list)
    was_proven: bool = False  # An earlier round proved the finding, but its command now passes.

    # The following fields let a recheck tell a real fix from a test that was skipped or deleted.
    ending: RunEnding = "failed"  # How the command ended without the fix.
    # The lines that only the proof's test has, by file. They show if the user has adopted the test.
    test_only_lines: dict[str, list[str]] = field(default_factory=dict)
    # How many tests the run with the fix skipped, and how many it ran.
    skipped: int | None = None
    ran: int | None = None
    # The failing tests whose definitions were found in a file.
    declared_tests: list[str] = field(default_factory=list)
    # For each declared test, the number of skip markers, such as `@skip`, that could disable it.
    switches: dict[str, int] = field(default_factory=dict)

    # The following fields are set only for a failure of the project's own tests.
    # The lines that the change removed from each test file, if the runner names no failing test.
    silenced_lines: dict[str, list[str]] = field(default_factory=dict)
    # For each failing test, the cases (sets of parameters) that the change breaks.
    new_cases: dict[str, list[str]] = field(default_factory=dict)
    # The cases of the same tests that already failed before the change.
    older_cases: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Captured(Value):
    """A proof that the server took from the model's scratch copy, and the result of running it."""

    proof: Proof
    replay: Replay


@dataclass(frozen=True, kw_only=True)
class Recheck(Value):
    """The result of running a proven finding's command again, on a later version of the code."""

    status: Literal["stillFails", "passes", "inconclusive"]
    reason: str | None = None
    output: str = ""


@dataclass(frozen=True, kw_only=True)
class SuiteResult(Value):
    """The result of running the project's own tests on the reviewed code.

    `project_tests/status.py` defines the statuses.
    """

    command: str
    status: Literal["passes", "broken", "alreadyFailing", "notRun"]
    output: str = ""
    reason: str | None = None
    failed: list[str] = field(default_factory=list)  # The names of the failing tests.
    # The tests that the change edits, and whose old versions fail on the new code.
    rewritten: list[str] = field(default_factory=list)
    is_silenced: bool = False  # The change deletes or skips the tests that it breaks.
    passes_otherwise: bool = False  # Without the silenced tests, the status would be `passes`.
    is_pending: bool = False  # The tests have not finished, and this result is a placeholder.

    @classmethod
    def pending(cls, command: str) -> "SuiteResult":
        """Return a placeholder, used until the tests finish."""
        reason = "The review ended before the tests finished."
        return cls(command=command, status="notRun", reason=reason, is_pending=True)

    def outcome(self, *, is_dismissed: bool = False) -> SuiteOutcome:
        """Return what this result means for the review.

        `is_dismissed` says that the caller has dismissed the finding about these tests. That
        excuses a test which was removed on purpose, but never a command that still fails.
        """
        if self.status == "passes" or (self.passes_otherwise and is_dismissed):
            return SuiteOutcome.PASS
        return SuiteOutcome.BROKEN if self.status == "broken" else SuiteOutcome.NO_PASS

    @property
    def warning(self) -> str | None:
        """The warning that the caller should get about the tests, if any."""
        sentences = []
        if self.status == "alreadyFailing":
            sentences.append("The tests fail without this change too, so the review cannot pass.")
        elif self.status == "notRun":
            sentences.append("The tests gave no result, so the review cannot pass.")
        elif self.rewritten:
            names = one_line(", ".join(self.rewritten), 400)
            sentences.append(
                f"The change rewrites tests whose old versions fail on the new code: {names}."
            )
        if self.reason:
            sentences.append(self.reason)
        return " ".join(sentences) or None

    def as_line(self) -> str:
        outcome = {
            "passes": "pass",
            "broken": "fail with this change",
            "alreadyFailing": "fail, also without this change",
            "notRun": "gave no result",
        }[self.status]
        return f"The tests {outcome} ({one_line(self.command, 100)})."
