"""Turns an ended turn into its result: the answer, usage, evidence and review."""

from collections.abc import Iterable
from dataclasses import replace

from codex_discussion_mcp.api import results
from codex_discussion_mcp.api.results import (
    Answer,
    CommandRun,
    Evidence,
    Limit,
    Summary,
    UsageResult,
)
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.values import RateLimits
from codex_discussion_mcp.discussion.citations import check_citations, may_cite, relative
from codex_discussion_mcp.discussion.request import Services
from codex_discussion_mcp.discussion.turn.citations import Checked
from codex_discussion_mcp.discussion.turn.conclusion import Conclusion
from codex_discussion_mcp.discussion.turn.endings import UNSENT_POSITION
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review.evidence import Proof, Replay, SuiteResult
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.round import Outcome
from codex_discussion_mcp.review.rows import outcome_of
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.values import dump, parse
from codex_discussion_mcp.util.wire import one_line

LISTED_COMMANDS = 20
_NO_REPLAY = Replay(status="inconclusive", reason="Unknown: the server has no replay of it.")


async def result_of(turn: Turn, services: Services) -> Summary:
    if turn.is_running:
        return Summary.of(turn, questions=_questions(turn))
    await services.history.warn_if_outdated(turn)
    result = await _answer(turn, services)
    first_id = turn.details.first_turn_id
    if first_id:
        history = services.history
        first = history.known(turn.thread.id).get(first_id) or await history.find(
            turn.thread.id, first_id
        )
        return _with_first(result, await _answer(first, services))
    return result


async def _answer(turn: Turn, services: Services) -> Answer:
    return answer_of(turn, turn.details.citations or await _check_now(turn, services))


def _with_first(second: Answer, first: Answer) -> Answer:
    """A position's result, with the evidence, usage and warnings of both turns."""

    def both(one: list[str], other: list[str]) -> list[str]:
        return list(dict.fromkeys([*one, *other]))

    before, after, usage = first.evidence, second.evidence, second.usage or first.usage
    if first.usage and second.usage:
        one, two = first.usage, second.usage
        usage = replace(
            two,
            input_tokens=(one.input_tokens or 0) + (two.input_tokens or 0),
            cached_input_tokens=(one.cached_input_tokens or 0) + (two.cached_input_tokens or 0),
            output_tokens=(one.output_tokens or 0) + (two.output_tokens or 0),
        )
    return replace(
        second,
        independent_answer=first.answer,
        independent_turn_id=first.turn_id,
        warnings=both(
            [w for w in first.warnings if w not in UNSENT_POSITION.values()], second.warnings
        ),
        questions=both(first.questions, second.questions),
        usage=usage,
        evidence=replace(
            after,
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

    answer = turn.transcript.answer
    text = answer.text if answer else ""
    if not may_cite(text):
        return Checked()
    try:
        return await check_citations(text, await services.pool.query(present_access))
    except DiscussionError as error:
        turn.warn(f"The citations were not checked. {error}")
        return Checked()


def answer_of(turn: Turn, citations: Checked) -> Answer:
    transcript, answer = turn.transcript, turn.transcript.answer
    outcome, conclusion = outcome_of(turn), turn.details.conclusion
    commands = transcript.of_kind("command")
    files = (relative(path, turn.thread.cwd) for m in transcript.messages for path in m.files_read)
    runs = [CommandRun(command=c.line, exit_code=c.exit_code) for m in commands if (c := m.command)]
    return Answer.of(
        turn,
        answer=answer.text if answer else "",
        review=review_result(outcome, turn) if outcome else None,
        patch=turn.details.patch,
        questions=_questions(turn),
        conclusion=conclusion_result(conclusion) if conclusion else None,
        usage=usage_of(turn),
        earlier_answers=len(transcript.answers[:-1]),
        evidence=Evidence(
            files_read=list(dict.fromkeys(files)),
            commands_run=len(commands),
            broken_citations=citations.broken,
            check_timed_out=citations.timed_out,
            commands=runs[-LISTED_COMMANDS:] if turn.details.has_copy else None,
        ),
    )


def conclusion_result(conclusion: Conclusion) -> results.ConclusionResult:
    return parse(results.ConclusionResult, dump(conclusion))


def limit_results(reported: Iterable[RateLimits]) -> tuple[Limit | None, list[Limit]]:
    """The main rate limit, and the others."""
    by_name = {
        each.name: parse(Limit, dump(each) | {"name": each.name})
        for each in reported
        if each.primary or each.secondary
    }
    main = by_name.pop(None, None)
    return main, list(by_name.values())


def usage_of(turn: Turn) -> UsageResult | None:
    main, others = limit_results(turn.usage.limits.values())
    usage = UsageResult(**turn.usage.tokens, rate_limits=main, other_rate_limits=others)
    return usage if usage.as_json() else None


def review_result(review: Outcome, turn: Turn) -> results.ReviewResult:
    ledger, tests = review.ledger, review.round.tests
    return results.ReviewResult(
        target=one_line(review.round.target.title, 120),
        cwd=str(turn.thread.cwd),
        verdict=review.verdict,
        summary=one_line(review.summary or "", 500),
        findings=[_finding(name, finding) for name, finding in ledger.by_urgency.items()],
        resolved=ledger.resolved,
        dismissed=list(ledger.dismissed),
        withdrawn=[results.Withdrawal(id=n, reason=r) for n, r in ledger.withdrawn.items()],
        other_proofs={
            name: _proof(each.proof, each.replay)
            for name, each in review.round.captured.items()
            if each.replay.status == "proven"
        },
        threads=review.round.threads,
        coverage=_coverage(review),
        tests=_tests(tests) if tests else None,
        tests_outcome=review.tests,
        has_all_files=review.has_all_files,
        has_all_reviews=review.has_all_reviews,
    )


def _tests(tests: SuiteResult) -> results.TestsResult:
    return parse(results.TestsResult, dump(tests) | {"line": tests.as_line()})


def _proof(proof: Proof, replay: Replay) -> results.ProofResult:
    return parse(results.ProofResult, vars(proof) | vars(replay))


def _finding(name: str, finding: Finding) -> results.FindingResult:
    proof = None
    if finding.proof:
        proof = _proof(finding.proof, finding.replay or _NO_REPLAY)
    check = None
    if finding.check and not finding.is_proven:  # No opinion overrules a replay.
        check = results.FindingCheck(status=finding.check.status, reason=finding.check.reason)
    return results.FindingResult(
        id=name,
        title=finding.title,
        body=finding.body,
        priority=finding.priority,
        confidence=finding.confidence,
        path=finding.path,
        start_line=finding.start_line,
        end_line=finding.end_line,
        in_diff=finding.in_diff,
        cell=finding.cell,
        proof=proof,
        found_by=finding.found_by,
        also_reported_as=[results.WordingResult(**vars(w)) for w in finding.also_reported_as],
        check=check,
        source=finding.source,
        qualifiers=finding.qualifiers,
        remarks=finding.remarks(),
        is_about_tests=bool(finding.broken_command) and finding.is_proven,
    )


def _coverage(review: Outcome) -> results.Coverage | None:
    count = review.round.file_count
    if count is None:
        return None
    unseen = [
        results.UnseenResult(path=each.path, reason=each.reason) for each in review.not_covered
    ]
    return results.Coverage(files=count, seen=count - len(unseen), unseen=unseen)
