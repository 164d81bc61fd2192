"""One run of a command, and how often a result must be repeated. No I/O."""

from dataclasses import dataclass, field
from typing import Self

from codex_discussion_mcp.review.evidence import RunEnding
from codex_discussion_mcp.review.runs.printout import Printout, read_printout
from codex_discussion_mcp.supervisor.program import TAIL_BYTES
from codex_discussion_mcp.util import timing

OUTPUT_CHARACTERS = 2000
MIN_PAIRS = 2
MAX_PAIRS = 5
NO_TEST_RAN = "No test seems to have run: all were skipped, or none was found."
_NOT_STARTED = (126, 127)  # The shell's exit statuses for a program that it cannot run.


class InconclusiveError(Exception):
    """A run shows nothing either way. `reason` gives the cause and the cure."""

    def __init__(self, reason: str, output: str = "") -> None:
        self.reason, self.output = reason, output[-OUTPUT_CHARACTERS:]


@dataclass(frozen=True)
class Run:
    ending: RunEnding
    how: str  # The ending, as a sentence.
    printed: str  # The last 16 KB of the output.
    seconds: float = 0
    printout: Printout = field(default_factory=Printout)  # From all that it printed.
    status: int | None = None

    @classmethod
    def of(
        cls, output: str, status: int | None, seconds: float, exceeded: str | None = None
    ) -> Self:
        """A run from all that it printed. `status` is None if it was stopped."""
        ending: RunEnding = "failed" if status else "passed"
        how = f"Exit status {status}."
        if exceeded:
            ending, how = "exceeded", exceeded
        elif status is None:
            ending, how = "timedOut", f"The command timed out after {seconds:.0f} s."
        elif status in _NOT_STARTED:
            ending, how = "notStarted", "A program of the command was not found, or cannot be run."
        return cls(ending, how, output[-TAIL_BYTES:], seconds, read_printout(output), status)

    @property
    def passed(self) -> bool:
        return self.ending == "passed"

    @property
    def is_green(self) -> bool:
        """Whether it exited with 0, and no runner reported a failure, as in `a || true`."""
        return self.passed and not self.printout.reports_failure

    @property
    def was_stopped(self) -> bool:
        return self.ending in ("timedOut", "exceeded")

    @property
    def may_have_left_tests_unrun(self) -> bool:
        """Whether a test that it does not name as failing may fail all the same."""
        return not self.is_green and (self.printout.stopped_early or not self.printout.failed)

    @property
    def output(self) -> str:
        return self.output_about(list(self.printout.failed))

    def output_about(self, tests: list[str]) -> str:
        """The failures of these tests, or else the end of what it printed."""
        failures = self.printout.text_about(tests) if self.printout.failures else ""
        return failures[:OUTPUT_CHARACTERS] or self.printed[-OUTPUT_CHARACTERS:]


def wants_another_pair(pairs: int, seconds: float, at_least: int = MIN_PAIRS) -> bool:
    """A test that fails half of the time looks right in five pairs of runs once in 1,024 tries."""
    if pairs < at_least:
        return True
    return pairs < MAX_PAIRS and seconds + seconds / pairs <= timing.REPEATED_RUNS
