"""Completes a review's turn: at its end, or later from what a crash has left."""

import os

from codex_discussion_mcp.review.brief import Brief
from codex_discussion_mcp.review.coverage import coverage_warnings
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.report import Report, parse_report
from codex_discussion_mcp.review.round import ROUND, Round
from codex_discussion_mcp.review.target import Options
from codex_discussion_mcp.turn.state import End, Turn

_REBUILT = (
    "The server has no record of this round. Its findings are read from Codex's thread, and none "
    "counts as resolved."
)


def report_in(turn: Turn) -> Report | None:
    """The review that Codex ended its turn with."""
    answer = turn.transcript.answer
    return parse_report(answer.text) if answer and turn.codex_end == End("completed") else None


def brief_in(turn: Turn) -> Brief | None:
    parts = (part for message in turn.transcript.messages for part in message.attached)
    return next(filter(None, map(Brief.within, parts)), None)


def rebuilt(brief: Brief, turn: Turn) -> Round:
    """The round as it began, by its message. What may have been proven is held as such."""
    before = brief.ledger
    standing = {
        name: finding.but(id=name, may_be_proven=name in before.proven)
        for name, finding in before.standing.items()
    }
    ledger = Ledger(
        standing=standing,
        dismissed=before.dismissed,
        withdrawn=before.withdrawn,
        issued=before.issued,
    )
    turn.warn(_REBUILT)
    return Round(
        target=brief.target,
        options=Options(prove=brief.prove),
        ledger=ledger,
        has_tools=brief.has_tools,
        lacks_helpers=brief.threads > 1,
        is_rebuilt=True,
    )


def finish_round(review: Round, turn: Turn) -> Round:
    """Enters Codex's answer if that was never done, and writes the round into the turn."""
    if not review.has_answer and (report := report_in(turn)):
        review = _with_bare_report(review, report, turn)
    review = review.but(is_completed=(turn.outcome or turn.codex_end) == End("completed"))
    turn.facts[ROUND] = review.model_dump_json()
    if text := review.as_text():
        turn.transcript.restate_answer(text)
    elif review.is_completed and not review.is_prose:
        turn.warn("The answer is not in the form of a review, so it counts as none.")
    if unclaimed := [
        name for name, each in review.captured.items() if each.replay.status == "proven"
    ]:
        turn.warn(
            f"No finding names what was proven as {', '.join(unclaimed)}: see review.otherProofs."
        )
    turn.warn(*coverage_warnings(review.not_covered))
    return review


def _with_bare_report(review: Round, report: Report, turn: Turn) -> Round:
    """Adds a report's findings with no snapshot at hand. Nothing leaves the ledger."""
    findings = [
        finding.but(
            path=os.path.relpath(turn.thread.cwd / finding.path, turn.thread.cwd),
            may_be_proven=review.is_rebuilt and bool(finding.proof or finding.proof_name),
        )
        for finding in report.findings
    ]
    review, _ = review.entering(findings, review.captured)
    return review.but(has_answer=True, summary=report.summary, is_reviewed=report.reviewed)
