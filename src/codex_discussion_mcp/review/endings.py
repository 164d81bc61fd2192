"""Completes a round's result: at its end, or later from what a crash has left."""

import os
from dataclasses import replace

from codex_discussion_mcp.discussion.turn.state import End, Turn
from codex_discussion_mcp.review.report import parse_report
from codex_discussion_mcp.review.round import Outcome, Round, decide_outcome
from codex_discussion_mcp.review.rows import keep_round
from codex_discussion_mcp.review.unseen import coverage_warnings


def finish_round(review: Round, turn: Turn) -> Outcome:
    """Enters Codex's answer if that was never done, and writes the round into the turn."""
    answer = turn.transcript.answer
    if review.reviewers[0].ending == "running" and answer and turn.codex_end == End("completed"):
        review = _with_late_answer(review, answer.text, turn)
    keep_round(turn, review)
    is_completed = (turn.outcome or turn.codex_end) == End("completed")
    outcome = decide_outcome(review, is_completed=is_completed)
    text = outcome.as_text()
    if text:
        turn.transcript.restate_answer(text)
    elif is_completed:
        turn.warn("The answer is not in the form of a review, so it counts as none.")
    unclaimed = [name for name, each in review.captured.items() if each.replay.status == "proven"]
    if unclaimed:
        names = ", ".join(unclaimed)
        turn.warn(f"No finding names what was proven as {names}: see review.otherProofs.")
    was_cancelled = bool(turn.outcome and turn.outcome.status == "interrupted")
    turn.warn(*coverage_warnings(outcome.not_covered, was_cancelled=was_cancelled))
    if review.tests:
        turn.warn(review.tests.warning)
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
        names_a_lost_proof = (
            bool(review.options.prove and finding.proof_name)
            and finding.proof_name not in review.captured
        )
        may_be_proven = names_a_lost_proof and review.provenance == "unfinished"
        path = os.path.relpath(project / finding.path, project)
        findings.append(replace(finding, path=path, may_be_proven=may_be_proven))
    return review.with_report(0, replace(report, findings=findings), review.captured)
