"""A run tests the code that it claims to test, at the project's own path and in a copy."""

import os
import shutil

import pytest

from codex_discussion_mcp.sandbox import originals
from machines import WITHOUT_OVERLAYS
from reviews import finding, proving, reports
from traps import write

UNITTEST = "python3 -m unittest"
TEST = (
    "import unittest\n"
    "class App(unittest.TestCase):\n"
    "    def test_value(self):\n"
    "        import app\n"
    "        assert app.VALUE == 1\n"
)
OTHER = "    def test_other(self): pass\n"


@pytest.fixture
def commit(user, git):
    def commit(files):
        for name, text in files.items():
            write(user.project / name, text)
        git("add", "--all")
        git("commit", "-qm", "work")
        return git("rev-parse", "HEAD")

    return commit


@pytest.fixture
def review(real_rounds, is_copy, model):
    """Gives the terminal's exit status, and the tests' result with the round's warnings."""
    model.default = reports()

    async def review(command, **target):
        result = await real_rounds(testCommand=command, **target)
        return result["exit"], result["review"]["tests"] | {"warnings": str(result.get("warnings"))}

    return review


@pytest.fixture
def installed(user):
    """A Python that finds the project by its real path, as after an editable install."""
    write(user.home / "site/sitecustomize.py", f"import sys; sys.path += ['{user.project}/src']")
    return f"PYTHONPATH={user.home}/site {UNITTEST}"


@pytest.mark.parametrize("more_files", [0, 6])
async def test_a_broken_commit_does_not_pass_on_the_working_trees_code(
    commit, review, installed, is_copy, more_files, monkeypatch
):
    monkeypatch.setattr(originals, "MAX_SINGLE_FILES", 4)
    monkeypatch.setattr(originals, "MAX_DENIALS", 5)

    def sources(value):
        others = {f"src/data/{number}": str(value) for number in range(more_files)}
        return others | {"src/app.py": f"VALUE = {value}\n", "test_app.py": TEST}

    commit(sources(1))
    broken = commit(sources(2))
    commit(sources(1))
    status, tests = await review(installed, commit=broken)
    if is_copy and not more_files:
        assert (status, tests["status"]) == (2, "notRun")
        assert "loads your own" in tests["reason"]
    else:
        assert (status, tests["status"]) == (1, "broken")


@pytest.mark.slow
async def test_the_working_tree_passes_through_such_an_install(user, commit, review, installed):
    commit({"src/app.py": "VALUE = 1\n", "test_app.py": TEST})
    write(user.project / "src/app.py", "VALUE = 2 - 1\n")
    assert (await review(installed))[0] == 0
    write(user.project / "src/app.py", "VALUE = 2\n")
    write(user.project / "test_app.py", TEST.partition("    def")[0] + OTHER)
    assert (await review(installed))[0] != 0


@pytest.mark.slow
async def test_a_broken_test_that_opens_a_socket_does_not_pass(user, commit, review, is_copy):
    listen = "import app, socket; socket.create_server(('127.0.0.1', 0)).close()"
    test = TEST.replace("import app", listen) + OTHER
    commit({"app.py": "VALUE = 1\n", "test_app.py": test})
    write(user.project / "app.py", "VALUE = 2\n")
    status, tests = await review(UNITTEST)
    assert (status, tests["status"]) == ((2, "alreadyFailing") if is_copy else (1, "broken"))
    assert ("socket" in tests["warnings"]) == is_copy


@pytest.mark.slow
async def test_a_build_product_that_both_sides_share(user, commit, review):
    commit({".gitignore": "*.so", "fast.c": "right\n"})
    write(user.project / "fast.so", "right\n")
    os.utime(user.project / "fast.so", (1000, 1000))
    write(user.project / "fast.c", "wrong\n")
    assert "older than the sources: fast.so" in (await review("grep right fast.so"))[1]["warnings"]
    write(user.project / "fast.so", "wrong\n")
    status, tests = await review("grep right fast.so")
    assert status == 2
    assert "older than" not in tests["warnings"]


@pytest.mark.slow
async def test_a_syntax_error_brings_no_advice_to_reveal_anything(user, commit, review):
    commit({"app.py": "def\n", "README": "Set MY_TOKEN.\n"})
    user.env["MY_TOKEN"] = "secret"
    write(user.project / ".env", "A=1\n")
    write(user.project / ".claude/settings.local.json", "{}")
    write(user.project / "app.py", "def (\n")
    status, tests = await review("python3 app.py")
    assert status == 2
    assert "--allow-read" not in tests["reason"]
    assert "--pass-env" not in tests["reason"]


@pytest.mark.slow
def test_a_recheck_takes_other_tests_and_an_undone_change(cli, user, model, git, commit, is_copy):
    def run_review(word):
        return cli("review", word, setup=WITHOUT_OVERLAYS if is_copy else "")

    commit({"app.py": "VALUE = 1\n", "test_app.py": TEST})
    write(user.project / "app.py", "VALUE = 2\n")
    steps = proving(f"{UNITTEST} -k test_value", fix="echo 'VALUE = 2 - 1' > app.py")
    model.script(*steps, reports(finding(proof="proof-1", path="app.py", line=1)))
    assert "Proof: proven" in run_review("--prove").stdout
    git("checkout", "app.py")
    write(user.project / "test_app.py", TEST + OTHER)
    assert run_review("--recheck=last").stdout == "F1 passes\n"


@pytest.mark.toolchains
@pytest.mark.skipif(not shutil.which("go"), reason="needs go")
@pytest.mark.timeout(600)  # Each run compiles Go's standard library.
async def test_a_go_test_that_the_new_code_makes_skip(user, commit, review):
    write(user.home / ".config/go/env", "GOFLAGS=-tags=mine\n")
    header = 'package a\nimport "testing"\n'
    own = "func TestA(t *testing.T) { if !Works { t.Skip() } }\n"
    commit(
        {
            "go.mod": "module a\n\ngo 1.21\n",
            "a.go": "package a\nconst Works = true\n",
            "a_test.go": f"//go:build mine\n\n{header}{own}",
            "b_test.go": header + "func TestB(t *testing.T) {}\n",
        }
    )
    write(user.project / "a.go", "package a\nconst Works = false\n")
    status, tests = await review("go vet && go test ./...")
    assert (status, tests["status"]) == (2, "notRun")
    assert "skip themselves" in tests["reason"]
