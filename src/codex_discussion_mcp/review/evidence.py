"""A proof, and what a replay of it showed."""

from dataclasses import dataclass, field
from typing import Literal

from codex_discussion_mcp.review.suite_outcome import SuiteOutcome
from codex_discussion_mcp.util.values import Value
from codex_discussion_mcp.util.wire import one_line

RunEnding = Literal["passed", "failed", "notStarted", "timedOut", "exceeded"]
BeforeChange = Literal["passes", "fails", "notRun"]


@dataclass(frozen=True, kw_only=True)
class Proof(Value):
    command: str
    test: str = ""
    fix: str = ""


@dataclass(frozen=True, kw_only=True)
class Replay(Value):
    """What became of a new proof."""

    status: Literal["proven", "notReproduced", "inconclusive"]
    reason: str | None = None
    output: str = ""
    before_change: BeforeChange = "notRun"
    caveats: list[str] = field(default_factory=list)
    was_proven: bool = False  # In an earlier round. Its command passes now.
    # For a recheck
    ending: RunEnding = "failed"  # Without the fix.
    # By file, the lines that only the test has.
    test_only_lines: dict[str, list[str]] = field(default_factory=dict)
    # How many tests the run with the fix skipped, and how many it ran.
    skipped: int | None = None
    ran: int | None = None
    # The failing tests that were found in a file, and how many switches could skip each.
    declared_tests: list[str] = field(default_factory=list)
    switches: dict[str, int] = field(default_factory=dict)
    # For the project's own tests
    # By file, the lines that the change removed to silence a test that has no name.
    silenced_lines: dict[str, list[str]] = field(default_factory=dict)
    # The cases of each of those tests that the change breaks, and those that failed before it.
    new_cases: dict[str, list[str]] = field(default_factory=dict)
    older_cases: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Captured(Value):
    """A proof that the server took from the model's copy, and replayed."""

    proof: Proof
    replay: Replay


@dataclass(frozen=True, kw_only=True)
class Recheck(Value):
    """What a proof's command does on a later state."""

    status: Literal["stillFails", "passes", "inconclusive"]
    reason: str | None = None
    output: str = ""


@dataclass(frozen=True, kw_only=True)
class SuiteResult(Value):
    """What the project's own tests did on the reviewed state."""

    command: str
    status: Literal["passes", "broken", "alreadyFailing", "notRun"]
    output: str = ""
    reason: str | None = None
    failed: list[str] = field(default_factory=list)  # The names of tests.
    rewritten: list[str] = field(default_factory=list)  # Their old versions fail on the new code.
    is_silenced: bool = False  # The change deletes or skips those that fail.
    passes_otherwise: bool = False  # Without the silenced tests, the status would be `passes`.
    is_pending: bool = False

    @classmethod
    def pending(cls, command: str) -> "SuiteResult":
        """A placeholder, used until the tests finish."""
        reason = "The round ended before they did."
        return cls(command=command, status="notRun", reason=reason, is_pending=True)

    def outcome(self, *, is_dismissed: bool = False) -> SuiteOutcome:
        """A dismissal excuses a test that was removed on purpose, and never a red run."""
        if self.status == "passes" or (self.passes_otherwise and is_dismissed):
            return SuiteOutcome.PASS
        return SuiteOutcome.BROKEN if self.status == "broken" else SuiteOutcome.NO_PASS

    @property
    def warning(self) -> str | None:
        sentences = []
        if self.status == "alreadyFailing":
            sentences.append("The tests fail without this change too, so this round is no pass.")
        elif self.status == "notRun":
            sentences.append("The tests gave no result, so this round is no pass.")
        elif self.rewritten:
            names = one_line(", ".join(self.rewritten), 400)
            sentences.append(
                f"The change rewrites tests whose old versions fail on the new code: {names}."
            )
        if self.reason:
            sentences.append(self.reason)
        return " ".join(sentences) or None

    def as_line(self) -> str:
        return f"Tests: {self.status} ({one_line(self.command, 100)})."
