"""Codex's commands run, or else the user is told and Codex reads through our tools."""

import asyncio
import shutil

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from host import eventually
from machines import (
    WITH_TRIAL_COMMAND,
    bound,
    mounted,
    needs_namespaces,
    read_only,
    with_small_disk,
)
from reviews import reports
from rig import FIFTH, PINNED_CODEX
from scripted_model import call, run, say
from traps import cat, output_of, write

COUNTING_TRIALS = f"""{WITH_TRIAL_COMMAND}
from codex_discussion_mcp.gate import check
async def counted(*arguments, real=check.try_a_command):
    print(file=open("../trials", "a"))
    await real(*arguments)
check.try_a_command = counted
"""


def script(path, text):
    write(path, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def with_executor(user, command):
    """A Codex whose executor is this shell command, in which $codex is the real one."""
    text = f'codex={user.env[PATH_VARIABLE]}\n[ "$1" = exec-server ] || exec $codex "$@"\n{command}'
    return ["--codex-command", script(user.root / "later/codex", text)]


async def test_the_trial_runs_once_for_a_setup_and_spends_nothing(launch, user, model, backend):
    def trials():
        return len((user.root / "trials").read_text())

    for _ in range(2):
        host = await launch(setup=COUNTING_TRIALS)
        assert "warnings" not in await host.ask()
    assert (trials(), len(model.requests), len(await host.listed())) == (1, 2, 2)
    write(user.project / ".env", "")
    await host.ask()
    assert trials() == 2


@pytest.mark.parametrize(
    ("executor", "cause"),
    [
        ("echo \"unrecognized subcommand 'exec-server'\" >&2; exit 2", "unrecognized subcommand"),
        ('sed -u s,process/start,process/begin, | $codex "$@"', "a trial command gave"),
        ('$codex "$@" | sed -u s,chunk,piece,', "a protocol that we do not know"),
    ],
)
async def test_a_later_executor_costs_commands_and_nothing_else(
    launch, user, model, executor, cause
):
    host = await launch(*with_executor(user, executor), setup=WITH_TRIAL_COMMAND)
    model.script(call("read_file", {"path": "notes.txt"}), say("Done."))
    turn = await host.ask()
    assert "1: alpha" in model.requests[-1].tool_output
    assert cause in str(turn["warnings"])
    assert "reads through our tools" in turn["warnings"][0]


def test_doctor_runs_the_same_check(cli, user):
    done = cli("doctor", *with_executor(user, "exit 2"), setup=WITH_TRIAL_COMMAND)
    assert "executor exited with status 2" in done.stdout


async def test_a_codex_that_goes_around_the_gate_gets_no_commands(launch, model):
    around = f"""{WITH_TRIAL_COMMAND}
from codex_discussion_mcp.codex import client, launch
launch.environment = lambda real=launch.environment: real() | dict(CODEX_EXEC_SERVER_URL="")
async def start_turn(self, thread_id, *rest, real=client.Codex.start_turn):
    for each in self._environments[thread_id]: each["environmentId"] = "local"
    return await real(self, thread_id, *rest)
client.Codex.start_turn = start_turn
"""
    assert "unmasked" in str((await (await launch(setup=around)).ask())["warnings"])
    assert "{ exec_command(" not in model.requests[-1].tools


async def test_a_review_whose_commands_stop_running_is_not_clean(launch, user, model, changed):
    flag = user.root / "broken"
    breaking = f'[ -e {flag} ] && line=$(printf %s "$line" | sed s,/bin/.*sh\\",/no/sh\\",)'
    relay = f'while IFS= read -r line; do {breaking}; printf "%s\\n" "$line"; done | $codex "$@"'
    host = await launch(*with_executor(user, relay), setup=WITH_TRIAL_COMMAND)
    model.script(run("false"), reports())
    assert (await host.result(await host.review()))["review"]["verdict"] == "clean"

    flag.touch()
    model.script(run("true"), reports())
    result = await host.result(await host.review())
    assert result["review"]["verdict"] == "notReviewed"
    assert "commands do not run here" in str(result["warnings"])
    assert "reads through our tools" in (await host.ask())["warnings"][0]


@pytest.mark.slow
async def test_an_unresponsive_executor_is_lost(launch, user, stalled):
    deaf = 'grep --line-buffered -v \'"probe"\' | $codex "$@"'
    host = await launch(*with_executor(user, deaf))
    turn = await stalled(host)
    with host.hurried():
        page = await host.finish(turn)
    assert (page["status"], page["error"]["kind"]) == ("connectionLost", "unresponsive")


async def test_a_turn_is_lost_with_the_gates_connection(launch, model):
    cut_at_first_command = """
from codex_discussion_mcp.gate.relay import ExecutorRelay
async def send(self, codex, outbox, real=ExecutorRelay._send):
    if any(each["method"] == "process/start" for each in outbox.to_executor):
        codex.transport.abort()
    await real(self, codex, outbox)
ExecutorRelay._send = send
"""
    host = await launch(setup=cut_at_first_command)
    model.script(run("true"), say("Done."))
    page = await host.finish(await host.start())
    assert page["status"] == "connectionLost"
    assert "closed the connection" in page["error"]["message"]


async def test_nobody_else_can_connect_to_the_gate(launch, user):
    late = f"""
import asyncio
from codex_discussion_mcp.codex.client import Codex
async def add_executor(self, url, token, real=Codex.add_executor):
    open("{user.root}/url", "w").write(url)
    while open("{user.root}/url").read(): await asyncio.sleep(0.01)
    await real(self, url, token)
Codex.add_executor = add_executor
"""
    write(user.root / "url", "")
    host = await launch(setup=late)
    asking = asyncio.create_task(host.ask())
    url = await eventually((user.root / "url").read_text)
    with pytest.raises(InvalidStatus, match="403"):
        await connect(url, additional_headers={"Authorization": "Bearer guess"}, proxy=None)
    write(user.root / "url", "")
    assert "warnings" not in await asking
    with pytest.raises(ConnectionRefusedError):
        await connect(url, proxy=None)


async def test_a_proxy_does_not_apply_to_the_gate(launch, user, model):
    user.configure({"base_url": model.url.replace("127.0.0.1", "localhost")})
    user.env |= dict.fromkeys(["HTTP_PROXY", "ALL_PROXY"], user.env["HTTPS_PROXY"])
    user.env["NO_PROXY"] = "localhost"
    host = await launch(setup=WITH_TRIAL_COMMAND)
    assert "warnings" not in await host.ask()
    write(user.codex_home / ".env", "NO_PROXY=localhost\n")
    assert "add that address" in str((await host.ask())["warnings"])


@needs_namespaces
@pytest.mark.skipif(
    bool(shutil.which("bwrap", path="/usr/bin:/bin")), reason="the system has bwrap"
)
async def test_a_codex_whose_wrapper_alone_has_bwrap(launch, releases, user, model):
    """Nixpkgs packages Codex in this way."""
    store = user.root / "store"
    for source, name in [
        *((path, f"codex/bin/{path.name}") for path in PINNED_CODEX.parent.iterdir()),
        (PINNED_CODEX.parents[1] / "codex-resources/bwrap", "bubblewrap/bin/bwrap"),
    ]:
        (store / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, store / name)
    text = f'PATH={store}/bubblewrap/bin:$PATH exec {store}/codex/bin/codex "$@"'
    options = ["--codex-command", script(store / "wrapper/bin/codex", text)]
    control = await launch(*options, command=releases[FIFTH])
    assert "alpha" not in await output_of(control, model, cat("notes.txt"))
    assert "alpha" in await output_of(await launch(*options), model, cat("notes.txt"))


@needs_namespaces
async def test_a_login_shell_that_is_not_on_path(launch, releases, user, model):
    shell = user.home / "shells/bin/bash"
    shell.parent.mkdir(parents=True)
    shutil.copy(shutil.which("bash"), shell)
    write(passwd := user.root / "passwd", f"root:x:0:0::{user.home}:{shell}\n")
    machine = bound(passwd, "/etc/passwd")
    control = await launch(command=releases[FIFTH].with_setup(machine))
    assert "alpha" not in await output_of(control, model, cat("notes.txt"))
    assert "alpha" in await output_of(await launch(setup=machine), model, cat("notes.txt"))


async def test_a_path_with_300_entries(launch, user, model):
    folders = [user.home / f"tools/a-tool-with-a-long-name-{number}/bin" for number in range(300)]
    for folder in folders:
        script(folder / "tool", "")
        (folder.parent / "lib").mkdir()
    user.env["PATH"] += "".join(f":{folder}" for folder in folders)
    model.script(run("tool && cat notes.txt"), say("Done."))
    turn = await (await launch(setup=WITH_TRIAL_COMMAND)).ask()
    assert "warnings" not in turn
    assert "alpha" in model.requests[-1].tool_output


async def test_a_program_gets_its_package_and_its_settings(launch, releases, user, model):
    packages = {"hoisted": ".tools/node_modules/hoisted", "unpacked": "Downloads/unpacked"}
    (user.home / "bin").mkdir()
    for name, package in packages.items():
        write(user.home / package / "package.json", "{}")
        write(user.home / package / "dist/main", f"{name} works\n")
        program = script(user.home / package / "bin/run", f"cat {user.home / package}/dist/main")
        (user.home / "bin" / name).symlink_to(program)
    user.env["PATH"] += f":{user.home}/bin"
    user.env["UV_PROJECT_ENVIRONMENT"] = str(user.home / "environment")
    write(user.home / "environment/a", "uv works\n")
    write(user.home / ".cache/deno/remote/a", "deno works\n")
    mise = '# mise works\n[env]\nEDITOR = "vim"\nAPI_TOKEN = "Tr0ub4dor-3x"\n'
    write(user.home / ".config/mise/config.toml", mise)
    step = run(
        'hoisted; unpacked; cat "$UV_PROJECT_ENVIRONMENT/a" ~/.cache/deno/remote/a '
        "~/.config/mise/config.toml; true"
    )
    assert "works" not in await output_of(await launch(command=releases[FIFTH]), model, step)
    output = await output_of(await launch(), model, step)
    assert output.count(" works") == 5
    assert "Tr0ub4dor" not in output


@needs_namespaces
@pytest.mark.parametrize("fault", ["read-only", "full", "noexec"])
async def test_a_cache_folder_that_cannot_be_used(launch, user, model, git, fault):
    (cache := user.home / ".cache").mkdir()
    machine = {
        "read-only": read_only(cache),
        "full": with_small_disk(cache, "4k"),
        "noexec": mounted("tmpfs", cache).replace("'rw'", "'noexec'"),
    }[fault]
    host = await launch("--deny-read=notes.txt", setup=machine)
    assert "hidden by the user" in await output_of(host, model, run("git show HEAD:notes.txt"))


async def test_a_cache_folder_that_is_cleared(launch, user, model, git):
    def clear(request=None):
        shutil.rmtree(user.home / ".cache")
        return []

    host = await launch("--deny-read=notes.txt")
    turn = await host.ask()
    clear()
    step = [clear, run("git show HEAD:notes.txt")]
    assert "hidden by the user" in await output_of(host, model, step, after=turn)


async def test_git_follows_a_switch_of_branch_and_takes_a_broken_ref(
    launch, releases, user, model, git
):
    git("switch", "-qc", "other")
    git("mv", "notes.txt", "moved.txt")
    git("commit", "-qm", "move")

    def switch(request):
        git("switch", "-q", "main")
        return []

    async def status(**how):
        git("switch", "-q", "other")
        await output_of(await launch(**how), model, [switch, run("git status -sb")])
        return model.requests[-1].command_output

    assert " D moved.txt" in await status(command=releases[FIFTH])
    assert await status() == "## main"
    write(user.project / ".git/refs/heads/broken", "1" * 40 + "\n")
    write(user.project / ".git/refs/heads/empty", "")
    assert await status() == "## main"
