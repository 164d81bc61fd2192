"""From the runs of the project's tests to a status, with no sandbox."""

import random

import pytest

from codex_discussion_mcp.proofs.runners import read_report
from codex_discussion_mcp.proofs.runs import Run
from codex_discussion_mcp.proofs.silencing import EditedTests
from codex_discussion_mcp.proofs.suite_status import SuiteRuns, decide_status

TEST = "def test_a():\n    assert f() == 1\n"


def printing(text, status=1):
    return Run("failed" if status else "passed", "", text, 0, read_report(text), status)


def pytest_run(*failing, passed=5, status=None, more=""):
    lines = [f"FAILED test_x.py::{name} - assert 0" for name in failing]
    summary = f"=== {len(failing)} failed, {passed} passed in 0.1s ==="
    return printing("\n".join([*lines, more, summary]), bool(failing) if status is None else status)


GREEN, CRASH = pytest_run(), printing("No module named missing_runner")


def decided(new, old=(), old_tests=(), before=None, after=None, command="pytest"):
    edits = EditedTests(command, before or {}, after or {})
    result = decide_status(SuiteRuns(command, edits, [*new], [*old], [*old_tests]))
    return result.status, [name.rpartition("::")[2] for name in result.failed + result.rewritten]


@pytest.mark.parametrize(
    ("new", "old", "expected"),
    [
        ([GREEN], [], ("passes", [])),
        ([printing("", 0)], [], ("passes", [])),
        ([pytest_run("a", "b", "c")], [pytest_run("a")], ("broken", ["b", "c"])),
        ([pytest_run("a[2]")], [pytest_run("a[1]")], ("broken", ["a"])),
        ([pytest_run("a[x]"), pytest_run("a[y]")], [pytest_run("a[z]")], ("alreadyFailing", ["a"])),
        ([pytest_run("a[1]", "a[2]")], [pytest_run("a[1]")], ("broken", ["a"])),
        ([pytest_run("a", status=0)], [GREEN], ("broken", ["a"])),
        ([CRASH], [GREEN], ("broken", [])),
        ([printing("", 0)], [GREEN], ("notRun", [])),
        ([CRASH], [CRASH], ("notRun", [])),
        ([CRASH], [pytest_run("a")], ("notRun", [])),
        ([pytest_run("a")], [CRASH], ("notRun", [])),
        ([printing("=== no tests ran in 0.1s ===", 0)], [], ("notRun", [])),
        ([pytest_run("a"), GREEN], [GREEN, GREEN], ("notRun", [])),
        ([pytest_run("a"), pytest_run("a")], [GREEN, pytest_run("a")], ("notRun", [])),
        ([pytest_run("a", passed=0)], [pytest_run("a", passed=0)], ("notRun", [])),
        (
            [pytest_run("a", more="! stopping after 1 failures !")],
            [pytest_run("a")],
            ("notRun", []),
        ),
        ([pytest_run("a", more="Connection refused")], [pytest_run("a")], ("notRun", [])),
        ([Run("timedOut", "Too slow.", "")], [], ("notRun", [])),
    ],
)
def test_both_sides_are_compared_by_name(new, old, expected):
    assert decided(new, old) == expected


@pytest.mark.parametrize(
    ("with_old_tests", "status"), [("a[1]", "alreadyFailing"), ("a[2]", "broken")]
)
def test_a_renumbered_case_is_told_from_another_one(with_old_tests, status):
    runs = [pytest_run("a[2]")], [pytest_run("a[1]")], [pytest_run(with_old_tests)]
    edited = {"test_x.py": TEST}, {"test_x.py": f"CASES = [0, 1]\n{TEST}"}
    assert decided(*runs, *edited) == (status, ["a"])


@pytest.mark.parametrize(
    "error",
    [
        '> sock.connect("/run/db.sock")\nE   FileNotFoundError: No such file or directory',
        'E   connection to server on socket "/run/.s.PGSQL.5432" failed: No such file or directory',
        "E   Error: connect ENOENT /var/run/docker.sock",
        "E   Can't connect to local MySQL server through socket '/run/mysqld.sock' (2)",
    ],
)
def test_a_service_behind_any_failure_is_no_evidence(error):
    names = [f"test_{number}" for number in range(12)]
    red = [pytest_run(*names, more=f"___ test_11 ___\n{error}")]
    assert decided(red, red)[0] == "notRun"


def test_a_red_first_command_says_nothing_of_the_second():
    red = [pytest_run("a")]
    assert decided(red, red, command="pytest && npm test")[0] == "notRun"
    assert decided(red, red, command="cd api && pytest")[0] == "alreadyFailing"


def test_a_projects_first_tests_can_be_broken():
    added = {"test_x.py": TEST}
    assert decided([pytest_run("test_a")], [CRASH], after=added) == ("broken", ["test_a"])


@pytest.mark.parametrize(
    ("after", "passed", "status"),
    [
        ({}, 5, "broken"),
        ({"test_x.py": ""}, 5, "broken"),
        ({"test_x.py": f"@pytest.mark.skip\n{TEST}"}, 5, "broken"),
        ({"test_x.py": "# def test_a():\n#     assert f() == 1\n"}, 5, "broken"),
        ({"test_x.py": TEST.replace("== 1", ">= 0")}, 6, "passes"),
        ({"test_x.py": "def test_a():\n"}, 6, "passes"),
    ],
    ids=[
        "file deleted",
        "test deleted",
        "skipped",
        "commented out",
        "weakened",
        "assertion removed",
    ],
)
def test_a_silenced_test_is_broken_and_an_edited_one_rewritten(after, passed, status):
    runs = [pytest_run(passed=passed)], [GREEN], [pytest_run("test_a")]
    assert decided(*runs, before={"test_x.py": TEST}, after=after) == (status, ["test_a"])


def test_a_new_file_that_runs_alone_silences_the_others():
    added = {"a.test.js": "it.only('new', () => {})"}
    assert EditedTests("mocha", {}, added).need_a_run()
    runs = [pytest_run(passed=1)], [GREEN], [pytest_run("test_a")]
    assert decided(*runs, after=added) == ("broken", ["test_a"])


def test_a_deleted_file_silences_assertions_that_it_does_not_name():
    green, red = "# pass 5", "not ok 6 should be equal\n# pass 5\n# fail 1"
    runs = [printing(green, 0)], [printing(green, 0)], [printing(red)]
    assert decided(*runs, before={"test/a.js": "t.equal(f(), 1)"})[0] == "broken"


@pytest.mark.parametrize(
    ("after", "status"),
    [(None, "broken"), ("", "broken"), ("check a\n", "broken"), ("check a\ncheck c\n", "passes")],
)
def test_an_unknown_runners_test_cannot_be_taken_out(after, status):
    runs = [printing("", 0)], [printing("", 0)], [printing("")]
    new = {} if after is None else {"test/a.sh": after}
    assert decided(*runs, {"test/a.sh": "check a\ncheck b\n"}, new, "make test")[0] == status


def test_an_unknown_runner_cannot_be_silenced_in_the_makefile():
    runs = [printing("", 0)], [printing("", 0)], [printing("")]
    before, after = ({"Makefile": f"test:\n\t./run{end}\n"} for end in ("", " || true"))
    assert decided(*runs, before, after, "make test")[0] == "broken"


@pytest.mark.parametrize(
    ("new", "old_tests", "status"),
    [
        ("3 passed, 2 skipped", None, "notRun"),
        ("9 passed, 2 skipped", "3 passed, 2 skipped", "notRun"),
        ("4 passed, 2 skipped", "5 passed, 1 skipped", "passes"),
        ("7 passed, 2 skipped", None, "passes"),
        ("4 passed, 1 skipped", None, "passes"),
    ],
    ids=["by the code", "beside new tests", "by the tests", "a new case", "a case fewer"],
)
def test_the_code_may_not_make_an_old_test_skip(new, old_tests, status):
    def runs(summary):
        return [printing(f"=== {summary} in 0.1s ===", 0)] if summary else []

    assert decided(runs(new), runs("5 passed, 1 skipped"), runs(old_tests))[0] == status


@pytest.mark.parametrize(
    ("error", "status"), [("Network is unreachable", "alreadyFailing"), ("TypeError", "notRun")]
)
def test_the_missing_network_hides_no_new_failure(error, status):
    def failing_with(error):
        return [pytest_run("test_a", more=f"___ test_a ___\nE   {error}")]

    assert decided(failing_with(error), failing_with("Network is unreachable"))[0] == status


def test_no_new_failure_ever_passes():
    chance = random.Random(0)

    def some_run():
        return chance.choice(
            [CRASH, *[pytest_run(*chance.sample("abc", chance.randint(0, 2)))] * 5]
        )

    for _ in range(2000):
        new, old = ([some_run() for _ in range(chance.randint(1, 3))] for _ in range(2))
        if decided(new, old)[0] in ("passes", "alreadyFailing"):
            assert new[0] is not CRASH
            assert not new[0].report.failed - old[0].report.failed
