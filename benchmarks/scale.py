"""What grows with a repository or a store, and what must not."""

import asyncio
import gc
import os
import subprocess
import time
from functools import partial

import psutil
import pytest

from codex_discussion_mcp.git.state import WORKING_TREE
from codex_discussion_mcp.scratch.copies import open_copies
from direct import direct
from host import answer, eventually, latest
from measuring import answered, compare, each, launched, medians, milliseconds, report, settle
from policies import access_of
from reviews import diff, proved, reports, statuses
from scripted_model import run, say
from store import multiply
from traps import write

pytestmark = pytest.mark.timeout(3600)


def fill(folder, files):
    for number in range(files):
        if number % 50 == 0:
            (inner := folder / f"part{number // 2500}/module{number // 50}").mkdir(parents=True)
        (inner / f"file{number}.py").write_text(f"value = {number}\n" * 200)


@pytest.fixture
def repository(user, git):
    def repository(name, files):
        fill(folder := user.root / name, files)
        write(folder / ".gitignore", "node_modules\n.env\n")
        write(folder / ".env", "hidden")
        for words in (["init", "-q"], ["add", "."], ["-c", "gc.auto=0", "commit", "-qm", "all"]):
            git("-C", folder, *words)
        return folder

    return repository


def all_cpu_seconds(host):
    """Of the server and all below it, with the processes that they have reaped."""
    processes = [psutil.Process(host.pid), *host.descendants()]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


async def test_large_repository(host, model, repository):
    async def cost(turn, commands):
        model.script(*[run("true")] * commands, say("Done."))
        before = all_cpu_seconds(host)
        await answered(host, host.reply(turn))
        await settle()
        return all_cpu_seconds(host) - before

    large, small = [
        await answered(host, host.start(cwd=str(repository(str(files), files))))
        for files in (100_000, 100)
    ]
    costs = await medians(
        9,
        large=lambda: cost(large, 0),
        small=lambda: cost(small, 0),
        large_commands=lambda: cost(large, 5),
        small_commands=lambda: cost(small, 5),
    )
    report(
        "More CPU for a turn in 100,000 files than in 100", costs["large"] - costs["small"], "s", 1
    )
    each = [(costs[f"{size}_commands"] - costs[size]) / 5 for size in ("large", "small")]
    report("CPU for a command in 100,000 files / 100", each[0], "s", floor=each[1])


async def test_large_diff(launch, model, repository, git):
    fill((folder := repository("changed", 1)) / "new", 20_000)
    git("-C", folder, "add", ".")
    model.default = reports()

    async def start(host):
        """The call's return would flatter a server that leaves its work until later."""
        asked, began = len(model.requests), time.monotonic()
        turn = asyncio.create_task(answered(host, host.review(cwd=str(folder))))
        await eventually(lambda: len(model.requests) > asked)
        elapsed = time.monotonic() - began
        await turn
        return elapsed * 1000

    times = await medians(9, **each(start, await launched(launch)))
    compare("A review of 20,000 files, until the model has it", times, "ms")


async def test_copy(host, user, model, repository, monkeypatch):
    monkeypatch.setenv("HOME", str(user.home))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    plain, laden = repository("plain", 10_000), repository("laden", 10_000)
    fill(laden / "node_modules", 50_000)
    gc.freeze()  # As the command does. Or a copy would pay for collecting pytest's heap.

    async def ours(folder):
        access = await access_of(folder)
        os.sync()
        began = time.monotonic()
        async with open_copies(access, WORKING_TREE) as copies:
            await copies.new_copy()
            assert len(copies.snapshot.files) == 10_001
            return (time.monotonic() - began) * 1000

    async def cp():
        (target := user.root / "cp").mkdir()
        os.sync()
        began = time.monotonic()
        subprocess.run(["cp", "-a", *plain.glob("part*"), target], check=True)
        elapsed = (time.monotonic() - began) * 1000
        subprocess.run(["rm", "-rf", target], check=True)
        return elapsed

    times = await medians(21, ours=lambda: ours(plain), cp=cp, laden=lambda: ours(laden))
    report("A copy of 10,000 files / cp -a without .git", times["ours"], "ms", 1.5, times["cp"])
    report("  with 50,000 ignored files / without", times["laden"], "ms", floor=times["ours"])

    async def review(folder, proofs):
        write(folder / "value", "wrong\n")
        fix = diff("value", "wrong", "right")
        model.script(reports(*(proved(str(n), "grep right value", fix=fix) for n in range(proofs))))
        turn = asyncio.create_task(answered(host, host.review(cwd=str(folder), prove=True)))
        elapsed = await milliseconds(turn)
        assert list(statuses(turn.result()).values()) == ["proven"] * proofs
        return elapsed / 1000

    for size, folder in {"100": repository("small", 100), "10,000": plain}.items():
        times = await medians(1, none=partial(review, folder, 0), two=partial(review, folder, 2))
        report(
            f"Added to a replay's command, in {size} files",
            (times["two"] - times["none"]) / 4,
            "s",
            1,
        )


async def test_search(host, user):
    turn = await answered(host, host.reply(await answered(host, host.start()), "a haystack"))
    needle = await answered(host, host.reply(await answered(host, host.start()), "a needle"))
    multiply(user, turn["discussionId"], 2998)

    async def search():
        elapsed = await milliseconds(found := asyncio.create_task(host.listed(query="needle")))
        assert [entry["discussionId"] for entry in found.result()] == [needle["discussionId"]]
        return elapsed / 1000

    report(
        "A search through 3,000 discussions", (await medians(5, search=search))["search"], "s", 2
    )


async def test_long_history(launch, user):
    async def stored(turns):
        async with direct(user) as codex:
            thread = (await codex.request("thread/start"))["thread"]["id"]
            for number in range(turns):
                await codex.turn(thread, f"{turns - number} to go")
        return {"discussionId": thread}

    async def read_latest(discussion):
        host = await launch()  # A new one, which has no turn in memory.
        await host.call("models_list")
        await settle()
        elapsed = await milliseconds(reading := asyncio.create_task(host.read(latest(discussion))))
        assert answer(reading.result()) == "echo: 1 to go"
        await host.close()
        return elapsed

    async def read_all(discussion):
        began, pages = (
            time.monotonic(),
            [page async for page in reader.pages(discussion, allTurns=True)],
        )
        assert answer(pages[-1]).endswith("echo: 1 to go")
        return (time.monotonic() - began) * 1000 / len(pages)

    long, short, reader = await stored(300), await stored(30), await launch()
    for measure, read in {"The latest turn": read_latest, "A page of allTurns": read_all}.items():
        times = await medians(3, long=partial(read, long), short=partial(read, short))
        report(f"{measure}, of 300 stored turns / of 30", times["long"], "ms", 1.25, times["short"])
