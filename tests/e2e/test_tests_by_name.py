"""A change passes only on evidence. The runner is the real unittest."""

import json

import pytest

from host import latest
from machines import WITHOUT_OVERLAYS, needs_namespaces
from reviews import finding, ids_in, proof_in, proving, reports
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
def review(host):
    async def review(after=None, **arguments):
        given = (latest(after) if after else {"testCommand": COMMAND}) | arguments
        return await host.result(await host.review(**given))

    return review


def outcome(result):
    tests = result["review"]["tests"]
    return tests["status"], [name.split()[0] for name in tests["failed"] + tests["rewritten"]]


def skipping(name):
    return suite_with(a=1, b=1, c=1).replace(f"    def {name}", f"{SKIP}    def {name}")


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


@pytest.mark.parametrize("setup", ["", WITHOUT_OVERLAYS], ids=["overlay", "reused copy"])
def test_skipping_the_broken_test_is_caught(cli, edit, setup):
    edit(skipping("test_a"), a=2)
    done = cli("review", "--format=json", "--test-command", COMMAND, setup=setup)
    assert done.returncode == 1
    assert outcome(json.loads(done.stdout)["results"][0]) == ("broken", ["test_a"])


async def test_codex_is_asked_once_about_a_rewritten_test(edit, review, model):
    edit(suite_with(a=2, b=1, c=1), a=2)
    model.script(reports(), reports(finding("Bent", path="test_values.py")))
    result = await review()
    assert outcome(result) == ("alreadyFailing", ["test_c", "test_a"])
    assert "test_a" in model.requests[1].question.partition("<tests-")[2]
    assert ids_in(result) == ["F1"]
    await review(result)
    assert len(model.requests) == 3


async def test_skipping_a_new_test_resolves_nothing(host, edit, review):
    with_d = suite_with(a=1, b=1, c=1, d=1)
    edit(with_d, d=2)
    first = await review()
    for silenced in (with_d.replace("    def test_d", f"{SKIP}    def test_d"), None):
        edit(silenced, d=2)
        assert ids_in(await review(first)) == ["F1"]
        recheck = await host.call("discussion_recheck", **latest(first))
        assert recheck["findings"][0]["status"] == "inconclusive"
    edit(with_d, d=1)
    assert (await review(first))["review"]["resolved"] == ["F1"]


@pytest.mark.parametrize("adds_tests", [False, True])
async def test_code_that_makes_a_test_skip_does_not_pass(user, git, edit, review, adds_tests):
    optional = "    @unittest.skipUnless(values.a == 1, 'optional')\n    def test_a"
    tests = suite_with(a=1, b=1).replace("    def test_a", optional)
    edit(tests)
    git("commit", "-qam", "optional")
    edit(tests, a=2)
    if adds_tests:
        write(user.project / "test_more.py", suite_with(b=1, c=0))
    result = await review()
    assert outcome(result) == ("notRun", [])
    assert "2 ran before the change, and 1 run" in result["review"]["tests"]["reason"]


async def test_a_new_skipped_test_passes(user, git, edit, review):
    edit(suite_with(a=1))
    git("commit", "-qam", "green")
    write(user.project / "test_more.py", skipping("test_c"))
    assert outcome(await review()) == ("passes", [])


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


async def test_a_hidden_fixture_is_no_defect(user, edit, review):
    write(user.project / "fixtures/x.env", "A=1\n")
    edit(suite_with(a=1, b=1, c=1) + "    def test_d(self): open('fixtures/x.env').close()\n")
    result = await review()
    assert outcome(result) == ("notRun", [])
    assert "fixtures/x.env" in result["review"]["tests"]["reason"]


async def test_a_pipe_hides_no_failure_and_tests_get_ci(edit, review):
    edit(a=2)
    result = await review(testCommand='[ "$CI" ] || sleep 600; grep -q "a = 1" values.py | cat')
    assert outcome(result) == ("broken", [])


@pytest.mark.parametrize("setup", ["", WITHOUT_OVERLAYS], ids=["overlay", "reused copy"])
async def test_no_run_sees_what_an_earlier_one_wrote(user, faulty, proof_of, setup):
    write(user.project / "sub/kept", "kept\n")
    fresh = "grep -qx kept sub/kept && test ! -e left && test -f notes.txt && test ! -e .git/left"
    mess = "echo lost > sub/kept; mkdir left .git/left; rm notes.txt; chmod 500 sub"
    command = f"{fresh} || exit 0; {mess}; grep -qx right value"
    steps = proving(command, fix="echo right > value")
    proof = await proof_of(*steps, reports(finding(proof="proof-1")), setup=setup)
    assert proof["status"] == "proven"


@needs_namespaces
async def test_the_old_side_has_none_of_the_new_files(user, edit, review):
    write(user.project / "package/inner/new.py", "")
    assert outcome(await review(testCommand="test ! -e package")) == ("broken", [])


@needs_namespaces
async def test_a_test_can_rename_a_folder_of_the_project(user, edit, review):
    write(user.project / "folder/file", "")
    command = "python3 -c \"import os; os.rename('folder', 'other')\""
    assert outcome(await review(testCommand=command)) == ("passes", [])


async def test_a_defect_in_a_new_parameter_is_not_older(user, git, proof_of):
    write(user.project / "lib.py", "def f(): return 1\n")
    git("add", ".")
    git("commit", "-qm", "f")
    write(user.project / "lib.py", "def f(n=1): return 1\n")
    steps = proving(
        "python3 -c 'import lib; assert lib.f(2) == 2'", fix="sed -i 's/n 1/n n/' lib.py"
    )
    proof = await proof_of(*steps, reports(finding(proof="proof-1")))
    assert (proof["status"], proof["beforeChange"]) == ("proven", "notRun")


@pytest.mark.parametrize(("command", "status"), [(None, 0), ("true", 0), ("test ! -e uv.lock", 1)])
def test_a_lock_file_alone_spends_no_turn(cli, user, model, git, command, status):
    write(user.project / "uv.lock", "x\n")
    done = cli("review", *(["--test-command", command] if command else []))
    assert (done.returncode, model.requests) == (status, [])
    assert "uv.lock" in done.stderr


async def test_only_its_own_file_or_a_named_fix_resolves_a_finding(host, user, model, changed):
    model.script(reports(finding()), reports(), reports(fixed=[{"id": "F1", "where": "README:1"}]))
    turn = await host.result(await host.review())
    assert (turn["review"]["cwd"], "uncommitted" in turn["review"]["target"]) == (
        str(user.project),
        True,
    )
    write(user.project / "README", "a\n")
    assert ids_in(await host.result(await host.review(**latest(turn)))) == ["F1"]
    assert ids_in(await host.result(await host.review(**latest(turn)))) == []


@pytest.fixture
def topic(faulty):
    """The faulty change is on origin/topic alone."""
    faulty("switch", "-qc", "topic")
    faulty("add", ".")
    faulty("commit", "-qm", "value")
    faulty("update-ref", "refs/remotes/origin/topic", "HEAD")
    faulty("switch", "-q", "main")
    faulty("branch", "-qD", "topic")


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["origin/topic"], "--range HEAD..origin/topic"),
        (["topic"], "--range HEAD..origin/topic"),
        (["main..origin/topic"], "--range main..origin/topic"),
        (["main"], "--base main"),
        (["HEAD"], "--commit HEAD"),
        (["--base", "topic"], "origin/topic"),
    ],
)
def test_a_revision_in_the_wrong_place_shows_the_right_command(cli, model, topic, words, shown):
    done = cli("review", *words)
    assert (done.returncode, model.requests) == (2, [])
    assert shown in done.stderr


def test_a_recheck_needs_the_reviewed_branch(cli, model, git, topic):
    steps = proving("! grep -q wrong value", fix="echo right > value")
    model.script(*steps, reports(finding(proof="proof-1", path="value", line=1)))
    assert cli("review", "--range=main..origin/topic", "--prove").returncode == 1
    done = cli("review", "--recheck=last")
    assert (done.returncode, "origin/topic" in done.stdout) == (2, True)
    git("switch", "-qc", "topic", "origin/topic")
    assert "F1 stillFails" in cli("review", "--recheck=last").stdout


async def test_odd_files_keep_their_findings(host, user, model, git):
    write(user.project / "b/notes.txt", "a\nb\n")
    git("add", ".")
    git("commit", "-qm", "b")
    for name, text in {
        "notes.txt": "c\nd\n",
        "find-min.js": "a\n",
        "e.ipynb": '{"cells":[]}',
    }.items():
        write(user.project / name, text)
    model.script(reports(finding(path="b/notes.txt"), finding("Empty", 1, path="e.ipynb")))
    review = (await host.result(await host.review()))["review"]
    assert [each["path"] for each in review["findings"]] == ["b/notes.txt", "e.ipynb"]
    assert "find-min.js" not in [each["path"] for each in review["coverage"]["unseen"]]
