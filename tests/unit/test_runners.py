"""The files in runner_output/ are what each real runner printed for one small project.

It has a test that passes, one that is skipped, and "last", which fails in the red runs.
"""

from pathlib import Path

import pytest

from codex_discussion_mcp.proofs.runners import own_name, read_report

FOLDER = Path(__file__).with_name("runner_output")
LAST = {
    "pytest": "test_pages.py::test_last",
    "unittest": "test_last (test_pages.Pages.test_last)",
    "jest": "pages \u203a keeps the last page",
    "vitest": "pages.test.mjs > pages > keeps the last page",
    "mocha": "pages > keeps the last page",
    "node-tap": "keeps the last page",
    "node-spec": "keeps the last page",
    "go": "TestLast",
    "cargo": "tests::last",
    "maven": "p.PagesTest.last",
    "ctest": "last",
}


def report_of(runner, kind, after=""):
    return read_report((FOLDER / f"{runner}.{kind}.txt").read_text() + after)


@pytest.mark.parametrize(("runner", "name"), LAST.items())
def test_a_failing_test_is_named_however_much_follows(runner, name):
    report = report_of(runner, "red", after="a line of a coverage table\n" * 2000)
    assert set(report.failed) - {"pages"} == {name}  # Node also names the suite.
    assert own_name(name).lower().replace("_", "") in ("testlast", "keeps the last page", "last")
    assert report.has_summary
    assert not any([report.stopped_early, report.ran_no_test, report.none_passed])
    assert report.text_about([name]).count("\n") >= 1


@pytest.mark.parametrize("runner", LAST)
def test_a_pass_is_told_from_a_run_of_no_test(runner):
    green, none = report_of(runner, "green"), report_of(runner, "none")
    assert not green.failed + none.failed
    assert (green.ran_no_test, none.ran_no_test) == (False, True)


@pytest.mark.parametrize(("runner", "cure"), [("pytest", "-x"), ("cargo", "--no-fail-fast")])
def test_a_runner_that_stopped_early_says_how_to_go_on(runner, cure):
    assert cure in report_of(runner, "stops").stopped_early


def test_cases_are_counted_for_their_function():
    assert report_of("pytest", "red").failed == {LAST["pytest"]: 2}


def test_failures_with_one_name_each_count():
    assert read_report("not ok 1 should be equal\nnot ok 2 should be equal").failed.total() == 2
    assert report_of("node-spec", "red").failed[LAST["node-spec"]] == 1


@pytest.mark.parametrize("piece", ["\n", " ", "  1) a\n", "FAILED a.", "_ ", "     \n", "not ok "])
def test_no_output_makes_a_pattern_backtrack(piece):
    """A quadratic pattern would take minutes here."""
    assert not read_report("  1 failing\n" + piece * 200_000).ran_no_test
