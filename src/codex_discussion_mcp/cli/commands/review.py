"""`review`: has Codex review a change or a plan, with an exit status for CI and git hooks.

The status is 1 for a finding that reaches --fail-on, or for broken tests, and 2 if the review is
missing or incomplete. Only a completed review, or an empty diff, can exit with 0.
"""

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
from codex_discussion_mcp.cli.output.text import indented, review_text, why_not_reviewed
from codex_discussion_mcp.cli.terminal import Terminal
from codex_discussion_mcp.review.suite_outcome import NothingToSendError, SuiteOutcome
from codex_discussion_mcp.util.errors import DiscussionError, invalid, reportable
from codex_discussion_mcp.util.paths import command_for_hints
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import Json, printable

PASSED = 0
FOUND = 1
NO_REVIEW = 2
_STATUS_FOR_TESTS = {
    SuiteOutcome.PASS: PASSED,
    SuiteOutcome.BROKEN: FOUND,  # The change breaks a test.
    SuiteOutcome.NO_PASS: NO_REVIEW,  # The tests gave no result, or failed before the change too.
}


def main(settings: Settings, arguments: Namespace) -> int:
    try:
        status = terminal.run(settings, lambda session: _review(session, arguments))
    except Exception as error:  # An uncaught error would exit with 1, which means a finding.
        return _refused(reportable(error), arguments.format)
    return NO_REVIEW if status == terminal.INTERRUPTED else status


async def _review(session: Terminal, arguments: Namespace) -> int:
    if arguments.recheck is not None:
        return await _recheck(session, arguments)
    fields = _request_fields(arguments)
    task_file = arguments.task_file
    if terminal.is_a_stream(task_file):
        task_file = None  # The stream's text is already in the request.
    request = requests.Review.parse(await session.with_full_ids(fields))
    if task_file:
        task_file = os.path.abspath(os.path.expanduser(task_file))
    turn = await session.api.review(request, session.caller, ReviewExtras(task_file=task_file))
    result = await session.follow(turn)
    assert result.review, "the turn is a review"
    if arguments.format == "text" and terminal.is_interactive():
        from codex_discussion_mcp.cli.output.review import show_review

        commands = _next_commands(result.review, terminal.shown_id(result.discussion_id))
        session.after_shutdown.append(partial(show_review, result, result.review, commands))
        terminal.tell_footnotes(result)
        return exit_status(result.review, arguments.fail_on)
    if arguments.format == "json":
        terminal.print_json(Waited(results=[result]).as_json())
    elif arguments.format in ("sarif", "github"):
        failure = why_not_reviewed(result) if result.review.verdict == "notReviewed" else None
        folder = await session.api.folder_in_repository(result)
        _print_for_ci(arguments.format, result.review, folder, result.warnings, failure)
    else:
        terminal.say_safely(review_text(result, result.review))
    terminal.tell_footnotes(result)
    terminal.tell(
        f"Review again with: {command_for_hints()} review --discussion {result.discussion_id}"
    )
    return exit_status(result.review, arguments.fail_on)


def _next_commands(review: ReviewResult, discussion_id: str) -> dict[str, str]:
    """Return the commands that the user might run after this review, with their descriptions."""
    program = command_for_hints()
    proven = [finding for finding in review.findings if finding.reaches("proven")]
    with_fix = " ".join(finding.id for finding in proven if finding.proof and finding.proof.fix)
    commands = {}
    if with_fix:
        apply_fixes = f"{program} patch {discussion_id} {with_fix} | git apply"
        commands[apply_fixes] = "Take the tests and fixes"
    if proven:
        recheck = f"{program} review --recheck {discussion_id}"
        commands[recheck] = "Check your own fix, with no quota"
    review_again = f"{program} review --discussion {discussion_id}"
    if review.tests and review.tests.status == "alreadyFailing":
        commands[f"{review_again} --test-command COMMAND"] = "Review again, without those tests"
    elif review.verdict != "clean":
        commands[review_again] = "Review again"
    return commands


def _print_for_ci(
    form: str, review: ReviewResult | None, folder: str, warnings: list[str], failure: str | None
) -> None:
    """Print a SARIF log, or print GitHub's annotations and append to the job's summary."""
    if form == "sarif":
        terminal.print_json(sarif(review, folder, warnings, failure))
        return
    for line in github.annotations(review, folder, warnings, failure):
        print(line, flush=True)
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    try:
        with open(path or os.devnull, "a", encoding="utf-8", errors="replace") as file:
            file.write(printable(github.summary(review, warnings, failure)))
    except OSError as error:  # A missing summary must not change the exit status.
        terminal.tell(f"Warning: the job's summary was not written. {error}")


def _request_fields(arguments: Namespace) -> Json:
    """Return the fields of the review request that the command's arguments stand for."""
    fields = {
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
    # `pre-commit run --from-ref A --to-ref B` also runs `review --staged`, but with nothing
    # staged. The range that it names is reviewed instead.
    from_ref = os.environ.get("PRE_COMMIT_FROM_REF")
    to_ref = os.environ.get("PRE_COMMIT_TO_REF")
    if arguments.staged and from_ref and to_ref:
        fields |= {"staged": False, "range": f"{from_ref}...{to_ref}"}
    if arguments.plan == "-" and arguments.task_file == "-":
        raise invalid("Only one of --plan and --task-file can be read from stdin.")
    if terminal.is_a_stream(arguments.plan):
        fields["plan"] = terminal.read_stream(arguments.plan)
        # A blank plan would count as no plan, and the uncommitted changes would be reviewed.
        if not fields["plan"].strip():
            raise invalid("stdin has no plan. Pipe in the plan's text, or give --plan a file.")
    elif arguments.plan is not None:
        fields["planFile"] = os.path.abspath(os.path.expanduser(arguments.plan))
    if terminal.is_a_stream(arguments.task_file):
        fields["task"] = terminal.read_stream(arguments.task_file)
    if arguments.test_command is not None and not arguments.test_command.strip():
        raise invalid("--test-command is empty.")  # An unset shell variable can cause this.
    can_be_proven = arguments.prove or arguments.run_tests or arguments.test_command
    if arguments.fail_on == "proven" and not can_be_proven:
        if not arguments.discussionId:
            raise invalid(
                "--fail-on proven needs --prove or --run-tests, or nothing could ever fail."
            )
        # In a continued review, --fail-on proven implies --prove, unless --no-prove was passed.
        fields["prove"] = arguments.prove is None
    return fields


def exit_status(review: ReviewResult, threshold: str) -> int:
    """Return PASSED, FOUND or NO_REVIEW for a review. `threshold` is the value of --fail-on."""
    if review.tests_outcome is SuiteOutcome.BROKEN:
        return FOUND
    if review.verdict == "notReviewed":
        return NO_REVIEW
    if any(finding.reaches(threshold) for finding in review.findings):
        return FOUND
    if not review.has_all_files:
        return NO_REVIEW
    return _STATUS_FOR_TESTS[review.tests_outcome]


async def _recheck(session: Terminal, arguments: Namespace) -> int:
    """Run an earlier review's proofs on the current files, and return the exit status."""
    if arguments.format not in ("text", "json"):
        raise invalid("--recheck prints text or JSON. Give --format text or --format json.")
    request = await session.one_discussion(arguments.recheck)
    with session.showing_progress():
        result = await session.api.recheck(request, session.caller)
    if arguments.format == "json":
        terminal.print_json(result.as_json())
    else:
        for finding in result.findings:
            line = f"{finding.id} {finding.status}"
            if finding.reason:
                line += f": {finding.reason}"
            terminal.say_safely(line)
            if finding.status != "passes":
                terminal.say_safely(indented(finding.output))
    if result.without_proof:
        terminal.tell(f"Not checked, for lack of a proof: {', '.join(result.without_proof)}")
    statuses = {finding.status for finding in result.findings}
    if "stillFails" in statuses:
        return FOUND
    if "inconclusive" in statuses:
        return NO_REVIEW
    if result.without_proof and not statuses:  # There are findings, but none could be checked.
        return NO_REVIEW
    return PASSED


def _refused(error: DiscussionError, form: str) -> int:
    """Report a review that ended in an error, in the format `form`. Return the exit status.

    A change with no file to send to Codex also arrives as an error. Its status depends on the
    project's tests, so it can pass.
    """
    status = NO_REVIEW
    tests = None
    if isinstance(error, NothingToSendError):
        status = _STATUS_FOR_TESTS[error.outcome]
        tests = error.tests
    has_passed = status == PASSED

    if has_passed:
        terminal.tell(error.message)
    else:
        terminal.tell(f"{error.code}: {error.message}")
    if tests and status == FOUND:
        terminal.tell(indented(tests.output))

    if form == "json":
        result = Waited(results=[]) if has_passed else Failure(error=Problem.of(error))
        terminal.print_json(result.as_json())
    elif form != "text":
        failure = None if has_passed else error.message
        _print_for_ci(form, review=None, folder=".", warnings=[], failure=failure)
    return status
