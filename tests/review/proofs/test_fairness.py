"""What makes a proof unfair, and what a run's output says."""

import difflib

import pytest

from codex_discussion_mcp.git.diffs import parse_diff
from codex_discussion_mcp.review.proofs.fairness import Diffs
from codex_discussion_mcp.review.runs.outputs import obstacles_in
from codex_discussion_mcp.review.runs.printout import read_printout

RUST = """fn two() -> i32 {
    1
}

#[cfg(test)]
mod tests {
    #[test]
    fn old() {
        assert!(ok());
    }
}
"""
RUST_TEST = RUST[:-2] + "    #[test]\n    fn new() {\n        assert_eq!(two(), 2);\n    }\n}\n"
PROJECT = {
    "lib.rs": RUST,
    "lib.py": "VALUE = 1\n",
    "check.sh": "exit 1\n",
    "tests/test_old.py": "assert False\n",
    "pyproject.toml": '[project]\nversion = "1"\n[tool.pytest]\nfilterwarnings = "error"\n',
    "package.json": '{\n  "tag": "latest",\n  "scripts": {\n    "test": "mocha"\n  }\n}\n',
    "xmltest.cpp": "check(1);\n",
    "doc.py": 'def f():\n    """\n    >>> f()\n    2\n    """\n    return 1\n',
    "Makefile": "all:\n\tcc a.c\ncheck:\n\t./a.out\n",
}


def diffs(old, changes):
    def of(name):
        source = f"a/{name}" if name in old else "/dev/null"
        lines = (text.splitlines(keepends=True) for text in (old.get(name, ""), changes[name]))
        return "".join(difflib.unified_diff(*lines, source, f"b/{name}"))

    return parse_diff("".join(map(of, changes)))


def proof(test, fix, command="sh ./check.sh"):
    return Diffs(command, diffs(PROJECT, test), diffs(PROJECT | test, fix), PROJECT)


def edited(name, old, new):
    assert old in PROJECT[name]
    return {name: PROJECT[name].replace(old, new)}


@pytest.mark.parametrize(
    ("test", "fix"),
    [
        ({"test_new.py": "assert VALUE == 2\n"}, {"lib.py": "VALUE = 2\n"}),
        ({"lib.rs": RUST_TEST}, {"lib.rs": RUST_TEST.replace("    1\n", "    2\n")}),
        ({}, {"pyproject.toml": PROJECT["pyproject.toml"].replace('"1"', '"2"')}),
        ({}, {"Makefile": PROJECT["Makefile"].replace("a.c", "a.c -lm")}),
        ({}, {"openapi/spec.py": "VALUE = 2\n", "contest.py": "pass\n"}),
        ({}, {"openapi_spec.py": "VALUE = 2\n", "django/test/client.py": "pass\n"}),
        ({}, edited("package.json", '"latest"', '"next"')),
        ({}, edited("doc.py", "    2\n", "    2\n    >>> f() + 1\n    3\n")),
        (edited("xmltest.cpp", "1", "2"), {"lib.py": "VALUE = 2\n"}),
        ({"lib.py": "import os\nVALUE = 1\n"}, {"lib.py": "import os\nVALUE = 2\n"}),
    ],
)
def test_a_fix_of_the_code_is_fair_also_in_the_tests_own_file(test, fix):
    assert proof(test, fix).refusal() is None


@pytest.mark.parametrize(
    ("test", "fix"),
    [
        ({"probe.py": "assert False\n"}, {"probe.py": "pass\n"}),
        ({}, {"tests/test_old.py": ""}),
        ({}, {"check.sh": "exit 0\n"}),
        ({}, {"conftest.py": "pass\n"}),
        ({}, {"pytest.ini": "[pytest]\n"}),
        ({}, {"pyproject.toml": PROJECT["pyproject.toml"].replace("error", "ignore")}),
        ({}, {"Makefile": PROJECT["Makefile"].replace("./a.out", "-./a.out")}),
        ({}, {"lib.py": "VALUE = 1\npytest.skip()\n"}),
        ({}, {"lib.rs": RUST.replace("ok()", "true")}),
        ({"lib.rs": RUST_TEST}, {"lib.rs": RUST_TEST.replace("two(), 2", "two(), 1")}),
        ({"lib.rs": RUST_TEST}, {"lib.rs": RUST_TEST.replace("new() {\n", "new() {\n return;\n")}),
        ({"lib.py": "VALUE = 0\n"}, {"lib.py": "VALUE = 1\n"}),
        ({"lib.py": ""}, {"lib.py": "VALUE = 1\n"}),
        ({}, edited("package.json", "mocha", "true")),
        ({}, edited("lib.rs", "    #[test]\n", "    #[test]\n    #[ignore]\n")),
        ({}, edited("lib.rs", "#[cfg(test)]", "#[cfg(never)]")),
        ({}, {"pyproject.toml": PROJECT["pyproject.toml"] + 'addopts = "-k nothing"\n'}),
        ({}, {"src/__snapshots__/a.js.snap": "new\n"}),
        ({}, {"pytest.py": "pass\n"}),
        ({}, {"pkg/a_test.go": "package a\n"}),
    ],
)
def test_a_proof_that_meddles_with_the_test_or_breaks_the_code_itself_is_not(test, fix):
    assert "proof_test" in proof(test, fix).refusal() or "check.sh" in fix


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("./run.sh", True),
        ("cd . && A=1 bash -e run.sh", True),
        ("timeout 5 sh 'run.sh' 2>&1", True),
        ("bash -c 'make; . ./run.sh'", True),
        ("python -c \"print(open('run.sh').read())\"", False),
        ("uv run run.sh", True),
        ("make\nsh run.sh", True),
        ("sh run.sh 1 2 | grep -x 3", False),
        ('test "$(sh run.sh)" = 3', False),
        ("[ $(sh run.sh) = 3 ]", False),
        ("grep -q right run.sh", False),
        ("sh other.sh run.sh", False),
        ("sh 'rerun.sh", False),
    ],
)
def test_a_fix_may_not_edit_a_script_whose_status_is_the_commands(command, is_refused):
    assert bool(proof({}, {"run.sh": "exit 0\n"}, command).refusal()) == is_refused


def test_a_fix_may_not_change_the_doctest_that_the_command_runs():
    assert proof({}, edited("doc.py", "    2\n", "    1\n"), "python -m doctest doc.py").refusal()


@pytest.mark.parametrize(
    ("test", "fix", "caveat"),
    [
        ({}, {"fixtures/x.golden": "new\n"}, "only data"),
        ({}, edited("xmltest.cpp", "1", "2"), "may be a test, in xmltest.cpp"),
        ({}, edited("doc.py", "    2\n", "    1\n"), "may be a test, in doc.py"),
        ({"lib.py": "VALUE = 0\n"}, {"other.py": "lib.VALUE = 1\n"}, "may be the code under test"),
        (edited("xmltest.cpp", "1", "2"), {"lib.py": "VALUE = 2\n"}, None),
        ({"lib.rs": RUST_TEST}, {"latest.py": "VALUE = 2\n"}, None),
    ],
)
def test_a_guess_only_gives_a_caveat(test, fix, caveat):
    diffs = proof(test, fix)
    assert diffs.refusal() is None
    assert [caveat in each for each in diffs.caveats()] == ([True] if caveat else [])


@pytest.mark.parametrize(
    ("output", "is_empty"),
    [
        ("2 skipped in 0.01s", True),
        ("2 deselected in 0.01s", True),
        ("1 passed, 2 skipped in 0.01s", False),
        ("Ran 1 test in 0.0s\n\nOK (skipped=1)", True),
        ("Ran 2 tests in 0.0s\n\nOK (skipped=1)", False),
        ("Test Suites: 1 passed, 1 total\nTests: 3 skipped, 3 total", True),
        ("  0 passing (1ms)\n  1 pending", True),
        ("# pass 0\n# fail 0\n# skipped 1", True),
        ("test result: ok. 0 passed; 0 failed; 1 ignored", True),
        ("test result: ok. 1 passed; 0 ignored\ntest result: ok. 0 passed; 0 ignored", False),
        ("--- SKIP: TestA (0.00s)\nPASS\nok  \texample\t0.1s", True),
        ("ok  \texample\t0.1s [no tests to run]", True),
        ("?   \tother\t[no test files]\nok  \texample\t0.1s", False),
        ("Test project /build\nNo tests were found!!!", True),
        ("", False),
    ],
)
def test_a_run_with_no_test_is_told_by_its_runners_summary(output, is_empty):
    assert read_printout(output).ran_no_test == is_empty


@pytest.mark.parametrize(
    ("output", "cure"),
    [
        ("Error: listen EPERM: operation not permitted 0.0.0.0", "no overlays"),
        ("OSError: [Errno 101] Network is unreachable", "Fetch that first"),
        ("touch: cannot touch '/a': Read-only file system", "'/a'"),
        ("AssertionError: 1 != 2", None),
    ],
)
def test_a_failure_that_the_sandbox_caused_has_its_cure(output, cure):
    reasons = list(obstacles_in(output, "no overlays"))
    assert [cure in each for each in reasons] == ([True] if cure else [])


@pytest.mark.parametrize(
    ("command", "content", "is_refused"),
    [
        ("pytest", "[testenv]\ncommands = true\n", False),
        ("pytest", "[pytest]\naddopts = -k nothing\n", True),
        ("tox -e py", "[testenv]\ncommands = true\n", True),
        ("./ci", "[testenv]\ncommands = true\n", True),
    ],
)
def test_a_launchers_settings_count_where_the_command_may_use_them(command, content, is_refused):
    assert bool(proof({}, {"tox.ini": content}, command).refusal()) == is_refused
