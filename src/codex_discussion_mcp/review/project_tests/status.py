"""Decides the status of the project's tests from their runs before and after a change. No I/O.

| Status         | When                                                               |
| -------------- | ------------------------------------------------------------------ |
| passes         | Every run of the reviewed code is green, and some test ran         |
| broken         | The change makes a test fail, or silences a test that it breaks    |
| alreadyFailing | Both sides fail, and no new failure is seen                        |
| notRun         | Anything else                                                      |

A run is green if it exits with 0 and reports no failure, and red otherwise. A red run never gives
`passes`, even if every failing test that it names failed before: a crash or an early exit can hide
a new failure. The names of failing tests only decide between `broken` and `alreadyFailing`.
"""

from dataclasses import dataclass, field, replace

from codex_discussion_mcp.review.evidence import SuiteResult
from codex_discussion_mcp.review.project_tests.silencing import EditedTests
from codex_discussion_mcp.review.runs.run import NO_TEST_RAN, Run

PASSING_OUTPUT_CHARACTERS = 400
MAX_NAMES = 100  # The most test names in one list of a result.
MAX_LISTED = 20  # The most test names in the text of a reason.
_FLAKY = "The tests are flaky: they both passed and failed on the same files. Make them stable."


@dataclass
class SuiteRuns:
    """The runs of one test command, on up to three versions of the project's files.

    A run is repeated only while the change seems to break a test.
    """

    command: str
    edits: EditedTests = field(default_factory=EditedTests)
    new: list[Run] = field(default_factory=list)  # With the change.
    old: list[Run] = field(default_factory=list)  # Without the change.
    old_tests: list[Run] = field(default_factory=list)  # The old tests on the new code.


def decide_status(runs: SuiteRuns) -> SuiteResult:
    """Return the result that follows from the runs so far. `runs.new` must not be empty."""
    for run in (*runs.new, *runs.old, *runs.old_tests):
        if run.was_stopped:
            side = "" if run in runs.new else "A comparison run did not finish. "
            return _not_run(runs, side + run.how)
    is_green = all(run.is_green for run in runs.new)
    result = _status_when_green(runs) if is_green else _status_when_red(runs)
    if runs.old_tests:
        return _with_old_tests(result, runs)
    return result


def _status_when_green(runs: SuiteRuns) -> SuiteResult:
    """Return "passes", unless the run is green only because tests did not run."""
    now = runs.new[0].printout
    if now.ran_no_test:
        return _not_run(runs, f"{NO_TEST_RAN} Check the command.")
    if runs.old:
        before = runs.old[0].printout
        after = (runs.old_tests or runs.new)[0].printout
        if before.ran and not now.has_summary:
            return _not_run(
                runs,
                "The test runner exits with 0 before its summary, so it was cut short. Look for "
                "an early exit in the new code.",
            )
        if after.skipped > before.skipped and after.ran < before.ran:
            reason = (
                f"The new code makes existing tests skip themselves: {before.ran} ran before the "
                f"change, and {after.ran} run with it. Look for a failing import or condition."
            )
            return _not_run(runs, reason)
    output = runs.new[0].printed[-PASSING_OUTPUT_CHARACTERS:]
    return SuiteResult(command=runs.command, status="passes", output=output)


def _status_when_red(runs: SuiteRuns) -> SuiteResult:
    """Return "broken", "alreadyFailing" or "notRun" for tests that fail with the change."""
    run = runs.new[0]
    printout = run.printout
    # Editing a test can change the ids of its cases, so compare those only if no test was edited.
    failed = _new_failures(runs.new, runs.old, by_case=not runs.edits.existing_files())
    if any(old_run.may_have_left_tests_unrun for old_run in runs.old):
        # An existing test may have been failing unseen, so only added tests are known to be new.
        failed = [test for test in failed if runs.edits.is_added(test)]
    if failed or _only_old_is_green(runs.new, runs.old):
        return _broken(runs, run, failed)
    if len(runs.new) > 1:
        # The run was repeated because it showed a new failure, and the repeats did not confirm it.
        return _not_run(runs, _FLAKY)
    if run.ending == "notStarted" or printout.ran_no_test:
        return _not_run(runs, f"{NO_TEST_RAN} Check the command.")
    return _already_failing(runs, run)


def _already_failing(runs: SuiteRuns, run: Run) -> SuiteResult:
    """Return "alreadyFailing", with advice on how to get a command that passes."""
    printout = run.printout
    failed = list(printout.failed)[:MAX_NAMES]
    if failed:
        listed = failed[:MAX_LISTED]
        more = ""
        if len(failed) > len(listed):
            more = f", and {len(printout.failed) - len(listed):,} more"
        advice = printout.how_to_leave_out(listed, runs.command)
        reason = f"These tests fail: {', '.join(listed)}{more}. {advice}"
    else:
        reason = f"The output names no failing test. {run.how} Give a test command that passes."
    return replace(_not_run(runs, reason), status="alreadyFailing", failed=failed)


def _with_old_tests(result: SuiteResult, runs: SuiteRuns) -> SuiteResult:
    """Return `result`, revised by the runs of the old tests on the new code.

    An old test that newly fails makes the status "broken" if the change deletes or skips it.
    Otherwise it is only listed as rewritten.
    """
    run = runs.old_tests[0]
    failed = _new_failures(runs.old_tests, runs.old, by_case=True)
    is_red = not any(attempt.is_green for attempt in runs.old_tests)
    # Without a test's name, nothing shows that the same failure existed before the change.
    is_unexplained = is_red and runs.new[0].is_green and not run.printout.failed
    has_new_failure = failed or is_unexplained or _only_old_is_green(runs.old_tests, runs.old)
    if not has_new_failure:
        if len(runs.old_tests) > 1:  # The first run showed a new failure, which did not repeat.
            return _not_run(runs, _FLAKY)
        return result
    if run.printout.ran and not run.printout.reports_failure and runs.edits.only_add_tests():
        return result  # A coverage threshold fails without the new tests, although no test does.

    silenced = [test for test in failed if runs.edits.silences(test)]
    rewritten = [test for test in failed if test not in silenced]
    silences_unnamed_test = not failed and runs.edits.silences(None)
    if silenced or silences_unnamed_test:
        return replace(
            _broken(runs, run, silenced),
            is_silenced=True,
            rewritten=rewritten,
            passes_otherwise=result.status == "passes",
        )
    names = rewritten or runs.edits.files()
    return replace(result, rewritten=names[:MAX_NAMES])


def _new_failures(after: list[Run], before: list[Run], *, by_case: bool) -> list[str]:
    """Return the tests that have more failures in every run of `after` than in any of `before`.

    With `by_case`, a test also counts if one of its cases (sets of parameters) newly fails.
    """
    tests = []
    for test in after[0].printout.failed:
        fewest_after = min(run.printout.failed[test] for run in after)
        most_before = max(run.printout.failed[test] for run in before)
        if fewest_after > most_before or (by_case and new_cases(test, after, before)):
            tests.append(test)
    return tests[:MAX_NAMES]


def new_cases(test: str, after: list[Run], before: list[Run]) -> list[str]:
    """Return the cases of a test that fail in every run of `after`, and in none of `before`."""
    failing_after = [run.printout.cases.get(test, set()) for run in after]
    failing_before = [run.printout.cases.get(test, set()) for run in before]
    always_failing = set.intersection(*failing_after)
    return sorted(always_failing.difference(*failing_before))


def _only_old_is_green(after: list[Run], old: list[Run]) -> bool:
    return all(run.is_green for run in old) and not any(run.is_green for run in after)


def _broken(runs: SuiteRuns, run: Run, failed: list[str]) -> SuiteResult:
    """Return "broken", with the output of one newly failing case of each test in `failed`."""
    shown = []
    for test in failed:
        cases = new_cases(test, [run], runs.old)
        if cases:
            shown.append(cases[0])
        else:
            shown.append(test)
    output = run.output_about(shown)
    return SuiteResult(command=runs.command, status="broken", output=output, failed=failed)


def _not_run(runs: SuiteRuns, reason: str) -> SuiteResult:
    output = runs.new[0].output
    return SuiteResult(command=runs.command, status="notRun", output=output, reason=reason)
