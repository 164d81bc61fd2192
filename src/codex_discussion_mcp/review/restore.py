"""Completes a review's turn: at its end, or later from what a crash has left."""

import os
from dataclasses import replace

from codex_discussion_mcp.proofs.values import SuiteResult
from codex_discussion_mcp.review.brief import Brief
from codex_discussion_mcp.review.coverage import coverage_warnings
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.report import parse_report
from codex_discussion_mcp.review.round import ROUND, Outcome, Reviewer, Round, conclude
from codex_discussion_mcp.review.target import Options
from codex_discussion_mcp.review.testing import warning_about
from codex_discussion_mcp.turn.state import End, Turn

_REBUILT = (
    "The server has no record of this round. Its findings are read from Codex's thread, and none "
    "counts as resolved."
)


def brief_in(turn: Turn) -> Brief | None:
    parts = (part for message in turn.transcript.messages for part in message.attached)
    return next(filter(None, map(Brief.within, parts)), None)


def rebuilt(brief: Brief, turn: Turn) -> Round:
    """The round as it began, by its message. What may have been proven is held as such."""
    before = brief.ledger
    standing = {
        name: replace(finding, id=name, may_be_proven=name in before.proven)
        for name, finding in before.standing.items()
    }
    ledger = Ledger(
        standing=standing,
        dismissed=before.dismissed,
        withdrawn=before.withdrawn,
        issued=before.issued,
        skipped=before.skipped,
    )
    turn.warn(_REBUILT)
    return Round(
        target=brief.target,
        options=Options(prove=brief.prove),
        ledger=ledger,
        tests=SuiteResult.pending("") if brief.runs_tests else None,
        reviewers=[Reviewer()] * brief.threads,
        provenance="rebuilt",
    )


def finish_round(review: Round, turn: Turn) -> Outcome:
    """Enters Codex's answer if that was never done, and writes the round into the turn."""
    answer = turn.transcript.answer
    if review.reviewers[0].ending == "running" and answer and turn.codex_end == End("completed"):
        review = _with_late_answer(review, answer.text, turn)
    turn.facts[ROUND] = review
    is_completed = (turn.outcome or turn.codex_end) == End("completed")
    outcome = conclude(review, is_completed=is_completed)
    text = outcome.as_text()
    if text:
        turn.transcript.restate_answer(text)
    elif is_completed and review.provenance != "prose":
        turn.warn("The answer is not in the form of a review, so it counts as none.")
    unclaimed = [name for name, each in review.captured.items() if each.replay.status == "proven"]
    if unclaimed:
        names = ", ".join(unclaimed)
        turn.warn(f"No finding names what was proven as {names}: see review.otherProofs.")
    was_cancelled = bool(turn.outcome and turn.outcome.status == "interrupted")
    turn.warn(*coverage_warnings(outcome.not_covered, was_cancelled=was_cancelled))
    turn.warn(*warning_about(review.tests))
    return outcome


def _with_late_answer(review: Round, answer: str, turn: Turn) -> Round:
    """Adds the findings of the discussion's own thread, with no snapshot at hand."""
    report = parse_report(answer)
    if not report:
        return review.with_report(0, None)
    if report.findings and review.may_have_lost_findings:  # The next id may be taken.
        review = replace(review, ledger=review.ledger.after_a_loss())
    project, findings = turn.thread.cwd, []
    for finding in report.findings:
        names_a_lost_proof = bool(finding.proof_name and finding.proof_name not in review.captured)
        may_be_proven = names_a_lost_proof and review.provenance != "recorded"
        path = os.path.relpath(project / finding.path, project)
        findings.append(replace(finding, path=path, may_be_proven=may_be_proven))
    return review.with_report(0, replace(report, findings=findings), review.captured)
