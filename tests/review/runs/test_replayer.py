"""Each run gets its own state, whole and fresh, in a real sandbox."""

from functools import partial

import pytest

from machines import needs_namespaces
from reviews import FIX, reports
from traps import write

COMMAND = "python3 -m unittest"
SKIP = "    @unittest.skip('later')\n"


def suite_with(**wanted):
    """A test for each of these values of the project's module."""
    text = "import unittest, values\nclass Values(unittest.TestCase):\n"
    for name, value in wanted.items():
        text += f"    def test_{name}(self): self.assertEqual(values.{name}, {value})\n"
    return text


@pytest.fixture
def edit(user, model, git):
    """The committed suite wants a and b to be 1, and is red because c is never right."""

    def edit(tests=None, **values):
        lines = (
            f"{name} = {value}\n" for name, value in ({"a": 1, "b": 1, "c": 0} | values).items()
        )
        write(user.project / "values.py", "".join(lines))
        write(user.project / "test_values.py", tests or suite_with(a=1, b=1, c=1))

    edit()
    git("add", ".")
    git("commit", "-qm", "tests")
    model.default = reports()
    return edit


@pytest.fixture
def review(real_rounds):
    return partial(real_rounds, testCommand=COMMAND)


def outcome(result):
    tests = result["review"]["tests"]
    return tests["status"], [name.split()[0] for name in tests["failed"] + tests["rewritten"]]


def skipping(name):
    return suite_with(a=1, b=1, c=1).replace(f"    def {name}", f"{SKIP}    def {name}")


@pytest.mark.slow
async def test_a_pipe_hides_no_failure_and_tests_get_ci(edit, review):
    edit(a=2)
    result = await review(testCommand='[ "$CI" ] || sleep 600; grep -q "a = 1" values.py | cat')
    assert outcome(result) == ("broken", [])


@pytest.mark.slow
@needs_namespaces
async def test_the_old_side_has_none_of_the_new_files(user, edit, review):
    write(user.project / "package/inner/new.py", "")
    assert outcome(await review(testCommand="test ! -e package")) == ("broken", [])


@pytest.mark.slow
@needs_namespaces
async def test_a_test_can_rename_a_folder_of_the_project(user, edit, review):
    write(user.project / "folder/file", "")
    command = "python3 -c \"import os; os.rename('folder', 'other')\""
    assert outcome(await review(testCommand=command)) == ("passes", [])


@pytest.mark.slow
async def test_no_run_sees_what_an_earlier_one_wrote(user, faulty, replay_of, is_copy):
    write(user.project / "sub/kept", "kept\n")
    fresh = "grep -qx kept sub/kept && test ! -e left && test -f notes.txt && test ! -e .git/left"
    mess = "echo lost > sub/kept; mkdir left .git/left; rm notes.txt; chmod 500 sub"
    command = f"{fresh} || exit 0; {mess}; grep -qx right value"
    proof = await replay_of(command, fix=FIX)
    assert proof["status"] == "proven"


@pytest.mark.slow
async def test_skipping_the_broken_test_is_caught(edit, review, is_copy):
    edit(skipping("test_a"), a=2)
    result = await review()
    assert result["exit"] == 1
    assert outcome(result) == ("broken", ["test_a"])
