"""Our overhead beside its floor, with the real Codex and an instant scripted model.

uv run pytest -n0 -s benchmarks/overhead.py

Times are printed, never asserted. The assertions check that each sample did the whole job.
"""

import asyncio
import os
import shutil
import signal
import sys
import time
import uuid
from asyncio.subprocess import DEVNULL
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from statistics import median, quantiles

import psutil
import pytest

from codex_discussion_mcp.access.denials import Denials
from codex_discussion_mcp.codex.isolation import Isolation
from codex_discussion_mcp.codex.launch import DEFAULT_ARGUMENTS, PATH_VARIABLE
from codex_discussion_mcp.codex.values import Config
from direct import direct
from host import COMMAND, alive, answer, eventually, latest
from scripted_model import say
from traps import write

pytestmark = pytest.mark.timeout(3600)
EMPTY = (sys.executable, str(Path(__file__).with_name("empty_server.py")))
RIVAL = shutil.which("codex-mcp-server")
SELECTION_KEYS = ("model", "effort")


def report(measure, value, unit, target=None, floor=None):
    """With a floor, the target is a ratio."""
    judged = value / floor if floor else value
    beside = f" / {floor:.4g} {unit} = {judged:.2f}x" if floor else ""
    verdict = "" if target is None else f"{target:g}: {'met' if judged <= target else 'MISSED'}"
    print(f"\n{measure:52}{f'{value:.4g} {unit}{beside}':34}{verdict}", end=" ")


def cpu_seconds(*processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def reaped_cpu_seconds():
    return os.times().children_user + os.times().children_system


async def settle():
    """Until our processes are at rest, so that no sample pays for the one before it."""
    before = None
    while before != (before := cpu_seconds(*psutil.Process().children(recursive=True))):
        await asyncio.sleep(0.1)


async def milliseconds(work):
    began = time.monotonic()
    await work
    return (time.monotonic() - began) * 1000


async def medians(rounds, **samplers):
    """Takes the samples in turn, so that a busy moment hits all alike. The first round warms up."""
    samples = {name: [] for name in samplers}
    for _ in range(1 + rounds):
        for name, sample in samplers.items():
            await settle()
            samples[name].append(await sample())
    return {name: median(values[1:]) for name, values in samples.items()}


async def answered(host, beginning):
    result = await host.result(await beginning)
    assert (result["status"], bool(result["answer"])) == ("completed", True), result
    return result


async def isolated_thread(codex, user, model=None):
    isolation = Isolation(Config(), Denials([], user.project, user.codex_home), text_only=False)
    settings = isolation.thread_settings()
    opened = await codex.request("thread/start", cwd=str(user.project), model=model, **settings)
    isolation.verify(opened)
    return opened["thread"]["id"]


async def plain_thread(codex, user):
    return (await codex.request("thread/start", cwd=str(user.project)))["thread"]["id"]


@pytest.fixture
def relayed(launch, user):
    words = [Path(__file__).with_name("relay.py"), user.env[PATH_VARIABLE], *DEFAULT_ARGUMENTS]
    options = ["--codex-command", sys.executable, *(f"--codex-arg={word}" for word in words)]
    return lambda: launch(*options, env={"TURN_END_FILE": str(user.root / "turn-end")})


async def test_start(launch):
    def handshake(*command):
        async def sample():
            began = time.monotonic()
            await (host := await launch(command=command, stderr=DEVNULL)).request("tools/list")
            elapsed = time.monotonic() - began
            await host.close()
            return elapsed * 1000

        return sample

    rival = {"rival": handshake(RIVAL)} if RIVAL else {}
    times = await medians(21, ours=handshake(COMMAND), empty=handshake(*EMPTY), **rival)
    report("Start to tools/list / empty server", times["ours"], "ms", 1.0, times["empty"])
    if RIVAL:
        report("Start to tools/list / codex-mcp-server", times["ours"], "ms", floor=times["rival"])


async def test_memory(launch):
    def mebibytes(host):
        return psutil.Process(host.pid).memory_info().rss / 2**20

    empty, host = await launch(command=EMPTY), await launch("--idle-seconds", 2)
    await asyncio.gather(empty.request("tools/list"), host.request("tools/list"))
    report("Memory before a call / empty server", mebibytes(host), "MiB", 1.1, mebibytes(empty))
    report("  Codex processes", len(host.descendants()), "", 0)
    for _ in range(16):
        await answered(host, host.reply(await answered(host, host.start())))
    await eventually(lambda: not host.descendants())
    report(
        "Memory after 16 discussions / empty server", mebibytes(host), "MiB", 1.25, mebibytes(empty)
    )


async def test_turns(launch, host, user):
    turn = await answered(host, host.start())
    selection = {key: turn[key] for key in SELECTION_KEYS}
    (programs := user.root / "bin").mkdir()
    (programs / "codex").symlink_to(user.env[PATH_VARIABLE])
    path = {"PATH": f"{programs}{os.pathsep}{user.env['PATH']}"}
    rival = RIVAL and await launch(command=[RIVAL], env=path, stderr=DEVNULL)

    async def ask_rival(session):
        arguments = {"prompt": "hello", "sessionId": session, "model": turn["model"]}
        arguments |= {"reasoningEffort": turn["effort"], "sandbox": "read-only"}
        result = await rival.request("tools/call", name="codex", arguments=arguments)
        assert result["content"][0]["text"].strip() == "echo: hello", result

    async with direct(user, DEFAULT_ARGUMENTS) as codex:

        async def start_directly():
            await codex.turn(await isolated_thread(codex, user, turn["model"]), **selection)

        thread = await isolated_thread(codex, user, turn["model"])
        measures = {
            "A reply": (
                1.1,
                lambda: milliseconds(answered(host, host.reply(turn, "hello"))),
                lambda: milliseconds(codex.turn(thread, **selection)),
                lambda: milliseconds(ask_rival("continued")),
            ),
            "A new discussion": (
                1.25,
                lambda: milliseconds(answered(host, host.start())),
                lambda: milliseconds(start_directly()),
                lambda: milliseconds(ask_rival(uuid.uuid4().hex)),
            ),
        }
        for measure, (target, ours, floor, theirs) in measures.items():
            times = await medians(
                31, ours=ours, floor=floor, **({"rival": theirs} if rival else {})
            )
            report(f"{measure} / warm app-server", times["ours"], "ms", target, times["floor"])
            if rival:
                report(f"{measure} / codex-mcp-server", times["ours"], "ms", floor=times["rival"])


@pytest.mark.parametrize("citations", [0, 10])
async def test_wake_up(relayed, user, model, citations):
    for number in range(citations):
        write(user.project / f"src/part{number}.py", "pass\n" * 500)
    cited = (f"src/part{number}.py:400" if citations else "" for number in range(10))
    model.default = say(". ".join("word " * 40 + citation for citation in cited))
    host, delays = await relayed(), []
    turn = await answered(host, host.start())
    for _ in range(100):
        await answered(host, host.reply(turn))
        delays.append((time.monotonic() - float((user.root / "turn-end").read_text())) * 1000)
    measure = f"Turn's end to wait's return, 95%, {citations} citations"
    report(measure, quantiles(delays, n=20)[-1], "ms", 10)


async def test_sixteen_at_once(launch, user, model):
    model.default = say("word " * 100, delta_size=5, after_delta=lambda: time.sleep(0.05))
    our_cpu, codex_cpu = [], {isolated_thread: [], plain_thread: []}

    async def panel(size):
        host = await launch()
        await host.call("models_list")
        await settle()
        before = cpu_seconds(server := psutil.Process(host.pid))
        discussions = (answered(host, host.start()) for _ in range(size))
        elapsed = await milliseconds(asyncio.gather(*discussions))
        our_cpu.append(cpu_seconds(server) - before)
        await host.close()
        return elapsed / 1000

    async def bare(open_thread):
        async with AsyncExitStack() as children:

            async def discuss():
                codex = await children.enter_async_context(direct(user, DEFAULT_ARGUMENTS))
                await codex.turn(await open_thread(codex, user))

            before = reaped_cpu_seconds()
            elapsed = await milliseconds(asyncio.gather(*(discuss() for _ in range(16))))
        codex_cpu[open_thread].append(reaped_cpu_seconds() - before)
        return elapsed / 1000

    times = await medians(
        3,
        many=lambda: panel(16),
        one=lambda: panel(1),
        bare=lambda: bare(isolated_thread),
        plain=lambda: bare(plain_thread),
    )
    report("16 discussions that stream for 5 s / one", times["many"], "s", 1.6, times["one"])
    report("  / 16 app-servers driven directly", times["many"], "s", floor=times["bare"])
    report("  those without our profile / one", times["plain"], "s", floor=times["one"])
    report("  our CPU time", max(our_cpu), "s")
    isolated, plain = map(median, codex_cpu.values())
    report("  Codex's CPU time, with our profile / without", isolated, "s", floor=plain)


async def test_quiet(host, stalled, gate):
    turns = [await stalled(host) for _ in range(16)]
    waiting = asyncio.create_task(host.wait(*turns, _meta={"progressToken": 1}))
    await settle()
    groups = {"CPU while 16 turns are quiet": [psutil.Process(host.pid)]}
    groups["  Codex's own"] = host.descendants()
    before = {name: cpu_seconds(*group) for name, group in groups.items()}
    await asyncio.sleep(seconds := 20)
    for (name, group), target in zip(groups.items(), (2, None), strict=True):
        report(name, (cpu_seconds(*group) - before[name]) / seconds * 100, "% of a core", target)
    gate.set()
    assert {result["status"] for result in await waiting} == {"completed"}


async def test_long_answer(host, model):
    server = psutil.Process(host.pid)

    async def cost(characters):
        model.default = say(text := "답변 word 🙂\n" * (characters // 10), delta_size=10)
        before = cpu_seconds(server)
        result = await answered(host, host.start())
        rest = await host.whole_answer(result, cursor=result["nextCursor"])
        assert result["answer"] + rest == text
        return (cpu_seconds(server) - before) * 1000

    costs = await medians(3, long=lambda: cost(1_000_000), short=lambda: cost(100_000))
    report("CPU for 1,000,000 characters / 100,000", costs["long"], "ms", 12, costs["short"])


async def test_long_history(launch, user):
    async def stored(turns):
        async with direct(user, DEFAULT_ARGUMENTS) as codex:
            thread = await plain_thread(codex, user)
            for number in range(turns):
                await codex.turn(thread, f"{turns - number} to go")
        return {"discussionId": thread}

    async def read(discussion):
        host = await launch()  # A new one, which has no turn in memory.
        await host.call("models_list")
        await settle()
        elapsed = await milliseconds(reading := asyncio.create_task(host.read(latest(discussion))))
        assert answer(reading.result()) == "echo: 1 to go"
        await host.close()
        return elapsed

    long, short = await stored(1000), await stored(100)
    times = await medians(9, long=lambda: read(long), short=lambda: read(short))
    report("The latest of 1,000 stored turns / of 100", times["long"], "ms", 2, times["short"])


async def test_a_lost_child(host, relayed, stalled):
    async def reaction(host, number, kind):
        codex = host.codex_of(turn := await stalled(host))
        (codex.parent() if kind == "unresponsive" else codex).send_signal(number)
        elapsed = await milliseconds(waiting := asyncio.create_task(host.result(turn)))
        assert waiting.result()["error"]["kind"] == kind
        return elapsed / 1000

    for kind, server, number, rounds, target in [
        ("killed", host, signal.SIGKILL, 10, 1),
        ("frozen", host, signal.SIGSTOP, 3, 10),
        ("unresponsive", await relayed(), signal.SIGUSR1, 1, 45),
    ]:
        slowest = max([await reaction(server, number, kind) for _ in range(rounds)])
        report(f"Codex {kind}, to connectionLost, slowest of {rounds}", slowest, "s", target)


async def test_shutdown(launch, commanding):
    async def last_process(number, turns):
        host = await launch()
        for _ in range(turns):
            await commanding(host)
        await settle()
        everything = [psutil.Process(host.pid), *host.descendants()]
        host.process.send_signal(number)
        return await milliseconds(eventually(lambda: not any(alive([p]) for p in everything)))

    for number, target in [(signal.SIGINT, 400), (signal.SIGKILL, 5000)]:
        for turns in (1, 8, 16):
            slowest = max([await last_process(number, turns) for _ in range(3)])
            report(
                f"{number.name} to no process, {turns} running, slowest of 3", slowest, "ms", target
            )
