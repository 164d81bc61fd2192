"""Our overhead beside its floor, with the real Codex and an instant scripted model."""

import asyncio
import os
import shutil
import signal
import sys
import time
import uuid
from asyncio.subprocess import DEVNULL
from functools import partial
from pathlib import Path
from statistics import quantiles

import psutil
import pytest

from codex_discussion_mcp.codex.launch import DEFAULT_ARGUMENTS, PATH_VARIABLE
from direct import direct
from host import alive, eventually
from measuring import (
    SERVERS,
    against_less,
    answered,
    compare,
    cpu_seconds,
    each,
    launched,
    medians,
    milliseconds,
    report,
    sampled,
    settle,
)
from reviews import reports
from rig import REPOSITORY
from scripted_model import say
from traps import write

pytestmark = pytest.mark.timeout(3600)
EMPTY = (sys.executable, str(Path(__file__).with_name("empty_server.py")))
RIVAL = shutil.which("codex-mcp-server")
SELECTION_KEYS = ("model", "effort")


async def isolated_thread(codex, user, model=None, **more):
    """The least that keeps Codex read-only. By default Codex looks for AGENTS.md itself."""
    filesystem = {":root": "read", str(user.codex_home / "auth.json"): "deny"}
    config = {
        "default_permissions": "floor",
        "permissions": {"floor": {"filesystem": filesystem}},
        "agents.enabled": False,
        **{f"features.{feature}": False for feature in ("goals", "image_generation")},
        **more,
    }
    opened = await codex.request("thread/start", cwd=str(user.project), model=model, config=config)
    return opened["thread"]["id"]


@pytest.fixture
async def relayed(launch, user):
    words = [Path(__file__).with_name("relay.py"), user.env[PATH_VARIABLE], *DEFAULT_ARGUMENTS]
    options = ["--codex-command", sys.executable, *(f"--codex-arg={word}" for word in words)]
    return await launched(launch, *options, env={"TURN_END_FILE": str(user.root / "turn-end")})


async def test_start(launch):
    async def handshake(command):
        began = time.monotonic()
        await (host := await launch(command=command, stderr=DEVNULL)).request("tools/list")
        elapsed = time.monotonic() - began
        await host.close()
        return elapsed * 1000

    servers = SERVERS | {"empty": EMPTY} | ({"rival": [RIVAL]} if RIVAL else {})
    times = await medians(15, **each(handshake, servers))
    compare("Start to tools/list / empty server", times, "ms", 1.0, times["empty"])
    if RIVAL:
        report("Start to tools/list / codex-mcp-server", times["ours"], "ms", floor=times["rival"])


@pytest.mark.parametrize("words", ["--version", "models", "show", "show last", "ask hi", "review"])
async def test_piped_commands(cli, model, changed, words):
    model.default = reports()

    async def piped(command):
        began = time.monotonic()
        done = cli(*words.split(), command=command)
        assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr
        return (time.monotonic() - began) * 1000

    cli("ask", "hi", command=list(SERVERS.values())[-1])
    times = await medians(21, **each(piped))
    report(f"`{words}` to a pipe / the release", times["ours"], "ms", floor=times.get("release"))


async def test_memory(launch):
    hosts = await launched(launch, "--idle-seconds", 2)
    everyone = hosts | {"empty": await launch(command=EMPTY)}

    def compare_memory(when, target):
        sizes = {n: psutil.Process(h.pid).memory_info().rss / 2**20 for n, h in everyone.items()}
        compare(f"Memory {when} / empty server", sizes, "MiB", target, sizes["empty"])

    await asyncio.gather(*(host.request("tools/list") for host in everyone.values()))
    compare_memory("before a call", 1.1)
    report("  our Codex processes", len(hosts["ours"].descendants()), "", 0)
    for host in hosts.values():
        for _ in range(16):
            await answered(host, host.reply(await answered(host, host.start())))
    await eventually(lambda: not any(host.descendants() for host in hosts.values()))
    compare_memory("after 16 discussions", 1.25)


async def begun(hosts):
    return {name: (host, await answered(host, host.start())) for name, host in hosts.items()}


async def reply(discussion):
    host, turn = discussion
    return await milliseconds(answered(host, host.reply(turn, "hello")))


@pytest.mark.parametrize("project", ["empty", "real"])
async def test_turns(launch, user, git, project):
    if project == "real":
        git("pull", "-q", "--rebase", "--allow-unrelated-histories", REPOSITORY, "HEAD")
    discussions = await begun(hosts := await launched(launch))
    turn = discussions["ours"][1]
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

        thread = await isolated_thread(codex, user, turn["model"], project_doc_max_bytes=0)
        measures = {
            "A reply": (
                (0.9, None),
                each(reply, discussions),
                lambda: milliseconds(codex.turn(thread, **selection)),
                lambda: milliseconds(ask_rival("continued")),
            ),
            "A new discussion": (
                (0.8, 1.25),
                each(lambda host: milliseconds(answered(host, host.start())), hosts),
                lambda: milliseconds(start_directly()),
                lambda: milliseconds(ask_rival(uuid.uuid4().hex)),
            ),
        }
        for measure, (target, ours, floor, theirs) in measures.items():
            times = await medians(31, **ours, floor=floor, **({"rival": theirs} if rival else {}))
            compare(
                f"{measure}, {project} project / warm app-server",
                times,
                "ms",
                target[0],
                times["floor"],
            )
            if rival:
                report(
                    f"{measure} / codex-mcp-server", times["ours"], "ms", target[1], times["rival"]
                )


@pytest.mark.parametrize("citations", [0, 10])
async def test_wake_up(relayed, user, model, citations):
    for number in range(citations):
        write(user.project / f"src/part{number}.py", "pass\n" * 500)
    cited = (f"src/part{number}.py:400" if citations else "" for number in range(10))
    model.default = say(". ".join("word " * 40 + citation for citation in cited))

    async def delay(discussion):
        await reply(discussion)
        return (time.monotonic() - float((user.root / "turn-end").read_text())) * 1000

    samplers = each(delay, await begun(relayed))
    delays = await sampled(200, samplers, lambda values: quantiles(values, n=20)[-1])
    compare(f"Turn's end to wait's return, 95%, {citations} citations", delays, "ms", 10)


async def test_sixteen_at_once(launch, model, git):
    model.default = say("word " * 100, delta_size=5, after_delta=lambda: time.sleep(0.05))

    async def panel(command, size):
        host = await launch(command=command)
        await host.call("models_list")
        await settle()
        discussions = (answered(host, host.start()) for _ in range(size))
        elapsed = await milliseconds(asyncio.gather(*discussions))
        await host.close()
        return elapsed / 1000

    many, one = await against_less(5, panel, 16, 1)
    compare("16 discussions that stream for 5 s / one", many, "s", 1.6, one)


async def test_quiet(host, stalled, gate):
    turns = [await stalled(host) for _ in range(16)]
    waiting = asyncio.create_task(host.wait(*turns, _meta={"progressToken": 1}))
    await settle()
    groups = {"CPU while 16 turns are quiet": [psutil.Process(host.pid)]}
    groups["  Codex's own"] = host.descendants()
    before = {name: cpu_seconds(*group) for name, group in groups.items()}
    await asyncio.sleep(seconds := 10)
    for (name, group), target in zip(groups.items(), (2, None), strict=True):
        report(name, (cpu_seconds(*group) - before[name]) / seconds * 100, "% of a core", target)
    gate.set()
    assert {result["status"] for result in await waiting} == {"completed"}


async def test_long_answer(launch, model):
    async def cost(host, characters):
        model.default = say(text := "답변 word 🙂\n" * (characters // 10), delta_size=10)
        before = cpu_seconds(server := psutil.Process(host.pid))
        result = await answered(host, host.start())
        rest = await host.whole_answer(result, cursor=result["nextCursor"])
        assert result["answer"] + rest == text
        return (cpu_seconds(server) - before) * 1000

    long, short = await against_less(1, cost, 1_000_000, 100_000, await launched(launch))
    compare("CPU for 1,000,000 characters / 100,000", long, "ms", 12, short)


async def test_a_lost_child(host, relayed, stalled):
    async def reaction(host, number, kind):
        codex = host.codex_of(turn := await stalled(host))
        (codex.parent() if kind == "unresponsive" else codex).send_signal(number)
        elapsed = await milliseconds(waiting := asyncio.create_task(host.result(turn)))
        assert waiting.result()["error"]["kind"] == kind
        return elapsed / 1000

    for kind, server, number, rounds, target in [
        ("killed", host, signal.SIGKILL, 5, 1),
        ("frozen", host, signal.SIGSTOP, 1, 10),
        ("unresponsive", relayed["ours"], signal.SIGUSR1, 1, 45),
    ]:
        slowest = max([await reaction(server, number, kind) for _ in range(rounds)])
        report(f"Codex {kind}, to connectionLost, slowest of {rounds}", slowest, "s", target)


async def test_shutdown(launch, commanding):
    async def last_process(number, turns, command):
        host = await launch(command=command)
        for _ in range(turns):
            await commanding(host)
        await settle()
        everything = [psutil.Process(host.pid), *host.descendants()]
        host.process.send_signal(number)
        return await milliseconds(eventually(lambda: not any(alive([p]) for p in everything)))

    for number, turns in [(signal.SIGINT, 1), (signal.SIGINT, 16), (signal.SIGKILL, 16)]:
        times = await medians(3, **each(partial(last_process, number, turns)))
        compare(f"{number.name} to no process, {turns} running", times, "ms", 5000)
