"""Builds the result of a turn: its answer, usage, evidence and review."""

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
from codex_discussion_mcp.discussion.turn.citations import CitationReport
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
_NO_REPLAY = Replay(status="inconclusive", reason="The server has no record of running this proof.")


async def result_of(turn: Turn, services: Services) -> Summary:
    """Return an `Answer` for a turn that has ended, or a plain `Summary` for a running one."""
    if turn.is_running:
        return Summary.of(turn, questions=_questions(turn))
    history = services.history
    await history.warn_if_outdated(turn)
    result = await _checked_answer(turn, services)

    first_id = turn.details.first_turn_id
    if not first_id:
        return result
    first_turn = history.known(turn.thread.id).get(first_id)
    if not first_turn:
        first_turn = await history.find(turn.thread.id, first_id)
    return _merge_answers(await _checked_answer(first_turn, services), result)


async def _checked_answer(turn: Turn, services: Services) -> Answer:
    """Return an ended turn's result, checking its citations first if that has not been done."""
    citations = turn.details.citations
    if not citations:
        citations = await _check_now(turn, services)
    return answer_of(turn, citations)


def _merge_answers(first: Answer, second: Answer) -> Answer:
    """Return one result for the two turns of a message that came with a `position`.

    In the first turn Codex answers independently. In the second it responds to the position, which
    is the caller's own view.
    """
    # The second turn shows that the position was sent, so drop any warning that it was not.
    first_warnings = [text for text in first.warnings if text not in UNSENT_POSITION.values()]
    return replace(
        second,
        independent_answer=first.answer,
        independent_turn_id=first.turn_id,
        warnings=_union(first_warnings, second.warnings),
        questions=_union(first.questions, second.questions),
        usage=_merge_usage(first.usage, second.usage),
        evidence=_merge_evidence(first.evidence, second.evidence),
    )


def _merge_usage(first: UsageResult | None, second: UsageResult | None) -> UsageResult | None:
    """Add up the tokens of two turns. The rate limits are those of the second."""
    if not first or not second:
        return second or first
    return replace(
        second,
        input_tokens=(first.input_tokens or 0) + (second.input_tokens or 0),
        cached_input_tokens=(first.cached_input_tokens or 0) + (second.cached_input_tokens or 0),
        output_tokens=(first.output_tokens or 0) + (second.output_tokens or 0),
    )


def _merge_evidence(first: Evidence, second: Evidence) -> Evidence:
    commands = None
    if second.commands is not None:
        first_commands = first.commands or []
        commands = [*first_commands, *second.commands][-LISTED_COMMANDS:]
    return replace(
        second,
        files_read=_union(first.files_read, second.files_read),
        commands_run=first.commands_run + second.commands_run,
        broken_citations=_union(first.broken_citations, second.broken_citations),
        check_timed_out=first.check_timed_out or second.check_timed_out,
        commands=commands,
    )


def _union(first: list[str], second: list[str]) -> list[str]:
    """Join two lists in order, without duplicates."""
    return list(dict.fromkeys([*first, *second]))


def _questions(turn: Turn) -> list[str]:
    return [message.text for message in turn.transcript.of_kind("question")]


async def _check_now(turn: Turn, services: Services) -> CitationReport:
    """Check that each `path:line` in the answer exists. If the check fails, warn on the turn."""

    async def current_access(codex: Codex) -> ReadAccess:
        return await services.checker.access_now(codex, turn.thread.cwd)

    answer = turn.transcript.answer
    text = answer.text if answer else ""
    if not may_cite(text):
        return CitationReport()
    try:
        access = await services.pool.query(current_access)
        return await check_citations(text, access)
    except DiscussionError as error:
        turn.warn(f"The citations were not checked. {error}")
        return CitationReport()


def answer_of(turn: Turn, citations: CitationReport) -> Answer:
    """Return the result of an ended turn, given the check of its citations."""
    answer = turn.transcript.answer
    outcome = outcome_of(turn)
    conclusion = turn.details.conclusion
    earlier_answers = turn.transcript.answers[:-1]
    return Answer.of(
        turn,
        answer=answer.text if answer else "",
        review=review_result(outcome, turn) if outcome else None,
        patch=turn.details.patch,
        questions=_questions(turn),
        conclusion=conclusion_result(conclusion) if conclusion else None,
        usage=usage_of(turn),
        earlier_answers=len(earlier_answers),
        evidence=_evidence(turn, citations),
    )


def _evidence(turn: Turn, citations: CitationReport) -> Evidence:
    files_read = []
    for message in turn.transcript.messages:
        for path in message.files_read:
            files_read.append(relative(path, turn.thread.cwd))

    command_messages = turn.transcript.of_kind("command")
    runs = []
    for message in command_messages:
        command = message.command
        if command:
            runs.append(CommandRun(command=command.line, exit_code=command.exit_code))
    listed_runs = runs[-LISTED_COMMANDS:] if turn.details.has_copy else None

    return Evidence(
        files_read=list(dict.fromkeys(files_read)),
        commands_run=len(command_messages),
        broken_citations=citations.broken,
        check_timed_out=citations.timed_out,
        commands=listed_runs,
    )


def conclusion_result(conclusion: Conclusion) -> results.ConclusionResult:
    return parse(results.ConclusionResult, dump(conclusion))


def limit_results(reported: Iterable[RateLimits]) -> tuple[Limit | None, list[Limit]]:
    """Return the account's main rate limit, and a list of its other limits."""
    by_name = {}
    for limits in reported:
        if limits.primary or limits.secondary:
            by_name[limits.name] = parse(Limit, dump(limits) | {"name": limits.name})
    main = by_name.pop(None, None)  # The main limit is the one without a name.
    return main, list(by_name.values())


def usage_of(turn: Turn) -> UsageResult | None:
    """Return the turn's tokens and rate limits, or None if Codex reported neither."""
    main, others = limit_results(turn.usage.limits.values())
    usage = UsageResult(**turn.usage.tokens, rate_limits=main, other_rate_limits=others)
    return usage if usage.as_json() else None


def review_result(review: Outcome, turn: Turn) -> results.ReviewResult:
    """Convert the outcome of a review round into the form that callers get."""
    ledger = review.ledger
    tests = review.round.tests
    withdrawn = [
        results.Withdrawal(id=name, reason=reason) for name, reason in ledger.withdrawn.items()
    ]
    other_proofs = {}
    for name, captured in review.round.captured.items():
        if captured.replay.status == "proven":
            other_proofs[name] = _proof(captured.proof, captured.replay)
    return results.ReviewResult(
        target=one_line(review.round.target.title, 120),
        cwd=str(turn.thread.cwd),
        verdict=review.verdict,
        summary=one_line(review.summary or "", 500),
        findings=[_finding(name, finding) for name, finding in ledger.by_urgency.items()],
        resolved=ledger.resolved,
        dismissed=list(ledger.dismissed),
        withdrawn=withdrawn,
        other_proofs=other_proofs,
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
    # A check is only a model's opinion, so it is left out once a run has proven the finding.
    if finding.check and not finding.is_proven:
        check = results.FindingCheck(status=finding.check.status, reason=finding.check.reason)
    wordings = [results.WordingResult(**vars(wording)) for wording in finding.also_reported_as]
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
        also_reported_as=wordings,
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
        results.UnseenResult(path=file.path, reason=file.reason) for file in review.not_covered
    ]
    return results.Coverage(files=count, seen=count - len(unseen), unseen=unseen)
