"""The project's own tests in a round: their command, and the finding that a failure gives."""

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
    """The result that stands until the tests have run. None if nobody asked for them."""
    if not (options.run_tests and snapshot):
        return None
    command = options.test_command or _configured_command(snapshot)
    return SuiteResult.pending(command)


def _configured_command(snapshot: Snapshot) -> str:
    """From the user's policy file, or the project's on the old side."""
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
    return f"cd {shlex.quote(os.path.relpath(line.folder, project))} || exit; {line.value}"


def with_tests(
    review: Round,
    tests: SuiteResult,
    replay: Replay | None,
    earlier: Finding | None,
    changed: list[str],
) -> Round:
    """The round with its tests' result, and with a finding if they are broken and not dismissed.

    `earlier` is the standing finding about the same command, after its recheck.
    """
    ledger = review.ledger.updating(earlier) if earlier else review.ledger
    names = ledger.undismissed(tests, replay.new_cases if replay else {})
    # The hook reviews only new work, and with no test named a new failure looks like the old one.
    is_unnamed_red = tests.status == "broken" and not (tests.failed or tests.passes_otherwise)
    if is_unnamed_red and review.target.is_own_work:
        names = []
    if replay and names is not None:
        finding = replace(_broken_tests(tests, names, replay, changed), state=review.state)
        if earlier and earlier.is_proven:
            finding = _with_earlier_tests(finding, earlier)
        ledger = ledger.with_broken_tests(finding)
    return replace(review, tests=tests, ledger=ledger.after_tests(tests))


def _broken_tests(
    tests: SuiteResult, names: list[str], replay: Replay, changed: list[str]
) -> Finding:
    """It is placed in a changed file, and in one that the output names if there is one.

    Codex gets the body, so that has no output: the tests can read more than Codex may.
    """
    named = [name for name in changed if name in tests.output]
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
        path=next(iter(named or changed), "."),
        in_diff=True,
        broken_command=tests.command,
        failing_tests=names,
        failing_cases=[case for name in names for case in replay.new_cases.get(name, ())],
        proof=Proof(command=tests.command),
        replay=replay,
    )


def _with_earlier_tests(now: Finding, earlier: Finding) -> Finding:
    """One finding for both, where the earlier tests are not known to pass."""
    assert now.replay and earlier.replay, "both were proven"  # noqa: PT018
    declared = [*earlier.replay.declared_tests, *now.replay.declared_tests]
    replay = replace(
        now.replay,
        declared_tests=list(dict.fromkeys(declared)),
        switches=now.replay.switches | earlier.replay.switches,
        silenced_lines=earlier.replay.silenced_lines | now.replay.silenced_lines,
        skipped=earlier.replay.skipped,
        ran=earlier.replay.ran,
        older_cases=list(dict.fromkeys([*earlier.replay.older_cases, *now.replay.older_cases])),
    )
    names = list(dict.fromkeys([*earlier.failing_tests, *now.failing_tests]))
    cases = list(dict.fromkeys([*earlier.failing_cases, *now.failing_cases]))
    return replace(now, failing_tests=names, failing_cases=cases, replay=replay)
