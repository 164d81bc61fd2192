"""What callers get. A field that has a default is left out of the JSON while it is the default."""

import time
from dataclasses import MISSING, dataclass, field, fields
from datetime import UTC, datetime
from functools import cache
from typing import Any, Literal, Self

from pydantic.alias_generators import to_camel

from codex_discussion_mcp.codex.values import RateWindow, Thread
from codex_discussion_mcp.discussion.session import TITLE_BYTES
from codex_discussion_mcp.discussion.turn.state import Phase, Status, Turn, describe_limit
from codex_discussion_mcp.review.round import Verdict
from codex_discussion_mcp.review.suite_outcome import SuiteOutcome
from codex_discussion_mcp.util.errors import Code, DiscussionError
from codex_discussion_mcp.util.values import Value
from codex_discussion_mcp.util.wire import Json, one_line

INTERNAL = {"is_internal": True}  # For the terminal and the hooks. The JSON leaves it out.


@dataclass(frozen=True)
class Result(Value):
    def as_json(self) -> Json:
        data = {}
        kind: type = type(self)
        for name, key, default in _public_fields(kind):
            value = getattr(self, name)
            if value != default:
                data[key] = _as_json(value)
        return data


@cache
def _public_fields(kind: type) -> list[tuple[str, str, object]]:
    """Each field's name, its key in JSON and its default."""
    public = []
    for each in fields(kind):
        if each.metadata != INTERNAL:
            default = each.default if each.default_factory is MISSING else each.default_factory()
            public.append((each.name, to_camel(each.name), default))
    return public


def _as_json(value: object) -> object:
    if isinstance(value, Result):
        return value.as_json()
    if isinstance(value, list):
        return [_as_json(each) for each in value]
    if isinstance(value, dict):
        return {key: _as_json(each) for key, each in value.items()}
    return value


@dataclass(frozen=True, kw_only=True)
class Problem(Result):
    code: Code
    message: str
    details: Json = field(default_factory=dict, metadata=INTERNAL)

    @classmethod
    def of(cls, error: DiscussionError) -> Self:
        return cls(code=error.code, message=error.message, details=error.details)

    def as_json(self) -> Json:
        return super().as_json() | self.details


@dataclass(frozen=True, kw_only=True)
class Failure(Result):
    discussion_id: str | None = None
    error: Problem


# Turns


@dataclass(frozen=True, kw_only=True)
class Pair(Result):
    model: str | None
    effort: str | None


@dataclass(frozen=True, kw_only=True)
class Activity(Result):
    phase: Phase
    elapsed_ms: int
    quiet_ms: int
    detail: str
    threads: str = field(default="", metadata=INTERNAL)  # How many are done, if there are several.
    # Only for a caller that shows the turn live
    answer: str = field(default="", metadata=INTERNAL)
    first_answer: str | None = field(default=None, metadata=INTERNAL)  # Before the position.
    steps: dict[str, str] = field(default_factory=dict, metadata=INTERNAL)  # Commands, by id.
    work: list[str] = field(default_factory=list, metadata=INTERNAL)  # The tests and the proofs.

    @classmethod
    def of(cls, turn: Turn) -> Self:
        now, progress = time.time(), turn.progress
        return cls(
            phase=progress.activity[0],
            elapsed_ms=round((now - progress.began_at) * 1000),
            quiet_ms=round((now - progress.heard_at) * 1000),
            detail=". ".join(filter(None, [progress.threads, progress.activity[1]])),
            threads=progress.threads,
        )

    def __str__(self) -> str:
        return f"{self.phase}: {self.detail}"


@dataclass(frozen=True, kw_only=True)
class Summary(Result):
    discussion_id: str
    turn_id: str
    status: Status
    model: str | None
    effort: str | None
    thread_defaults: Pair
    cancel_requested: bool = False
    error: Problem | None = None
    warnings: list[str] = field(default_factory=list)
    activity: Activity | None = None
    questions: list[str] = field(default_factory=list)
    next: str | None = None

    @classmethod
    def of(cls, turn: Turn, **more: Any) -> Self:
        return cls(
            discussion_id=turn.thread.id,
            turn_id=turn.id,
            status=turn.status,
            model=turn.selection.model if turn.selection else None,
            effort=turn.selection.effort if turn.selection else None,
            thread_defaults=Pair(model=turn.thread.model, effort=turn.thread.reasoning_effort),
            cancel_requested=turn.cancel_requested,
            error=Problem.of(turn.error) if turn.error else None,
            warnings=turn.warnings,
            activity=Activity.of(turn) if turn.is_running else None,
            **more,
        )

    @property
    def ending(self) -> str:
        """How the turn ended, as a sentence."""
        if self.status == "inProgress":
            return "The turn is still running."
        if not self.error:
            return f"The turn ended as {self.status}."
        kind = self.error.details.get("kind")
        kind = f" ({kind})" if kind else ""
        return f"The turn ended as {self.status}. {self.error.code}{kind}: {self.error.message}"


@dataclass(frozen=True, kw_only=True)
class Window(Result):
    used_percent: int | float
    window_duration_mins: int | None = None
    resets_at: int | None = None


@dataclass(frozen=True, kw_only=True)
class Limit(Result):
    name: str | None = None
    primary: Window | None = None
    secondary: Window | None = None

    def as_text(self) -> str:
        windows = [RateWindow(**vars(each)) for each in (self.primary, self.secondary) if each]
        return "\n".join(f"{describe_limit(self.name, window)}." for window in windows)


@dataclass(frozen=True, kw_only=True)
class UsageResult(Result):
    input_tokens: int | None = None
    cached_input_tokens: int | None = None
    output_tokens: int | None = None
    rate_limits: Limit | None = None
    other_rate_limits: list[Limit] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class CommandRun(Result):
    command: str
    exit_code: int | None


@dataclass(frozen=True, kw_only=True)
class Evidence(Result):
    files_read: list[str]
    commands_run: int
    broken_citations: list[str]
    check_timed_out: bool = False
    commands: list[CommandRun] | None = None  # For a turn with a copy.


@dataclass(frozen=True, kw_only=True)
class ProofResult(Result):
    command: str
    test: str
    fix: str
    status: Literal["proven", "notReproduced", "inconclusive"]
    reason: str | None = None
    output: str
    before_change: Literal["passes", "fails", "notRun"]
    caveats: list[str]


@dataclass(frozen=True, kw_only=True)
class TestsResult(Result):
    command: str
    status: Literal["passes", "broken", "alreadyFailing", "notRun"]
    output: str
    reason: str | None = None
    failed: list[str]
    rewritten: list[str]
    line: str = field(metadata=INTERNAL)  # For the terminal and the hooks.


@dataclass(frozen=True, kw_only=True)
class FindingCheck(Result):
    status: Literal["confirmed", "refuted", "unsure"]
    reason: str


@dataclass(frozen=True, kw_only=True)
class WordingResult(Result):
    title: str
    body: str


@dataclass(frozen=True, kw_only=True)
class FindingResult(Result):
    id: str
    title: str
    body: str
    priority: int
    confidence: float
    path: str
    start_line: int
    end_line: int
    in_diff: bool
    cell: int | None = None
    proof: ProofResult | None
    found_by: list[str] = field(default_factory=list)
    also_reported_as: list[WordingResult] = field(default_factory=list)
    check: FindingCheck | None = None
    # For the terminal and the hooks
    source: dict[int, str] = field(default_factory=dict, metadata=INTERNAL)
    qualifiers: str = field(metadata=INTERNAL)
    remarks: list[str] = field(metadata=INTERNAL)
    is_about_tests: bool = field(metadata=INTERNAL)  # The server's own: the project's tests fail.

    @property
    def headline(self) -> str:
        return f"{self.id} [P{self.priority}] {self.title}"

    @property
    def place(self) -> str:
        return f"{self.path}:{self.start_line}" if self.start_line else self.path

    def reaches(self, threshold: str) -> bool:
        """Whether it counts for `--fail-on`, which is a priority such as P1, or "proven"."""
        if self.is_about_tests:
            return True
        if threshold == "proven":
            return bool(self.proof and self.proof.status == "proven")
        return f"P{self.priority}" <= threshold and not self.is_refuted

    @property
    def is_refuted(self) -> bool:
        return bool(self.check and self.check.status == "refuted")


@dataclass(frozen=True, kw_only=True)
class Withdrawal(Result):
    id: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class UnseenResult(Result):
    path: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Coverage(Result):
    files: int
    seen: int
    unseen: list[UnseenResult]


@dataclass(frozen=True, kw_only=True)
class ReviewResult(Result):
    target: str
    cwd: str
    verdict: Verdict
    summary: str = ""
    findings: list[FindingResult]
    resolved: list[str]
    dismissed: list[str]
    withdrawn: list[Withdrawal]
    threads: int
    # Proven, and named by no finding.
    other_proofs: dict[str, ProofResult] = field(default_factory=dict)
    coverage: Coverage | None = None  # It is not known for a round that was imported.
    tests: TestsResult | None = None
    cursor: str | None = None  # To all of this as JSON, if it did not fit.
    tests_outcome: SuiteOutcome = field(metadata=INTERNAL)
    has_all_reviews: bool = field(metadata=INTERNAL)
    has_all_files: bool = field(metadata=INTERNAL)


@dataclass(frozen=True, kw_only=True)
class PointResult(Result):
    point: str
    status: Literal["agreed", "conceded", "settled", "open"]
    by: Literal["caller", "codex"] | None
    supports: Literal["caller", "codex"] | None = None
    earned: bool | None
    reason: str
    settle_by: str | None


@dataclass(frozen=True, kw_only=True)
class ConclusionResult(Result):
    points: list[PointResult]
    recommendation: str


@dataclass(frozen=True, kw_only=True)
class Answer(Summary):
    """A turn that has ended."""

    answer: str
    next_cursor: str | None = None
    independent_answer: str | None = None
    independent_turn_id: str | None = None
    conclusion: ConclusionResult | None = None
    review: ReviewResult | None = None
    patch: str | None = None
    patch_cursor: str | None = None
    usage: UsageResult | None = None
    earlier_answers: int = 0  # From before a steer.
    evidence: Evidence
    omitted: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Waited(Result):
    results: list[Summary | Failure]
    next: str | None = None


@dataclass(frozen=True, kw_only=True)
class Chunk(Result):
    id: str
    turn_id: str
    role: str
    text: str
    text_offset: int
    complete: bool


@dataclass(frozen=True, kw_only=True)
class TurnPage(Summary):
    messages: list[Chunk]
    next_cursor: str | None
    patch_cursor: str | None = None
    conclusion_id: str | None = None
    conclusion_outdated: bool = False


@dataclass(frozen=True, kw_only=True)
class Rechecked(Result):
    id: str
    status: Literal["stillFails", "passes", "inconclusive"]
    reason: str | None = None
    output: str


@dataclass(frozen=True, kw_only=True)
class RecheckResult(Result):
    discussion_id: str
    findings: list[Rechecked]
    without_proof: list[str] = field(default_factory=list)
    omitted: dict[str, int] = field(default_factory=dict)


# Lists


@dataclass(frozen=True, kw_only=True)
class Entry(Result):
    discussion_id: str
    title: str
    cwd: str
    model: str | None
    effort: str | None
    updated_at: str
    status: Status | None  # Of its latest turn.
    branch: str | None = None
    verdict: Verdict | None = None  # Of its latest round.
    findings: int | None = None  # How many stand.
    conclusion_id: str | None = None
    conclusion_outdated: bool = False  # The discussion went on after that conclusion.
    concludes: str | None = None  # For a judge's discussion, the id of its subject.
    snippet: str | None = None

    @classmethod
    def of(cls, thread: Thread, status: Status | None) -> Self:
        return cls(
            status=status,
            discussion_id=thread.id,
            title=one_line(thread.name or thread.preview, TITLE_BYTES),
            cwd=str(thread.cwd),
            model=thread.model,
            effort=thread.reasoning_effort,
            updated_at=datetime.fromtimestamp(thread.updated_at, UTC).isoformat(),
        )


@dataclass(frozen=True, kw_only=True)
class Listing(Result):
    discussions: list[Entry]
    next_cursor: str | None


@dataclass(frozen=True, kw_only=True)
class Dismissal(Result):
    id: str
    title: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class WholeTurn(Summary):
    """A turn for the terminal, with every message in one chunk."""

    kind: Literal["independent", "position"] | None = None
    messages: list[Chunk]
    patch: str | None = None
    review: ReviewResult | None = None
    dismissals: list[Dismissal] = field(default_factory=list)
    broken_citations: list[str] = field(default_factory=list)
    usage: UsageResult | None = None


@dataclass(frozen=True, kw_only=True)
class Judged(ConclusionResult):
    """A conclusion, with the judge's own discussion."""

    discussion_id: str
    model: str | None
    effort: str | None
    broken_citations: list[str] = field(default_factory=list)
    outdated: bool = False
    text: str = field(metadata=INTERNAL)


@dataclass(frozen=True, kw_only=True)
class Whole(Result):
    about: Entry
    turns: list[WholeTurn]
    conclusion: Judged | None = None


@dataclass(frozen=True, kw_only=True)
class EffortResult(Result):
    reasoning_effort: str
    description: str


@dataclass(frozen=True, kw_only=True)
class ModelResult(Result):
    id: str
    model: str
    display_name: str
    description: str
    is_default: bool
    default_reasoning_effort: str | None
    supported_reasoning_efforts: list[EffortResult]


@dataclass(frozen=True, kw_only=True)
class Models(Result):
    models: list[ModelResult]
    retrieved_at: str
    access_verified: bool
    rate_limits: Limit | None = None
    other_rate_limits: list[Limit] = field(default_factory=list)
    # The names of those whose details did not fit.
    other_models: list[str] = field(default_factory=list)
    omitted: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class DoctorCheck(Result):
    name: str
    ok: bool
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    code: str | None = None


@dataclass(frozen=True, kw_only=True)
class Checkup(Result):
    ok: bool
    checks: list[DoctorCheck]
