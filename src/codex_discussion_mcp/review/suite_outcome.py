"""What the project's tests mean for a review, with or without a turn.

The hooks import this at each event, so it must not load pydantic.
"""

from enum import Enum, auto
from typing import TYPE_CHECKING

from codex_discussion_mcp.util.errors import DiscussionError

if TYPE_CHECKING:
    from codex_discussion_mcp.review.evidence import SuiteResult


class SuiteOutcome(Enum):
    """What the project's tests mean for a review, whatever Codex found and whatever `--fail-on`."""

    PASS = auto()  # Also where nobody asked for the tests.
    BROKEN = auto()
    NO_PASS = auto()


_KINDS = {
    SuiteOutcome.PASS: "nothingToReview",
    SuiteOutcome.BROKEN: "testsBroken",
    SuiteOutcome.NO_PASS: "testsNotRun",
}


class NothingToSendError(DiscussionError):
    """The end of a review that has no file to send. Its tests may have run all the same."""

    def __init__(self, message: str, tests: "SuiteResult | None" = None) -> None:
        self.tests = tests
        self.outcome = tests.outcome() if tests else SuiteOutcome.PASS
        super().__init__("INVALID_ARGUMENT", message, kind=_KINDS[self.outcome])
        if tests:
            shown = {"status": tests.status, "failed": tests.failed[:5]}
            self.details["tests"] = shown | {"output": tests.output[-800:]}
