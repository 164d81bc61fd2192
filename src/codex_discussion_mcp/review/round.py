"""The state of one round of a review, and the function that decides its verdict. No I/O.

A `Round` only records what happened: which threads were asked, how each ended, and what each
reported. Findings are only added to its ledger, so a round that is cut short loses none of them.

`decide_outcome` derives everything else. No other code decides a verdict, or closes a finding as
fixed or withdrawn. The only other way to close a finding is for the caller to dismiss it, with
`Ledger.dismissing`.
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
    "compacted",  # The thread gave a review, but had lost some of its diff from its context.
    "withoutCommands",  # The thread gave a review, but its commands could not run.
    "declined",  # The thread said that it could not do the review.
    "failed",  # The thread gave no answer, or one that is not a review.
]
_WITH_A_REVIEW = ("reviewed", "compacted", "withoutCommands")
# How completely the server's store has recorded a round.
Provenance = Literal[
    "recorded",
    "unfinished",  # The round's end is missing, because the server died or the disk was full.
    "rebuilt",  # The whole round is missing, so it was read from Codex's thread.
]


@dataclass(frozen=True, kw_only=True)
class Reviewer(Value):
    """One thread that was asked to review one part of the diff, and what it answered."""

    part: int = 0  # An index into `Round.parts`.
    # The ids of the earlier findings that the thread must look at again.
    rechecks: list[str] = field(default_factory=list)
    ending: ReviewerEnding = "running"
    summary: str | None = None  # None unless the answer had the form of a review.
    reported: list[str] = field(default_factory=list)  # The ids of the thread's findings.
    withdrawn: dict[str, str] = field(default_factory=dict)  # The reason, by the finding's id.
    fixed: dict[str, str] = field(default_factory=dict)  # The fix's place, by the finding's id.


@dataclass(frozen=True, kw_only=True)
class ReviewedSource(Value):
    """Where in git a reviewed change was. `change/source.py` tells from it if it is checked out."""

    commit: str | None  # The reviewed commit, or HEAD for uncommitted changes.
    # The branches that contained the commit, or the current branch for uncommitted changes.
    branches: list[str]
    # The git entries of some changed files before the change, by their paths from the root.
    old_entries: dict[str, str | None]


@dataclass(frozen=True, kw_only=True)
class Round(Value):
    """The record of one round, which is stored with its turn. Each update makes a new `Round`."""

    # The following fields are set before the round begins.
    target: Target
    options: Options
    # The own thread has the proof tools. Codex accepts tools only when a thread starts.
    has_tools: bool = False
    state: str | None = None  # The digest of the reviewed files or plan.
    old_side: str | None = None  # What the diff starts from. See `ReviewInput.old_side`.
    file_count: int | None = None  # The number of changed files. None for an imported round.
    unseen: list[Unseen] = field(default_factory=list)  # The changed files that were not sent.
    parts: list[list[str]] = field(default_factory=lambda: [[]])  # The file names in each part.
    # The ids of the earlier findings whose own file has changed since they were reported.
    fixable: list[str] = field(default_factory=list)
    # The ids of the earlier findings for which only other files have changed.
    fixable_elsewhere: list[str] = field(default_factory=list)
    source: ReviewedSource | None = None
    follows_a_loss: bool = False  # The store may have lost findings of the previous round.

    # The following fields are updated while the round runs.
    # The first reviewer is the discussion's own thread.
    reviewers: list[Reviewer] = field(default_factory=lambda: [Reviewer()])
    ledger: Ledger
    proofs_made: int = 0  # Counted over all rounds, so that no proof's name is used twice.
    # This round's proofs that no finding refers to, by name.
    captured: dict[str, Captured] = field(default_factory=dict)
    # The commands that have both passed and failed on the same files, in any round.
    flaky: list[str] = field(default_factory=list)
    tests: SuiteResult | None = None  # None unless the caller asked for the project's tests.
    judged_rewrites: str | None = None  # A digest of the rewritten tests that Codex last judged.
    threads: int = 1  # The number of threads that were started, including those for checks.
    provenance: Provenance = "recorded"

    @property
    def reported(self) -> list[str]:
        """The ids of the findings that any reviewer has reported in this round, each once."""
        names = []
        for reviewer in self.reviewers:
            names += reviewer.reported
        return list(dict.fromkeys(names))

    @property
    def has_a_review(self) -> bool:
        """Whether at least one thread answered with a review."""
        return any(reviewer.ending in _WITH_A_REVIEW for reviewer in self.reviewers)

    @property
    def may_have_lost_findings(self) -> bool:
        """Whether the stored round breaks off while a helper or the tests were still running.

        Codex saves only the answer of the own thread, so those other results cannot be recovered.
        """
        has_open_helper = any(helper.ending == "running" for helper in self.reviewers[1:])
        has_open_tests = bool(self.tests and self.tests.is_pending)
        return (has_open_helper or has_open_tests) and self.provenance == "unfinished"

    @property
    def is_lost(self) -> bool:
        """Whether the store lacks this round or one of its proofs, so that none may follow it."""
        lacks_a_proof = any(finding.may_be_proven for finding in self.ledger.standing.values())
        return self.provenance == "rebuilt" or lacks_a_proof

    def asks_for_proofs(self, *, is_own_thread: bool) -> bool:
        """Whether a reviewer is asked for proofs. A helper can always be given the proof tools."""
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
        """Return the round with the answer of the reviewer at index `number`.

        `report` is None if the reviewer gave no review. `own_proofs` has the names of the proofs
        that this reviewer made. Its findings cannot claim any other proof.
        """
        reviewer = replace(self.reviewers[number], ending="failed")
        captured = dict(self.captured)
        ledger = self.ledger
        if report:
            findings = [self._claim_proof(new, own_proofs, captured) for new in report.findings]
            ledger, reported = ledger.adding(findings, self.reported)
            ending: ReviewerEnding = "reviewed"
            if not report.reviewed:
                ending = "declined"
            elif lacked_commands:
                ending = "withoutCommands"
            elif was_compacted:
                ending = "compacted"
            reviewer = replace(
                reviewer,
                ending=ending,
                summary=report.summary,
                reported=reported,
                withdrawn=report.withdrawn,
                fixed=report.fixed,
            )
        reviewers = list(self.reviewers)
        reviewers[number] = reviewer
        return replace(self, reviewers=reviewers, ledger=ledger, captured=captured)

    def _claim_proof(
        self, finding: Finding, own_proofs: Collection[str], unclaimed: dict[str, Captured]
    ) -> Finding:
        """Return the finding with this round's `state`, and with the proof that it names.

        The proof is removed from `unclaimed`, so that no second finding gets it.
        """
        finding = replace(finding, state=self.state)
        name = finding.proof_name
        if name in own_proofs and name in unclaimed:
            claimed = unclaimed.pop(name)
            return replace(finding, proof=claimed.proof, replay=claimed.replay)
        return finding


@dataclass(frozen=True)
class Outcome:
    """The result of a round, as `decide_outcome` derives it. It is never stored."""

    round: Round
    verdict: Verdict
    ledger: Ledger  # The round's ledger, with the fixed and the withdrawn findings closed.
    not_covered: list[Unseen]  # The files that were not sent, or whose reviewer did not finish.
    has_all_reviews: bool  # Every reviewer finished, with its whole diff in its context.
    # In addition, no file that needs a review was left out, and no finding may have been lost.
    has_all_files: bool
    tests: SuiteOutcome

    @property
    def is_complete(self) -> bool:
        """Whether everything was reviewed and any tests passed. There may still be findings."""
        return self.has_all_files and self.tests is SuiteOutcome.PASS

    @property
    def summary(self) -> str | None:
        """The reviewers' summaries without repeats, or None if no answer was a review."""
        reviewers = self.round.reviewers
        summaries = [reviewer.summary for reviewer in reviewers if reviewer.summary is not None]
        if not summaries:
            return None
        return "\n\n".join(summary for summary in dict.fromkeys(summaries) if summary)

    def as_text(self) -> str | None:
        """Return the text that replaces the model's JSON as the turn's answer.

        Return None if no answer was a review. The caller then gets the model's own text.
        """
        if self.summary is None:
            return None
        blocks = [self.summary.strip()]
        if self.round.tests:
            blocks.append(self.round.tests.as_line())
        if not self.round.has_a_review:
            blocks.insert(0, "Codex did not complete the review.")
        elif any(file.rules_out_clean for file in self.not_covered):
            blocks.insert(0, "Part of the change was not reviewed. The warnings name it.")
        for name, finding in self.ledger.by_urgency.items():
            lines = [finding.body.strip(), f"({name}, {finding.qualifiers})", *finding.remarks()]
            details = textwrap.indent("\n".join(lines), "  ")
            blocks.append(f"- [P{finding.priority}] {finding.title} — {finding.place}\n{details}")
        text = "\n\n".join(block for block in blocks if block)
        return text or "No findings."


def decide_outcome(review: Round, *, is_completed: bool) -> Outcome:
    """Decide the verdict and the final ledger from what the round has recorded.

    `is_completed` says whether the round's turn ran to its end.
    """
    unfinished = [reviewer for reviewer in review.reviewers if reviewer.ending != "reviewed"]
    is_recorded = review.provenance == "recorded"
    has_all_reviews = is_completed and is_recorded and not unfinished

    failed_names = []
    for reviewer in unfinished:
        failed_names += review.parts[reviewer.part]
    not_covered = [Unseen(path=name, reason="failed") for name in dict.fromkeys(failed_names)]
    not_covered += review.unseen
    lacks_files = any(file.rules_out_clean for file in not_covered)
    has_all_files = has_all_reviews and not lacks_files and not review.follows_a_loss

    # No finding is closed unless every reviewer has finished.
    ledger = _close_findings(review) if has_all_reviews else review.ledger

    tests = SuiteOutcome.PASS
    has_broken_tests = False
    if review.tests:
        has_finding = bool(ledger.about_tests(review.tests.command))
        tests = review.tests.outcome(is_dismissed=not has_finding)
        has_broken_tests = has_finding and tests is SuiteOutcome.BROKEN

    # The whole turn fails if the own thread does. That must not hide what a helper has found.
    has_reports_despite_failure = bool(review.reported) and review.reviewers[0].ending == "failed"
    has_usable_review = review.has_a_review and (is_completed or has_reports_despite_failure)

    verdict: Verdict = "notReviewed"
    if ledger.standing and has_usable_review:
        verdict = "findings"
    elif has_broken_tests:
        verdict = "findings"  # The server ran the tests itself, so this holds even if Codex failed.
    elif has_all_files and tests is SuiteOutcome.PASS and not ledger.standing:
        verdict = "clean"
    return Outcome(review, verdict, ledger, not_covered, has_all_reviews, has_all_files, tests)


def _close_findings(review: Round) -> Ledger:
    """Return the ledger without the earlier findings that were fixed, or that Codex withdrew.

    A finding that the reviewers leave out counts as fixed only if there is a sign of a fix, since
    they may simply have missed it. A proven finding stands until its command passes.
    """
    reported = set(review.reported)
    standing = review.ledger.standing
    resolved = set()
    withdrawn = {}
    for name, earlier in standing.items():
        # A finding that the project's tests fail stops being proven when they pass again.
        if earlier.broken_command and not earlier.is_proven:
            resolved.add(name)
    for reviewer in review.reviewers:
        for name in reviewer.rechecks:
            finding = standing.get(name)
            if not finding or finding.is_proven:
                continue
            if name in reported or name in resolved:
                continue
            proof_passes = finding.replay and finding.replay.was_proven
            has_sign_of_fix = reviewer.fixed.get(name) or proof_passes
            if name in reviewer.withdrawn:
                withdrawn[name] = reviewer.withdrawn[name]
            elif name in review.fixable or (has_sign_of_fix and name in review.fixable_elsewhere):
                resolved.add(name)
    return review.ledger.settling(resolved, withdrawn)
