"""What a review and a proof cost."""

import asyncio
import json
import random
import shutil
import subprocess
import time
from asyncio.subprocess import DEVNULL
from functools import partial

import psutil
import pytest

from measuring import (
    all_cpu_seconds,
    answered,
    compare,
    cpu_seconds,
    each,
    launched,
    medians,
    milliseconds,
    report,
    settle,
)
from reviews import diff, finding, large_change, proved, proves, proving, reports, statuses
from reviews import report as review_text
from scripted_model import say
from traps import write

pytestmark = pytest.mark.timeout(3600)


async def test_first_request(launch, user, model, git):
    for number in range(20):
        write(user.project / f"src/part{number}.py", f"value = {number}\n" * 100)

    def respond(request):
        arrivals.append(time.monotonic())
        return reports()(request)

    async def start(host):
        arrivals.clear()
        began = time.monotonic()
        await answered(host, host.review())
        (arrival,) = arrivals
        return (arrival - began) * 1000

    model.default, arrivals = respond, []
    times = await medians(31, **each(start, await launched(launch)))
    floor = times.get("release")
    report(
        "A review of 20 files, to its request / release", times["ours"], "ms", floor and 1.1, floor
    )


async def test_bytes_sent(launch, user, model, git):
    """All that the model is sent, with Codex's own instructions."""

    def size():
        return len(json.dumps(model.requests[-1].body, ensure_ascii=False).encode())

    lines = [f"    total = total + price_of(items[{number}])  # A line.\n" for number in range(400)]
    model.default, first, further = reports(finding(path="new.py")), {}, {}
    for name, host in (await launched(launch)).items():
        write(user.project / "new.py", "".join(lines))
        turn = await answered(host, host.review())
        first[name] = size()
        write(user.project / "new.py", "".join([*lines[:200], "fixed = 1\n", *lines[201:]]))
        await answered(host, host.review(discussionId=turn["discussionId"]))
        further[name] = size() - first[name]
    floor = first.get("release")
    report("A first round of 20 KB / release", first["ours"], "bytes", floor and 1.25, floor)
    compare("What a round adds after a one-line fix", further, "bytes", 6000)


async def test_untracked_images(host, user, model, changed):
    async def cpu(count):
        shutil.rmtree(user.project / "images", ignore_errors=True)
        (user.project / "images").mkdir()
        for number in range(count):
            image = b"\x89PNG\r\n\x1a\n\0\0\0" + random.Random(number).randbytes(200_000)
            (user.project / f"images/{number}.png").write_bytes(image)
        before = all_cpu_seconds(host)
        await answered(host, host.review())
        await settle()
        return all_cpu_seconds(host) - before

    model.default = reports()
    costs = await medians(9, many=partial(cpu, 500), none=partial(cpu, 0))
    report("CPU for a review beside 500 images / without", costs["many"], "s", 2, costs["none"])


@pytest.mark.parametrize(("name", "more", "less"), [("notes.txt", 1000, 100), ("big.ipynb", 30, 1)])
async def test_many_findings(host, user, model, changed, name, more, less):
    async def cpu(count):
        titles = [random.Random(number).randbytes(8).hex() for number in range(count)]
        model.script(reports(*(finding(title, path=name) for title in titles)))
        before = cpu_seconds(psutil.Process(host.pid))
        await answered(host, host.review())
        return cpu_seconds(psutil.Process(host.pid)) - before

    if name == "big.ipynb":
        cell = {"cell_type": "code", "source": ["x = 1\n"], "outputs": ["x" * 100] * 110_000}
        write(user.project / name, json.dumps({"cells": [cell]}, indent=1))
    costs = await medians(1, more=partial(cpu, more), less=partial(cpu, less))
    measure = f"Our CPU for {more} findings in {name} / for {less}"
    report(measure, costs["more"], "s", more / less, costs["less"])


async def test_four_parts(host, user, model, git):
    model.default = say(
        review_text().ljust(500), delta_size=5, after_delta=lambda: time.sleep(0.05)
    )
    large_change(user.project)

    async def review(parts, **target):
        asked = len(model.requests)
        elapsed = await milliseconds(answered(host, host.review(**target)))
        assert len(model.requests) == asked + parts
        return elapsed / 1000

    times = await medians(
        3, four=partial(review, 4), one=partial(review, 1, paths=["src/module0.py"])
    )
    report(
        "A review in four parts that stream for 5 s / one", times["four"], "s", 1.5, times["one"]
    )


PROJECTS = {
    "sh": ("sh test.sh", {"test.sh": "grep -x right value\n"}),
    "go": (
        "go test ./...",
        {
            "go.mod": "module example\n",
            "a_test.go": 'package a\nimport ("os"; "testing")\nfunc TestValue(t *testing.T) {\n'
            'if b, _ := os.ReadFile("value"); string(b) != "right\\n" { t.Fatal("wrong") } }\n',
        },
    ),
}


@pytest.mark.parametrize("program", PROJECTS)
async def test_replay(host, user, model, git, program):
    command, files = PROJECTS[program]
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    for name, text in (files | {"value": "wrong\n"}).items():
        write(user.project / name, text)
    model.script(*proving(command, fix="echo right > value"), reports(finding(proof="proof-1")))

    async def own_run():
        began = time.monotonic()
        subprocess.run(command, shell=True, cwd=user.project, env=user.env, stdout=DEVNULL)
        return time.monotonic() - began

    async def replay():
        asking = asyncio.create_task(host.call("discussion_recheck", discussionId=discussion))
        elapsed = await milliseconds(asking)
        assert asking.result()["findings"][0]["status"] == "stillFails"
        return elapsed / 1000

    await own_run()
    discussion = (await answered(host, host.review(prove=True)))["discussionId"]
    times = await medians(5, own=own_run, replay=replay)
    report(f"The user's own warm `{command}`", times["own"], "s")
    report("  a recheck of it", times["replay"], "s", round(1 + 1.5 * times["own"], 2))


@pytest.mark.parametrize(("review_seconds", "test_seconds"), [(0, 0), (5, 3), (1, 5)])
async def test_run_tests(host, user, model, changed, review_seconds, test_seconds):
    pieces = say(
        review_text().ljust(100), delta_size=100, after_delta=lambda: time.sleep(review_seconds)
    )
    model.default, command = pieces, f"sleep {test_seconds}; grep -q alpha notes.txt"
    command += " && echo '1 passed in 0.1s'"  # With no summary, the old side would run too.

    async def own_run():
        began = time.monotonic()
        subprocess.run(command, shell=True, cwd=user.project, env=user.env, check=True)
        return time.monotonic() - began

    async def review(**options):
        turn = asyncio.create_task(answered(host, host.review(**options)))
        elapsed = await milliseconds(turn)
        assert turn.result()["review"]["verdict"] == "clean"
        return elapsed / 1000

    times = await medians(5, own=own_run, plain=review, both=partial(review, testCommand=command))
    target = round(1 + 1.2 * max(times["own"], times["plain"]), 2)
    measure = f"A review of {times['plain']:.2f} s with tests of {times['own']:.2f} s"
    report(measure, times["both"], "s", target)


async def test_result_size(launch, user, model, git):
    write(user.project / "value", "wrong\n")
    test = diff("test.sh", None, "seq 60; grep -x right value # " + "checks the value " * 40)
    proof = "sh test.sh", test, diff("value", "wrong", "right")
    sizes = {}
    for name, host in (await launched(launch)).items():
        model.script(*proves(proved("One", *proof), proved("Two", *proof)))
        result = await answered(host, host.review(prove=True))
        assert set(statuses(result).values()) == {"proven"}
        sizes[name] = len(json.dumps(result))
    floor = sizes.get("release")
    report("A result with two proofs / release", sizes["ours"], "bytes", floor and 1.1, floor)
