"""A recheck depends on the finding's own test, and on no other."""

import pytest

from codex_discussion_mcp.review.evidence import Replay
from codex_discussion_mcp.review.runs.own_tests import how_silenced, with_own_tests
from suite_runs import pytest_run

OWN = "class TestA:\n    def test_own(self):\n        assert f()\n"
OTHER = "def test_other():\n    pass\n"
SKIP = "@pytest.mark.skip\n"


@pytest.mark.parametrize(
    ("text", "passed", "skipped", "cause"),
    [
        (OWN + OTHER, 2, 0, None),
        (SKIP + OTHER + OWN + SKIP + OTHER, 1, 2, None),
        (OWN.replace("    def", f"    {SKIP}    def") + OTHER, 1, 1, "switched off"),
        (OWN.replace("assert", "pytest.skip(); assert") + OTHER, 1, 1, "switched off"),
        (SKIP + OWN + OTHER, 1, 1, "switched off"),
        (f"pytestmark = pytest.mark.skip\n{OWN}", 1, 1, "switched off"),
        (OTHER, 1, 0, "is gone"),
        (OWN, 0, 1, "fewer run"),
    ],
)
def test_only_its_own_test_counts(text, passed, skipped, cause):
    proven = Replay(status="proven", ran=1, skipped=0)
    proven = with_own_tests(proven, ["test_x.py::TestA::test_own"], {"test_x.py": OWN})
    now = pytest_run(passed=passed, skipped=skipped).printout
    reason = how_silenced(proven, now, {"test_x.py": text})
    assert cause in reason if cause else reason is None


@pytest.mark.parametrize(("text", "is_back"), [("check a\ncheck b", True), ("check a", False)])
def test_a_silenced_test_with_no_name_must_come_back(text, is_back):
    proven = Replay(status="proven", silenced_lines={"test.sh": ["check b"]})
    assert (how_silenced(proven, pytest_run().printout, {"test.sh": text}) is None) == is_back
