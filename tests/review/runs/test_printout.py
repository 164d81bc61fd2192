"""The files in runner_output/ are what each real runner printed for one small project.

It has a test that passes, one that is skipped, and "last", which fails in the red runs.
"""

import shlex
from pathlib import Path

import pytest

from codex_discussion_mcp.review.runs.printout import read_printout
from codex_discussion_mcp.review.runs.runners import name_in_source

FOLDER = Path(__file__).with_name("runner_output")
LAST = {
    "pytest": "test_pages.py::test_last",
    "pytest-rs": "test_last",
    "pytest-qq": "test_pages.py::test_last",
    "unittest": "test_last (test_pages.Pages.test_last)",
    "jest": "pages \u203a keeps the last page",
    "vitest": "pages.test.mjs > pages > keeps the last page",
    "vitest-projects": "pages.test.mjs > pages > keeps the last page",
    "pnpm": "pages.test.mjs > pages > keeps the last page",
    "mocha": "pages > keeps the last page",
    "node-tap": "keeps the last page",
    "node-spec": "keeps the last page",
    "go": "TestLast",
    "go-v": "TestLast",
    "cargo": "tests::last",
    "maven": "p.PagesTest.last",
    "ctest": "last",
}


def printout_of(runner, kind, after=""):
    return read_printout((FOLDER / f"{runner}.{kind}.txt").read_text() + after)


@pytest.mark.parametrize(("runner", "name"), LAST.items())
def test_a_failing_test_is_named_however_much_follows(runner, name):
    printout = printout_of(runner, "red", after="a line of a coverage table\n" * 2000)
    assert set(printout.failed) - {"pages"} == {name}  # Node also names the suite.
    assert name_in_source(name).lower().replace("_", "") in (
        "testlast",
        "keeps the last page",
        "last",
    )
    assert printout.reports_failure
    assert not printout.stopped_early
    assert not printout.ran_no_test
    assert printout.text_about([name]).count("\n") >= 1


GREEN = [runner for runner in LAST if (FOLDER / f"{runner}.green.txt").exists()]


@pytest.mark.parametrize("runner", GREEN)
def test_a_pass_is_told_from_a_run_of_no_test(runner):
    green, none = printout_of(runner, "green"), printout_of(runner, "none")
    assert not green.reports_failure
    assert not none.reports_failure
    assert (green.ran_no_test, none.ran_no_test) == (False, True)


@pytest.mark.parametrize("runner", GREEN)
def test_a_log_line_is_not_a_test(runner):
    logged = (
        "ERROR cannot read settings.toml\nFAILED a.py::test_a - boom\nFAIL: load (settings.toml)\n"
        "--- FAIL: TestInner\n  \u25cf not a test\n FAIL  a > b\ntest a ... FAILED\n"
    )
    printout = printout_of(runner, "green", after=logged)
    assert not printout.failed
    assert not printout.reports_failure


def test_phpunit_is_not_taken_for_unittest():
    assert not read_printout("OK (3 tests, 5 assertions)").has_summary


@pytest.mark.parametrize("runner", ["pytest", "cargo"])
def test_a_runner_that_stopped_early_is_noticed(runner):
    assert printout_of(runner, "stops").stopped_early


def test_verbose_go_gives_its_skips_and_the_text_of_the_failure():
    printout = printout_of("go-v", "red")
    assert printout.skipped == 1
    assert printout.text_about(["TestLast"]).endswith("lost a page")


@pytest.mark.parametrize(
    ("runner", "command", "ending"),
    [
        ("pytest", "uv run pytest", "uv run pytest --deselect test_pages.py::test_last"),
        ("pytest-rs", "pytest -rs", "pytest -rs -k 'not test_last'"),
        ("pytest", "pytest | cat", "these arguments: --deselect test_pages.py::test_last"),
        ("jest", "npx jest", "npx jest --testNamePattern '^(?!.*(keeps the last page)$)'"),
        ("mocha", "npm test", "these arguments: --invert --grep '(keeps the last page)$'"),
        ("go", "go test ./...", "go test ./... -skip '^(TestLast)$'"),
        ("cargo", "cargo test", "cargo test -- --skip=tests::last"),
        ("cargo", "cargo test -- -q", "cargo test -- -q --skip=tests::last"),
        ("maven", "mvn test", "mvn test '-Dtest=!p.PagesTest#last'"),
        ("ctest", "ctest", "ctest -E '^(last)$'"),
        ("unittest", "python -m unittest", "skip them in their files."),
    ],
)
def test_the_command_that_leaves_failing_tests_out(runner, command, ending):
    assert printout_of(runner, "red").how_to_leave_out([LAST[runner]], command).endswith(ending)


def test_a_tests_name_stays_text_in_that_command():
    printout = read_printout("  1 passing (1ms)\n  1 failing\n  1) a'; $(rm b) [c]:")
    advice = printout.how_to_leave_out(list(printout.failed), "mocha")
    assert shlex.split(advice.partition(": ")[2])[-1] == r"(a'; \$\(rm b\) \[c\])$"


def test_cases_are_counted_for_their_function():
    assert printout_of("pytest", "red").failed == {LAST["pytest"]: 2}


def test_failures_with_one_name_each_count():
    assert read_printout("not ok 1 equal\nnot ok 2 equal\n1..2").failed.total() == 2
    assert printout_of("node-spec", "red").failed[LAST["node-spec"]] == 1


ALL_RED = "".join((FOLDER / f"{runner}.red.txt").read_text() for runner in LAST)
PIECES = [
    "\n",
    " ",
    "  1) a\n",
    "FAILED a.",
    "_ ",
    "     \n",
    "not ok ",
    "a test: \n",
    "1 failed, ",
]


@pytest.mark.parametrize("piece", [*PIECES, "  1) a\n" + "            at b\n" * 13])
def test_no_output_makes_a_pattern_backtrack(piece):
    """A quadratic pattern would take minutes here. Every runner is recognised, so all are tried."""
    assert read_printout(ALL_RED + piece * (200_000 // len(piece))).reports_failure


@pytest.mark.parametrize("step", ["build", "setup"])
def test_a_go_package_that_does_not_start_is_named(step):
    printout = read_printout(f"FAIL\texample.com/pages [{step} failed]\nFAIL\n")
    assert list(printout.failed) == ["example.com/pages"]
