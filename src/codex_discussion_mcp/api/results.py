"""The results that the API returns, and their conversion to JSON.

Keys in the JSON are in camelCase. A field that has a default is left out while it equals that
default. docs/reference/tools.md describes the fields for users.
"""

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

# The metadata of a field that is left out of the JSON. The terminal and the hooks read such fields.
INTERNAL = {"is_internal": True}


@dataclass(frozen=True)
class Result(Value):
    """The base class of all results."""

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
    """Return the name, the JSON key and the default of each field that is not `INTERNAL`."""
    public = []
    for spec in fields(kind):
        if spec.metadata != INTERNAL:
            default = spec.default if spec.default_factory is MISSING else spec.default_factory()
            public.append((spec.name, to_camel(spec.name), default))
    return public


def _as_json(value: object) -> object:
    if isinstance(value, Result):
        return value.as_json()
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    return value


@dataclass(frozen=True, kw_only=True)
class Problem(Result):
    """An error as callers see it. In the JSON, the keys of `details` stand beside `code`."""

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
    """The result of a call that failed, or of one failed discussion in a wait for several."""

    discussion_id: str | None = None
    error: Problem


# Turns


@dataclass(frozen=True, kw_only=True)
class ModelAndEffort(Result):
    """A model and its reasoning effort."""

    model: str | None
    effort: str | None


@dataclass(frozen=True, kw_only=True)
class Activity(Result):
    """What a running turn is doing."""

    phase: Phase
    elapsed_ms: int
    quiet_ms: int  # The time since the turn's last event.
    detail: str
    # For a turn that runs several threads, a text that says how many are done.
    threads: str = field(default="", metadata=INTERNAL)

    # The remaining fields are filled in only for a caller that shows the turn live.
    answer: str = field(default="", metadata=INTERNAL)
    # Codex's independent answer, if this turn responds to the caller's position.
    first_answer: str | None = field(default=None, metadata=INTERNAL)
    # The commands and other steps that Codex has taken, by message id.
    steps: dict[str, str] = field(default_factory=dict, metadata=INTERNAL)
    # In a review, a status line for each proof and for the project's tests.
    work: list[str] = field(default_factory=list, metadata=INTERNAL)

    @classmethod
    def of(cls, turn: Turn) -> Self:
        now = time.time()
        progress = turn.progress
        phase, description = progress.activity
        parts = [part for part in (progress.threads, description) if part]
        return cls(
            phase=phase,
            elapsed_ms=round((now - progress.began_at) * 1000),
            quiet_ms=round((now - progress.heard_at) * 1000),
            detail=". ".join(parts),
            threads=progress.threads,
        )

    def __str__(self) -> str:
        return f"{self.phase}: {self.detail}"


@dataclass(frozen=True, kw_only=True)
class Summary(Result):
    """A turn's identity and status, without its text. The fuller results of a turn extend it."""

    discussion_id: str
    turn_id: str
    status: Status
    model: str | None
    effort: str | None
    thread_defaults: ModelAndEffort  # The model and effort that are saved with the discussion.
    cancel_requested: bool = False
    error: Problem | None = None
    warnings: list[str] = field(default_factory=list)
    activity: Activity | None = None
    questions: list[str] = field(default_factory=list)  # What Codex has asked the caller.
    next: str | None = None  # Advice to the calling model on what to do next.

    @classmethod
    def of(cls, turn: Turn, **more: Any) -> Self:
        """Summarise a turn. `more` has any further fields, such as those of a subclass."""
        return cls(
            discussion_id=turn.thread.id,
            turn_id=turn.id,
            status=turn.status,
            model=turn.selection.model if turn.selection else None,
            effort=turn.selection.effort if turn.selection else None,
            thread_defaults=ModelAndEffort(
                model=turn.thread.model, effort=turn.thread.reasoning_effort
            ),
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
    """How much of a rate limit is used in one time window."""

    used_percent: int | float
    window_duration_mins: int | None = None
    resets_at: int | None = None


@dataclass(frozen=True, kw_only=True)
class Limit(Result):
    """One of the account's rate limits, with up to two time windows. The main one has no name."""

    name: str | None = None
    primary: Window | None = None
    secondary: Window | None = None

    def as_text(self) -> str:
        lines = []
        for window in (self.primary, self.secondary):
            if window:
                description = describe_limit(self.name, RateWindow(**vars(window)))
                lines.append(f"{description}.")
        return "\n".join(lines)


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
    """What Codex looked at in a turn, so that the caller can judge how far to trust the answer."""

    files_read: list[str]
    commands_run: int
    broken_citations: list[str]  # Each `path:line` in the answer that does not exist.
    check_timed_out: bool = False  # If true, there may be more broken citations.
    # The last commands, listed only if Codex worked in a writable copy of the project.
    commands: list[CommandRun] | None = None


@dataclass(frozen=True, kw_only=True)
class ProofResult(Result):
    """A finding's proof, and what running it showed. `test` and `fix` are diffs."""

    command: str
    test: str
    fix: str
    status: Literal["proven", "notReproduced", "inconclusive"]
    reason: str | None = None
    output: str
    before_change: Literal["passes", "fails", "notRun"]  # The test's result on the old code.
    caveats: list[str]


@dataclass(frozen=True, kw_only=True)
class TestsResult(Result):
    """How the project's own tests did on the reviewed change."""

    command: str
    status: Literal["passes", "broken", "alreadyFailing", "notRun"]
    output: str
    reason: str | None = None
    failed: list[str]
    rewritten: list[str]  # Edited tests whose old versions fail on the new code.
    line: str = field(metadata=INTERNAL)  # The status and the command, as one line of text.


@dataclass(frozen=True, kw_only=True)
class FindingCheck(Result):
    """A second opinion on a finding, from a fresh Codex thread."""

    status: Literal["confirmed", "refuted", "unsure"]
    reason: str


@dataclass(frozen=True, kw_only=True)
class WordingResult(Result):
    """Another reviewer's description of the same defect."""

    title: str
    body: str


@dataclass(frozen=True, kw_only=True)
class FindingResult(Result):
    """A defect that a review reports."""

    id: str
    title: str
    body: str
    priority: int  # From 0, the most urgent, to 3.
    confidence: float
    path: str
    start_line: int
    end_line: int
    in_diff: bool  # Whether the finding touches a changed line.
    cell: int | None = None  # In a notebook, the number of the cell, from 1.
    proof: ProofResult | None
    found_by: list[str] = field(default_factory=list)  # The models of a panel that reported it.
    also_reported_as: list[WordingResult] = field(default_factory=list)
    check: FindingCheck | None = None
    # The first lines of the code in question, by line number.
    source: dict[int, str] = field(default_factory=dict, metadata=INTERNAL)
    # A short note for beside the title, such as "confidence 0.8, outside the diff".
    qualifiers: str = field(metadata=INTERNAL)
    # Lines of text on what other reviewers and the proof showed.
    remarks: list[str] = field(metadata=INTERNAL)
    # Whether this is the finding that the server itself adds when the project's tests fail.
    is_about_tests: bool = field(metadata=INTERNAL)

    @property
    def headline(self) -> str:
        return f"{self.id} [P{self.priority}] {self.title}"

    @property
    def place(self) -> str:
        return f"{self.path}:{self.start_line}" if self.start_line else self.path

    def reaches(self, threshold: str) -> bool:
        """Return whether the finding meets a `--fail-on` threshold, such as "P1" or "proven"."""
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
    """An earlier finding that Codex has taken back, with its reason."""

    id: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class UnseenResult(Result):
    """A changed file that the review did not cover, with the reason."""

    path: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Coverage(Result):
    """How many files the change has, and how many of them Codex was sent."""

    files: int
    seen: int
    unseen: list[UnseenResult]


@dataclass(frozen=True, kw_only=True)
class ReviewResult(Result):
    """The result of one round of a review. `findings` has all that are still open."""

    target: str
    cwd: str
    verdict: Verdict
    summary: str = ""
    findings: list[FindingResult]
    resolved: list[str]  # The ids of earlier findings that are fixed.
    dismissed: list[str]  # The ids of findings that the caller has rejected.
    withdrawn: list[Withdrawal]
    threads: int  # How many Codex threads worked on the round.
    # The successful proofs that no finding refers to, by name.
    other_proofs: dict[str, ProofResult] = field(default_factory=dict)
    # None for a round that was missing from the server's store, and was read back from Codex.
    coverage: Coverage | None = None
    tests: TestsResult | None = None
    # If the review was cut to fit a page, a cursor for reading all of it as JSON.
    cursor: str | None = None
    tests_outcome: SuiteOutcome = field(metadata=INTERNAL)
    has_all_reviews: bool = field(metadata=INTERNAL)  # Every reviewer finished its whole diff.
    # In addition, no file that needs a review was left out, and no finding may have been lost.
    has_all_files: bool = field(metadata=INTERNAL)


@dataclass(frozen=True, kw_only=True)
class PointResult(Result):
    """One point of a discussion, as the judge assessed it."""

    point: str
    status: Literal["agreed", "conceded", "settled", "open"]
    by: Literal["caller", "codex"] | None  # The side that conceded the point.
    supports: Literal["caller", "codex"] | None = None  # For a settled point, who is right.
    earned: bool | None  # Whether new evidence led to the concession.
    reason: str
    settle_by: str | None  # What would settle the point.


@dataclass(frozen=True, kw_only=True)
class ConclusionResult(Result):
    """The assessment of a discussion by a judge, which is a fresh Codex thread."""

    points: list[PointResult]
    recommendation: str


@dataclass(frozen=True, kw_only=True)
class Answer(Summary):
    """The result of a turn that has ended."""

    answer: str
    next_cursor: str | None = None  # Where to continue reading, if the answer was cut.
    # If the caller gave a position (its own view), Codex's answer from before it saw that.
    independent_answer: str | None = None
    independent_turn_id: str | None = None
    conclusion: ConclusionResult | None = None
    review: ReviewResult | None = None
    patch: str | None = None  # The edits that Codex made in its copy of the project.
    patch_cursor: str | None = None  # Where to continue reading, if the patch was cut.
    usage: UsageResult | None = None
    # How many answers came before a steer, which is a message added to the running turn.
    earlier_answers: int = 0
    evidence: Evidence
    omitted: dict[str, int] = field(default_factory=dict)  # How much of each field did not fit.


@dataclass(frozen=True, kw_only=True)
class Waited(Result):
    """The result of a wait, with one entry for each discussion."""

    results: list[Summary | Failure]
    next: str | None = None


@dataclass(frozen=True, kw_only=True)
class Chunk(Result):
    """A piece of a message's text, which starts at `text_offset`."""

    id: str
    turn_id: str
    role: str
    text: str
    text_offset: int
    complete: bool  # Whether the message is finished, even if this chunk is only a part of it.


@dataclass(frozen=True, kw_only=True)
class TurnPage(Summary):
    """One page of messages, as `discussion_read` returns it."""

    messages: list[Chunk]
    next_cursor: str | None
    patch_cursor: str | None = None
    conclusion_id: str | None = None
    conclusion_outdated: bool = False


@dataclass(frozen=True, kw_only=True)
class Rechecked(Result):
    """What one finding's proof does on the current working tree."""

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
    """One discussion in a list."""

    discussion_id: str
    title: str
    cwd: str
    model: str | None
    effort: str | None
    updated_at: str
    status: Status | None  # The status of the latest turn.
    branch: str | None = None
    verdict: Verdict | None = None  # For a review, the verdict of the latest round.
    findings: int | None = None  # For a review, the number of open findings.
    conclusion_id: str | None = None  # The discussion of the judge that last concluded this one.
    conclusion_outdated: bool = False  # The discussion went on after that conclusion.
    concludes: str | None = None  # For a judge, the id of the discussion that it judged.
    snippet: str | None = None  # In a search, the text around a match.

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
    """A finding that the caller has rejected, with the caller's reason."""

    id: str
    title: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class WholeTurn(Summary):
    """A turn for the terminal, with every message in one chunk."""

    # A message with a position takes two turns: Codex's independent answer, and then its response
    # to the position. Any other turn has no kind.
    kind: Literal["independent", "position"] | None = None
    messages: list[Chunk]
    patch: str | None = None
    review: ReviewResult | None = None
    dismissals: list[Dismissal] = field(default_factory=list)
    broken_citations: list[str] = field(default_factory=list)
    usage: UsageResult | None = None


@dataclass(frozen=True, kw_only=True)
class Judged(ConclusionResult):
    """A conclusion, with the id and the model of the judge's own discussion."""

    discussion_id: str
    model: str | None
    effort: str | None
    broken_citations: list[str] = field(default_factory=list)
    outdated: bool = False  # The judged discussion went on after this conclusion.
    text: str = field(metadata=INTERNAL)  # The conclusion as prose.


@dataclass(frozen=True, kw_only=True)
class WholeDiscussion(Result):
    """A whole discussion, for the terminal."""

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
    """The catalog of models, with the account's rate limits."""

    models: list[ModelResult]
    retrieved_at: str
    access_verified: bool  # Always false: the catalog does not say what the account may use.
    rate_limits: Limit | None = None
    other_rate_limits: list[Limit] = field(default_factory=list)
    # The names of the models whose details did not fit.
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
    """The result of the `doctor` command."""

    ok: bool
    checks: list[DoctorCheck]
