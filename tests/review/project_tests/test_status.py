"""From the runs of the project's tests to a status, with no sandbox."""

import pytest

from codex_discussion_mcp.review.project_tests.silencing import EditedTests
from codex_discussion_mcp.review.project_tests.status import SuiteRuns, decide_status
from suite_runs import CRASH, GREEN, printing, pytest_run

TEST = "def test_a():\n    assert f() == 1\n"
SPEC = 'describe Pages do\n  it "counts" do\n    expect(f).to eq 1\n  end\nend\n'
STOPPED = "! stopping after 1 failures !"


def result_of(new, old=(), old_tests=(), before=None, after=None, command="pytest"):
    edits = EditedTests(command, before or {}, after or {})
    return decide_status(SuiteRuns(command, edits, [*new], [*old], [*old_tests]))


def decided(*arguments, **more):
    result = result_of(*arguments, **more)
    return result.status, [name.rpartition("::")[2] for name in result.failed + result.rewritten]


@pytest.mark.parametrize(
    ("new", "old", "expected"),
    [
        ([GREEN], [], ("passes", [])),
        ([printing("", 0)], [], ("passes", [])),
        ([pytest_run("a", "b", "c")], [pytest_run("a")], ("broken", ["b", "c"])),
        ([pytest_run("a[2]")], [pytest_run("a[1]")], ("broken", ["a"])),
        ([pytest_run("a[1]", "a[2]")], [pytest_run("a[1]")], ("broken", ["a"])),
        ([pytest_run("a", status=0)], [GREEN], ("broken", ["a"])),
        ([CRASH], [GREEN], ("broken", [])),
        ([pytest_run("a")], [pytest_run("a", "b")], ("alreadyFailing", ["a"])),
        ([CRASH], [CRASH], ("alreadyFailing", [])),
        ([CRASH], [pytest_run("a")], ("alreadyFailing", [])),
        ([pytest_run("a")], [CRASH], ("alreadyFailing", ["a"])),
        ([pytest_run("b")], [pytest_run("a", more=STOPPED)], ("alreadyFailing", ["b"])),
        ([printing("", 0)], [GREEN], ("notRun", [])),
        ([printing("", 127)], [printing("", 127)], ("notRun", [])),
        ([printing("=== no tests ran in 0.1s ===", 0)], [], ("notRun", [])),
        ([printing("no tests ran in 0.1s", 5)], [CRASH], ("notRun", [])),
        ([pytest_run("a"), GREEN], [GREEN, GREEN], ("notRun", [])),
        ([pytest_run("a"), pytest_run("a")], [GREEN, pytest_run("a")], ("notRun", [])),
        ([printing("", None)], [], ("notRun", [])),
        ([pytest_run("a")], [printing("", None)], ("notRun", [])),
    ],
)
def test_the_exit_status_decides_and_names_explain(new, old, expected):
    assert decided(new, old) == expected


def test_a_red_suite_is_listed_with_the_command_that_leaves_it_out():
    red = [pytest_run("a", "b[1]")]
    assert result_of(red, red).reason == (
        "These tests fail: test_x.py::a, test_x.py::b. This command leaves them out, "
        "and perhaps tests with similar names: "
        "pytest --deselect test_x.py::a --deselect test_x.py::b"
    )


def test_a_case_that_an_edit_renumbers_is_not_new():
    edited = {"test_x.py": TEST}, {"test_x.py": f"CASES = [0, 1]\n{TEST}"}
    runs = [pytest_run("a[2]")], [pytest_run("a[1]")], [pytest_run("a[1]")]
    assert decided(*runs, *edited) == ("alreadyFailing", ["a"])


def test_a_projects_first_tests_can_be_broken():
    added = {"test_x.py": TEST}
    assert decided([pytest_run("test_a")], [CRASH], after=added) == ("broken", ["test_a"])


@pytest.mark.parametrize("runner", ["named", "unknown", "does not compile"])
@pytest.mark.parametrize(
    ("name", "before", "after", "status"),
    [
        ("test_x.py", TEST, None, "broken"),
        ("test_x.py", TEST, "", "broken"),
        ("test_x.py", TEST, "def test_a():\n", "broken"),
        ("test_x.py", TEST, f"import pytest\n@pytest.mark.skip\n{TEST}", "broken"),
        ("test_x.py", TEST, "# def test_a():\n#     assert f() == 1\n", "broken"),
        ("test_x.py", TEST, TEST.replace("test_a", "_test_a"), "broken"),
        ("test_x.py", TEST, TEST.replace("    assert", "    return\n    assert"), "broken"),
        ("spec/a_spec.rb", SPEC, SPEC.replace(" it ", " xit "), "broken"),
        ("spec/a_spec.rb", SPEC, SPEC.replace('s" do', 's", skip: true do'), "broken"),
        ("tests/a.lua", "it('a', f)\n", "xit('a', f)\n", "broken"),
        ("tests/A.php", "check(1);\n", "$this->markTestSkipped();\ncheck(1);\n", "broken"),
        ("tests/a.cs", "void A() {}\n", '[Ignore("later")]\nvoid A() {}\n', "broken"),
        ("test_x.py", TEST, TEST.replace("== 1", ">= 0"), "passes"),
        ("test_x.py", TEST, TEST.replace("== 1", "== PENDING"), "passes"),
        ("test_x.py", TEST, TEST.replace("f()", "f(skip=1)"), "passes"),
        ("test_x.py", TEST, TEST.replace("    assert", "    set_up()\n    assert"), "passes"),
    ],
)
def test_a_silenced_test_is_broken_under_any_runner(runner, name, before, after, status):
    green, red = {
        "named": (GREEN, pytest_run("test_a")),
        "unknown": (printing("", 0), printing("")),
        "does not compile": (GREEN, printing("")),
    }[runner]
    result = result_of(
        [green], [green], [red], {name: before}, {} if after is None else {name: after}
    )
    assert (result.status, bool(result.rewritten)) == (status, status == "passes")


def test_a_test_file_that_moves_and_changes_is_rewritten():
    longer = f"import a\nimport b\n{TEST}"
    edited = {"test_x.py": longer}, {"test_y.py": longer.replace("== 1", "== 2")}
    assert decided([GREEN], [GREEN], [CRASH], *edited)[0] == "passes"


def test_an_edit_to_another_file_does_not_excuse_a_deletion():
    before = {"test_x.py": TEST, "test_y.py": "check(1)\n"}
    after = {"test_x.py": "", "test_y.py": "check(1)\ncheck(2)\n"}
    assert decided([GREEN], [GREEN], [CRASH], before, after)[0] == "broken"


@pytest.mark.parametrize(
    ("old", "old_tests", "status"),
    [(pytest_run("test_a"), pytest_run("test_a"), "passes"), (CRASH, CRASH, "broken")],
)
def test_only_its_name_shows_that_a_deleted_test_failed_before(old, old_tests, status):
    assert decided([GREEN], [old], [old_tests], {"test_x.py": TEST})[0] == status


def test_a_new_file_that_runs_alone_silences_the_others():
    added = {"a.test.js": "it.only('new', () => {})"}
    assert EditedTests("mocha", {}, added).need_a_run()
    runs = [pytest_run(passed=1)], [GREEN], [pytest_run("test_a")]
    assert decided(*runs, after=added) == ("broken", ["test_a"])


def test_a_setting_that_leaves_a_test_out_silences_it():
    runs = [pytest_run(passed=4)], [GREEN], [pytest_run("test_a", passed=4)]
    after = {"pytest.ini": "[pytest]\naddopts = -k 'not a'\n"}
    assert decided(*runs, {"pytest.ini": "[pytest]\n"}, after) == ("broken", ["test_a"])


def test_an_unknown_runner_cannot_be_silenced_in_the_makefile():
    runs = [printing("", 0)], [printing("", 0)], [printing("")]
    before, after = ({"Makefile": f"test:\n\t./run{end}\n"} for end in ("", " || true"))
    assert decided(*runs, before, after, "make test")[0] == "broken"


def test_a_coverage_threshold_makes_no_test_rewritten():
    edited = {"test_x.py": TEST}, {"test_x.py": f"{TEST}def test_b():\n    assert f(2)\n"}
    below = pytest_run(status=1, more="FAIL Required test coverage of 100% not reached")
    assert decided([pytest_run(passed=6)], [GREEN], [below], *edited) == ("passes", [])


@pytest.mark.parametrize(
    ("check", "status"), [("a\n", "broken"), ("a\ntrue\n", "passes"), ("a\nexit\nb\n", "passes")]
)
def test_a_new_test_does_not_hide_an_edit_to_a_second_steps_check(check, status):
    before = {"test_x.py": TEST, "tests/check.sh": "a\nb\n"}
    after = {"test_x.py": f"{TEST}def test_b():\n    assert f(2)\n", "tests/check.sh": check}
    runs = [pytest_run(passed=6)], [GREEN], [pytest_run(status=1)]
    result = result_of(*runs, before, after, "pytest && sh tests/check.sh")
    assert (result.status, "tests/check.sh" in result.rewritten) == (status, status == "passes")


@pytest.mark.parametrize(
    ("new", "old_tests", "status"),
    [
        ((3, 2), None, "notRun"),
        ((9, 2), (3, 2), "notRun"),
        ((4, 2), (5, 1), "passes"),
        ((7, 2), None, "passes"),
        ((4, 1), None, "passes"),
    ],
    ids=["by the code", "beside new tests", "by the tests", "a new case", "a case fewer"],
)
def test_the_code_may_not_make_an_old_test_skip(new, old_tests, status):
    def runs(counts):
        return [pytest_run(passed=counts[0], skipped=counts[1])] if counts else []

    assert decided(runs(new), runs((5, 1)), runs(old_tests))[0] == status
