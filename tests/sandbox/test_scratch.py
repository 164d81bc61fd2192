"""A writable copy for one turn, and proofs that the server replays."""

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import threading
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from direct import direct
from host import alive, eventually, refused
from machines import WITHOUT_SANDBOX, needs_namespaces, with_small_disk
from reviews import CHECK, FIX, diff, finding, proved, proves, reports, statuses
from rig import REAL_HOME
from scripted_model import run, say
from scripted_rounds import proves_by_diff
from traps import allow, contents, in_copy, output_of, write


def copies(user):
    return list(user.home.glob(".cache/codex-discussion/copies/*/git"))


async def test_a_scratch_turn_writes_only_in_its_copy_and_gives_a_patch(
    launch, user, model, faulty
):
    write(user.project / ".env", "secret-1")
    write(user.codex_home / "rules/default.rules", allow("touch"))
    before = contents(user.project), (user.codex_home / "config.toml").read_bytes()
    project = shlex.quote(str(user.project))
    model.script(
        in_copy(
            f"ln {project}/value hard && echo x >> hard; ln -s {project} soft; touch soft/new; "
            f"unlink soft; cat .env {project}/.env; echo right > value; seq 2000 > long; "
            f"git add . && git commit -qm mine; "
            f"git config core.fsmonitor 'touch {user.root}/mark'; "
            'git log --format=%s; touch "$TMPDIR/a"'
        ),
        run(f"touch {project}/by-rule"),
        run("exit 3"),
        say("Done."),
    )
    host = await launch("--page-bytes", 4000)
    result = await host.result(await host.start(scratch=True))
    sent = json.dumps(model.requests[-1].body)
    assert "throw-away copy" in sent
    assert "secret-" not in sent
    assert "mine\nfirst" in model.requests[1].command_output
    assert result["evidence"]["commands"][-1]["exitCode"] == 3
    assert (contents(user.project), (user.codex_home / "config.toml").read_bytes()) == before
    assert copies(user) == []
    assert not (user.root / "mark").exists()
    patch = result["patch"] + await host.whole_answer(result, cursor=result["patchCursor"])
    assert (await (await launch()).result(result))["patch"] == patch
    subprocess.run(["git", "apply"], input=patch, cwd=user.project, text=True, check=True)
    assert (user.project / "value").read_text() == "right\n"

    step = run('echo "[$CODEX_DISCUSSION_COPY]"; touch ~/.cache/codex-discussion/copies/x; true')
    assert "[]" in await output_of(host, model, step, after=result)
    assert copies(user) == []
    assert "patch" not in await host.result(result)


async def test_control_codex_trusts_a_folder_that_it_may_write_as_its_cwd(user, git):
    async with direct(user) as codex:
        await codex.request("thread/start", cwd=str(user.project), sandbox="workspace-write")
    assert "trust_level" in (user.codex_home / "config.toml").read_text()


@pytest.mark.slow
async def test_only_what_the_server_saw_counts(real_rounds, user, model, faulty):
    test = diff("test_value", None, CHECK)
    reach_out = (
        f"exec 9<>/dev/tcp/127.0.0.1/{model.server_port} || touch {user.project}/new || echo $KEY"
    )
    expected = {
        "proven": [proved("real", "sh test_value", test, FIX)],
        "notReproduced": [proved("passes", "true", fix=FIX)],
        "inconclusive": [
            proved("no help", CHECK, fix=diff("value", "wrong", "other")),
            proved("edits the test", "sh test_value", test, diff("test_value", CHECK, "true")),
            proved("second time lucky", "test -e seen || ! touch seen", fix=FIX),
            proved("no command", " ", fix=FIX),
            proved("not found", "./absent", fix=FIX),
            proved("reaches out", f"{reach_out}; false"),
        ],
    }
    model.script(*proves_by_diff(*itertools.chain(*expected.values()), finding("plain")))
    user.env["KEY"] = "secret-1"
    result = await real_rounds(prove=True)
    *findings, plain = result["review"]["findings"]
    proofs = {each["title"]: each["proof"] for each in findings}
    assert {title: proof["status"] for title, proof in proofs.items()} == {
        each["title"]: status for status, group in expected.items() for each in group
    }
    assert proofs["real"]["output"] == "wrong\n"
    assert plain["proof"] is None
    assert "edits what the test step wrote" in proofs["edits the test"]["reason"]
    assert proofs["reaches out"]["output"] != ""
    assert not (user.project / "new").exists()
    assert "secret-" not in json.dumps(result)
    assert copies(user) == []


@pytest.mark.slow
async def test_a_proven_finding_stands_until_its_command_passes(cli, user, model, faulty):
    def review(*words):
        done = cli("review", "--format=json", *words)
        return done.returncode, json.loads(done.stdout)

    proof = proved("real", "sh test_value", diff("test_value", None, CHECK), FIX)
    model.script(*proves(proof, finding("plain", priority=0)), reports())
    model.default = reports(fixed=[{"id": "F2", "where": "value:1"}])
    code, shown = review("--prove", "--fail-on=proven")
    discussion = shown["results"][0]["discussionId"]
    assert code == 1
    assert cli("review", "--fail-on=proven").returncode == 2
    code, shown = review("--recheck", discussion)
    assert code == 1
    assert shown["findings"] == [{"id": "F1", "status": "stillFails", "output": "wrong\n"}]

    code, shown = review("--discussion", discussion)  # Codex now says that all is well.
    findings = shown["results"][0]["review"]["findings"]
    assert code == 1
    assert [f["proof"] and f["proof"]["status"] for f in findings] == [None, "proven"]
    write(user.project / "value", "right\n")
    write(user.project / "test_value", "another test\n")
    assert review("--recheck", discussion)[0] == 2
    write(user.project / "test_value", f"{CHECK}\n")
    asked = len(model.requests)
    assert review("--recheck", discussion)[0] == 0
    assert len(model.requests) == asked
    code, shown = review("--discussion", discussion)
    assert code == 0
    assert shown["results"][0]["review"]["resolved"] == ["F1", "F2"]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancel", "timeout", "shutdown", "kill"])
async def test_a_replay_can_be_stopped_and_is_then_never_guessed(launch, user, model, faulty, how):
    model.script(*proves(proved("slow", "sleep 600", fix=FIX)))
    host = await launch(setup="timing.REPLAY = 2" * (how == "timeout"))
    turn = await host.review(prove=True)
    if how != "timeout":
        running = await eventually(lambda: host.running("sleep"))
        if how == "cancel":
            await host.cancel(turn)
        else:
            host.process.kill() if how == "kill" else host.process.terminate()
            await host.process.wait()
        await eventually(lambda: not alive(running))
        assert bool(copies(user)) == (how == "kill")
        host = await launch()
    result = await host.result(turn)
    if how == "timeout":
        assert statuses(result) == {"slow": "inconclusive"}
    else:
        assert (result["review"]["verdict"], result["review"]["findings"]) == ("notReviewed", [])
    assert how != "timeout" or "timed out" in host.last_text
    if how == "cancel":
        assert result["status"] == "interrupted"
        assert result["review"]["verdict"] == "notReviewed"
    await eventually(lambda: not copies(user))


@needs_namespaces
async def test_a_turn_stops_before_it_fills_the_disk(launch, user, model):
    (cache := user.home / ".cache").mkdir()
    model.script(in_copy("head -c 38000000 /dev/zero > big; sleep 600"))
    host = await launch(setup=with_small_disk(cache, "40m"))
    result = await host.result(await host.start(scratch=True))
    assert result["status"] == "failed"
    assert result["error"]["code"] == "DISK_FULL"


@needs_namespaces
async def test_scratch_is_refused_where_it_cannot_be_had(launch, model, faulty):
    host = await launch("--no-scratch")
    for attempt in (host.start(scratch=True), host.review(prove=True)):
        assert (
            "switched off by --no-scratch"
            in (await refused(attempt, "INVALID_ARGUMENT"))["message"]
        )
    await refused((await launch("--no-commands")).start(scratch=True), "SANDBOX_UNAVAILABLE")
    await refused((await launch(setup=WITHOUT_SANDBOX)).review(prove=True), "SANDBOX_UNAVAILABLE")
    assert model.requests == []


def python_project(project, user):
    """A src layout, installed as editable in an ignored virtualenv, with a console script."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    (packages,) = project.glob(".venv/lib/*/site-packages")
    write(packages / "_lib.pth", f"{project}/src\n")
    write(packages / "dependency/__init__.py", "")
    script = f"#!{project}/.venv/bin/python -E\nimport dependency, lib\nassert lib.VALUE == 2\n"
    write(project / ".venv/bin/check", script)
    (project / ".venv/bin/check").chmod(0o755)
    write(project / "src/lib/__init__.py", "VALUE = 1\n")
    return "check", diff("src/lib/__init__.py", "VALUE = 1", "VALUE = 2")


def node_project(project, user):
    write(project / "packages/lib/index.js", "module.exports = 1\n")
    write(project / "node_modules/dependency/index.js", "module.exports = 2")
    (project / "node_modules/@our").mkdir()
    (project / "node_modules/@our/lib").symlink_to("../../packages/lib")
    write(project / "check.js", "process.exit(+(require('@our/lib') !== require('dependency')))")
    write(project / "package.json", '{"scripts": {"test": "node check.js"}}')
    return "npm test", diff("packages/lib/index.js", "module.exports = 1", "module.exports = 2")


def rust_project(project, user):
    """Its dependency is in the registry's cache, still packed, and target/ holds a stale build."""

    def manifest(name):
        return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n'

    write(user.root / "two-1.0.0/Cargo.toml", manifest("two"))
    write(user.root / "two-1.0.0/src/lib.rs", "pub const TWO: i32 = 2;")
    (registry := user.root / "registry").mkdir()
    with tarfile.open(crate := registry / "two", "w:gz") as archive:
        archive.add(user.root / "two-1.0.0", "two-1.0.0")
    entry = {"name": "two", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    write(
        registry / "3/t/two", json.dumps(entry | {"cksum": sha256(crate.read_bytes()).hexdigest()})
    )
    write(project / "Cargo.toml", manifest("ours") + '[dependencies]\ntwo = "1"')
    write(project / "src/main.rs", "fn main() { assert_eq!(1, two::TWO) }\n")
    user.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(REAL_HOME / ".rustup"))
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=registry)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        write(registry / "config.json", json.dumps({"dl": f"{url}/{{crate}}"}))
        source = f'[source]\ncrates-io.replace-with = "local"\nlocal.registry = "sparse+{url}/"'
        write(user.home / ".cargo/config.toml", source)
        subprocess.run(["cargo", "build", "--quiet"], cwd=project, env=user.env, check=True)
        server.shutdown()
    shutil.rmtree(user.home / ".cargo/registry/src")
    old, new = (f"fn main() {{ assert_eq!({number}, two::TWO) }}" for number in (1, 2))
    return "cargo run", diff("src/main.rs", old, new)


@pytest.mark.slow
@pytest.mark.whole_machine
@pytest.mark.parametrize(
    ("program", "make", "is_copy"),
    [
        ("sh", python_project, "own path"),  # test_toolchains.py has Node and Cargo there.
        ("sh", python_project, "copy"),
        ("npm", node_project, "copy"),
        ("cargo", rust_project, "copy"),
    ],
    ids=["python at its own path", "python", "node", "rust"],
    indirect=["is_copy"],
)
async def test_real_projects_run_the_copys_code_offline(
    real_rounds, is_copy, user, model, git, program, make
):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    write(user.project / ".gitignore", ".venv\nnode_modules/\n/target")
    command, fix = make(user.project, user)
    model.script(*proves_by_diff(proved("real", command, fix=fix)))
    result = await real_rounds(prove=True)
    assert statuses(result) == {"real": "proven"}, result["answer"]


async def test_a_file_too_large_for_the_patch_is_named(launch, model, git):
    setup = "from codex_discussion_mcp.sandbox import workspace; workspace.MAX_PATCH_BYTES = 1000"
    model.script(in_copy("seq 1000 > large; echo new > small"), say("Done."))
    host = await launch(setup=setup)
    result = await host.result(await host.start(scratch=True))
    assert "+new" in result["patch"]
    assert "These files are too large for the patch: large" in result["warnings"]


async def test_a_project_with_no_file_gets_a_copy(host, user, model, git):
    git("rm", "-q", "notes.txt")
    git("commit", "-qm", "empty")
    model.script(in_copy("echo new > first"), say("Done."))
    assert "+new" in (await host.result(await host.start(scratch=True)))["patch"]


async def test_a_command_that_names_the_copy_gives_no_warning(host, model, git):
    def read_in_the_copy(request):
        return run(f"cat {request.command_output}/notes.txt")(request)

    model.script(in_copy("pwd"), read_in_the_copy, say("Done."))
    result = await host.result(await host.start(scratch=True))
    assert (model.requests[-1].command_output, result.get("warnings")) == ("alpha\nbeta", None)
