"""What the project's tests mean for a review, including one that has no file to send to Codex.

The hooks import this module on every event. To keep them fast, it must not import pydantic.
"""

from enum import Enum, auto
from typing import TYPE_CHECKING

from codex_discussion_mcp.util.errors import DiscussionError

if TYPE_CHECKING:
    from codex_discussion_mcp.review.evidence import SuiteResult


class SuiteOutcome(Enum):
    """Whether the project's tests let a review pass, regardless of findings and `--fail-on`."""

    PASS = auto()  # The tests pass, or nobody asked for them.
    BROKEN = auto()  # The change breaks a test.
    NO_PASS = auto()  # The tests gave no result, or they failed before the change too.


_ERROR_KINDS = {
    SuiteOutcome.PASS: "nothingToReview",
    SuiteOutcome.BROKEN: "testsBroken",
    SuiteOutcome.NO_PASS: "testsNotRun",
}


class NothingToSendError(DiscussionError):
    """Raised for a change that has no file to send to Codex.

    The project's tests may still have run. The error's `kind` then depends on their outcome.
    """

    def __init__(self, message: str, tests: "SuiteResult | None" = None) -> None:
        self.tests = tests
        self.outcome = tests.outcome() if tests else SuiteOutcome.PASS
        super().__init__("INVALID_ARGUMENT", message, kind=_ERROR_KINDS[self.outcome])
        if tests:
            self.details["tests"] = {
                "status": tests.status,
                "failed": tests.failed[:5],
                "output": tests.output[-800:],
            }
