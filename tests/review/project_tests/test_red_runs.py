"""A command that fails on the reviewed code never passes, whatever it prints or is dismissed."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codex_discussion_mcp.api.views import review_result
from codex_discussion_mcp.cli.commands import review as command_line
from codex_discussion_mcp.review.evidence import Replay
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.project_tests.finding import with_tests
from codex_discussion_mcp.review.project_tests.silencing import EditedTests
from codex_discussion_mcp.review.project_tests.status import SuiteRuns, decide_status
from codex_discussion_mcp.review.report import Report
from codex_discussion_mcp.review.round import Round, decide_outcome
from codex_discussion_mcp.review.suite_outcome import NothingToSendError
from codex_discussion_mcp.review.target import Options, Target
from rig import REPOSITORY
from suite_runs import GREEN, printing, pytest_run

THRESHOLDS = ["P0", "P1", "P2", "P3", "proven"]
REAL = [
    file.read_text() for file in sorted((REPOSITORY / "tests/review/runs/runner_output").iterdir())
]
LINES = [line for text in REAL for line in text.split("\n")]
TEST = "def test_last():\n    assert f() == 1\n"
DELETED = EditedTests("pytest", {"test_pages.py": TEST}, {})
EDITS = [EditedTests(), DELETED, replace(DELETED, new={"test_pages.py": TEST.replace("1", "2")})]

pieces = st.one_of(st.sampled_from(REAL), st.sampled_from(LINES), st.text(max_size=40))
outputs = st.lists(pieces, max_size=4).map("\n".join)
any_run = st.builds(printing, outputs, st.sampled_from([0, 0, 1, 2, 127, None]))
failing_run = st.builds(printing, outputs, st.sampled_from([1, 2, 5, 127, 139]))
red_runs = st.builds(
    SuiteRuns,
    command=st.just("pytest"),
    edits=st.sampled_from(EDITS),
    new=st.tuples(failing_run, st.lists(any_run, max_size=1)).map(lambda two: [two[0], *two[1]]),
    old=st.lists(any_run, min_size=1, max_size=2),
    old_tests=st.lists(any_run, max_size=2),
)


def reviewed(tests, ledger, findings=()):
    """The outcome and the result of a round that Codex completes."""
    review = Round(target=Target(), options=Options(), ledger=ledger)
    replay = Replay(status="proven") if tests.status == "broken" else None
    review = with_tests(review, tests, replay, ledger.about_tests(tests.command), ["a.py"])
    review = review.with_report(0, Report(reviewed=True, findings=list(findings)))
    outcome = decide_outcome(review, is_completed=True)
    return outcome, review_result(outcome, SimpleNamespace(thread=SimpleNamespace(cwd="/")))


@settings(max_examples=300)
@given(red_runs, st.lists(st.tuples(st.booleans(), st.integers(0, 4)), min_size=1, max_size=3))
def test_a_red_run_never_passes(runs, rounds):
    tests, ledger = decide_status(runs), Ledger()
    assert command_line._refused(NothingToSendError("", tests), "text") != 0
    for dismisses, priority in rounds:
        ledger = ledger.dismissing(ledger.standing if dismisses else [])
        findings = [Finding(title="A", priority=priority, path="a.py")] if priority < 4 else []
        outcome, result = reviewed(tests, ledger, findings)
        statuses = {command_line.exit_status(result, each) for each in THRESHOLDS}
        assert result.verdict != "clean"
        assert not outcome.is_complete  # Otherwise the hook would skip its own review.
        assert statuses <= ({1} if tests.status == "broken" else {1, 2})
        ledger = outcome.ledger


@pytest.mark.parametrize("threshold", THRESHOLDS)
def test_broken_tests_send_the_agent_back_under_any_threshold(threshold):
    tests = decide_status(SuiteRuns("pytest", new=[pytest_run("a")], old=[GREEN]))
    (finding,) = reviewed(tests, Ledger())[1].findings
    assert finding.reaches(threshold)


@pytest.mark.parametrize(
    ("new", "verdict", "status"),
    [(GREEN, "clean", 0), (printing("no tests ran", 0), "notReviewed", 1)],
)
def test_a_test_that_was_removed_on_purpose_can_be_dismissed(new, verdict, status):
    tests = decide_status(SuiteRuns("pytest", DELETED, [new], [GREEN], [pytest_run("test_last")]))
    first, result = reviewed(tests, Ledger())
    assert command_line.exit_status(result, "P0") == 1
    _, result = reviewed(tests, first.ledger.dismissing(["F1"]))
    assert (result.verdict, command_line.exit_status(result, "P0")) == (verdict, status)
