"""What the project's tests do to a review, from round to round."""

import pytest

from reviews import CHECK, diff, finding, ids_in, proof_in, proved, reports
from scripted_model import HttpError
from scripted_rounds import proves_by_diff, refusal_of
from scripted_runs import UNITTEST
from traps import write

POLICY = ".codex-discussion.toml"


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
def review(rounds):
    def review(after=None, **arguments):
        return rounds(after, **arguments) if after else rounds(testCommand=UNITTEST, **arguments)

    return review


def outcome(result):
    tests = result["review"]["tests"]
    return tests["status"], [name.split()[0] for name in tests["failed"] + tests["rewritten"]]


@pytest.fixture
def edit_cases(edit, git):
    """The three values are cases of one test. Another test passes."""
    tests = suite_with() + (
        "    def test_other(self): pass\n"
        "    def test_each(self):\n"
        "        for name in 'abc':\n"
        "            with self.subTest(name): self.assertEqual(getattr(values, name), 1)\n"
    )
    edit(tests)
    git("commit", "-qam", "cases")
    return lambda **values: edit(tests, **values)


async def test_a_red_suite_is_no_pass_and_a_further_failure_is_broken(edit, review):
    edit(d=1)
    result = await review()
    assert outcome(result) == ("alreadyFailing", ["test_c"])
    assert (result["review"]["verdict"], "test_c" in result["warnings"][0]) == ("notReviewed", True)
    edit(a=2)
    result = await review(result)
    assert outcome(result) == ("broken", ["test_a"])
    assert "2 != 1" in proof_in(result)["output"]
    assert "test_c" not in proof_in(result)["output"]


async def test_codex_is_asked_once_about_a_rewritten_test(edit, review, model):
    edit(suite_with(a=2, b=1, c=1), a=2)
    model.script(reports(), reports(finding("Bent", path="test_values.py")))
    result = await review()
    assert outcome(result) == ("alreadyFailing", ["test_c", "test_a"])
    assert "test_a" in model.requests[1].question.partition("<tests-")[2]
    assert ids_in(result) == ["F1"]
    await review(result)
    assert len(model.requests) == 3


async def test_a_dismissal_covers_only_its_own_tests(edit, review):
    edit(a=2)
    first = await review()
    assert ids_in(await review(first, dismiss="F1: on purpose")) == []
    edit(a=2, b=2)
    (found,) = (await review(first))["review"]["findings"]
    assert (found["id"], "test_b" in found["body"], "test_a" in found["body"]) == (
        "F2",
        True,
        False,
    )


async def test_a_dismissal_ends_for_each_test_that_passes_again(edit, review):
    edit(a=2, b=2)
    first = await review()
    edit(b=2)
    assert ids_in(await review(first, dismiss="F1: on purpose")) == []
    edit(a=2, b=2)
    assert ids_in(await review(first)) == ["F2"]


async def test_a_projects_first_tests_did_not_pass_before(user, model, git, review):
    model.default = reports()
    write(user.project / "values.py", "a = 2\n")
    write(user.project / "test_values.py", suite_with(a=1))
    result = await review()
    assert (outcome(result)[0], proof_in(result)["beforeChange"]) == ("broken", "notRun")


async def test_fixing_one_case_does_not_hide_breaking_another(edit_cases, review):
    edit_cases(a=2, c=1)
    first = await review()
    assert outcome(first) == ("broken", ["test_each"])
    edit_cases(d=1)
    assert (await review(first))["review"]["resolved"] == ["F1"]


async def test_a_dismissal_covers_only_its_own_cases(edit_cases, review):
    edit_cases(a=2)
    first = await review()
    assert ids_in(await review(first, dismiss="F1: on purpose")) == []
    edit_cases(a=2, b=2)
    assert ids_in(await review(first)) == ["F2"]


@pytest.fixture
def value(user, model, git):
    """The file that the committed tests want to say "right". Codex finds nothing."""
    write(user.project / "value", "right\n")
    write(user.project / POLICY, f'[review]\ntest_command = "{CHECK}"\n')
    git("add", ".")
    git("commit", "-qm", "tests")
    write(user.project / "notes.txt", "alpha\ngamma\n")
    model.default = reports()
    return user.project / "value"


def status_in(result):
    return result["review"]["tests"]["status"]


async def test_tests_never_run_unless_the_caller_asks(value, rounds):
    write(value, "wrong\n")
    result = await rounds()
    assert result["review"]["verdict"] == "clean"
    assert "tests" not in result["review"]


async def test_tests_that_pass_leave_a_review_clean(value, rounds):
    result = await rounds(runTests=True)
    expected = {"command": CHECK, "status": "passes", "output": "right\n"}
    assert result["review"]["tests"] == expected | {"failed": [], "rewritten": []}
    assert result["review"]["verdict"] == "clean"


async def test_the_finding_stands_until_the_command_passes(user, model, value, rounds):
    write(value, "wrong\n")
    first = await rounds(runTests=True)
    (found,) = first["review"]["findings"]
    belittled = finding(found["title"], id="F1", path=found["path"], priority=3)
    model.script(reports(belittled, withdrawn=[{"id": "F1", "reason": "It is fine."}]))
    write(user.project / "notes.txt", "other\n")
    second = await rounds(first)
    assert [each["priority"] for each in second["review"]["findings"]] == [1]
    assert ids_in(await rounds(first, runTests=False)) == ["F1"]
    write(value, "right\n")
    last = await rounds(first)
    assert "tests" not in last["review"]
    assert last["review"]["resolved"] == ["F1"]


async def test_with_no_test_named_a_dismissal_lasts_for_one_round(value, rounds):
    write(value, "wrong\n")
    turn = await rounds(testCommand=CHECK)
    assert (await rounds(turn, dismiss=["F1: on purpose"]))["review"]["verdict"] == "notReviewed"
    assert ids_in(await rounds(turn)) == ["F2"]


async def test_the_change_cannot_name_its_own_command(user, value, rounds):
    write(value, "wrong\n")
    write(user.project / POLICY, '[review]\ntest_command = "true"\n')
    assert status_in(await rounds(runTests=True)) == "broken"


@pytest.mark.parametrize(("more", "caveats"), [("", 0), (diff("value", "right", "wrong"), 1)])
async def test_a_fix_that_breaks_the_tests_gets_a_caveat(model, value, rounds, more, caveats):
    rounds.programs["mended?"] = lambda files: ("", int("mended" not in files))
    model.script(*proves_by_diff(proved("real", "mended?", fix=diff("mended", None, "yes") + more)))
    proof = proof_in(await rounds(prove=True, runTests=True))
    assert proof["status"] == "proven"
    assert ["fail with it" in each for each in proof["caveats"]] == [True] * caveats


async def test_skipping_a_new_test_resolves_nothing(edit, review):
    with_d = suite_with(a=1, b=1, c=1, d=1)
    edit(with_d, d=2)
    first = await review()
    skipped = with_d.replace("    def test_d", "    @unittest.skip('later')\n    def test_d")
    for silenced in (skipped, None):
        edit(silenced, d=2)
        assert ids_in(await review(first)) == ["F1"]
    edit(with_d, d=1)
    assert (await review(first))["review"]["resolved"] == ["F1"]


async def test_with_no_command_on_the_old_side_no_turn_is_spent(rounds, user, model, changed):
    write(user.project / POLICY, '[review]\ntest_command = "true"\n')
    assert "no test command" in await refusal_of(rounds(runTests=True))
    assert model.requests == []


async def test_a_break_counts_although_codex_failed(rounds, model, value):
    def refuse(request):
        raise HttpError(429, message="spent")

    model.default = refuse
    write(value, "wrong\n")
    result = await rounds(runTests=True, fail_on="P0")
    assert (result["review"]["verdict"], result["exit"]) == ("findings", 1)
