"""An ended turn as a result, with its usage and evidence."""

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.api.results import (
    Answer,
    CommandRun,
    Evidence,
    Limit,
    Summary,
    UsageResult,
)
from codex_discussion_mcp.api.reviews import review_result
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.conclusion.turn import conclusion_of
from codex_discussion_mcp.discussion.position import FIRST_TURN, UNSENT
from codex_discussion_mcp.discussion.services import Services
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.evidence.checker import CITATIONS, Checked, check_citations, relative
from codex_discussion_mcp.evidence.citations import may_cite
from codex_discussion_mcp.review.round import round_of
from codex_discussion_mcp.scratch.turn import PATCH
from codex_discussion_mcp.scratch.workspace import HAS_COPY
from codex_discussion_mcp.turn.state import Turn

LISTED_COMMANDS = 20


async def result_of(turn: Turn, services: Services) -> Summary:
    if turn.is_running:
        return Summary.of(turn, questions=_questions(turn))
    result = await _answer(turn, services)
    if first_id := turn.facts.get(FIRST_TURN):
        history = services.history
        first = history.known(turn.thread.id).get(first_id) or await history.find(
            turn.thread.id, first_id
        )
        return _with_first(result, await _answer(first, services))
    return result


async def _answer(turn: Turn, services: Services) -> Answer:
    if CITATIONS in turn.facts:
        return answer_of(turn, Checked.model_validate_json(turn.facts[CITATIONS]))
    return answer_of(turn, await _check_now(turn, services))


def _with_first(second: Answer, first: Answer) -> Answer:
    """A position's result, with the evidence, usage and warnings of both turns."""

    def both(one: list[str], other: list[str]) -> list[str]:
        return list(dict.fromkeys([*one, *other]))

    before, after, usage = first.evidence, second.evidence, second.usage or first.usage
    if first.usage and second.usage:
        names = ("input_tokens", "cached_input_tokens", "output_tokens")
        sums = {n: (getattr(first.usage, n) or 0) + (getattr(second.usage, n) or 0) for n in names}
        usage = second.usage.but(**sums)
    return second.but(
        independent_answer=first.answer,
        independent_turn_id=first.turn_id,
        warnings=both([w for w in first.warnings if w not in UNSENT.values()], second.warnings),
        questions=both(first.questions, second.questions),
        usage=usage,
        evidence=after.but(
            files_read=both(before.files_read, after.files_read),
            commands_run=before.commands_run + after.commands_run,
            broken_citations=both(before.broken_citations, after.broken_citations),
            commands=None
            if after.commands is None
            else [*(before.commands or []), *after.commands][-LISTED_COMMANDS:],
        ),
    )


def _questions(turn: Turn) -> list[str]:
    return [message.text for message in turn.transcript.of_kind("question")]


async def _check_now(turn: Turn, services: Services) -> Checked:
    """Checks the citations of a turn that has no recorded check."""

    async def present_access(codex: Codex) -> ReadAccess:
        return await services.checker.access_now(codex, turn.thread.cwd)

    text = answer.text if (answer := turn.transcript.answer) else ""
    if not may_cite(text):
        return Checked()
    try:
        return await check_citations(text, [], await services.pool.query(present_access))
    except DiscussionError as error:
        turn.warn(f"The citations were not checked. {error}")
        return Checked()


def answer_of(turn: Turn, citations: Checked) -> Answer:
    transcript = turn.transcript
    commands = transcript.of_kind("command")
    files = (relative(path, turn.thread.cwd) for m in transcript.messages for path in m.files_read)
    runs = [CommandRun(command=c.line, exit_code=c.exit_code) for m in commands if (c := m.command)]
    return Answer.of(
        turn,
        answer=answer.text if (answer := transcript.answer) else "",
        review=review_result(found) if (found := round_of(turn)) else None,
        patch=turn.facts.get(PATCH),
        questions=_questions(turn),
        conclusion=conclusion_of(turn),
        usage=_usage(turn),
        earlier_answers=len(transcript.answers[:-1]),
        evidence=Evidence(
            files_read=list(dict.fromkeys(files)),
            commands_run=len(commands),
            broken_citations=citations.broken,
            check_timed_out=citations.timed_out,
            commands=runs[-LISTED_COMMANDS:] if HAS_COPY in turn.facts else None,
        ),
    )


def _usage(turn: Turn) -> UsageResult | None:
    limits = {name: Limit.model_validate(limit) for name, limit in turn.usage.limits.items()}
    main = limits.pop(None, None)
    usage = UsageResult.model_validate(dict(turn.usage.tokens))
    usage = usage.but(rate_limits=main, other_rate_limits=list(limits.values()))
    return usage if usage.as_json() else None
