"""Which runs the comparison of the project's tests makes, and what it then says. No process."""

import pytest

from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.review.evidence import Replay
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.project_tests.suite import Suite
from scripted_runs import UNITTEST, ScriptedReplayer, hints_for, state_of
from suite_runs import pytest_run

SUITE = (
    "import unittest, values\n"
    "class Values(unittest.TestCase):\n"
    "    def test_b(self): pass\n"
    "    @unittest.skipUnless(values.a == 1, 'optional')\n"
    "    def test_a(self): pass\n"
)
OLD = {"values.py": "a = 1\n", "test_values.py": SUITE}


async def compare(changes, program=None, old=OLD, **hints):
    replayer = ScriptedReplayer(hints=hints_for(changed=[*changes], **hints))
    if program:
        replayer.programs[UNITTEST] = program
    return await Suite(replayer, state_of(old | changes), UNITTEST).compare(state_of(old))


@pytest.mark.parametrize("more", [{}, {"test_more.py": SUITE.replace("== 1", "== 2")}])
async def test_code_that_makes_a_test_skip_does_not_pass(more):
    result = await compare({"values.py": "a = 2\n"} | more)
    assert result.status == "notRun"
    assert "2 ran before the change, and 1 run" in result.reason


async def test_a_new_skipped_test_passes():
    assert (await compare({"test_more.py": SUITE.replace("== 1", "== 2")})).status == "passes"


async def test_a_failure_that_does_not_repeat_is_flaky():
    statuses = iter([1, 0, 0, 0])
    result = await compare({"values.py": ""}, lambda _: ("", next(statuses)))
    assert (result.status, "flaky" in result.reason) == ("notRun", True)


async def test_a_timeout_on_the_old_side_gives_no_result():
    result = await compare({"new": ""}, lambda files: ("", 1 if "new" in files else None))
    assert result.status == "notRun"
    assert result.reason.startswith("A comparison run did not finish.")


async def test_a_hang_that_the_change_fixes_does_not_count_against_it():
    result = await compare({"new": ""}, lambda files: ("", 0 if "new" in files else None))
    assert result.status == "passes"


async def test_a_red_run_with_no_summary_is_no_pass():
    result = await compare({"new": ""}, lambda _: ("FAILED test_a.py::test_a - died", 1))
    assert (result.status, result.failed) == ("alreadyFailing", [])


async def test_a_hidden_fixture_is_no_defect():
    changes = {"x.env": "", "test_more.py": "open('x.env')"}
    result = await compare(changes, lambda files: ("", "x.env" in files), hidden=["x.env"])
    assert result.status == "notRun"
    assert "--allow-read x.env" in result.reason


async def test_a_test_inside_a_source_file_cannot_be_cut_out():
    def cargo(files):
        return "", int("check(1)" in files["lib.rs"] and "= 2" in files["lib.rs"])

    tests = "#[cfg(test)]\nmod tests {\n    check(1);\n}\n"
    old = {"lib.rs": f"const A = 1;\n{tests}"}
    result = await compare({"lib.rs": "const A = 2;\n"}, cargo, old)
    assert (result.status, result.is_silenced) == ("broken", True)


async def test_a_recheck_never_passes_a_red_run():
    replayer = ScriptedReplayer({"pytest": lambda _: pytest_run("test_other")})
    replay = Replay(status="proven")
    finding = Finding(title="", priority=1, path="", failing_tests=["test_own"], replay=replay)
    assert (await Suite(replayer, State(), "pytest").recheck(finding)).status == "inconclusive"
