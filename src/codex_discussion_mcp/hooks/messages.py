"""What goes into the state machine, and what comes out of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from codex_discussion_mcp.hooks.calls import CallNote
from codex_discussion_mcp.hooks.outcome import ReviewOutcome
from codex_discussion_mcp.util.wire import Json

# The host's events


@dataclass(frozen=True)
class Prompted:
    text: str
    id: str | None = None


@dataclass(frozen=True)
class BackgroundTask:
    id: str
    type: str


@dataclass(frozen=True)
class Stopped:
    said: str = ""  # The agent's last message.
    background: Sequence[BackgroundTask] = ()
    approved_plan: str | None = None


@dataclass(frozen=True)
class PlanPresented:
    text: str
    file: str | None = None  # If the host named one. The review then reads it, under the policy.


@dataclass(frozen=True)
class SessionEnded:
    pass


HostEvent = Prompted | Stopped | PlanPresented | SessionEnded

# The actions that the machine asks for


@dataclass(frozen=True)
class ReadFiles:
    """Read the checkouts, and give each change to the agent or to others. Answer: `FilesRead`."""

    touched: Sequence[str]  # All that changed in these files and folders is the agent's.
    edited: Sequence[str]  # Those of them that its editing tools wrote.
    has_run_a_command: bool
    since: float
    with_broken_tests: Sequence[str] = ()  # The roots of such checkouts.


@dataclass(frozen=True)
class AwaitReviewer:
    """Wait until no other review of this session's work runs. Answer: `ReviewerFree`."""


@dataclass(frozen=True)
class Review:
    """Review the plan, or a checkout's unreviewed work. Answer: `ReviewEnded`."""

    subject: str
    task: str | None
    task_parts: int
    ids_after: int  # Its new findings get higher numbers than this one.
    earlier_discussion: str | None  # It has the findings that stand.
    goes_on: bool  # In that discussion, and not in a new one.
    dismissals: Sequence[str]
    plan: Json = field(default_factory=dict)  # The argument `plan` or `planFile`.


@dataclass(frozen=True)
class MarkReviewed:
    """The files of this checkout's last `Review` need no other. Answer: `CheckoutRead`."""

    root: str
    have_passed: bool  # So going back to them later needs none either.


@dataclass(frozen=True)
class StoreDismissals:
    discussion_id: str
    entries: Sequence[str]


@dataclass(frozen=True)
class SendBack:
    text: str


Action = ReadFiles | AwaitReviewer | Review | MarkReviewed | StoreDismissals | SendBack

# The answers to those actions


@dataclass(frozen=True)
class CheckoutRead:
    """All names are from the checkout's root."""

    root: str
    unreviewed: Sequence[str] = ()
    version: str | None = None  # A digest of those files.
    by_others: Sequence[str] = ()  # Changed since the last reading, and by no call.
    went_back: Sequence[str] = ()  # The agent restored what was committed or reviewed before.


@dataclass(frozen=True)
class FilesRead:
    checkouts: Sequence[CheckoutRead] = ()
    gone: Sequence[str] = ()  # The roots of checkouts that no longer exist.
    failures: Sequence[str] = ()  # A sentence for each checkout that could not be read.
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class ReviewerFree:
    pass


@dataclass(frozen=True)
class ReviewEnded:
    review: Review
    outcome: ReviewOutcome


@dataclass(frozen=True)
class ReviewWasKilled:
    """No process holds the lock of a review that has begun and not ended."""


@dataclass(frozen=True)
class Failed:
    cause: str


Fact = FilesRead | CheckoutRead | ReviewerFree | ReviewEnded
Input = HostEvent | CallNote | Fact | ReviewWasKilled | Failed
