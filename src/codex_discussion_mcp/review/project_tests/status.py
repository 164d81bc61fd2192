"""Goes from the runs of the project's tests to their status. No I/O.

| Status         | When                                                               |
| -------------- | ------------------------------------------------------------------ |
| passes         | Every run of the reviewed code is green, and some test ran         |
| broken         | The change makes a test fail, or silences a test that it breaks    |
| alreadyFailing | Both sides fail, and no new failure is seen                        |
| notRun         | Anything else                                                      |

Output cannot prove that nothing new fails, so names only tell `broken` from `alreadyFailing`.
"""

from dataclasses import dataclass, field, replace

from codex_discussion_mcp.review.evidence import SuiteResult
from codex_discussion_mcp.review.project_tests.silencing import EditedTests
from codex_discussion_mcp.review.runs.run import NO_TEST_RAN, Run

PASSING_OUTPUT_CHARACTERS = 400
MAX_NAMES = 100
MAX_LISTED = 20
_FLAKY = "The tests are flaky: they both passed and failed on the same files. Make them stable."


@dataclass
class SuiteRuns:
    """The runs of one command on up to three states. Only a new failure is run more than once."""

    command: str
    edits: EditedTests = field(default_factory=EditedTests)
    new: list[Run] = field(default_factory=list)
    old: list[Run] = field(default_factory=list)
    old_tests: list[Run] = field(default_factory=list)  # The old side's tests on the new code.


def decide_status(runs: SuiteRuns) -> SuiteResult:
    for run in (*runs.new, *runs.old, *runs.old_tests):
        if run.was_stopped:
            side = "" if run in runs.new else "A run to compare with gave no result. "
            return _not_run(runs, side + run.how)
    is_green = all(run.is_green for run in runs.new)
    result = _status_when_green(runs) if is_green else _status_when_red(runs)
    return _with_old_tests(result, runs) if runs.old_tests else result


def _status_when_green(runs: SuiteRuns) -> SuiteResult:
    now = runs.new[0].printout
    if now.ran_no_test:
        return _not_run(runs, f"{NO_TEST_RAN} Check the command.")
    if runs.old:
        before = runs.old[0].printout
        after = (runs.old_tests or runs.new)[0].printout
        if before.ran and not now.has_summary:
            return _not_run(
                runs, "The runner exits with 0 before its summary, so it was cut short."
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
    run, printout = runs.new[0], runs.new[0].printout
    # An edit to the tests can renumber their cases.
    failed = _new_failures(runs.new, runs.old, by_case=not runs.edits.existing_files())
    if any(each.may_have_left_tests_unrun for each in runs.old):
        failed = list(filter(runs.edits.is_added, failed))
    if failed or _only_old_is_green(runs.new, runs.old):
        return _broken(runs, run, failed)
    if len(runs.new) > 1:
        return _not_run(runs, _FLAKY)
    if run.ending == "notStarted" or printout.ran_no_test:
        return _not_run(runs, f"{NO_TEST_RAN} Check the command.")
    failed = list(printout.failed)[:MAX_NAMES]
    reason = f"The command names no failing test. {run.how} Give a command that passes."
    if failed:
        listed = failed[:MAX_LISTED]
        more = f", and {len(printout.failed) - len(listed):,} more" if failed != listed else ""
        advice = printout.how_to_leave_out(listed, runs.command)
        reason = f"These tests fail: {', '.join(listed)}{more}. {advice}"
    return replace(_not_run(runs, reason), status="alreadyFailing", failed=failed)


def _with_old_tests(result: SuiteResult, runs: SuiteRuns) -> SuiteResult:
    """Adds what the old tests do on the new code. Only names excuse a failure of theirs."""
    run = runs.old_tests[0]
    failed = _new_failures(runs.old_tests, runs.old, by_case=True)
    is_red = not any(each.is_green for each in runs.old_tests)
    is_unexplained = is_red and runs.new[0].is_green and not run.printout.failed
    if not (failed or is_unexplained or _only_old_is_green(runs.old_tests, runs.old)):
        return _not_run(runs, _FLAKY) if len(runs.old_tests) > 1 else result
    if run.printout.ran and not run.printout.reports_failure and runs.edits.adds_tests():
        return result  # A coverage threshold fails without the new tests, although no test does.
    silenced = list(filter(runs.edits.silences, failed))
    rewritten = [test for test in failed if test not in silenced]
    if silenced or (not failed and runs.edits.silences(None)):
        broken = replace(_broken(runs, run, silenced), is_silenced=True, rewritten=rewritten)
        return replace(broken, passes_otherwise=result.status == "passes")
    return replace(result, rewritten=(rewritten or runs.edits.files())[:MAX_NAMES])


def _new_failures(after: list[Run], before: list[Run], *, by_case: bool) -> list[str]:
    """The tests that fail in each run of `after`, more often or in other cases than `before`."""
    tests = []
    for test in after[0].printout.failed:
        fewest_after = min(run.printout.failed[test] for run in after)
        most_before = max(run.printout.failed[test] for run in before)
        if fewest_after > most_before or (by_case and new_cases(test, after, before)):
            tests.append(test)
    return tests[:MAX_NAMES]


def new_cases(test: str, after: list[Run], before: list[Run]) -> list[str]:
    """The cases of a test that fail in each run of `after`, and in none of `before`."""
    always = set.intersection(*(run.printout.cases.get(test, set()) for run in after))
    return sorted(always.difference(*(run.printout.cases.get(test, ()) for run in before)))


def _only_old_is_green(after: list[Run], old: list[Run]) -> bool:
    return all(run.is_green for run in old) and not any(run.is_green for run in after)


def _broken(runs: SuiteRuns, run: Run, failed: list[str]) -> SuiteResult:
    cases = [next(iter(new_cases(test, [run], runs.old)), test) for test in failed]
    output = run.output_about(cases)
    return SuiteResult(command=runs.command, status="broken", output=output, failed=failed)


def _not_run(runs: SuiteRuns, reason: str) -> SuiteResult:
    output = runs.new[0].output
    return SuiteResult(command=runs.command, status="notRun", output=output, reason=reason)
