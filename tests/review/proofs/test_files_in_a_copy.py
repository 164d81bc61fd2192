"""Proofs in a real copy, among ignored files, odd names, submodules and the user's settings."""

import os
import shutil
import subprocess
import sys

import pytest

from machines import needs_namespaces
from reviews import CHECK, FIX, diff, finding, proved, proves, proving, reports
from scripted_model import say
from traps import in_copy, write

pytestmark = pytest.mark.slow

NAMED = reports(finding(proof="proof-1"))


async def test_a_fix_cannot_rewrite_its_check_under_a_name_that_git_quotes(user, faulty, proof_of):
    write(user.project / "prüfung.sh", "exit 1\n")
    proof = await proof_of(*proving("sh prüfung.sh", fix="echo true > prüfung.sh"), NAMED)
    assert proof["status"] == "inconclusive"
    assert "prüfung.sh, which the command runs" in proof["reason"]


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


async def test_a_failure_names_the_variable_and_the_file_that_are_withheld(user, faulty, replay_of):
    user.env |= {"DATABASE_URL": "secret-1", "UNRELATED_TOKEN": "secret-2"}
    write(user.project / ".env", "KEY=secret-3")
    write(user.project / "test.sh", 'test -n "$DATABASE_URL" && . ./.env\n')
    reason = (await replay_of("sh test.sh", fix=FIX))["reason"]
    assert ".env, which the policy hides. Allow it with --allow-read" in reason
    assert "variables DATABASE_URL. --pass-env" in reason


async def test_diffs_are_taken_whatever_the_users_git_config(faulty, proof_of):
    for setting in ("diff.noprefix=true", "color.ui=always", "color.diff=always"):
        faulty("config", "--global", *setting.split("="))

    proof = await proof_of(*proves(proved("real", CHECK, fix=FIX)))
    assert proof["fix"].startswith("diff --git a/value b/value")
    assert proof["status"] == "proven", proof["reason"]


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
PROJECT = 'project = { name = "app", version = "1", scripts = { app = "app:mian" } }'
BUILD_SYSTEM = 'build-system = { requires = [], build-backend = "backend", backend-path = ["."] }'
MANIFEST = f"{PROJECT}\n{BUILD_SYSTEM}\n"


@pytest.mark.whole_machine
@needs_namespaces
@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
async def test_uv_installs_the_project_anew_where_its_manifest_is_edited(user, git, replay_of):
    files = {"backend.py": BACKEND, "pyproject.toml": MANIFEST, "app.py": "def main(): pass\n"}
    for name, text in files.items():
        write(user.project / name, text)
    uv = subprocess.check_output(["uv", "run", "--no-project", "sh", "-c", "echo $UV"], text=True)
    for program in (uv.strip(), sys.executable):  # Only what is on PATH is in the scope.
        user.env["PATH"] += f":{os.path.dirname(program)}"
    command = [uv.strip(), "run", "--offline", "--python", sys.executable, "app"]
    control = subprocess.run(command, cwd=user.project, env=user.env, capture_output=True)
    assert b"mian" in control.stderr
    fix = diff("pyproject.toml", PROJECT, PROJECT.replace("mian", "main"), followed_by=BUILD_SYSTEM)
    proof = await replay_of(" ".join(command), fix=fix)
    assert proof["status"] == "proven", proof["reason"]


@needs_namespaces
async def test_a_replay_has_the_ignored_files_of_a_submodule(user, faulty, replay_of):
    write((library := user.root / "library") / ".gitignore", "*.cfg")
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        faulty("-C", library, *words)
    faulty("-c", "protocol.file.allow=always", "submodule", "add", "-q", library)
    write(user.project / "library/built.cfg", "is-built\n")
    proof = await replay_of(f"cat library/built.cfg; {CHECK}", fix=FIX)
    assert proof["output"].startswith("is-built\n")
