"""Connects the project's tests to a review round: picks their command, and reports a failure."""

import os
import shlex
from dataclasses import replace

from codex_discussion_mcp.review.change.snapshot import Snapshot
from codex_discussion_mcp.review.evidence import Proof, Replay, SuiteResult
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.review.target import Options
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import one_line


def planned_tests(options: Options, snapshot: Snapshot | None) -> SuiteResult | None:
    """Return a placeholder result for use until the tests finish, or None if none are to run."""
    if not (options.run_tests and snapshot):
        return None
    command = options.test_command or _configured_command(snapshot)
    return SuiteResult.pending(command)


def _configured_command(snapshot: Snapshot) -> str:
    """Return the configured test command, or raise DiscussionError if there is none.

    The command comes from the user's policy file, or from the project's policy file as it was
    before the change. A command from a project's policy file runs in that file's folder.
    """
    line = snapshot.settings.test_command
    if not line:
        raise DiscussionError(
            "INVALID_ARGUMENT",
            "There is no test command. Give --test-command (testCommand), or put test_command "
            "under [review] in .codex-discussion.toml. Commit that file first, since a change "
            "may not choose its own test command.",
            kind="noTestCommand",
        )
    project = snapshot.access.project
    if line.folder in (None, project):
        return str(line.value)
    folder = os.path.relpath(line.folder, project)
    return f"cd {shlex.quote(folder)} || exit; {line.value}"


def with_tests(
    review: Round,
    tests: SuiteResult,
    replay: Replay | None,
    earlier: Finding | None,
    changed: list[str],
) -> Round:
    """Return the round with the tests' result, and a finding if they are broken and not dismissed.

    `replay` is given if the tests are broken. `earlier` is the open finding about the same command
    from an earlier round, already rechecked. `changed` lists the changed files.
    """
    ledger = review.ledger
    if earlier:
        ledger = ledger.updating(earlier)
    new_cases = replay.new_cases if replay else {}
    # None means that there is nothing to report. An empty list is a failure with no test named.
    names = ledger.broken_tests_to_report(tests, new_cases)

    # If the runner names no test, a new failure looks just like a dismissed one. The stop hook
    # reviews only new work, so its reviews report such a failure despite the dismissal.
    fails_unnamed = tests.status == "broken" and not tests.failed and not tests.passes_otherwise
    if fails_unnamed and review.target.is_own_work:
        names = []

    if replay and names is not None:
        finding = _broken_tests_finding(tests, names, replay, changed)
        finding = replace(finding, state=review.state)
        if earlier and earlier.is_proven:
            finding = _with_earlier_tests(finding, earlier)
        ledger = ledger.with_broken_tests(finding)
    return replace(review, tests=tests, ledger=ledger.after_tests(tests))


def _broken_tests_finding(
    tests: SuiteResult, names: list[str], replay: Replay, changed: list[str]
) -> Finding:
    """Return the finding that the change breaks the tests in `names`.

    The finding points at a changed file, preferably one that the tests' output mentions. Its body
    is sent to Codex, so it leaves out that output: the tests may read files that Codex may not.
    """
    mentioned_files = [name for name in changed if name in tests.output]
    candidate_files = mentioned_files or changed or ["."]
    failing_cases: list[str] = []
    for name in names:
        failing_cases += replay.new_cases.get(name, ())

    title = "The project's tests fail with this change"
    body = f"The server ran `{one_line(tests.command, 300)}` several times. "
    if tests.is_silenced:
        title = "The change deletes or skips a test that it breaks"
        body += "The old tests pass on the old code, and fail on the new code."
    else:
        body += "This change brings a failure that the old code does not have."
    if names:
        body += f" These tests fail: {one_line(', '.join(names), 1000)}"
    return Finding(
        title=title,
        body=body,
        priority=1,
        confidence=1,
        path=candidate_files[0],
        in_diff=True,
        broken_command=tests.command,
        failing_tests=names,
        failing_cases=failing_cases,
        proof=Proof(command=tests.command),
        replay=replay,
    )


def _with_earlier_tests(new: Finding, earlier: Finding) -> Finding:
    """Return the new finding, extended by the tests of an earlier one that is not yet fixed."""
    assert new.replay and earlier.replay, "both were proven"  # noqa: PT018
    declared = [*earlier.replay.declared_tests, *new.replay.declared_tests]
    replay = replace(
        new.replay,
        declared_tests=list(dict.fromkeys(declared)),
        switches=new.replay.switches | earlier.replay.switches,
        silenced_lines=earlier.replay.silenced_lines | new.replay.silenced_lines,
        skipped=earlier.replay.skipped,
        ran=earlier.replay.ran,
        older_cases=list(dict.fromkeys([*earlier.replay.older_cases, *new.replay.older_cases])),
    )
    names = list(dict.fromkeys([*earlier.failing_tests, *new.failing_tests]))
    cases = list(dict.fromkeys([*earlier.failing_cases, *new.failing_cases]))
    return replace(new, failing_tests=names, failing_cases=cases, replay=replay)
