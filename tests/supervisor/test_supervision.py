"""No silent hang and no leaked process, with the real Codex."""

import asyncio
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from unittest.mock import Mock

import psutil
import pytest

from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from codex_discussion_mcp.supervisor.tree import ProcessTree, variables_of
from host import COMMAND, Host, alive, answer, eventually, latest, refused
from scripted_model import say


@pytest.fixture
def launcher(user):
    """Unlike npm's, this one outlives the Codex below it and keeps the pipes open."""
    path = user.root / "launcher"
    path.write_text(f'#!/bin/sh\n{shlex.quote(user.env[PATH_VARIABLE])} "$@"\nexec sleep 600\n')
    path.chmod(0o755)
    return path


def outermost(host, process):
    return next(p for p in [process, *process.parents()] if p.ppid() == host.pid)


@pytest.mark.parametrize(
    ("target", "number", "kind"),
    [
        ("codex", signal.SIGKILL, "killed"),
        ("codex", signal.SIGSTOP, "frozen"),
        ("executor", signal.SIGKILL, "killed"),
        ("executor", signal.SIGSTOP, "frozen"),
        ("launcher", signal.SIGKILL, "killed"),
        ("below the launcher", signal.SIGKILL, "exited"),
        ("below the launcher", signal.SIGSTOP, "frozen"),
    ],
)
async def test_a_lost_child_costs_one_turn_and_no_text(
    launch, launcher, stalled, gate, model, target, number, kind
):
    host = await (launch("--codex-command", launcher) if "launcher" in target else launch())
    turn, bystander = await stalled(host), await stalled(host)
    codex = host.codex_of(turn)
    top = outermost(host, codex)
    executor = host.executor_of(turn)
    {"launcher": top, "executor": executor}.get(target, codex).send_signal(number)

    with host.hurried():
        lost = await host.finish(turn)
    assert lost["status"] == "connectionLost"
    assert lost["error"]["kind"] == kind
    assert kind != "killed" or "SIGKILL" in lost["error"]["message"]
    assert not alive([codex, executor])
    assert not top.is_running()  # Reaped, too.
    assert (await host.read(latest(turn)))["messages"] == lost["messages"]
    assert answer(lost) == "half"

    gate.set()
    assert answer(await host.finish(bystander)) == "half and the rest"
    assert answer(await host.ask("next", after=turn)) == "echo: next"
    assert [request.question for request in model.requests] == ["go slowly"] * 2 + ["next"]
    stored = await (await launch()).read(turn)
    assert stored["status"] == lost["status"]
    assert stored["error"] == lost["error"]
    assert answer(stored) == "half"


@pytest.mark.slow
async def test_neither_a_quiet_model_nor_a_sleeping_laptop_is_a_lost_child(host, stalled, gate):
    turn = await stalled(host)
    everything = [psutil.Process(host.pid), host.codex_of(turn), *host.children()]
    with host.hurried():
        await host.read(turn, waitMs=600)
        for process in everything:
            process.suspend()
        try:
            await asyncio.sleep(3.6)  # The fault itself: longer than every health timeout.
        finally:
            for process in everything:
                process.resume()
        page = await host.read(turn, waitMs=700)
    assert page["status"] == "inProgress"
    assert page["activity"]["quietMs"] > 4000
    gate.set()
    assert (await host.finish(turn))["status"] == "completed"


@pytest.mark.whole_machine
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_spare_that_was_lost_while_idle_is_replaced(launch, number):
    host = await launch(setup="timing.FROZEN_TICKS = 2")
    await host.call("models_list")
    for process in host.descendants():  # npm's Codex goes on answering behind a stopped launcher.
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    await host.ask()


@pytest.mark.parametrize("process_of", [Host.codex_of, Host.executor_of])
async def test_a_child_that_died_between_turns_is_replaced(host, process_of):
    turn = await host.ask(effort="high")
    (codex := process_of(host, turn)).kill()
    await eventually(lambda: not alive([codex]))
    assert (await host.ask(after=turn))["effort"] == "high"


async def test_a_turn_that_runs_in_another_process_can_be_waited_for(launch, host, stalled, gate):
    turn, other = await stalled(host), await launch()
    assert (await other.read(turn))["status"] == "inProgress"
    assert [entry["status"] for entry in await other.listed()] == ["inProgress"]
    await refused(other.cancel(turn), "DISCUSSION_BUSY")
    waiting = asyncio.create_task(other.wait(turn, _meta={"progressToken": 1}))
    await eventually(lambda: other.notifications)
    gate.set()
    assert (await waiting)[0]["answer"] == "half and the rest"


@pytest.mark.parametrize("number", [None, signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_shutting_down_stores_the_turns_end_and_leaves_nothing(
    launch, host, commanding, number
):
    turn, commands = await commanding(host)
    descendants = host.descendants()
    if number:
        host.process.send_signal(number)
    else:
        host.process.stdin.close()
    assert await host.process.wait() == 0
    assert not alive(descendants + commands)
    assert (await (await launch()).read(turn))["status"] == "interrupted"


async def test_shutting_down_ends_a_frozen_child_too(host, stalled):
    (codex := host.codex_of(await stalled(host))).suspend()
    host.process.terminate()
    await host.process.wait()
    assert not alive([codex])


def all_threads_stopped(process):
    threads = [psutil.Process(t.id) for t in process.threads()] if psutil.LINUX else [process]
    return all(thread.status() == psutil.STATUS_STOPPED for thread in threads)


async def test_nothing_outlives_our_own_sigkill(host, commanding, stalled):
    await commanding(host)
    (frozen := host.codex_of(await stalled(host))).suspend()
    # The kernel hangs up on an orphan only if it has stopped by then.
    await eventually(lambda: all_threads_stopped(frozen))
    descendants = host.descendants()
    host.process.kill()
    await eventually(lambda: not alive(descendants))


async def test_cancelling_ends_the_turns_commands(host, commanding):
    turn, commands = await commanding(host)
    await host.cancel(turn)
    assert not alive(commands)


async def test_a_dead_childs_commands_are_ended(host, commanding):
    turn, commands = await commanding(host)
    host.codex_of(turn).kill()
    await host.finish(turn)
    assert not alive(commands)


@pytest.mark.whole_machine
async def test_idle_children_retire_and_free_the_thread_but_busy_ones_stay(launch, stalled, gate):
    host = await launch("--idle-seconds", 0)
    turn = await stalled(host)
    await eventually(lambda: len(host.children()) == 2)  # With its executor.
    gate.set()
    assert (await host.finish(turn))["status"] == "completed"
    await eventually(lambda: not host.descendants())
    await (other := await launch()).ask("two", after=turn, effort="high")
    await other.close()
    assert answer(await host.read(latest(turn))) == "echo: two"
    assert (await host.ask(after=turn))["effort"] == "high"


@pytest.mark.whole_machine
async def test_max_children_evicts_the_longest_idle_and_then_refuses(launch, stalled):
    host = await launch("--max-children", 2)
    older, newer = await host.ask(), await host.ask()
    evicted, kept = host.codex_of(older), host.codex_of(newer)
    running = await stalled(host)
    await eventually(lambda: alive([evicted, kept]) == [kept])
    await stalled(host, after=older)
    await eventually(lambda: len(host.children()) <= 5)  # Two executors, and the spare.
    await refused(host.start(), "TOO_MANY_DISCUSSIONS")
    await refused(host.reply(newer), "TOO_MANY_DISCUSSIONS")
    await host.cancel(running)
    await host.ask(after=newer)


@pytest.mark.slow
async def test_turns_that_have_left_memory_are_read_again_whole(launch, model, stalled):
    finder = "codex_discussion_mcp.discussion.history.finder"
    host = await launch(setup=f"import {finder}; {finder}.MAX_CACHED_CHARACTERS = 400_000")
    cut_short = await stalled(host)
    await host.cancel(cut_short)
    model.default = say("x" * 150_000, delta_size=50_000)
    first = await host.ask()
    for _ in range(2):
        await host.ask()
    model.default = say("short")
    await host.ask(after=first)
    assert (await host.read(first))["model"] == first["model"]
    assert len(await host.whole_answer(first)) == 150_000
    assert answer(await host.read(cut_short)) == "half"


async def test_a_reused_pid_is_not_signalled(monkeypatch):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=-1, process_group=0) as stranger:
        tree = ProcessTree()
        with monkeypatch.context() as earlier:  # The same pid, born at another time.
            earlier.setattr(psutil.Process, "_get_ident", lambda self: (self.pid, 1.0))
            tree.track(stranger.pid)
        await tree.end()
        stranger.communicate(b"\n")
    assert stranger.returncode == 0


async def test_a_command_that_is_left_running_ends_with_its_turn(host, commanding, gate):
    turn, commands = await commanding(host)
    gate.set()
    assert (await host.result(turn))["status"] == "completed"
    await eventually(lambda: not alive(commands))
    assert host.codex_of(turn)  # So it was not the child's retirement that ended them.


async def test_steers_during_a_cancel_are_each_added_or_become_a_reply(host, stalled, model):
    turn = await stalled(host)
    steers = [host.reply(turn, f"steer {number}", steer=True) for number in range(3)]
    await asyncio.gather(host.cancel(turn), *steers)
    assert (await host.result(turn))["status"] == "completed"
    assert {f"steer {number}" for number in range(3)} <= set(model.requests[-1].texts("user"))


async def test_a_remembered_turn_does_not_pass_for_the_latest(launch, launcher):
    host = await launch("--idle-seconds", 0, "--codex-command", launcher)
    turn = await host.ask()
    await eventually(lambda: not host.descendants())
    launcher.write_text("#!/bin/sh\nexit 1")
    assert "There may be a later turn" in (await host.result(turn))["warnings"][0]
    assert "warnings" not in await host.read(turn)


async def test_too_many_open_files_is_named(launch):
    host = await launch(command=["sh", "-c", 'ulimit -n 12; exec "$0"', COMMAND])
    assert "Too many open files" in (await refused(host.start(), "INTERNAL_ERROR"))["message"]


async def test_under_nohup_a_hang_up_leaves_the_turn_running(user, model, gate):
    model.script([gate.pause, say("Still here.")])
    command = ["nohup", COMMAND, "ask", "hello"]
    with subprocess.Popen(command, env=user.env, cwd=user.project, stdout=-1, stderr=-1) as ask:
        await eventually(lambda: model.requests)
        ask.send_signal(signal.SIGHUP)
        gate.set()
        assert ask.communicate()[0] == b"Still here.\n"
        assert ask.returncode == 0


def test_a_process_whose_variables_macos_will_not_give_has_none():
    process = Mock(environ=Mock(side_effect=SystemError))
    assert variables_of(process) == {}
