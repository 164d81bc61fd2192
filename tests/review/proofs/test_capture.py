"""Proofs that the server captures, their statuses, and the way from a proof to a commit."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from host import latest, refused
from machines import needs_namespaces
from reviews import CHECK, FIX, diff, finding, proof_in, proved, proves, proving, reports, statuses
from scripted_model import call, say
from traps import in_copy, write

PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
MEND = "echo right > value"
NAMED = reports(finding("real", proof="proof-1"))


async def test_the_server_takes_the_diffs_and_resets_the_copy(launch, host, user, model, faulty):
    faulty("config", "--global", "diff.noprefix", "true")
    write(user.project / "notes.txt", "unstaged\n")
    model.script(
        in_copy("git diff; git status --short; echo looked"),
        call("proof_fix", {}),
        call("proof_test", {"command": "true"}),
        *proving("sh test.sh", f"echo '{CHECK}' > test.sh; printf 'a\\0b' > fixture", MEND),
        in_copy("git status --short; cat value"),
        NAMED,
    )
    result = await host.result(await host.review(prove=True))
    told = [request.tool_output for request in model.requests[1:]]
    assert model.requests[1].command_output == "looked"
    assert model.requests[-1].command_output == "wrong"
    for sign, text in zip(
        ["proof_test first", "It passes", "", "Exit status 1", "", "proof-1"],
        told[1:],
        strict=False,
    ):
        assert sign in text
    proof = proof_in(result)
    assert proof["status"] == "proven"
    assert proof["output"] == "wrong\n"
    assert "GIT binary patch" in proof["test"]
    assert proof["fix"].endswith("-wrong\n+right\n")
    assert "Proof: proven" in result["answer"]
    assert proof["beforeChange"] == "notRun"
    assert "+right" not in result["answer"]
    assert (await (await launch()).result(result))["review"] == result["review"]


@pytest.mark.slow
async def test_a_thread_without_the_tools_gets_a_helper_for_its_proofs(host, model, faulty):
    turn = await host.ask()
    model.script(reports(finding("real")), *proves(proved("real", CHECK, fix=FIX)))
    result = await host.result(await host.review(**latest(turn), prove=True))
    assert (proof_in(result)["status"], result["review"]["threads"]) == ("proven", 2)


@pytest.mark.slow
def test_from_a_proof_to_a_commit(cli, user, model, git):
    write(user.project / "pages.py", "def pages(n):\n    return n // 10\n")
    write(tests := user.project / "test_pages.py", "from pages import pages\n")
    test = r"printf '\ndef test_rest():\n    assert pages(11) == 2\n' >> test_pages.py"
    fix = r"printf 'def pages(n):\n    return -(-n // 10)\n' > pages.py"
    model.script(*proving(PYTEST, test, fix), NAMED, reports(), reports())
    shown = cli("review", "--prove")
    discussion = shown.stderr.split()[-1]
    assert "+def test_rest" in shown.stdout
    assert "+    return -(-n" in shown.stdout

    def apply(*words):
        patch = cli("patch", discussion, *words).stdout
        subprocess.run(["git", "apply"], input=patch, cwd=user.project, text=True, check=True)

    apply("f1", "--test")
    write(tests, tests.read_text().replace("rest():", 'rest():\n    """The last page counts."""'))
    assert cli("review", "--recheck", discussion).stdout.startswith("F1 stillFails")
    assert cli("review", "--discussion", discussion, "--fail-on=proven").returncode == 1
    apply("--fix")
    assert cli("review", "--recheck", discussion).stdout == "F1 passes\n"
    assert cli("review", "--discussion", discussion).returncode == 0
    assert "no proof for F2" in cli("patch", discussion, "F2").stderr


def test_patch_prints_a_scratch_turns_edits_after_a_reply(cli, model, git):
    model.script(in_copy("echo new > notes.txt"), say("Done."))
    (result,) = json.loads(cli("ask", "try", "--scratch", "--json").stdout)["results"]
    cli("ask", "thanks", "--discussion", result["discussionId"])
    for words in ([], ["--turn", result["turnId"]]):
        assert cli("patch", result["discussionId"], *words).stdout == result["patch"]


async def test_only_a_proof_that_was_proven_is_rechecked(host, model, faulty):
    model.script(
        *proves(proved("never failed", "grep right value | tail"), proved("no fix", "false"))
    )
    turn = await host.result(await host.review(prove=True))
    recheck = await host.call("discussion_recheck", **latest(turn))
    assert [each["status"] for each in recheck["findings"]] == ["inconclusive"] * 2


@pytest.mark.slow
@needs_namespaces
@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
async def test_a_stale_ignored_build_is_built_again(user, faulty, replay_of):
    write(user.project / ".gitignore", "built")
    write(
        user.project / "Makefile",
        "check: built\n\tgrep right built\nbuilt: value\n\tcp value built\n",
    )
    write(user.project / "built", "right\n")
    os.utime(user.project / "built", (1000, 1000))
    assert (await replay_of("make check", fix=FIX))["status"] == "proven"


@pytest.mark.slow
async def test_no_variable_of_ours_hides_an_import_bug(user, git, replay_of, is_copy):
    write(user.project / "lib.py", "")
    write(user.project / "scripts/run.py", "import lib\n")
    fix = diff("scripts/run.py", "import lib", "import sys; sys.path.append('.'); import lib")
    test = diff("test.sh", None, f"{sys.executable} scripts/run.py")
    proof = await replay_of("sh test.sh", test, fix)
    assert proof["status"] == "proven"


@pytest.mark.slow
async def test_an_outside_virtualenv_loads_the_reviewed_commit(user, git, replay_of, is_copy):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", user.home / "env"], check=True)
    write(
        next(user.home.glob("env/lib/*/site-packages")) / "a.pth", f"{user.project}/backend/src\n"
    )
    user.env["PATH"] = f"{user.home}/env/bin:{user.env['PATH']}"
    write(module := user.project / "backend/src/lib.py", "VALUE = 1\n")
    git("add", ".")
    git("commit", "-qm", "faulty")
    write(module, "VALUE = 2\n")
    fix = diff("backend/src/lib.py", "VALUE = 1", "VALUE = 2")
    command = "python -c 'import lib; assert lib.VALUE == 2'"
    assert (await replay_of(command, fix=fix, commit="HEAD"))["status"] == "proven"


@pytest.mark.slow
async def test_the_tools_say_what_to_mend_and_codex_can_try_again(host, model, faulty):
    model.script(
        call("proof_test", {"command": ["sh", "test.sh"]}),
        in_copy("seq 300000 > fixture"),
        call("proof_test", {"command": CHECK}),
        *proving(CHECK, "rm fixture", "echo still wrong > value"),
        in_copy(MEND),
        call("proof_fix", {}),
        reports(finding("real", proof="proof-2")),
    )
    result = await host.result(await host.review(prove=True))
    told = [request.tool_output.replace("\\n", "\n") for request in model.requests[1:]]
    assert "as one string" in told[0]
    assert "over 1 MB. Remove what the test does not need: fixture" in told[2]
    assert "fails with the fix too." in told[6]
    assert "a snapshot or the command, undo the fix" in told[6]
    assert "With the fix. Exit status 1. Output:\nstill wrong" in told[6]
    assert "Without the fix. Exit status 1. Output:\nwrong" in told[8]
    assert "With the fix. Exit status 0. Output:\nright" in told[8]
    assert "Before this change. Exit status 2. Output:\ncat: value" in told[8]
    assert statuses(result) == {"real": "proven"}


async def test_a_running_review_is_not_rechecked(host, model, faulty, gate):
    model.script(gate.say("half"))
    running = await host.review(prove=True)
    await refused(host.call("discussion_recheck", **latest(running)), "DISCUSSION_BUSY")


@pytest.mark.slow
def test_patch_never_guesses_and_never_prints_nothing(cli, model, faulty):
    model.script(*proves(proved("one", CHECK, fix=FIX), proved("two", "false")))
    cli("review", "--prove")
    for words, cause in [([], "have a proof: F1, F2"), (["F1", "--test"], "has no test")]:
        done = cli("patch", "last", *words)
        assert done.returncode == 1
        assert done.stdout == ""
        assert cause in done.stderr
    done = cli("review", "--recheck=last", "--format=sarif")
    assert done.returncode == 2
    assert "text or JSON" in done.stderr
