"""The inputs of the state machine in `machine.py`, and the actions that it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from codex_discussion_mcp.hooks.calls import CallNote
from codex_discussion_mcp.hooks.outcome import ReviewOutcome
from codex_discussion_mcp.util.wire import Json

# The host's events


@dataclass(frozen=True)
class Prompted:
    """The agent has received a prompt, from the user or from the host itself."""

    text: str
    id: str | None = None


@dataclass(frozen=True)
class BackgroundTask:
    """A command or a subagent that is still running when the agent stops."""

    id: str
    type: str  # The host's name for the kind of task, such as "shell" or "subagent".


@dataclass(frozen=True)
class Stopped:
    """The agent has ended its turn."""

    said: str = ""  # The agent's last message.
    background: Sequence[BackgroundTask] = ()
    approved_plan: str | None = None  # This turn's last plan in the host's transcript.


@dataclass(frozen=True)
class PlanPresented:
    """The agent is about to show a plan to the user."""

    text: str
    # The plan's file, if the host named a file instead of sending the text. The review reads the
    # file itself, so that the privacy settings apply to it.
    file: str | None = None


@dataclass(frozen=True)
class SessionEnded:
    """The user has closed or cleared the session."""


HostEvent = Prompted | Stopped | PlanPresented | SessionEnded

# The actions that the machine asks for


@dataclass(frozen=True)
class ReadFiles:
    """Read the checkouts, and work out which changes the agent made. Answer: `FilesRead`."""

    touched: Sequence[str]  # Every change in these files and folders counts as the agent's.
    edited: Sequence[str]  # The touched files that the agent wrote with an editing tool.
    has_run_a_command: bool  # A command may have made commits or pulled some.
    since: float  # The Unix time from which `touched` and `edited` were collected.
    with_broken_tests: Sequence[str] = ()  # The roots of checkouts whose tests the agent broke.


@dataclass(frozen=True)
class AwaitReviewer:
    """Wait until no other review of this session's work runs. Answer: `ReviewerFree`."""


@dataclass(frozen=True)
class StartReview:
    """Review the plan, or a checkout's unreviewed work. Answer: `ReviewEnded`."""

    subject: str  # A checkout's root, or `state.PLAN`.
    task: str | None  # What the user asked for. See `task.py`.
    task_parts: int  # The number of entries in `Task.parts` when the review began.
    ids_after: int  # The ids of new findings, such as F7, get higher numbers than this.
    earlier_discussion: str | None  # The id of the last review, which has the open findings.
    goes_on: bool  # Whether to continue the earlier discussion instead of starting a new one.
    dismissals: Sequence[str]  # The findings that the agent rejected, each as "F1, F2: reason".
    plan: Json = field(default_factory=dict)  # The review's argument `plan` or `planFile`.


@dataclass(frozen=True)
class MarkReviewed:
    """Record the files of a checkout's latest `StartReview` as reviewed. Answer: `CheckoutRead`."""

    root: str
    have_passed: bool  # If true, the agent can later restore these versions without a review.


@dataclass(frozen=True)
class StoreDismissals:
    """Record in a review's discussion that the agent has rejected some of its findings."""

    discussion_id: str
    entries: Sequence[str]  # Each is of the form "F1, F2: reason".


@dataclass(frozen=True)
class SendBack:
    """Give the agent this text, and make it go on working instead of stopping."""

    text: str


Action = ReadFiles | AwaitReviewer | StartReview | MarkReviewed | StoreDismissals | SendBack

# The answers to the actions, and reports of failures


@dataclass(frozen=True)
class CheckoutRead:
    """The changes in one checkout. File names are relative to `root`."""

    root: str
    unreviewed: Sequence[str] = ()  # The files in which the agent's edits await a review.
    version: str | None = None  # A digest of the unreviewed files.
    by_others: Sequence[str] = ()  # Files that have changed, but not in a tool call of the agent's.
    went_back: Sequence[str] = ()  # Files that the agent restored to a committed or passed version.


@dataclass(frozen=True)
class FilesRead:
    """The changes in all of a session's checkouts."""

    checkouts: Sequence[CheckoutRead] = ()
    gone: Sequence[str] = ()  # The roots of checkouts that have been removed.
    failures: Sequence[str] = ()  # A sentence for each checkout that could not be read.
    notes: Sequence[str] = ()  # Further sentences for the user.


@dataclass(frozen=True)
class ReviewerFree:
    """This process has got the session's review lock, so it may start a review."""


@dataclass(frozen=True)
class ReviewEnded:
    review: StartReview
    outcome: ReviewOutcome


@dataclass(frozen=True)
class ReviewWasKilled:
    """The saved state says that a review is running, but no process holds the review lock."""


@dataclass(frozen=True)
class HookFailed:
    """The hook raised an exception while it handled the host's event."""

    cause: str


Fact = FilesRead | CheckoutRead | ReviewerFree | ReviewEnded
Input = HostEvent | CallNote | Fact | ReviewWasKilled | HookFailed
