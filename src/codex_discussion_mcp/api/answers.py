"""An ended turn as a result, with its usage and evidence."""

from codex_discussion_mcp.api.results import (
    Answer,
    Command,
    Evidence,
    Finding,
    Limit,
    Review,
    Usage,
)
from codex_discussion_mcp.evidence.checker import Checked, relative
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.wire import brief

LISTED_COMMANDS = 20


def answer_of(turn: Turn, citations: Checked) -> Answer:
    transcript = turn.transcript
    commands = transcript.of_kind("command")
    files = (relative(path, turn.thread.cwd) for m in transcript.messages for path in m.files_read)
    runs = [Command(command=c.line, exit_code=c.exit_code) for m in commands if (c := m.command)]
    return Answer.of(
        turn,
        answer=answer.text if (answer := transcript.answer) else "",
        review=_review(turn),
        patch=turn.patch,
        questions=[message.text for message in transcript.of_kind("question")],
        usage=_usage(turn),
        earlier_answers=len(transcript.answers[:-1]),
        evidence=Evidence(
            files_read=list(dict.fromkeys(files)),
            commands_run=len(commands),
            broken_citations=citations.broken,
            check_timed_out=citations.timed_out,
            commands=runs[-LISTED_COMMANDS:] if turn.has_copy else None,
        ),
    )


def _review(turn: Turn) -> Review | None:
    if not (review := turn.round):
        unknown = Review(verdict="notReviewed", findings=[], resolved=[], dismissed=[])
        return unknown if turn.is_old_review else None  # Codex kept only its text.
    ledger, findings = review.ledger, []
    for name, finding in ledger.standing.items():
        proof = finding.proof and {**dict(finding.proof), **dict(review.replay(name))}
        seen = {"in_diff": review.is_in_diff(name, finding), "proof": proof}
        findings.append(Finding.model_validate(dict(finding) | seen))
    return Review(
        verdict=review.verdict(turn.status == "completed"),
        summary=brief(review.report.summary, 500) if review.report else "",
        findings=findings,
        resolved=ledger.resolved,
        dismissed=list(ledger.dismissed),
    )


def _usage(turn: Turn) -> Usage | None:
    limits = {name: Limit.model_validate(limit) for name, limit in turn.usage.limits.items()}
    main = limits.pop(None, None)
    usage = Usage.model_validate(dict(turn.usage.tokens))
    usage = usage.but(rate_limits=main, other_rate_limits=list(limits.values()))
    return usage if usage.as_json() else None
