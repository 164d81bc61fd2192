"""What it costs to follow turns from another process."""

import asyncio
import random
import sqlite3
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial

import psutil
import pytest

from gate import Gate
from host import COMMAND, answer
from measuring import answered, cpu_seconds, medians, milliseconds, report
from scripted_model import say
from store import multiply

pytestmark = pytest.mark.timeout(3600)
IDLE_SECONDS = 20


@asynccontextmanager
async def watching(user):
    process = await asyncio.create_subprocess_exec(
        COMMAND, "watch", env=user.env, cwd=user.project, stdout=PIPE, stderr=DEVNULL
    )
    yield process
    process.terminate()
    await process.communicate()


async def test_a_followed_turn(host, user, model):
    turn, delays, chance = await answered(host, host.start()), [], random.Random(1)

    async def pause():
        """Of varying length: after a fixed one, every sample would meet the same poll."""
        await asyncio.sleep(chance.uniform(0.5, 1))

    async def rest_of_a_reply(is_followed):
        first, second = Gate(), Gate()
        rest = say("word " * 2000, delta_size=5)
        model.script([first.say("Begun.\n", "More.\n"), second.pause, rest])
        running = await host.reply(turn)
        await host.read_until(running, answer)
        async with AsyncExitStack() as stack:
            if is_followed:
                follower = await stack.enter_async_context(watching(user))
                await follower.stdout.readuntil(b"Begun.")
            await pause()
            first.set()
            if is_followed:
                delays.append(await milliseconds(follower.stdout.readuntil(b"More.")))
            await pause()
            second.set()
            return await milliseconds(host.result(running))

    on, off = partial(rest_of_a_reply, True), partial(rest_of_a_reply, False)
    times = await medians(21, on=on, off=off)
    report("Streamed text, until `watch` prints it, slowest", max(delays), "ms", 1000)
    report("The rest of a reply that is followed / is not", times["on"], "ms", 1.1, times["off"])


async def test_an_idle_watch(host, user):
    turn = await answered(host, host.start())
    await host.close()
    multiply(user, turn["discussionId"], 2999)
    with (
        closing(sqlite3.connect(user.codex_home / "codex-discussion/store.sqlite")) as store,
        store,
    ):
        _, *others = store.execute("SELECT * FROM turns").fetchone()
        rows = [[f"00{number}", *others] for number in range(2999)]
        store.executemany(f"INSERT INTO turns VALUES (?{', ?' * len(others)})", rows)
    async with watching(user) as watch:
        await asyncio.sleep(3)
        process = psutil.Process(watch.pid)
        tree = [process, *process.children(recursive=True)]
        before = cpu_seconds(*tree)
        await asyncio.sleep(IDLE_SECONDS)
        percent = (cpu_seconds(*tree) - before) / IDLE_SECONDS * 100
        assert watch.returncode is None
    report("CPU of an idle `watch` and its Codex, 3,000 stored", percent, "% of a core", 2)
