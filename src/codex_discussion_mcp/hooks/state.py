"""What the hooks remember of one session of a host. Only `machine.py` changes it."""

from dataclasses import dataclass, field
from typing import Literal, Self

from codex_discussion_mcp.hooks.task import Task
from codex_discussion_mcp.util.wire import Json

Phase = Literal["new", "working", "idle", "ended"]
PLAN = "plan"  # The key of the plan among a session's subjects. All others are absolute paths.


@dataclass
class Call:
    """A tool call that has begun and not ended."""

    id: str
    may_outlive_a_prompt: bool = False  # It runs in the background, or is a subagent's.
    changed: list[str] = field(default_factory=list)  # While it was open.


@dataclass
class Activity:
    """What the agent has done since the files were last read. Paths are as in `CallNote`."""

    since: float = 0
    open_calls: list[Call] = field(default_factory=list)
    touched: list[str] = field(default_factory=list)  # By any of its calls.
    edited: list[str] = field(default_factory=list)  # By its editing tools.
    in_doubt: list[str] = field(default_factory=list)  # Changed during a call that had no end.
    has_run_a_command: bool = False  # So git's history may have moved.
    background_ids: list[str] = field(default_factory=list)  # The tasks at the last stop.
    was_postponed: bool = False  # The last stop waited for a background command.


@dataclass
class Standing:
    """A finding that the user has been told of."""

    title: str
    path: str
    is_serious: bool
    times_sent: int = 0
    is_about_tests: bool = False


@dataclass
class Subject:
    """One thing that is reviewed again and again: a checkout, or the plan."""

    unreviewed: list[str] = field(default_factory=list)  # The names of a checkout's files.
    version: str | None = None  # A digest of what waits for a review.
    tried: str | None = None  # The version that was last offered for a review.
    failures: int = 0  # Of reviews, in a row.
    is_in_review: bool = False
    sent_back: int = 0  # For this prompt.
    discussion_id: str | None = None  # Of the latest review.
    can_go_on: bool = False  # That review ended well, so its thread can take the next round.
    standing: dict[str, Standing] = field(default_factory=dict)  # By id.
    dismissals: list[str] = field(default_factory=list)  # Not yet part of a finished round.


@dataclass
class Session:
    phase: Phase = "new"
    prompt_id: str | None = None
    prompt_digest: str | None = None
    sent_text: str | None = None  # The start of what the agent was last told.
    has_presented_a_plan: bool = False  # In this turn.
    has_said_no_git: bool = False
    last_number: int = 0  # No finding of this session has a higher one in its id.
    tokens: int = 0
    activity: Activity = field(default_factory=Activity)
    subjects: dict[str, Subject] = field(default_factory=dict)
    task: Task = field(default_factory=Task)  # Only with --send-task.
    # For the user, until a hook has printed them: each text with its rank in `wording.Rank`.
    untold: list[tuple[int, str]] = field(default_factory=list)

    @classmethod
    def parse(cls, saved: Json) -> Self:
        calls = [Call(**call) for call in saved["activity"]["open_calls"]]
        nested: Json = {
            "activity": Activity(**saved["activity"] | {"open_calls": calls}),
            "subjects": {key: _subject(each) for key, each in saved["subjects"].items()},
            "task": Task(**saved["task"]),
            "untold": [(rank, text) for rank, text in saved["untold"]],
        }
        return cls(**saved | nested)

    @property
    def checkouts(self) -> dict[str, Subject]:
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


def _subject(saved: Json) -> Subject:
    subject = Subject(**saved)
    subject.standing = {name: Standing(**each) for name, each in saved["standing"].items()}
    return subject
