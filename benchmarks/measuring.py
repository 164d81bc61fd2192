"""Times are printed, never asserted. The assertions check that each sample did the whole job."""

import asyncio
import os
import time
from contextlib import suppress
from functools import partial
from statistics import median

import psutil

from host import COMMAND

SERVERS = {"ours": [COMMAND]}
if release := os.environ.get("RELEASE"):  # The command of an earlier release, to run beside ours.
    SERVERS["release"] = [release]


def report(measure, value, unit, target=None, floor=None):
    """With a floor, the target is a ratio."""
    judged = value / floor if floor else value
    beside = f" / {floor:.4g} {unit} = {judged:.2f}x" if floor else ""
    verdict = "" if target is None else f"{target:g}: {'met' if judged <= target else 'MISSED'}"
    print(f"\n{measure:52}{f'{value:.4g} {unit}{beside}':34}{verdict}", end=" ")


def compare(measure, values, unit, target=None, floor=None):
    """`values` has one for each of SERVERS. `floor` is shared, or has one for each too."""
    floors = floor if isinstance(floor, dict) else dict.fromkeys(SERVERS, floor)
    report(measure, values["ours"], unit, target, floors["ours"])
    if "release" in values:
        report("  the release", values["release"], unit, floor=floors["release"])


def each(sample, servers=SERVERS):
    return {name: partial(sample, server) for name, server in servers.items()}


async def launched(launch, *options, **how):
    return {name: await launch(*options, command=c, **how) for name, c in SERVERS.items()}


def cpu_seconds(*processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def all_cpu_seconds(host):
    """Of the server and all below it, with the processes that they have reaped."""
    processes = [psutil.Process(host.pid), *host.descendants()]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


async def settle():
    """Until our processes are at rest, so that no sample pays for the one before it."""
    before = None
    while before != (before := cpu_seconds(*psutil.Process().children(recursive=True))):
        await asyncio.sleep(0.1)


async def milliseconds(work):
    began = time.monotonic()
    await work
    return (time.monotonic() - began) * 1000


async def sampled(rounds, samplers, summary):
    """Takes the samples in turn, so that a busy moment hits all alike. The first round warms up."""
    samples = {name: [] for name in samplers}
    for _ in range(1 + rounds):
        for name, sample in samplers.items():
            await settle()
            samples[name].append(await sample())
    return {name: summary(values[1:]) for name, values in samples.items()}


async def medians(rounds, **samplers):
    return await sampled(rounds, samplers, median)


async def against_less(rounds, sample, more, less, servers=SERVERS):
    """Each server's medians for two sizes of one job."""
    samplers = {
        (size, name): partial(sample, server, size)
        for size in (more, less)
        for name, server in servers.items()
    }
    values = await sampled(rounds, samplers, median)
    return [{name: values[size, name] for name in servers} for size in (more, less)]


async def answered(host, beginning):
    result = await host.result(await beginning)
    assert (result["status"], bool(result["answer"])) == ("completed", True), result
    return result
