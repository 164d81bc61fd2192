"""`review`: a review as a gate. Only a completed review, or an empty diff, can exit 0."""

import textwrap
from argparse import Namespace
from collections.abc import Iterator

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import Answer, Failure, Finding, Problem, Review, Waited
from codex_discussion_mcp.commands import terminal
from codex_discussion_mcp.commands.sarif import sarif
from codex_discussion_mcp.commands.terminal import Terminal
from codex_discussion_mcp.errors import invalid, reportable
from codex_discussion_mcp.settings import Settings

PASSED, FOUND, NO_REVIEW = 0, 1, 2


def main(settings: Settings, arguments: Namespace) -> int:
    try:
        status = terminal.run(settings, lambda session: _review(session, arguments))
    except Exception as error:  # Whatever it is, it must not exit 1, which means a finding.
        return _refused(Problem.of(reportable(error)), arguments.format)
    return NO_REVIEW if status == terminal.INTERRUPTED else status


async def _review(session: Terminal, arguments: Namespace) -> int:
    if arguments.recheck is not None:
        return await _recheck(session, arguments)
    if arguments.fail_on == "proven" and not arguments.prove:
        raise invalid("--fail-on proven needs --prove, or nothing could ever fail.")
    given = vars(arguments) | {"command": None, "format": None, "fail_on": None}
    given["instructions"] = " ".join(arguments.instructions)
    turn = await session.api.review(requests.Review.parse(given), session.caller)
    result = await session.follow(turn)
    assert result.review, "the turn is a review"
    if arguments.format == "json":
        terminal.print_json(Waited(results=[result]).as_json())
    elif arguments.format == "sarif":
        failure = _why_not(result) if result.review.verdict == "notReviewed" else None
        folder = await session.api.folder_in_repository(result)
        terminal.print_json(sarif(result.review.findings, folder, result.warnings, failure))
    else:
        sources = await session.api.sources(result)
        terminal.say_safely("\n\n".join(_blocks(result, result.review, sources)))
    terminal.tell_footnotes(result)
    terminal.tell(f"Review again with: {COMMAND} review --discussion {result.discussion_id}")
    if result.review.verdict == "notReviewed":
        return NO_REVIEW
    return FOUND if any(_reaches(f, arguments.fail_on) for f in result.review.findings) else PASSED


async def _recheck(session: Terminal, arguments: Namespace) -> int:
    if arguments.format == "sarif":
        raise invalid("--recheck prints text or JSON.")
    request = requests.OneDiscussion.parse({"discussionId": arguments.recheck})
    with session.showing_progress():
        result = await session.api.recheck(request, session.caller)
    if arguments.format == "json":
        terminal.print_json(result.as_json())
    else:
        for each in result.findings:
            terminal.say_safely(f"{each.id} {each.status} {each.reason or ''}".strip())
            if each.status != "passes":
                terminal.say_safely(_indented(each.output))
    if result.without_proof:
        terminal.tell(f"Not checked, for lack of a proof: {', '.join(result.without_proof)}")
    statuses = {each.status for each in result.findings}
    if "stillFails" in statuses:
        return FOUND
    is_unsettled = "inconclusive" in statuses or (result.without_proof and not statuses)
    return NO_REVIEW if is_unsettled else PASSED


def _reaches(finding: Finding, threshold: str) -> bool:
    if threshold == "proven":
        return bool(finding.proof and finding.proof.status == "proven")
    return f"P{finding.priority}" <= threshold


def _refused(problem: Problem, form: str) -> int:
    is_empty = getattr(problem, "kind", None) == "nothingToReview"
    terminal.tell(problem.message if is_empty else f"{problem.code}: {problem.message}")
    if form == "json":
        terminal.print_json(
            Waited(results=[]).as_json() if is_empty else Failure(error=problem).as_json()
        )
    elif form == "sarif":
        terminal.print_json(sarif([], ".", [], None if is_empty else problem.message))
    return PASSED if is_empty else NO_REVIEW


def _why_not(result: Answer) -> str:
    return result.answer if result.status == "completed" else result.ending


def _blocks(result: Answer, review: Review, sources: dict[str, dict[int, str]]) -> Iterator[str]:
    if review.verdict == "notReviewed":
        yield f"Not reviewed.\n{_indented(_why_not(result))}"
        return
    if review.summary:
        yield review.summary
    for finding in review.findings:
        yield "\n".join(_lines(finding, sources.get(finding.id, {})))
    counts = {"Resolved": review.resolved, "Dismissed": review.dismissed}
    settled = "".join(f" {label}: {', '.join(ids)}." for label, ids in counts.items() if ids)
    count = len(review.findings)
    yield f"{count or 'No'} finding{'s' * (count != 1)}.{settled}"


def _lines(finding: Finding, source: dict[int, str]) -> Iterator[str]:
    yield f"{finding.id} [P{finding.priority}] {finding.title}"
    outside = ", outside the diff" * (not finding.in_diff)
    place = " ".join(f"{finding.path}:{finding.start_line}".split("\n"))
    yield _indented(f"{place}, confidence {finding.confidence:g}{outside}")
    yield from (f"{number:7} | {line}" for number, line in source.items())
    yield _indented(finding.body)
    if proof := finding.proof:
        yield _indented(f"Proof: {proof.status}. {proof.reason or ''}".strip())
        yield _indented(f"$ {proof.command}\n{proof.output}", 6)
        if proof.status == "proven":
            yield _indented("It passes with:")
            yield _indented(proof.fix, 6)


def _indented(text: str, depth: int = 3) -> str:
    return textwrap.indent(text.rstrip(), " " * depth)
