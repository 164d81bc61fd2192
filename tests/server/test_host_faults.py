"""A host that cancels, floods, or sends what it should not. The server goes on working."""

import asyncio
import json
import subprocess
import sys

import pytest

from host import COMMAND, PATIENCE, alive, answer, eventually, refused, texts
from scripted_model import run, say

CAPPED = ("sh", "-c", 'ulimit -S -d 262144; ulimit -S -t 30; exec "$0" "$@"', COMMAND)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's data limit")


async def cancelled_after(call, seconds):
    task = asyncio.create_task(call)
    await asyncio.wait([task], timeout=seconds)
    task.cancel()
    return (await asyncio.gather(task, return_exceptions=True))[0]


async def test_a_start_cancelled_at_any_moment_leaves_no_turn_running(launch, model, gate):
    host = await launch("--idle-seconds", 0.5)
    model.default = gate.pause
    for step in range(5):
        result = await cancelled_after(host.start(), 0.001 * 5**step)
        if isinstance(result, dict):
            await host.cancel(result)
    # An answer that crossed our cancel on the wire names a turn that is ours to stop.
    await host.request("ping")
    for result in host.unclaimed:
        await host.cancel(result["structuredContent"])
    await eventually(lambda: not host.descendants())


# Holds a start until its call is cancelled, and then lets it go on as if it had just been woken.
CANCEL_COMES_AS_THE_TURN_BEGINS = """
import asyncio, contextlib
from codex_discussion_mcp.discussion.registry import Registry
async def start(*arguments, start=Registry.start):
    turn = await start(*arguments)
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.Event().wait()
    return turn
Registry.start = start
"""


async def test_a_start_cancelled_as_its_turn_begins_ends_that_turn(launch, model, gate):
    host = await launch(setup=CANCEL_COMES_AS_THE_TURN_BEGINS)
    model.default = gate.pause
    starting = asyncio.create_task(host.start())
    await eventually(lambda: model.requests)
    await asyncio.sleep(0.5)  # The server names the thread before it counts the turn as begun.
    starting.cancel()
    await eventually(lambda: not host.descendants())


async def test_a_reply_whose_call_is_cancelled_halfway_runs_once(host, model):
    turn = await host.ask()
    (codex := host.codex_of(turn)).suspend()
    replying = asyncio.create_task(host.reply(turn, "second"))
    await host.request("ping")
    await refused(host.reply(turn, "third"), "DISCUSSION_BUSY")
    replying.cancel()
    await asyncio.wait([replying])
    await host.request("ping")
    codex.resume()
    assert (await host.result(turn))["answer"] == "echo: second"
    assert [request.question for request in model.requests] == ["hello", "second"]


@pytest.mark.slow
async def test_a_cancel_that_is_itself_cancelled_still_ends_the_turn(host, stalled):
    turn = await stalled(host)
    codex = host.codex_of(turn)
    codex.suspend()
    cancelling = asyncio.create_task(host.cancel(turn))
    await host.read_until(turn, lambda page: page.get("cancelRequested"))
    cancelling.cancel()
    assert (await host.finish(turn))["status"] in ("interrupted", "connectionLost")
    await eventually(lambda: not codex.is_running())


async def test_malformed_lines_are_survived(host):
    invalid = host.expect("bad")
    host.process.stdin.write(b'{not json\n\xff\xfe\n\r\n[]\n7\n{"id":"bad","method":7}\n')
    host.process.stdin.write(b"[" * 100_000 + b"\n")
    assert (await asyncio.wait_for(invalid, PATIENCE))["error"]["code"] == -32600
    await host.ask()


@pytest.mark.slow
@linux_only
async def test_limits_refuse_under_a_cap_on_memory_and_time(launch):
    host = await launch(command=CAPPED)
    for first, last, mebibytes in [(b'"id":777,', b"", 300), (b"", b',"id":777', 17)]:
        reply = host.expect(777)
        host.process.stdin.write(b'{"jsonrpc":"2.0",' + first + b'"params":{"x":"')
        for _ in range(mebibytes):  # At first more than the cap.
            host.process.stdin.write(b"x" * 2**20)
            await host.process.stdin.drain()
        host.process.stdin.write(b'"},"method":"tools/call"' + last + b"}\n")
        assert "16 MiB" in (await asyncio.wait_for(reply, PATIENCE))["error"]["message"]

    huge = "x" * 15_000_000
    for name in ("message", "cwd", "model", "effort", huge):
        error = await refused(
            host.start(**{name: huge[: 16_000_000 - len(name)]}), "INVALID_ARGUMENT"
        )
        assert len(error["message"]) < 1000
    for name in ("discussionId", "turnId", "cursor", "limit", "waitMs"):
        await refused(host.read({"discussionId": "d"}, **{name: huge}), "INVALID_ARGUMENT")


@pytest.mark.slow
async def test_any_text_reaches_the_model_as_it_was_typed(host, model):
    turn = None
    for text in [
        '  --help $(touch x) `id` "quoted" \\n \\ud83d %s {0}\r\n\ttabs\x00\x1b[0m\u2028\ufeff ',
        "/review @notes.txt !ls",
        "한" * 1_000_000,
    ]:
        model.script(say("ok"))
        turn = await host.ask(text, after=turn)
        assert model.requests[-1].question == text
        assert "".join(["".join(texts(page, "user")) async for page in host.pages(turn)]) == text


async def test_half_an_emoji_becomes_a_replacement_character(host):
    assert answer(await host.ask("cut \ud83d")) == "echo: cut \ufffd"


@pytest.mark.slow
@pytest.mark.parametrize(
    "env",
    [{"LC_ALL": "C"}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}],
    ids=["C", "ascii"],
)
async def test_any_path_works_in_any_locale(launch, user, model, env):
    (project := user.root / "프로젝트 é 'q' \"$x\" [1] 🙂").mkdir()
    (project / "메모.txt").write_text("안녕", encoding="utf-8")
    model.script(run("cat 메모.txt"), say(lambda request: request.command_output))
    host = await launch("--cwd", project, env=env, command=[COMMAND])
    assert answer(await host.ask()) == "안녕"
    await host.ask(cwd=str(project))


@pytest.mark.slow
def test_stdin_may_be_a_file_or_nothing(user):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}}
    hello["clientInfo"] = {"name": "file", "version": "0"}
    path = user.root / "requests"
    path.write_text(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
    )
    with path.open() as file:
        output = subprocess.check_output([COMMAND], stdin=file, env=user.env)
    assert json.loads(output)["result"]["serverInfo"]
    assert subprocess.check_output([COMMAND], stdin=subprocess.DEVNULL, env=user.env) == b""


@pytest.mark.slow
async def test_a_signal_works_while_the_host_is_not_reading(launch):
    host = await launch(command=[COMMAND])
    await host.ask()
    host.process._transport.get_pipe_transport(1).pause_reading()
    for number in range(200):
        host.send({"id": f"flood-{number}", "method": "tools/list"})
    descendants = host.descendants()
    host.process.terminate()
    await eventually(lambda: host.process.returncode == 0)
    host.process._transport.close()
    assert not alive(descendants)
