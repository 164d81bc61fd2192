"""Completes a turn's result: at its end, or later from what a crash has left."""

import os
from dataclasses import replace

from codex_discussion_mcp.discussion.turn.state import UNRECORDED, End, Turn
from codex_discussion_mcp.review.report import parse_report
from codex_discussion_mcp.review.round import Outcome, Round, decide_outcome
from codex_discussion_mcp.review.unseen import coverage_warnings

UNSENT_POSITION = {
    "waiting": "The position was not sent, so this answer is Codex's own. Reply to send it.",
    "sending": "The position may not have been sent. Read the discussion before you send it again.",
}


def finish_after_crash(turn: Turn) -> None:
    """Completes a turn whose server died before the end was stored."""
    details = turn.details
    # The server had work left in these, whatever Codex's own store says.
    if details.review or details.has_copy or details.position_state or details.is_judge:
        turn.outcome = turn.outcome or UNRECORDED
    warn_of_unsent_position(turn)
    if details.review:
        finish_round(replace(details.review, provenance="unfinished"), turn)
    elif details.has_copy:
        warn_of_missing_patch(turn)


def warn_of_unsent_position(turn: Turn) -> None:
    turn.warn(UNSENT_POSITION.get(turn.details.position_state or ""))


def warn_of_missing_patch(turn: Turn) -> None:
    if turn.details.patch is None:
        turn.warn("There is no patch, because the server could not take it.")


def finish_round(review: Round, turn: Turn) -> Outcome:
    """Enters Codex's answer if that was never done, and writes the round into the turn."""
    answer = turn.transcript.answer
    if review.reviewers[0].ending == "running" and answer and turn.codex_end == End("completed"):
        review = _with_late_answer(review, answer.text, turn)
    turn.details.review = review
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
