"""What the gate costs: for one command, in a large project, and for much output."""

import asyncio
import os
import time
from functools import partial

import psutil
import pytest

from measuring import SERVERS, answered, compare, cpu_seconds, each, launched, medians, report
from scripted_model import run, say
from traps import write

pytestmark = pytest.mark.timeout(3600)
COMMANDS = 5


async def command_milliseconds(model, discussion):
    """The time from one request to the model to the next, with one command in between."""
    host, turn = discussion
    times = []

    def note(request):
        times.append(time.monotonic())
        return []

    model.script(*[[note, run("cat notes.txt")]] * COMMANDS, [note, say("Done.")])
    await answered(host, host.reply(turn))
    assert model.requests[-1].command_output == "alpha\nbeta"
    return (times[-1] - times[0]) * 1000 / COMMANDS


@pytest.mark.parametrize("files", [1, 100_000])
async def test_a_command(launch, user, model, git, files):
    for number in range(files):
        write(user.project / f"src/{number // 1000}/{number // 10}/{number}.py", "pass\n")
    git("add", ".")
    git("commit", "-qm", "files")
    await asyncio.sleep(2)  # A folder that has just changed is read at each look.
    hosts = await launched(launch)
    discussions = {name: (host, await answered(host, host.start())) for name, host in hosts.items()}
    times = await medians(11, **each(partial(command_milliseconds, model), discussions))
    release = times.get("release")
    if files == 1:
        report("A command / the release", times["ours"], "ms", release and 2, release)
    else:
        compare("A command in 100,000 files", times, "ms", release and release + 300)


async def test_ignored_data(cli, user, git):
    write(user.project / ".gitignore", "data\n")
    git("add", ".")
    git("commit", "-qm", "ignore")
    git("clone", "-q", user.project, without_data := user.root / "without")
    rows = "".join(f"{number},{os.urandom(8).hex()},name {number}\n" for number in range(300_000))
    for number in range(10**9 // len(rows)):
        write(user.project / f"data/{number}.csv", rows)

    async def ask(project, command):
        began = time.monotonic()
        assert cli("ask", "hi", command=command, cwd=project).returncode == 0
        return time.monotonic() - began

    with_data = await medians(3, **each(partial(ask, user.project)))
    without = await medians(3, **each(partial(ask, without_data)))
    compare("`ask` beside 1 GB of ignored data / without", with_data, "s", 1.1, without)


async def test_memory_over_many_commands(launch, user, model):
    write(user.project / ".env", f"PASSWORD={os.urandom(8).hex()}\n")
    host = await launch("--max-children", 2, command=SERVERS["ours"])
    server = psutil.Process(host.pid)
    turn = await answered(host, host.start())
    sizes = []
    for _ in range(20):
        model.script(*[run("seq 18000", max_output_tokens=10)] * 50, say("Done."))
        await answered(host, host.start())
        model.requests.clear()
        sizes.append(server.memory_info().rss / 2**20)
    report("Memory after 1,000 commands / after 250", sizes[-1], "MiB", 1.05, sizes[4])

    before = cpu_seconds(server)
    model.script(run("seq 12000000 | tail -c 100000000", yield_time_ms=30_000), say("Done."))
    await answered(host, host.reply(turn))
    assert "12000000" in model.requests[-1].tool_output
    size = server.memory_info().rss / 2**20
    report("Memory after 100 MB in one command / before", size, "MiB", 1.25, sizes[-1])
    report("  our CPU for that output", cpu_seconds(server) - before, "s")
