"""What differs on macOS, imitated on Linux or checked in the profile. An imitation is not a Mac."""

import base64
import json
import os
import plistlib
import shutil

import psutil
import pytest

from codex_discussion_mcp.codex.launch import PATH_VARIABLE, Version
from codex_discussion_mcp.codex.rollout import RolloutTail
from codex_discussion_mcp.privacy.profile import filesystem_of
from codex_discussion_mcp.util import paths, system
from host import alive, eventually, refused
from machines import (
    WITHOUT_SANDBOX,
    bound,
    like_macos,
    needs_namespaces,
    with_login_shell,
    without_pid_namespace,
)
from policies import access_of
from reviews import CHECK, FIX, proof_in, proved, proves
from scripted_model import run, say
from traps import cat, in_copy, output_of, write

pytestmark = pytest.mark.slow

MACOS = like_macos()


@pytest.fixture
def mac(user, monkeypatch):
    """For code that runs in the test's own process."""
    monkeypatch.setenv("HOME", str(user.home))
    monkeypatch.setattr(system, "CURRENT", system.MACOS)


def program(path, script):
    write(path, f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


async def test_the_credential_stores_of_a_mac_are_hidden(launch, user, model):
    stores = [user.home / name for name in system.MACOS.credential_stores]
    for path in stores:
        write(path, "secret-1\n")
    write(plain := user.home / "Library/Application Support/plain", "plain\n")
    output = await output_of(
        await launch("--read-scope=disk", setup=MACOS), model, cat(*stores, plain)
    )
    assert "secret-" not in output
    assert "plain" in output


async def test_the_default_scope_runs_homebrew_and_apples_git(launch, user, model, git):
    brew, shims, xcode = user.root / "brew", user.root / "shims", user.root / "Xcode.app/Contents"
    program(brew / "Cellar/tool/1/bin/tool", f"cat {brew}/opt/data")
    write(brew / "opt/data", "brewed\n")
    (brew / "bin").mkdir()
    (brew / "bin/tool").symlink_to("../Cellar/tool/1/bin/tool")
    write(xcode / "Frameworks/data", "the real git\n")
    program(xcode / "Developer/usr/bin/git", f"cat {xcode}/Frameworks/data")
    program(shims / "git", f'echo "cannot write the cache" >&2; exec {shutil.which("git")} "$@"')
    program(shims / "xcode-select", f"echo {xcode}/Developer")
    program(shims / "xcrun", f"echo {xcode}/Developer/usr/bin/git")
    user.env["PATH"] = f"{brew}/bin:{shims}:{user.env['PATH']}"
    host = await launch(setup=MACOS)
    await output_of(host, model, run("tool; git"))
    assert model.requests[-1].command_output == "brewed\nthe real git"


async def test_the_default_scope_closes_the_temporary_folders_and_keeps_the_project(user, mac):
    profile = filesystem_of(await access_of(user.project), Version("0.169.0"))
    entries = "/private/tmp", "/private/var/tmp", str(user.project)
    assert [profile[path] for path in entries] == ["deny", "deny", "read"]


@needs_namespaces
@pytest.mark.parametrize("scratch", [False, True])
async def test_zsh_can_write_a_here_document(launch, user, model, git, scratch):
    host = await launch(setup=with_login_shell(user, "zsh"))
    step = run("cat <<END\nfrom $ZSH_NAME\nEND\ntouch new 2>/dev/null || echo refused")
    await output_of(host, model, step, scratch=scratch)
    assert model.requests[-1].command_output == "from zsh\nrefused"


@needs_namespaces
@pytest.mark.parametrize("how", ["turn", "shutdown", "proof"])
async def test_no_process_is_left_without_a_pid_namespace(launch, user, model, gate, faulty, how):
    def left():
        return alive(
            p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", mark]
        )

    without_pid_namespace(user)
    mark = f"600.{os.getpid()}"
    host = await launch(setup=MACOS)
    try:
        if how == "proof":
            model.script(
                *proves(proved("real", f"setsid sleep {mark} & sleep 0.2; {CHECK}", fix=FIX))
            )
            assert proof_in(await host.result(await host.review(prove=True)))["status"] == "proven"
        else:
            model.script(
                run(f"setsid nohup sleep {mark} >/dev/null 2>&1 & sleep 0.2"), gate.say("half")
            )
            turn = await host.start()
            await eventually(lambda: len(model.requests) == 2)
            assert left()
            if how == "turn":
                gate.set()
                await host.result(turn)
            else:
                host.process.terminate()
                await host.process.wait()
        assert left() == []
    finally:
        for process in left():
            process.kill()


@needs_namespaces
async def test_a_second_path_to_the_home_folder_hides_the_same(launch, user, model):
    write(user.home / ".ssh/id", "secret-1")
    write(user.home / "plain", "plain")
    (volume := user.root / "volume").mkdir()
    host = await launch(setup=bound(user.home, volume))
    output = await output_of(host, model, cat(volume / ".ssh/id", volume / "plain"))
    assert "secret-" not in output
    assert "plain" in output
    await refused(host.start(files=str(volume / ".ssh/id")), "INVALID_ARGUMENT")


def test_a_folder_has_one_name_in_any_case_and_through_the_firmlink(user, mac, monkeypatch):
    monkeypatch.setattr(paths, "_is_same", lambda one, other: True)  # As on APFS.
    for typed in (user.root / "PROJECT", f"/System/Volumes/Data{user.project}"):
        assert paths.true_path(type(user.project)(typed)) == user.project


async def test_two_names_that_a_disk_takes_for_one_do_not_break_a_copy(launch, user, model, git):
    for name in ("README.md", "readme.md"):
        write(user.project / name, name)
    folds = (
        "import builtins; from codex_discussion_mcp.sandbox import files\n"
        "def folding(path, *how, **more):\n"
        "    return builtins.open(path.replace('readme', 'README'), *how, **more)\n"
        "files.open = folding"
    )
    model.script(in_copy("echo new > notes.txt"), say("Done."))
    host = await launch(setup=folds)
    result = await host.result(await host.start(scratch=True))
    assert result["status"] == "completed"
    assert result["patch"].count("diff --git") == 1


def test_seatbelts_refusal_names_the_hidden_file(tmp_path):
    output = "cat: .env: Operation not permitted\nPermissionError: Operation not permitted: 'a.pem'"
    write(tmp_path / "rollout", json.dumps({"payload": {"output": output}}))
    assert {".env", "a.pem"} <= set(RolloutTail(tmp_path / "rollout").refused_paths())


async def test_a_copy_has_its_own_cache_for_go(launch, model, git):
    step = in_copy('mkdir "$GOCACHE" && echo made')
    assert "made" in await output_of(await launch(setup=MACOS), model, step, scratch=True)


async def test_a_denial_from_device_management_holds_for_attachments_and_copies(
    launch, user, model, git
):
    write(user.project / "managed", "secret-1")
    toml = f'[permissions.filesystem]\ndeny_read = ["{user.project}/managed"]'
    values = {"requirements_toml_base64": base64.b64encode(toml.encode()).decode()}
    (user.root / "com.openai.codex.plist").write_bytes(plistlib.dumps(values))
    host = await launch(setup=like_macos(managed_preferences=str(user.root)))
    await refused(host.start(files="managed"), "INVALID_ARGUMENT")
    assert "secret-" not in await output_of(host, model, in_copy("cat *"), scratch=True)


async def test_a_refused_socket_is_named_with_the_reason_of_a_mac(launch, model, faulty):
    model.script(*proves(proved("real", "echo 'bind: Operation not permitted'; false", fix=FIX)))
    host = await launch(setup=MACOS)
    assert "macOS cannot" in proof_in(await host.result(await host.review(prove=True)))["reason"]


async def test_a_folder_whose_search_would_raise_a_dialog_is_hidden(user, mac):
    write(user.home / "Documents/.env", "")
    write(user.home / "code/.env", "")
    access = await access_of(user.home)
    assert {user.home / "Documents", user.home / "code/.env"} <= access.hidden


@needs_namespaces
def test_a_mac_gets_no_advice_about_apparmor(cli):
    said = cli("doctor", setup=MACOS + WITHOUT_SANDBOX).stdout
    assert "AppArmor" not in said
    assert "no sandbox inside another" in said


def test_doctor_names_what_the_sandbox_lets_through(cli, user):
    assert "ok      commands" in cli("doctor").stdout
    broken = "from codex_discussion_mcp.codex.launch import Launch\nLaunch.words = lambda _: [%r]"
    executor = f'[ "$1" = exec-server ] && exec {user.env[PATH_VARIABLE]} "$@"\n'
    program(
        script := user.root / "no-sandbox",
        executor + 'while [ "$1" != -- ]; do shift; done; shift; exec "$@"',
    )
    done = cli("doctor", setup=broken % str(script))
    assert done.returncode == 1
    assert os.listdir(user.project) == ["notes.txt"]
    for fault in (
        "a hidden file can be read",
        f"{user.project} can be written",
        "tmp can be written",
    ):
        assert fault in done.stdout
