"""Goes from the runs of the project's tests to their status. No I/O.

A change passes only on evidence, so whatever no rule here recognises is `notRun`.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

from codex_discussion_mcp.domain.proofs import SuiteResult
from codex_discussion_mcp.proofs.outputs import needs_a_service, needs_the_network
from codex_discussion_mcp.proofs.replay import NO_TEST_RAN
from codex_discussion_mcp.proofs.runs import Run
from codex_discussion_mcp.proofs.silencing import EditedTests

PASSING_OUTPUT_CHARACTERS = 400
MAX_NAMES = 100
_FLAKY = "The tests are flaky: they both passed and failed on the same files. Make them stable."
_STOPS_AT_A_FAILURE = re.compile(
    r"--bail|(?<!no)(?<!no-)fail-?fast|--stop-on-failure|unittest.* -f\b"
    r"|(test|jest|mocha|check)\b(?<!cd test)[^&|;]*&&"
)


@dataclass
class SuiteRuns:
    """The runs of one command on up to three states, each in the order in which they were made."""

    command: str
    edits: EditedTests = field(default_factory=EditedTests)
    new: list[Run] = field(default_factory=list)
    old: list[Run] = field(default_factory=list)
    old_tests: list[Run] = field(default_factory=list)  # The old side's tests on the new code.
    # What the sandbox withholds, if the failures that the change brings involve any of it.
    withheld: str | None = None

    def skip_more(self) -> bool:
        return bool(self.old) and self.new[0].report.skipped > self.old[0].report.skipped


def is_green(run: Run) -> bool:
    return run.passed and not run.report.failed


def decide_status(runs: SuiteRuns) -> SuiteResult:
    first = runs.new[0]
    not_run = SuiteResult(command=runs.command, status="notRun", output=first.output)
    for run in (*runs.new, *runs.old, *runs.old_tests):
        if run.ending in ("timedOut", "exceeded"):
            side = "" if run in runs.new else "A run to compare with gave no result. "
            return replace(not_run, reason=side + run.how, output=run.output)

    # An edit to the tests can renumber their cases, so then only the old tests go by case.
    has_same_ids = runs.edits.old.keys().isdisjoint(runs.edits.files())
    failed = _regressions(runs.new, runs, by_case=has_same_ids)
    if failed is not None:
        return _broken(runs, first, failed)
    failed = _regressions(runs.old_tests, runs, by_case=True)
    if _ever_regress(runs.new, runs) or (failed is None and _ever_regress(runs.old_tests, runs)):
        return replace(not_run, reason=_FLAKY)

    rewritten = []
    if failed is not None:
        with_old = runs.old_tests[0]
        with_both = [n for n in failed if new_cases(n, [*runs.new, with_old], runs.old)]
        if with_both:
            return _broken(runs, first, with_both)
        silenced = [n for n in failed if runs.edits.silences(n, with_old.report, first.report)]
        is_known = runs.old[0].report.has_summary
        if silenced or (not failed and runs.edits.silences_something(is_runner_known=is_known)):
            return replace(_broken(runs, with_old, silenced), is_silenced=True)
        rewritten = (failed or runs.edits.files() or [*runs.edits.new])[:MAX_NAMES]

    reason = why_no_evidence(runs) or _skipped_by_the_code(runs) or _behind_the_network(runs)
    if reason:
        return replace(not_run, reason=reason)
    if is_green(first):
        output = first.printed[-PASSING_OUTPUT_CHARACTERS:]
        return replace(not_run, status="passes", output=output, rewritten=rewritten)
    if runs.old and first.report.failed and not first.report.failed - runs.old[0].report.failed:
        failed = list(first.report.failed)[:MAX_NAMES]
        return replace(not_run, status="alreadyFailing", failed=failed, rewritten=rewritten)
    return replace(not_run, reason="The tests fail, and the old side's run cannot be compared.")


def why_no_evidence(runs: SuiteRuns) -> str | None:
    """Why a test that the new side's run does not list as failing may still be broken."""
    run = runs.new[0]
    if run.report.ran_no_test:
        return f"{NO_TEST_RAN} Check the command."
    if is_green(run):
        has_lost_summary = (
            runs.old and runs.old[0].report.has_summary and not run.report.has_summary
        )
        return (
            "The runner exits with 0 before its summary, so it was cut short."
            if has_lost_summary
            else None
        )
    if not run.report.failed:
        return f"The command fails, and names no failing test. {run.how} Make it run first."
    if run.report.stopped_early:
        return run.report.stopped_early
    if not run.report.has_summary:
        return "The runner ended before its summary, so some tests may not have run."
    if _STOPS_AT_A_FAILURE.search(runs.command):
        return "The command stops at its first failure. Give one that runs all the tests."
    if run.report.none_passed:
        return "No test passes, with this change or without it. Make them run first."
    if any(map(needs_a_service, [run.output, *run.report.failures.values()])):
        return "The failing tests need a service that the sandbox does not reach."
    return None


def _skipped_by_the_code(runs: SuiteRuns) -> str | None:
    """A test may skip itself when the code breaks, as with `pytest.importorskip`."""
    if not runs.old:
        return None
    before, after = runs.old[0].report, (runs.old_tests or runs.new)[0].report
    if after.skipped <= before.skipped or after.ran >= before.ran:
        return None
    return (
        f"The new code makes existing tests skip themselves: {before.ran} ran before the change, "
        f"and {after.ran} run with it. Look for an import or a condition that now fails."
    )


def _behind_the_network(runs: SuiteRuns) -> str | None:
    """A test that failed only for lack of a network may pass outside the sandbox."""
    if not runs.old:
        return None
    before, after = runs.old[0].report, runs.new[0].report
    names = []
    for name in list(after.failed)[:MAX_NAMES]:
        was_offline = needs_the_network(before.text_about([name]))
        if was_offline and not needs_the_network(after.text_about([name])):
            names.append(name)
    if not names:
        return None
    return (
        "These tests failed only for lack of a network, and now fail in another way: "
        f"{', '.join(names[:5])}. Run them in your own terminal."
    )


def new_cases(test: str, after: list[Run], before: list[Run]) -> list[str]:
    """The cases of a test that fail in each run of `after`, and in none of `before`."""
    always = set.intersection(*(run.report.cases.get(test, set()) for run in after))
    return sorted(always.difference(*(run.report.cases.get(test, ()) for run in before)))


def _ever_regress(after: list[Run], runs: SuiteRuns) -> bool:
    return any(_regressions([run], runs, runs.old[:1]) is not None for run in after)


def _regressions(
    after: list[Run], runs: SuiteRuns, before: list[Run] | None = None, *, by_case: bool = False
) -> list[str] | None:
    """The tests that fail in each run of `after`, and in no run of the old side.

    An empty list means that the command as a whole does so. None means that nothing does.
    """
    before = runs.old if before is None else before
    if not (after and before) or any(map(is_green, after)):
        return None
    always, ever = after[0].report.failed.copy(), Counter[str]()
    for run in after:
        always &= run.report.failed
    for run in before:
        ever |= run.report.failed
    names = []
    for name, count in always.items():
        if count > ever[name] or (by_case and new_cases(name, after, before)):
            names.append(name)
    if not all(map(_has_run_all, before)):  # Those tests may have failed there too.
        names = [name for name in names if runs.edits.is_added(name)]
    if names:
        return names[:MAX_NAMES]
    names_none = not any(run.report.failed for run in after)
    return [] if names_none and all(map(is_green, before)) else None


def _has_run_all(run: Run) -> bool:
    report = run.report
    return is_green(run) or bool(report.failed and report.has_summary and not report.stopped_early)


def _broken(runs: SuiteRuns, run: Run, failed: list[str]) -> SuiteResult:
    cases = [next(iter(new_cases(name, [run], runs.old)), name) for name in failed]
    output = run.output_about(cases)
    if runs.withheld:
        return SuiteResult(
            command=runs.command, status="notRun", output=output, reason=runs.withheld
        )
    return SuiteResult(command=runs.command, status="broken", output=output, failed=failed)
