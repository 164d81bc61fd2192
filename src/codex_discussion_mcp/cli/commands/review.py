"""`review`: a review as a gate. Only a completed review, or an empty diff, can exit 0."""

import os
from argparse import Namespace
from functools import partial

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import Failure, Problem, ReviewResult, Waited
from codex_discussion_mcp.api.turns import ReviewExtras
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.options import turn_options
from codex_discussion_mcp.cli.output import github
from codex_discussion_mcp.cli.output.sarif import sarif
from codex_discussion_mcp.cli.output.text import indented, review_text, why_not
from codex_discussion_mcp.cli.terminal import Terminal
from codex_discussion_mcp.review.suite_outcome import NothingToSendError, SuiteOutcome
from codex_discussion_mcp.util.errors import DiscussionError, invalid, reportable
from codex_discussion_mcp.util.paths import as_typed
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import Json, printable

PASSED, FOUND, NO_REVIEW = 0, 1, 2
_FOR_TESTS = {
    SuiteOutcome.PASS: PASSED,
    SuiteOutcome.BROKEN: FOUND,
    SuiteOutcome.NO_PASS: NO_REVIEW,
}


def main(settings: Settings, arguments: Namespace) -> int:
    try:
        status = terminal.run(settings, lambda session: _review(session, arguments))
    except Exception as error:  # Whatever it is, it must not exit 1, which means a finding.
        return _refused(reportable(error), arguments.format)
    return NO_REVIEW if status == terminal.INTERRUPTED else status


async def _review(session: Terminal, arguments: Namespace) -> int:
    if arguments.recheck is not None:
        return await _recheck(session, arguments)
    given = _request(arguments)
    task_file = None if terminal.is_a_stream(arguments.task_file) else arguments.task_file
    turn = await session.api.review(
        requests.Review.parse(await session.with_full_ids(given)),
        session.caller,
        ReviewExtras(task_file=task_file and os.path.abspath(os.path.expanduser(task_file))),
    )
    result = await session.follow(turn)
    assert result.review, "the turn is a review"
    if arguments.format == "text" and terminal.is_interactive():
        from codex_discussion_mcp.cli.output.review import show_review

        commands = _next_commands(result.review, terminal.shown_id(result.discussion_id))
        session.afterwards.append(partial(show_review, result, result.review, commands))
        terminal.tell_footnotes(result)
        return exit_status(result.review, arguments.fail_on)
    if arguments.format == "json":
        terminal.print_json(Waited(results=[result]).as_json())
    elif arguments.format in ("sarif", "github"):
        failure = why_not(result) if result.review.verdict == "notReviewed" else None
        folder = await session.api.folder_in_repository(result)
        _print_for_ci(arguments.format, result.review, folder, result.warnings, failure)
    else:
        terminal.say_safely(review_text(result, result.review))
    terminal.tell_footnotes(result)
    terminal.tell(f"Review again with: {as_typed()} review --discussion {result.discussion_id}")
    return exit_status(result.review, arguments.fail_on)


def _next_commands(review: ReviewResult, name: str) -> dict[str, str]:
    command, commands = as_typed(), {}
    proven = [each for each in review.findings if each.reaches("proven")]
    with_fix = " ".join(each.id for each in proven if each.proof and each.proof.fix)
    if with_fix:
        commands[f"{command} patch {name} {with_fix} | git apply"] = "Take the tests and fixes"
    if proven:
        commands[f"{command} review --recheck {name}"] = "Check your own fix, with no quota"
    if review.verdict != "clean":
        commands[f"{command} review --discussion {name}"] = "Review again"
    return commands


def _print_for_ci(
    form: str, review: ReviewResult | None, folder: str, warnings: list[str], failure: str | None
) -> None:
    if form == "sarif":
        terminal.print_json(sarif(review, folder, warnings, failure))
        return
    for line in github.annotations(review, folder, warnings, failure):
        print(line, flush=True)
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    try:
        with open(path or os.devnull, "a", encoding="utf-8", errors="replace") as file:
            file.write(printable(github.summary(review, warnings, failure)))
    except OSError as error:  # The verdict is still good.
        terminal.tell(f"Warning: the job's summary was not written. {error}")


def _request(arguments: Namespace) -> Json:
    """The arguments of `discussion_review` that the flags stand for."""
    given = {
        "base": arguments.base,
        "commit": arguments.commit,
        "staged": arguments.staged,
        "range": arguments.range,
        "paths": arguments.paths,
        "folders": arguments.folders,
        "instructions": " ".join(arguments.instructions),
        "task": arguments.task,
        "discussionId": arguments.discussionId,
        "dismiss": arguments.dismiss,
        "prove": arguments.prove,
        "runTests": arguments.run_tests,
        "testCommand": arguments.test_command,
        "panel": arguments.panel,
        "verify": arguments.verify,
        **turn_options(arguments),
    }
    # `pre-commit run --from-ref A --to-ref B` runs the same entry, with nothing staged.
    ends = [os.environ.get(f"PRE_COMMIT_{end}_REF") for end in ("FROM", "TO")]
    if arguments.staged and all(ends):
        given |= {"staged": False, "range": f"{ends[0]}...{ends[1]}"}
    if arguments.plan == arguments.task_file == "-":
        raise invalid("Only one of --plan and --task-file can be read from stdin.")
    if terminal.is_a_stream(arguments.plan):
        given["plan"] = terminal.read_stream(arguments.plan)
        if not given["plan"].strip():  # Or it would count as left out, and the change be reviewed.
            raise invalid("stdin has no plan.")
    elif arguments.plan is not None:
        given["planFile"] = os.path.abspath(os.path.expanduser(arguments.plan))
    if terminal.is_a_stream(arguments.task_file):
        given["task"] = terminal.read_stream(arguments.task_file)
    if arguments.test_command is not None and not arguments.test_command.strip():
        raise invalid("--test-command is empty.")  # As from a variable that is not set.
    can_be_proven = arguments.prove or arguments.run_tests or arguments.test_command
    if arguments.fail_on == "proven" and not can_be_proven:
        if not arguments.discussionId:
            raise invalid(
                "--fail-on proven needs --prove or --run-tests, or nothing could ever fail."
            )
        given["prove"] = arguments.prove is None
    return given


def exit_status(review: ReviewResult, threshold: str) -> int:
    if review.tests_outcome is SuiteOutcome.BROKEN:
        return FOUND
    if review.verdict == "notReviewed":
        return NO_REVIEW
    if any(finding.reaches(threshold) for finding in review.findings):
        return FOUND
    if not review.has_all_files:
        return NO_REVIEW
    return _FOR_TESTS[review.tests_outcome]


async def _recheck(session: Terminal, arguments: Namespace) -> int:
    if arguments.format not in ("text", "json"):
        raise invalid("--recheck prints text or JSON.")
    request = await session.one_discussion(arguments.recheck)
    with session.showing_progress():
        result = await session.api.recheck(request, session.caller)
    if arguments.format == "json":
        terminal.print_json(result.as_json())
    else:
        for each in result.findings:
            terminal.say_safely(
                f"{each.id} {each.status}" + (f": {each.reason}" if each.reason else "")
            )
            if each.status != "passes":
                terminal.say_safely(indented(each.output))
    if result.without_proof:
        terminal.tell(f"Not checked, for lack of a proof: {', '.join(result.without_proof)}")
    statuses = {each.status for each in result.findings}
    if "stillFails" in statuses:
        return FOUND
    is_unsettled = "inconclusive" in statuses or (result.without_proof and not statuses)
    return NO_REVIEW if is_unsettled else PASSED


def _refused(error: DiscussionError, form: str) -> int:
    """Reports a review that took no turn, and returns its exit status."""
    status, tests = NO_REVIEW, None
    if isinstance(error, NothingToSendError):
        status, tests = _FOR_TESTS[error.outcome], error.tests
    terminal.tell(error.message if status == PASSED else f"{error.code}: {error.message}")
    if tests and status == FOUND:
        terminal.tell(indented(tests.output))
    if form == "json":
        result = Waited(results=[]) if status == PASSED else Failure(error=Problem.of(error))
        terminal.print_json(result.as_json())
    elif form != "text":
        _print_for_ci(form, None, ".", [], None if status == PASSED else error.message)
    return status
