"""What makes a proof unfair, and what a run's output says."""

import difflib

import pytest

from codex_discussion_mcp.git.diffs import parse_diff, recounted
from codex_discussion_mcp.proofs.fairness import objection
from codex_discussion_mcp.proofs.outputs import Obstacles, ran_no_test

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
    "Makefile": "all:\n\tcc a.c\ncheck:\n\t./a.out\n",
}


def diffs(old, changes):
    def of(name):
        source = f"a/{name}" if name in old else "/dev/null"
        lines = (text.splitlines(keepends=True) for text in (old.get(name, ""), changes[name]))
        return "".join(difflib.unified_diff(*lines, source, f"b/{name}"))

    return parse_diff("".join(map(of, changes)))


def objection_to(test, fix):
    return objection("sh ./check.sh", diffs(PROJECT, test), diffs(PROJECT | test, fix), PROJECT)


@pytest.mark.parametrize(
    ("test", "fix"),
    [
        ({"test_new.py": "assert VALUE == 2\n"}, {"lib.py": "VALUE = 2\n"}),
        ({"lib.rs": RUST_TEST}, {"lib.rs": RUST_TEST.replace("    1\n", "    2\n")}),
        ({}, {"pyproject.toml": PROJECT["pyproject.toml"].replace('"1"', '"2"')}),
        ({}, {"Makefile": PROJECT["Makefile"].replace("a.c", "a.c -lm")}),
        ({}, {"openapi/spec.py": "VALUE = 2\n", "contest.py": "pass\n"}),
    ],
)
def test_a_fix_of_the_code_is_fair_also_in_the_tests_own_file(test, fix):
    assert objection_to(test, fix) is None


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
        ({"lib.py": "VALUE = 0\n"}, {"lib.py": "VALUE = 0\n", "other.py": "lib.VALUE = 1\n"}),
    ],
)
def test_a_proof_that_meddles_with_the_test_or_breaks_the_code_itself_is_not(test, fix):
    assert objection_to(test, fix)


def test_a_right_diff_is_left_as_it_is():
    diff = (
        "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1,2 +1 @@ def f\n--- x\r\n same\n\\ No newline\n"
    )
    assert recounted(diff * 2) == diff * 2


@pytest.mark.parametrize(
    ("output", "is_empty"),
    [
        ("2 skipped in 0.01s", True),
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
        ("", False),
    ],
)
def test_a_run_with_no_test_is_told_by_its_runners_summary(output, is_empty):
    assert ran_no_test(output) == is_empty


@pytest.mark.parametrize(
    ("output", "cure"),
    [
        ("FileNotFoundError: No such file or directory: '.env'", "--allow-read"),
        ("process.env.KEY is missing; see .env.example", None),
        ("Error: listen EPERM: operation not permitted 0.0.0.0", "No sockets."),
        ("OSError: [Errno 101] Network is unreachable", "fetch that first"),
        ("touch: cannot touch '/a': Read-only file system", "'/a'"),
        ("AssertionError: 1 != 2", None),
    ],
)
def test_a_failure_that_the_sandbox_caused_has_its_cure(output, cure):
    reason = Obstacles(["app/.env"], "No sockets.", False).behind_failure(output)
    assert cure in reason if cure else reason is None
