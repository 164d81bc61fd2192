"""A proof's status comes from its runs. A guess from its output adds only a caveat. No process."""

import pytest

from codex_discussion_mcp.review.evidence import Proof
from codex_discussion_mcp.review.proofs.prover import Prover
from codex_discussion_mcp.review.runs.run import Run
from codex_discussion_mcp.util import timing
from reviews import CHECK, FIX, diff
from scripted_runs import ScriptedReplayer, check_value, hints_for, state_of
from suite_runs import pytest_run
from traps import write

WRONG = {"value": "wrong\n"}


def prover_of(program=check_value, files=WRONG, old=None, hints=None):
    replayer = ScriptedReplayer({CHECK: program}, hints or hints_for())
    return Prover(replayer, state_of(files), None if old is None else state_of(old))


async def prove(*arguments, test="", fix=FIX, **more):
    replay, _ = await prover_of(*arguments, **more).prove(Proof(command=CHECK, test=test, fix=fix))
    return replay


def printing_until_fixed(failure, success=("", 0)):
    return lambda files: success if files.get("value") == "right\n" else failure


@pytest.mark.parametrize(
    ("old", "before_change"),
    [({"value": "right\n"}, "passes"), ({"value": "also wrong\n"}, "fails"), ({}, "notRun")],
)
async def test_before_change_tells_whether_the_change_brought_it(old, before_change):
    assert (await prove(old=old)).before_change == before_change


@pytest.mark.parametrize("error", ["cannot find function `two`", "TypeError: takes 0 arguments"])
async def test_an_old_side_that_fails_in_another_way_says_nothing(error):
    def program(files):
        return (error, 1) if files["value"] == "old\n" else check_value(files)

    assert (await prove(program, old={"value": "old\n"})).before_change == "notRun"


@pytest.mark.parametrize(
    "failure", [("Network is unreachable", 1), ("Read-only file system", 1), ("not found", 127)]
)
async def test_no_output_refuses_a_failure_that_the_fix_ends(failure):
    program = printing_until_fixed(failure)
    proven = await prove(program)
    assert proven.status == "proven"
    again = await prover_of(program).recheck(Proof(command=CHECK, fix=FIX), proven)
    assert again.status == "stillFails"


@pytest.mark.parametrize(
    ("failure", "success", "caveat"),
    [
        (("ImportError: prase", 1), ("", 0), "failed on a missing name"),
        (Run.of("", None, timing.REPLAY), ("", 0), "timed out"),
        (("1 failed in 1s", 1), ("1 passed, 1 skipped in 1s", 0), "More tests are skipped"),
    ],
)
async def test_a_doubt_about_the_runs_is_a_caveat(failure, success, caveat):
    replay = await prove(printing_until_fixed(failure, success))
    assert (replay.status, [caveat in each for each in replay.caveats]) == ("proven", [True])


@pytest.mark.parametrize(
    ("program", "fix", "cause"),
    [
        (check_value, "", "no fix to try"),
        (check_value, diff("conftest.py", None, "collect_ignore = []"), "how tests are run"),
        (printing_until_fixed(("", 1), ("no tests ran", 0)), FIX, "With the fix: No test seems"),
        (lambda _: ("Connection refused", 1), FIX, "must start its own"),
        (lambda _: ("", 127), FIX, "was not found"),
        (lambda _: ("cannot open .env", 1), FIX, ".env, which the policy hides"),
        (lambda _: ("1 skipped in 1s", 0), FIX, ".env, which the policy hides"),
    ],
)
async def test_each_proof_that_shows_nothing_has_its_own_cause(tmp_path, program, fix, cause):
    write(tmp_path / ".env", "KEY=1")
    files = WRONG | {"test_a.py": "if not exists('.env'): pytest.skip()"}
    replay = await prove(program, files, fix=fix, hints=hints_for(tmp_path, [".env"]))
    assert replay.status == "inconclusive"
    assert cause in replay.reason


async def test_a_pass_on_a_stale_ignored_library_has_a_caveat(tmp_path):
    write(tmp_path / "fast.so", "")
    replay = await prove(lambda _: ("", 0), hints=hints_for(tmp_path, ignored=["fast.so"]))
    assert replay.status == "notReproduced"
    assert "older than the sources: fast.so" in replay.caveats[0]


@pytest.mark.parametrize(
    ("output", "test", "cause"),
    [
        ("no tests ran", "def test_b(): pass", "No test seems to have run"),
        ("2 passed, 1 skipped in 1s", "@pytest.mark.skip\ndef test_b(): pass", "switched off"),
    ],
)
async def test_a_proven_test_that_no_longer_runs_does_not_pass(output, test, cause):
    program = printing_until_fixed(pytest_run("test_b", passed=1), pytest_run(passed=2))
    proven = await prove(program, WRONG | {"test_x.py": "def test_b(): pass"})
    later = prover_of(lambda _: (output, 0), WRONG | {"test_x.py": test})
    again = await later.recheck(Proof(command=CHECK, fix=FIX), proven)
    assert again.status == "inconclusive"
    assert cause in again.reason


@pytest.mark.parametrize(
    ("users_version", "is_added"),
    [
        ("true\n", True),
        ("true\nfunction check {\n  my own body\n", False),
        ("true\nrenamed() {\n  cat value\n  grep right value\n", False),
    ],
)
async def test_the_users_version_of_an_adopted_test_runs(users_version, is_added):
    added = "+function check {\n+  cat value\n+  grep right value\n"
    test = f"--- a/test.sh\n+++ b/test.sh\n@@ -1 +1,4 @@\n true\n{added}"
    proven = await prove(files=WRONG | {"test.sh": "true\n"}, test=test)
    later = prover_of(lambda files: (files["test.sh"], 1), WRONG | {"test.sh": users_version})
    again = await later.recheck(Proof(command=CHECK, test=test, fix=FIX), proven)
    assert (again.output != users_version) == is_added
