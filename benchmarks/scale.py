"""What grows with a repository or a store, and what must not."""

import asyncio
import sqlite3
import subprocess
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import psutil
import pytest

from codex_discussion_mcp.masking.masker import Masker
from codex_discussion_mcp.review.rows import ReviewRow
from codex_discussion_mcp.store.database import Database
from codex_discussion_mcp.store.queries import Store
from direct import direct
from host import answer, latest
from made_up_keys import PRIVATE_KEY
from measuring import (
    all_cpu_seconds,
    answered,
    compare,
    each,
    launched,
    medians,
    milliseconds,
    report,
    settle,
)
from reviews import CHECK, finding, proving, reports, statuses
from rig import FOURTH
from scripted_model import run, say
from store import multiply
from traps import in_copy, write

pytestmark = pytest.mark.timeout(3600)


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
    apiece = [(costs[f"{size}_commands"] - costs[size]) / 5 for size in ("large", "small")]
    report("CPU for a command in 100,000 files / 100", apiece[0], "s", floor=apiece[1])


def with_history(user, git, commits):
    """A repository with so many commits, of which an early one has a secret file."""
    git("init", "-q", "--initial-branch=main", folder := user.root / "history")
    stream = []
    for number in range(commits):
        name = ".env" if number == 5 else f"part{number % 20}/file{number % 100}.py"
        stream.append(f"commit refs/heads/main\ncommitter a <a@a> {number} +0000\ndata 0")
        stream.append(f"D .env\nM 644 inline {name}\ndata <<END\nvalue = {number}\nEND\n")
    command = ["git", "-C", folder, "fast-import", "--quiet"]
    subprocess.run(command, input="\n".join(stream).encode(), env=user.env, check=True)
    git("-C", folder, "reset", "-q", "--hard")
    return folder


@pytest.mark.parametrize("size", ["100 files", "100,000 files", "50,000 commits"])
async def test_turns_beside_the_release(launch, user, git, repository, size):
    count = int(size.split()[0].replace(",", ""))
    folder = repository("a", count) if "files" in size else with_history(user, git, count)
    await asyncio.sleep(1)
    git("-C", folder, "status")  # Files that are as new as the index are read by every git.
    hosts, turns = await launched(launch), {}

    async def start(host):
        began = time.monotonic()
        turns[host] = await answered(host, host.start(cwd=str(folder)))
        return (time.monotonic() - began) * 1000

    async def reply(host):
        return await milliseconds(answered(host, host.reply(turns[host])))

    first = {name: await start(host) for name, host in hosts.items()}
    report(f"The very first discussion, {size}", first["ours"], "ms", floor=first.get("release"))
    for measure, sample, target in [("A new discussion", start, 1.25), ("A reply", reply, 1.15)]:
        times = await medians(21, **each(sample, hosts))
        floor = times.get("release")
        report(f"{measure}, {size} / the release", times["ours"], "ms", floor and target, floor)


def test_masking():
    def seconds(text):
        began = time.process_time()
        Masker().mask(text)
        return time.process_time() - began

    source = "".join(path.read_text() for path in Path(asyncio.__file__).parent.glob("*.py"))
    diff = "".join(f"+{line}\n" for line in (source * 10).split("\n"))[:2_000_000]
    report("CPU to mask a diff of 2 MB", seconds(diff), "s", 0.1)
    edge = PRIVATE_KEY.split("\n")[0]
    hostile = ["sk-", " sk-" + "a" * 31, " ghp_" + "a" * 35, edge, edge + "Aa1" * 7000, PRIVATE_KEY]
    hostile.append(edge.replace("BEGIN", "END") + "abcd " * 50)
    pairs = [[seconds(t * (size // len(t))) for size in (4_000_000, 1_000_000)] for t in hostile]
    larger, smaller = max(pairs, key=lambda pair: pair[0] / pair[1])
    report("CPU for 4 MB of the worst input / 1 MB", larger, "s", 5, smaller)
    report("  the slowest of them, for 1 MB", max(pair[1] for pair in pairs), "s")


async def test_event_loop(launch, user, model, repository, monkeypatch):
    """A `ping` waits for as long as the server's event loop is held."""
    monkeypatch.setattr("host.PATIENCE", 900)  # A copy of so many files can take minutes.
    write((folder := repository("large", 100_000)) / "value", "wrong\n")
    patterns = ("*.secret", "**/private/**", "part1/**/*.key", "data/*.csv")
    host, delays = await launch(*(f"--deny-read={each}" for each in patterns)), []
    await answered(host, host.start())
    jobs = {
        "a discussion": ([run("git status"), say("See value:1.")], host.start),
        "a review": ([reports()], host.review),
        "a scratch turn": (
            [in_copy("date > new"), say("Done.")],
            partial(host.start, scratch=True),
        ),
        "a review with a proof": (
            [*proving(CHECK, fix="echo right > value"), reports(finding(proof="proof-1"))],
            partial(host.review, prove=True),
        ),
    }
    for name, (script, begin) in jobs.items():
        model.script(*script)
        delays.clear()
        turn = asyncio.create_task(seconds_for(host, begin(cwd=str(folder))))
        while not turn.done():
            delays.append(await milliseconds(host.request("ping")))
            await asyncio.sleep(0.01)
        report(f"Slowest ping, 100,000 files, {name}", max(delays), "ms", 100)
        report("  the whole turn", turn.result(), "s")


async def seconds_for(host, beginning):
    began = time.monotonic()
    result = (await host.wait(await beginning, timeoutMs=600_000))[0]
    assert result["status"] == "completed", result
    elapsed = time.monotonic() - began
    await asyncio.sleep(2)  # The server frees the turn's memory, and that holds its loop too.
    return elapsed


async def test_memory_of_copies(launch, user, model, git):
    async def peak(host, turns, command):
        server, sizes = psutil.Process(host.pid), []
        for _ in range(turns):
            model.script(in_copy(command), say("Done."))
            turn = asyncio.create_task(answered(host, host.start(scratch=True)))
            while not turn.done():
                sizes.append(server.memory_info().rss / 2**20)
                await asyncio.sleep(0.01)
            assert "+++ b/new" in turn.result()["patch"]
        return max(sizes)

    host = await launch()
    small, patch = await peak(host, 1, "date > new"), "seq 1800000 > new"
    with (user.project / "large").open("wb") as file:
        file.truncate(400 * 10**6)
    beside = await peak(host, 1, "date > new")
    report("Peak memory beside a file of 400 MB / without", beside, "MiB", 1.1, small)
    (user.project / "large").unlink()
    first, rest = await peak(host, 2, patch), await peak(host, 8, patch)
    report("Peak memory for ten patches of 15 MB / for two", rest, "MiB", 1.25, first)


async def test_many_rounds(launch, host, user, model, git):
    write(user.project / "value", "wrong\n")
    model.script(*proving(CHECK, fix="echo right > value"), reports(finding(proof="proof-1")))
    turn, model.default = await answered(host, host.review(prove=True)), reports()
    times = [
        await milliseconds(answered(host, host.review(**latest(turn), prove=False)))
        for _ in range(104)
    ]
    assert statuses(await (await launch()).result(latest(turn))) == {"Off by one": "proven"}
    report(
        "A review's rounds after 100 / its first", median(times[-5:]), "ms", floor=median(times[:5])
    )


async def test_search(launch, host, user):
    turn = await answered(host, host.reply(await answered(host, host.start()), "a haystack"))
    needle = await answered(host, host.reply(await answered(host, host.start()), "a needle"))
    multiply(user, turn["discussionId"], 2998)

    async def search(host):
        elapsed = await milliseconds(found := asyncio.create_task(host.listed(query="needle")))
        assert [entry["discussionId"] for entry in found.result()] == [needle["discussionId"]]
        return elapsed / 1000

    times = await medians(5, **each(search, await launched(launch)))
    compare("A search through 3,000 discussions", times, "s", 2)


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
        times = await medians(9, long=partial(read, long), short=partial(read, short))
        report(f"{measure}, of 300 stored turns / of 30", times["long"], "ms", 1.25, times["short"])


async def test_migration(launch, user, model, git, releases):
    """The rows of one real review by release 0.4, copied for 3,000 discussions."""
    old = await launch(command=releases[FOURTH])
    write(user.project / "a.py", "value = 1\n" * 100)
    model.script(reports(finding(path="a.py"), finding("A leak", 9, path="a.py")))
    await old.result(await old.review())
    await old.close()
    with closing(sqlite3.connect(user.codex_home / "codex-discussion/record.sqlite")) as record:
        ((turn, _, file),) = record.execute("SELECT * FROM turns")
        for number in range(3000):
            record.execute("INSERT INTO turns VALUES (?, ?, ?)", [f"{number}", f"{number}", file])
            copy = "INSERT INTO facts SELECT ?, name, value FROM facts WHERE turn = ?"
            record.execute(copy, [f"{number}", turn])
        record.commit()

    async def first_read():
        store = Store(Database(lambda: user.codex_home))
        began = time.monotonic()
        assert (await store.overview(ReviewRow, "2999")).latest
        return time.monotonic() - began

    report("Migrating 3,000 discussions", await first_read(), "s", 5)
    report("The first read of a later start", await first_read() * 1000, "ms")


@pytest.mark.parametrize(("proofs", "target"), [(1, 0.7), (3, 0.4)])
async def test_cost_of_proofs(launch, model, repository, monkeypatch, proofs, target):
    monkeypatch.setattr("host.PATIENCE", 900)
    write((folder := repository("proofs", 20_000)) / "value", "wrong\n")
    costs = {}
    for name, host in (await launched(launch)).items():
        await answered(host, host.start(cwd=str(folder)))
        steps = proving(CHECK, fix="echo right > value") * proofs
        found = [finding(f"Defect {n}", n, proof=f"proof-{n}") for n in range(1, proofs + 1)]
        model.script(*steps, reports(*found))
        before = all_cpu_seconds(host)
        result = await host.result(await host.review(prove=True, cwd=str(folder)))
        await settle()
        costs[name] = all_cpu_seconds(host) - before
        assert list(statuses(result).values()) == ["proven"] * proofs
    floor = costs.get("release")
    measure = f"CPU for a review with {proofs} proofs in 20,000 files / the release"
    report(measure, costs["ours"], "s", floor and target, floor)
