"""Writes a round's result into its turn, when the round ends or later after a crash."""

import os
from dataclasses import replace

from codex_discussion_mcp.discussion.turn.state import End, Turn
from codex_discussion_mcp.review.report import parse_report
from codex_discussion_mcp.review.round import Outcome, Round, decide_outcome
from codex_discussion_mcp.review.rows import attach_round
from codex_discussion_mcp.review.unseen import coverage_warnings


def finish_round(review: Round, turn: Turn) -> Outcome:
    """Decide the round's outcome, and give the turn the round, the answer's text and warnings."""
    answer = turn.transcript.answer
    # Codex may have answered although the round never recorded that, as when the server crashed.
    is_unrecorded = review.reviewers[0].ending == "running"
    if is_unrecorded and answer and turn.codex_end == End("completed"):
        review = _with_late_answer(review, answer.text, turn)
    attach_round(turn, review)
    end = turn.outcome or turn.codex_end
    is_completed = end == End("completed")
    outcome = decide_outcome(review, is_completed=is_completed)
    text = outcome.as_text()
    if text:
        turn.transcript.restate_answer(text)
    elif is_completed:
        turn.warn("Codex's answer could not be read as a review, so it does not count. Try again.")
    unclaimed = [name for name, proof in review.captured.items() if proof.replay.status == "proven"]
    if unclaimed:
        names = ", ".join(unclaimed)
        turn.warn(
            f"No finding names these successful proofs: {names}. "
            "See review.otherProofs in the JSON result."
        )
    was_cancelled = bool(turn.outcome and turn.outcome.status == "interrupted")
    turn.warn(*coverage_warnings(outcome.not_covered, was_cancelled=was_cancelled))
    if review.tests:
        turn.warn(review.tests.warning)
    return outcome


def _with_late_answer(review: Round, answer: str, turn: Turn) -> Round:
    """Return the round with the findings in an unrecorded answer of the discussion's own thread.

    The reviewed files are not available here, so the findings' lines are not checked against them.
    """
    report = parse_report(answer)
    if not report:
        return review.with_report(0, None)
    if report.findings and review.may_have_lost_findings:
        # The caller may already know the next ids as those of findings that were never stored.
        review = replace(review, ledger=review.ledger.after_a_loss())
    project = turn.thread.cwd
    findings = []
    for finding in report.findings:
        names_a_proof = bool(review.options.prove and finding.proof_name)
        is_proof_missing = names_a_proof and finding.proof_name not in review.captured
        may_be_proven = is_proof_missing and review.provenance == "unfinished"
        path = os.path.relpath(project / finding.path, project)
        findings.append(replace(finding, path=path, may_be_proven=may_be_proven))
    return review.with_report(0, replace(report, findings=findings), review.captured)
