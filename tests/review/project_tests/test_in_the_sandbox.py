"""`runTests`: the server runs the project's own tests while Codex reviews."""

import json

import pytest

from host import eventually
from machines import WITHOUT_OVERLAYS
from reviews import CHECK, reports
from traps import write

POLICY = ".codex-discussion.toml"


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


@pytest.mark.parametrize("setup", ["", WITHOUT_OVERLAYS], ids=["own path", "copy"])
def test_a_break_that_codex_missed_is_a_proven_p1(cli, value, setup):
    write(value, "wrong\n")
    done = cli("review", "--run-tests", "--fail-on=proven", setup=setup)
    assert done.returncode == 1
    assert "F1 [P1] The project's tests fail with this change" in done.stdout
    assert "The tests fail with this change (" in done.stdout


def test_a_command_that_fails_on_both_sides_with_no_name_is_no_pass(cli, value):
    done = cli("review", "--test-command", "python3 -m missing_runner")
    assert done.returncode == 2
    assert "The tests fail, also without this change (" in done.stdout
    assert "No module named missing_runner" in done.stdout


async def test_the_projects_command_runs_in_its_own_folder(user, value, real_rounds):
    write(user.project / "sub/new", "a\n")
    assert status_in(await real_rounds(runTests=True, cwd=str(user.project / "sub"))) == "passes"


async def test_the_staged_state_is_what_is_tested(real_rounds, git, value):
    write(value, "wrong\n")
    git("add", ".")
    write(value, "right\n")
    assert (await real_rounds(staged=True, runTests=True, fail_on="P1"))["exit"] == 1


async def test_the_tests_are_under_the_policy(user, value, host):
    write(user.project / ".env", "secret-1")
    result = await host.result(await host.review(testCommand="cat .env; echo changed > value"))
    assert status_in(result) == "passes"
    assert "secret-" not in json.dumps(result)
    assert value.read_text() == "right\n"


SHORT = "from codex_discussion_mcp.util import timing\ntiming.TESTS = 1"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "setup", "cause"),
    [
        (["--test-command=sleep 600"], SHORT, "timed out"),
        (["--run-tests", "--no-scratch"], "", "switched off"),
        (["--test-command=pytets"], "", "not found"),
    ],
    ids=["timeout", "no sandbox", "mistyped"],
)
def test_tests_that_give_no_result_are_no_pass(cli, value, words, setup, cause):
    done = cli("review", "--format=json", *words, setup=setup)
    (result,) = json.loads(done.stdout)["results"]
    assert done.returncode == 2
    assert result["review"]["verdict"] == "notReviewed"
    assert status_in(result) == "notRun"
    assert cause in result["review"]["tests"]["reason"]
    assert cause in result["warnings"][0]


async def test_they_run_beside_codexs_turn_and_a_cancel_ends_them(host, model, value, gate):
    def sleepers():
        return host.running("sleep")

    model.script(gate.say("half"))
    turn = await host.review(testCommand="sleep 600")
    await eventually(sleepers)
    await host.cancel(turn)
    result = await host.result(turn)
    assert result["status"] == "interrupted"
    assert status_in(result) == "notRun"
    await eventually(lambda: not sleepers())


@pytest.mark.slow
def test_a_deadline_ends_them_after_codex_has_answered(cli, value):
    assert cli("review", "--test-command=sleep 600", "--timeout=4").returncode == 2


@pytest.mark.slow
async def test_a_long_output_leaves_room_in_a_small_page(launch, value):
    host = await launch("--page-bytes=2000")
    result = await host.result(await host.review(testCommand="seq 2000; false"))
    assert len(json.dumps(result, separators=",:")) <= 2000
    assert result["review"]["tests"]["output"].endswith("2000\n")
