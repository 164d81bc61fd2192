"""Bounds on the memory and the processes of a command that we run for a stranger's code.

They are watched, and not set as resource limits: the JVM, Go and sanitizers reserve far more
address space than they use, and the limit on processes does not hold for root.
"""

import asyncio
from contextlib import suppress

import psutil

MAX_PROCESSES = 1000
MEMORY_SHARE = 0.5  # Of the machine's.
LOOK_SECONDS = 0.2


def max_memory() -> int:
    return int(psutil.virtual_memory().total * MEMORY_SHARE)


def describe_bounds() -> str:
    memory = f"{max_memory() / 2**30:.1f} GiB of memory"
    return f"A run may have {MAX_PROCESSES:,} processes at once, and {memory}."


async def until_exceeded(pid: int) -> str:
    """Returns once a process and those below it are over a bound, and says which."""
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        exceeded = await asyncio.to_thread(_exceeded, pid)
        if exceeded:
            return f"The run was stopped for its {exceeded}. {describe_bounds()}"


def _exceeded(pid: int) -> str | None:
    with suppress(psutil.Error, OSError):
        processes = psutil.Process(pid).children(recursive=True)
        if len(processes) > MAX_PROCESSES:
            return "number of processes"
        # The quick measure counts a page once for each process that shares it.
        if all(_memory(processes, exact=exact) > max_memory() for exact in (False, True)):
            return "memory"
    return None


def _memory(processes: list[psutil.Process], *, exact: bool) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            size = process.memory_info().rss
            if exact:
                with suppress(psutil.AccessDenied):
                    size = getattr(process.memory_full_info(), "pss", size)
            total += size
    return total
