"""A proof's status comes from its runs. A guess from a name or from output only adds a caveat."""

import os
import shutil
import subprocess
import sys

import pytest

from host import latest
from machines import needs_namespaces
from reviews import CHECK, FIX, diff, finding, proof_in, proved, proves, proving, reports, statuses
from scripted_model import call, say
from traps import in_copy, write

MEND = "echo right > value"
NAMED = reports(finding(proof="proof-1"))


async def test_a_flaky_command_stays_inconclusive_in_a_further_round(launch, user, model, faulty):
    def flipping(side, step):
        def flip(request):
            write(user.home / "coin", side)
            return step(request)

        return flip

    host = await launch("--read-scope=disk")
    command = f"grep -q heads ~/coin || {{ {CHECK}; }}"
    test = call("proof_test", {"command": command})
    model.script(flipping("heads", test), flipping("tails", test), reports())
    turn = await host.result(await host.review(prove=True))
    assert "flaky" in model.requests[-1].tool_output
    model.script(*proving(command, fix=MEND), NAMED)
    proof = proof_in(await host.result(await host.review(**latest(turn))))
    assert proof["status"] == "inconclusive"
    assert "flaky" in proof["reason"]


async def test_a_proof_is_taken_back_when_its_command_turns_out_flaky(user, faulty, proof_of):
    write(user.home / ".config/codex-discussion/policy.toml", 'read_scope = "disk"')

    def lucky(request):
        write(user.home / "luck", "")
        return call("proof_test", {"command": command})(request)

    command = f"test -e ~/luck || {{ {CHECK}; }}"
    proof = await proof_of(*proving(command, fix=MEND), lucky, NAMED)
    assert proof["status"] == "inconclusive"


async def test_a_fix_cannot_rewrite_its_check_under_a_name_that_git_quotes(user, faulty, proof_of):
    write(user.project / "prüfung.sh", "exit 1\n")
    proof = await proof_of(*proving("sh prüfung.sh", fix="echo true > prüfung.sh"), NAMED)
    assert proof["status"] == "inconclusive"
    assert "prüfung.sh, which the command runs" in proof["reason"]


async def test_a_missing_name_is_proven_with_a_caveat_that_the_answer_has(host, user, model, git):
    write(user.project / "lib.py", "def parse(): pass\n")
    command = f"{sys.executable} -c 'from lib import prase'"
    model.script(*proving(command, fix="echo 'prase = parse' >> lib.py"), NAMED)
    result = await host.result(await host.review(prove=True))
    assert proof_in(result)["status"] == "proven"
    assert "Caveat: The test failed on a missing name" in result["answer"]
    assert "Caveat: The test failed on a missing name" in model.requests[-1].tool_output


async def test_before_change_is_not_run_where_the_function_is_new(user, git, proof_of):
    write(user.project / "lib.py", "\n")
    git("add", ".")
    git("commit", "-qm", "empty")
    write(user.project / "lib.py", "TWO = 1\n")
    command = f"{sys.executable} -c 'from lib import TWO; assert TWO == 2'"
    proof = await proof_of(
        *proves(proved("real", command, fix=diff("lib.py", "TWO = 1", "TWO = 2")))
    )
    assert proof["status"] == "proven"
    assert proof["beforeChange"] == "notRun"


@pytest.mark.parametrize(
    "failure", ["echo Network is unreachable; false", "echo Read-only file system; false", "absent"]
)
async def test_no_output_refuses_a_failure_that_the_fix_ends(host, model, faulty, failure):
    model.script(*proves(proved("real", f"{CHECK} || {{ {failure}; }}", fix=FIX)))
    result = await host.result(await host.review(prove=True))
    assert proof_in(result)["status"] == "proven"
    (again,) = (await host.call("discussion_recheck", **latest(result)))["findings"]
    assert again["status"] == "stillFails"


async def test_a_hang_that_the_fix_ends_is_a_failure(model, faulty, proof_of):
    setup = "from codex_discussion_mcp.util import timing\ntiming.REPLAY = timing.REPEATED_RUNS = 3"
    proof = await proof_of(*proving(f"{CHECK} || sleep 600", fix=MEND), NAMED, setup=setup)
    assert "If that hang is the defect" in model.requests[2].tool_output
    assert proof["status"] == "proven"
    assert "timed out" in proof["caveats"][0]


async def test_a_fix_that_only_makes_tests_skip_has_a_caveat(faulty, proof_of):
    command = "grep -qx right value && echo '1 passed, 1 skipped in 1s' || ! echo '1 failed in 1s'"
    proof = await proof_of(*proves(proved("real", command, fix=FIX)))
    assert proof["caveats"] == ["More tests are skipped with the fix than without it."]


async def test_a_fix_under_which_no_test_runs_proves_nothing(faulty, proof_of):
    command = "grep -qx right value && echo 'no tests ran' || ! echo '1 failed in 1s'"
    proof = await proof_of(*proves(proved("real", command, fix=FIX)))
    assert proof["reason"].startswith("With the fix: No test seems to have run")


async def test_a_pass_on_a_stale_ignored_library_has_a_caveat(user, faulty, proof_of):
    write(user.project / ".gitignore", "*.so")
    write(user.project / "fast.so", "right\n")
    os.utime(user.project / "fast.so", (1000, 1000))
    proof = await proof_of(*proves(proved("real", "grep right fast.so", fix=FIX)))
    assert proof["status"] == "notReproduced"
    assert "older than the sources: fast.so" in proof["caveats"][0]


async def test_the_model_is_told_of_a_fixture_that_git_ignores(user, model, faulty, proof_of):
    write(user.project / ".gitignore", "*.log\n__pycache__\nlocal/")
    write(user.project / "old.log", "")
    write(user.project / "local/data", "")
    test = "echo x > input.log; mkdir __pycache__; touch __pycache__/a.pyc"
    await proof_of(*proving("cat input.log", test)[:2], reports(finding()))
    assert "Not taken, since git ignores them: input.log. Rename" in model.requests[-1].tool_output


async def test_a_scratch_turn_names_the_ignored_file_that_its_patch_lacks(host, user, model, git):
    write(user.project / ".gitignore", "*.log")
    model.script(in_copy("echo x > input.log"), say("Done."))
    (warning,) = (await host.ask(scratch=True))["warnings"]
    assert warning.endswith("git ignores: input.log")


async def test_a_failure_names_the_variable_and_the_file_that_are_withheld(user, faulty, proof_of):
    user.env |= {"DATABASE_URL": "secret-1", "UNRELATED_TOKEN": "secret-2"}
    write(user.project / ".env", "KEY=secret-3")
    write(user.project / "test.sh", 'test -n "$DATABASE_URL" && . ./.env\n')
    reason = (await proof_of(*proves(proved("real", "sh test.sh", fix=FIX))))["reason"]
    assert ".env, which the policy hides. Allow it with --allow-read" in reason
    assert "variables DATABASE_URL. --pass-env" in reason


async def test_diffs_are_taken_whatever_the_users_git_config(faulty, proof_of):
    for setting in ("diff.noprefix=true", "color.ui=always", "color.diff=always"):
        faulty("config", "--global", *setting.split("="))

    proof = await proof_of(*proves(proved("real", CHECK, fix=FIX)))
    assert proof["fix"].startswith("diff --git a/value b/value")
    assert proof["status"] == "proven"


async def test_a_discussion_that_has_no_tools_gets_a_helper_for_its_proofs(host, model, faulty):
    turn, real = await host.ask(), proved("real", CHECK, fix=FIX)
    model.script(reports(finding("real")), *proves(real | {"id": "F1"}))
    result = await host.result(await host.review(**latest(turn), prove=True))
    assert statuses(result) == {"real": "proven"}
    assert result["review"]["threads"] == 2
    assert "proof_test" not in model.requests[1].question

    model.script(reports(finding("other", 1)), say("No."))
    result = await host.result(await host.review(**latest(turn)))
    assert [bool(each["proof"]) for each in result["review"]["findings"]] == [True, False]
    assert "No proofs were made" in str(result["warnings"])


async def test_only_a_proof_turn_has_proof_in_its_answers_form(host, model, faulty):
    model.default = reports()
    for prove in (False, True):
        await host.result(await host.review(prove=prove))
        assert ('"endLine": 4, "proof": null}' in model.requests[-1].question) == prove


BACKEND = """
import pathlib, tomllib, zipfile

def build_editable(folder, *_, **__):
    scripts = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]["scripts"]
    with zipfile.ZipFile(f"{folder}/app-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("app.pth", str(pathlib.Path.cwd()))
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\\nName: app\\nVersion: 1",
            "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any",
            "entry_points.txt": f"[console_scripts]\\napp = {scripts['app']}",
            "RECORD": "",
        }.items():
            wheel.writestr(f"app-1.dist-info/{name}", text)
    return "app-1-py3-none-any.whl"
"""
MANIFEST = """
build-system = { requires = [], build-backend = "backend", backend-path = ["."] }
project = { name = "app", version = "1", scripts = { app = "app:mian" } }
"""


@needs_namespaces
@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
async def test_uv_installs_the_project_anew_where_its_manifest_is_edited(user, git, proof_of):
    files = {"backend.py": BACKEND, "pyproject.toml": MANIFEST, "app.py": "def main(): pass\n"}
    for name, text in files.items():
        write(user.project / name, text)
    uv = subprocess.check_output(["uv", "run", "--no-project", "sh", "-c", "echo $UV"], text=True)
    command = [uv.strip(), "run", "--offline", "--python", sys.executable, "app"]
    control = subprocess.run(command, cwd=user.project, env=user.env, capture_output=True)
    assert b"mian" in control.stderr
    fix = "sed -i s/mian/main/ pyproject.toml"
    proof = await proof_of(*proving(" ".join(command), fix=fix), NAMED)
    assert proof["status"] == "proven"


async def test_a_proof_whose_tests_no_longer_run_does_not_pass(host, user, model, faulty):
    command = f"! test -e gone || {{ echo 'no tests ran'; exit; }}; {CHECK}"
    model.script(*proves(proved("real", command, fix=FIX)))
    turn = await host.result(await host.review(prove=True))
    write(user.project / "gone", "")
    (again,) = (await host.call("discussion_recheck", **latest(turn)))["findings"]
    assert again["status"] == "inconclusive"
    assert "No test seems to have run" in again["reason"]


async def test_a_test_that_the_user_took_over_and_edited_is_not_added_again(
    host, user, model, faulty
):
    write(user.project / "check.sh", "set -e\n")
    added = f"echo one\necho two\n{CHECK}\n"
    model.script(*proving("sh check.sh", test=f"printf '{added}' >> check.sh", fix=MEND), NAMED)
    turn = await host.result(await host.review(prove=True))
    write(user.project / "check.sh", "set -eu\n" + added.replace("one", "mine"))
    (again,) = (await host.call("discussion_recheck", **latest(turn)))["findings"]
    assert again["status"] == "stillFails"
    assert again["output"].startswith("mine\ntwo\n")


@needs_namespaces
async def test_a_replay_has_the_ignored_files_of_a_submodule(user, faulty, proof_of):
    write((library := user.root / "library") / ".gitignore", "*.cfg")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        faulty("-C", library, *words)
    faulty("-c", "protocol.file.allow=always", "submodule", "add", "-q", library)
    write(user.project / "library/built.cfg", "is-built\n")
    proof = await proof_of(*proves(proved("real", f"cat library/built.cfg; {CHECK}", fix=FIX)))
    assert proof["output"].startswith("is-built\n")
