"""What the hooks remember about one session of a host. Only `machine.py` changes this state."""

from dataclasses import dataclass, field
from typing import Literal, Self

from codex_discussion_mcp.hooks.task import Task
from codex_discussion_mcp.util.wire import Json

Phase = Literal["new", "working", "idle", "ended"]  # `machine.py` has a diagram of the phases.
PLAN = "plan"  # The plan's key in `AgentSession.subjects`. Every other key is a checkout's root.


@dataclass
class Call:
    """A tool call that has begun and not ended."""

    id: str
    may_outlive_a_prompt: bool = False  # The call runs in the background, or is a subagent's.
    changed: list[str] = field(default_factory=list)  # The paths that changed since the call began.


@dataclass
class CallsSoFar:
    """What the agent has done since the files were last read.

    Paths are absolute, and a folder's path ends with a slash.
    """

    since: float = 0  # The Unix time at which this record starts.
    open_calls: list[Call] = field(default_factory=list)
    touched: list[str] = field(default_factory=list)  # The paths that changed in any tool call.
    edited: list[str] = field(default_factory=list)  # The files that an editing tool wrote.
    # The paths that changed during a call whose end the host never reported. They count as the
    # agent's work, but the user may have changed them.
    in_doubt: list[str] = field(default_factory=list)
    has_run_a_command: bool = False  # A command may have made commits or pulled some.
    background_ids: list[str] = field(default_factory=list)  # The tasks running at the last stop.
    was_postponed: bool = False  # The last stop put its review off for a new background task.


@dataclass
class OpenFinding:
    """An open finding: one that was reported, and has been neither fixed nor dismissed."""

    title: str
    path: str
    is_serious: bool
    times_sent: int = 0  # How often the agent was sent back for this finding.
    is_about_tests: bool = False


@dataclass
class Subject:
    """The review state of one checkout, or of the plan."""

    unreviewed: list[str] = field(default_factory=list)  # The checkout's files that await a review.
    version: str | None = None  # A digest of the unreviewed files, or of the plan's text.
    tried: str | None = None  # The version for which a review was last started.
    failures: int = 0  # How many reviews in a row have failed.
    is_in_review: bool = False
    sent_back: int = 0  # How often the agent was sent back since the user's last prompt.
    discussion_id: str | None = None  # The discussion of the latest review.
    can_go_on: bool = False  # The latest review finished, so its discussion can be continued.
    standing: dict[str, OpenFinding] = field(default_factory=dict)  # The open findings, by id.
    dismissals: list[str] = field(default_factory=list)  # The dismissals that no review has seen.


@dataclass
class AgentSession:
    """All that the state machine knows about a session. It is saved as JSON between events."""

    phase: Phase = "new"
    # The id of the user's latest prompt, and a digest of its text.
    prompt_id: str | None = None
    prompt_digest: str | None = None
    sent_text: str | None = None  # The start of the text with which the agent was last sent back.
    has_presented_a_plan: bool = False  # The agent has presented a plan in the current turn.
    has_said_no_git: bool = False  # The user was told that the project is not a git repository.
    last_number: int = 0  # The highest number that is used or reserved for a finding's id.
    tokens: int = 0  # The total that the session's reviews have used.
    activity: CallsSoFar = field(default_factory=CallsSoFar)
    subjects: dict[str, Subject] = field(default_factory=dict)
    task: Task = field(default_factory=Task)  # Filled only with --send-task.
    # The texts for the user that no hook has printed yet, each with its `wording.Rank`.
    untold: list[tuple[int, str]] = field(default_factory=list)

    @classmethod
    def parse(cls, saved: Json) -> Self:
        """Rebuild a session from the JSON form of `dataclasses.asdict(session)`."""
        calls = [Call(**call) for call in saved["activity"]["open_calls"]]
        activity_fields = saved["activity"] | {"open_calls": calls}
        nested: Json = {
            "activity": CallsSoFar(**activity_fields),
            "subjects": {key: _parse_subject(value) for key, value in saved["subjects"].items()},
            "task": Task(**saved["task"]),
            "untold": [(rank, text) for rank, text in saved["untold"]],
        }
        return cls(**(saved | nested))

    @property
    def checkouts(self) -> dict[str, Subject]:
        """The subjects other than the plan, by each checkout's root."""
        return {key: subject for key, subject in self.subjects.items() if key != PLAN}

    @property
    def is_in_review(self) -> bool:
        return any(subject.is_in_review for subject in self.subjects.values())

    @property
    def has_work(self) -> bool:
        """Whether some of the agent's work may be unreviewed."""
        if self.activity.open_calls or self.activity.touched:
            return True
        return any(subject.unreviewed for subject in self.checkouts.values())


def _parse_subject(saved: Json) -> Subject:
    subject = Subject(**saved)
    subject.standing = {
        finding_id: OpenFinding(**finding) for finding_id, finding in saved["standing"].items()
    }
    return subject
