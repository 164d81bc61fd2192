"""Times are printed, never asserted. The assertions check that each sample did the whole job."""

import asyncio
import time
from contextlib import suppress
from statistics import median

import psutil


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
