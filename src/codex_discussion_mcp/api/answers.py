"""An ended turn as a result, with its usage and evidence."""

from weakref import WeakKeyDictionary

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.api.results import (
    Answer,
    Command,
    Evidence,
    Finding,
    Limit,
    Review,
    Summary,
    Usage,
)
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.discussion.services import Services
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.evidence.checker import Checked, check_citations, relative
from codex_discussion_mcp.evidence.citations import Citation, may_cite
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.wire import one_line

LISTED_COMMANDS = 20


class Answers:
    """Checks each turn's citations once."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._citations: WeakKeyDictionary[Turn, Checked] = WeakKeyDictionary()

    async def of(self, turn: Turn) -> Summary:
        if turn.is_running:
            return Summary.of(turn)
        if turn not in self._citations:
            self._citations[turn] = await self._check_citations(turn)
        return answer_of(turn, self._citations[turn])

    async def _check_citations(self, turn: Turn) -> Checked:
        async def present_access(codex: Codex) -> ReadAccess:
            project = turn.thread.cwd
            return await self._services.checker.access(codex, await codex.config(project), project)

        findings = turn.round.ledger.standing.values() if turn.round else []
        places = [Citation(f.path, f.start_line, f.end_line, True) for f in findings]
        text = answer.text if (answer := turn.transcript.answer) else ""
        if turn.round and (report := turn.round.report):  # A proof's output cites its own copy.
            text = "\n".join([report.summary, *(finding.body for finding in findings)])
        if not (places or may_cite(text)):
            return Checked([])
        try:
            access = turn.access or await self._services.pool.query(present_access)
        except DiscussionError as error:
            turn.warn(f"The citations were not checked. {error}")
            return Checked([])
        return await check_citations(text, places, access)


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
        summary=one_line(review.report.summary, 500) if review.report else "",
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
