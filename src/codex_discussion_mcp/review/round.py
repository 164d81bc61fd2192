"""The state of one round of a review, and the one function that says what it comes to. No I/O.

A `Round` only notes what happened: which threads were asked, how each ended, and what each
reported. Its ledger only grows, so a round that is cut short at any point loses no finding.
`decide_outcome` derives all the rest. Nothing else decides a verdict, or lets a finding go for a
fix or a withdrawal. The third way out, a dismissal, is the caller's (`Ledger.dismissing`).
"""

import textwrap
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from codex_discussion_mcp.review.evidence import Captured, SuiteResult
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.report import Report
from codex_discussion_mcp.review.suite_outcome import SuiteOutcome
from codex_discussion_mcp.review.target import Options, Target
from codex_discussion_mcp.review.unseen import Unseen
from codex_discussion_mcp.util.values import Value

Verdict = Literal["findings", "clean", "notReviewed"]
ReviewerEnding = Literal[
    "running",
    "reviewed",
    "compacted",  # It answered with a review, but had lost some of its diff by then.
    "withoutCommands",  # It answered with a review, but its commands could not run.
    "declined",  # It said that it could not do the review.
    "failed",  # It gave no answer, or one that is no review.
]
_WITH_A_REVIEW = ("reviewed", "compacted", "withoutCommands")
Provenance = Literal[
    "recorded",
    "unfinished",  # The store lacks its end: its server died, or the disk was full.
    "rebuilt",  # The store lacks it, so the round was read from Codex's thread.
]


@dataclass(frozen=True, kw_only=True)
class Reviewer(Value):
    """One thread that was asked to review one part, and what became of it."""

    part: int = 0
    # The earlier findings that it is to look at again.
    rechecks: list[str] = field(default_factory=list)
    ending: ReviewerEnding = "running"
    summary: str | None = None  # None unless its answer had the form of a review.
    reported: list[str] = field(default_factory=list)
    withdrawn: dict[str, str] = field(default_factory=dict)  # With its reasons.
    fixed: dict[str, str] = field(default_factory=dict)  # With the places that it gave.


@dataclass(frozen=True, kw_only=True)
class ReviewedSource(Value):
    """What tells whether a working tree has the reviewed change."""

    commit: str | None  # The new side, or the commit that it lay on.
    branches: list[str]  # Those that had it, or the one that was checked out.
    old_entries: dict[str, str | None]  # Of some changed files, by their paths from the root.


@dataclass(frozen=True, kw_only=True)
class Round(Value):
    # Fixed before it begins
    target: Target
    options: Options
    has_tools: bool = False  # Codex takes tools only when a thread begins.
    state: str | None = None  # The digest of what is reviewed.
    old_side: str | None = None  # See `ReviewInput`.
    file_count: int | None = None  # None if what was sent is not known.
    unseen: list[Unseen] = field(default_factory=list)
    parts: list[list[str]] = field(default_factory=lambda: [[]])  # The files in each.
    fixable: list[str] = field(default_factory=list)  # Earlier findings whose own file has changed.
    fixable_elsewhere: list[str] = field(default_factory=list)  # Those where only others have.
    source: ReviewedSource | None = None
    follows_a_loss: bool = False  # The round before it may have lost findings.
    # Noted while it runs
    # The discussion's own thread is the first.
    reviewers: list[Reviewer] = field(default_factory=lambda: [Reviewer()])
    ledger: Ledger
    proofs_made: int = 0  # In all rounds, so that no name is used twice.
    # This round's proofs that no finding has claimed.
    captured: dict[str, Captured] = field(default_factory=dict)
    # Commands that can prove nothing, from all rounds.
    flaky: list[str] = field(default_factory=list)
    tests: SuiteResult | None = None  # If they were asked for. They begin as `notRun`.
    judged_rewrites: str | None = None  # A digest of the rewritten tests that Codex last judged.
    threads: int = 1  # That were started, checks included.
    provenance: Provenance = "recorded"

    @property
    def reported(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.reviewers for name in each.reported))

    @property
    def has_a_review(self) -> bool:
        return any(each.ending in _WITH_A_REVIEW for each in self.reviewers)

    @property
    def may_have_lost_findings(self) -> bool:
        """Whether the store lacks what Codex does not store: a helper's answer, or the tests."""
        has_open_helper = any(each.ending == "running" for each in self.reviewers[1:])
        has_open_tests = bool(self.tests and self.tests.is_pending)
        return (has_open_helper or has_open_tests) and self.provenance == "unfinished"

    @property
    def is_lost(self) -> bool:
        """Whether the store lacks this round, or one of its proofs. No round can follow it."""
        lacks_a_proof = any(each.may_be_proven for each in self.ledger.standing.values())
        return self.provenance == "rebuilt" or lacks_a_proof

    def asks_for_proofs(self, *, is_own_thread: bool) -> bool:
        return bool(self.options.prove) and (self.has_tools or not is_own_thread)

    def with_report(
        self,
        number: int,
        report: Report | None,
        own_proofs: Collection[str] = (),
        *,
        was_compacted: bool = False,
        lacked_commands: bool = False,
    ) -> "Round":
        """Notes how a reviewer ended. Each finding gets the one of `own_proofs` that it names."""
        reviewer = replace(self.reviewers[number], ending="failed")
        captured, ledger = dict(self.captured), self.ledger
        if report:
            findings = [self._with_proof(each, own_proofs, captured) for each in report.findings]
            ledger, reported = ledger.adding(findings, self.reported)
            ending: ReviewerEnding = "compacted" if was_compacted else "reviewed"
            if lacked_commands:
                ending = "withoutCommands"
            reviewer = replace(
                reviewer,
                ending=ending if report.reviewed else "declined",
                summary=report.summary,
                reported=reported,
                withdrawn=report.withdrawn,
                fixed=report.fixed,
            )
        reviewers = [*self.reviewers[:number], reviewer, *self.reviewers[number + 1 :]]
        return replace(self, reviewers=reviewers, ledger=ledger, captured=captured)

    def _with_proof(
        self, finding: Finding, own_proofs: Collection[str], unclaimed: dict[str, Captured]
    ) -> Finding:
        finding = replace(finding, state=self.state)
        name = finding.proof_name
        if name in own_proofs and name in unclaimed:
            taken = unclaimed.pop(name)
            return replace(finding, proof=taken.proof, replay=taken.replay)
        return finding


@dataclass(frozen=True)
class Outcome:
    """What a round comes to."""

    round: Round
    verdict: Verdict
    ledger: Ledger
    not_covered: list[Unseen]
    has_all_reviews: bool  # Every reviewer finished, with its whole diff in view.
    has_all_files: bool  # And no file that counts was left out.
    tests: SuiteOutcome

    @property
    def is_complete(self) -> bool:
        """Whether finding nothing is a pass."""
        return self.has_all_files and self.tests is SuiteOutcome.PASS

    @property
    def summary(self) -> str | None:
        """The reviewers' own words. None if no answer had the form of a review."""
        summaries = [each.summary for each in self.round.reviewers if each.summary is not None]
        return "\n\n".join(filter(None, dict.fromkeys(summaries))) if summaries else None

    def as_text(self) -> str | None:
        """The round as the turn's answer. None leaves an answer that is no review as it is."""
        if self.summary is None:
            return None
        blocks = [self.summary.strip()]
        if self.round.tests:
            blocks.append(self.round.tests.as_line())
        if not self.round.has_a_review:
            blocks.insert(0, "There was no review.")
        elif any(each.rules_out_clean for each in self.not_covered):
            blocks.insert(0, "Part of the change was not reviewed. The warnings name it.")
        for name, finding in self.ledger.by_urgency.items():
            lines = [finding.body.strip(), f"({name}, {finding.qualifiers})", *finding.remarks()]
            details = textwrap.indent("\n".join(lines), "  ")
            blocks.append(f"- [P{finding.priority}] {finding.title} — {finding.place}\n{details}")
        return "\n\n".join(filter(None, blocks)) or "No findings."


def decide_outcome(review: Round, *, is_completed: bool) -> Outcome:
    """Goes from the threads' endings to the verdict and the ledger.

    `is_completed` says whether the round's turn ran to its end.
    """
    unfinished = [each for each in review.reviewers if each.ending != "reviewed"]
    is_known = review.provenance == "recorded"
    has_all_reviews = is_completed and is_known and not unfinished

    failed = dict.fromkeys(name for each in unfinished for name in review.parts[each.part])
    not_covered = [*(Unseen(path=name, reason="failed") for name in failed), *review.unseen]
    lacks_files = any(each.rules_out_clean for each in not_covered)
    has_all_files = has_all_reviews and not lacks_files and not review.follows_a_loss

    ledger = _settled(review) if has_all_reviews else review.ledger
    tests, has_broken_tests = SuiteOutcome.PASS, False
    if review.tests:
        has_finding = bool(ledger.about_tests(review.tests.command))
        tests = review.tests.outcome(is_dismissed=not has_finding)
        has_broken_tests = has_finding and tests is SuiteOutcome.BROKEN

    verdict: Verdict = "notReviewed"
    # The turn fails with the discussion's own thread, which must not hide what another found.
    is_found_beside_a_failure = bool(review.reported) and review.reviewers[0].ending == "failed"
    if ledger.standing and review.has_a_review and (is_completed or is_found_beside_a_failure):
        verdict = "findings"
    elif has_broken_tests:
        verdict = "findings"  # The server has seen that itself, whatever became of Codex.
    elif has_all_files and tests is SuiteOutcome.PASS and not ledger.standing:
        verdict = "clean"
    return Outcome(review, verdict, ledger, not_covered, has_all_reviews, has_all_files, tests)


def _settled(review: Round) -> Ledger:
    """The ledger without the earlier findings that were fixed, or that Codex took back."""
    reported = set(review.reported)
    standing, withdrawn = review.ledger.standing, {}
    resolved = {n for n, each in standing.items() if each.broken_command and not each.is_proven}
    for reviewer in review.reviewers:
        for name in reviewer.rechecks:
            finding = standing.get(name)
            if not finding or name in reported or name in resolved or finding.is_proven:
                continue
            has_a_named_fix = reviewer.fixed.get(name) or (
                finding.replay and finding.replay.was_proven
            )
            if name in reviewer.withdrawn:
                withdrawn[name] = reviewer.withdrawn[name]
            elif name in review.fixable or (has_a_named_fix and name in review.fixable_elsewhere):
                resolved.add(name)
    return review.ledger.settling(resolved, withdrawn)
