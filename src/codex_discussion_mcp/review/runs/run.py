"""The result of running a command once, and the rule for how often to repeat a run. No I/O."""

from dataclasses import dataclass, field
from typing import Self

from codex_discussion_mcp.review.evidence import RunEnding
from codex_discussion_mcp.review.runs.printout import Printout, read_printout
from codex_discussion_mcp.supervisor.program import TAIL_BYTES
from codex_discussion_mcp.util import timing

OUTPUT_CHARACTERS = 2000
# A pair is one run that should fail and one that should pass, as without and with a fix.
MIN_PAIRS = 2
MAX_PAIRS = 5
NO_TEST_RAN = "No test seems to have run: all were skipped, or none was found."
_NOT_STARTED = (126, 127)  # The shell's exit statuses for a program that it cannot run.


class InconclusiveError(Exception):
    """Raised when the runs support no conclusion. `reason` says why, and what to do about it."""

    def __init__(self, reason: str, output: str = "") -> None:
        self.reason = reason
        self.output = output[-OUTPUT_CHARACTERS:]


@dataclass(frozen=True)
class Run:
    """The result of running a command once."""

    ending: RunEnding
    how: str  # A sentence on how the run ended, such as "Exit status 1."
    printed: str  # The last 16 KB of the output.
    seconds: float = 0
    printout: Printout = field(default_factory=Printout)  # Parsed from the whole output.
    status: int | None = None  # The exit status, or None if the command was stopped.

    @classmethod
    def of(
        cls, output: str, status: int | None, seconds: float, exceeded: str | None = None
    ) -> Self:
        """Build a run from a command's whole output and its exit status.

        `status` is None if the command was stopped. If the cause was a limit on memory or
        processes, `exceeded` describes that limit.
        """
        ending: RunEnding
        if exceeded:
            ending = "exceeded"
            how = exceeded
        elif status is None:
            ending = "timedOut"
            how = f"The command timed out after {seconds:.0f} s."
        elif status in _NOT_STARTED:
            ending = "notStarted"
            how = "A program of the command was not found, or cannot be run."
        else:
            ending = "failed" if status else "passed"
            how = f"Exit status {status}."
        return cls(ending, how, output[-TAIL_BYTES:], seconds, read_printout(output), status)

    @property
    def passed(self) -> bool:
        """Whether the command exited with 0."""
        return self.ending == "passed"

    @property
    def is_green(self) -> bool:
        """Whether the command exited with 0 and no test runner reported a failure.

        This is stricter than `passed`: `pytest || true` exits with 0 even if tests fail.
        """
        return self.passed and not self.printout.reports_failure

    @property
    def was_stopped(self) -> bool:
        return self.ending in ("timedOut", "exceeded")

    @property
    def may_have_left_tests_unrun(self) -> bool:
        """Whether there may be failing tests other than those that the output names."""
        return not self.is_green and (self.printout.stopped_early or not self.printout.failed)

    @property
    def output(self) -> str:
        """The excerpt of the output that is shown to the user or the model."""
        return self.output_about(list(self.printout.failed))

    def output_about(self, tests: list[str]) -> str:
        """Return the failure reports of these tests, or the end of the output if there are none."""
        failures = self.printout.text_about(tests) if self.printout.failures else ""
        return failures[:OUTPUT_CHARACTERS] or self.printed[-OUTPUT_CHARACTERS:]


def wants_another_pair(pairs: int, seconds: float, at_least: int = MIN_PAIRS) -> bool:
    """Return whether to make another pair of runs, after `pairs` pairs took `seconds` in all.

    Repeating rules out luck: a test that fails at random half of the time gets through five pairs
    only once in 1,024 tries. Pairs beyond `at_least` are made only while there is time.
    """
    if pairs < at_least:
        return True
    if pairs >= MAX_PAIRS:
        return False
    seconds_per_pair = seconds / pairs
    return seconds + seconds_per_pair <= timing.REPEATED_RUNS
