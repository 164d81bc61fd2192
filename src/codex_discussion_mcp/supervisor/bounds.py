"""Limits on the memory and the number of processes of a command that runs untrusted code.

We poll the command's usage, and do not set resource limits (rlimits). The JVM, Go and sanitizers
reserve far more address space than they use, and the rlimit on processes does not apply to root.
"""

import asyncio
from contextlib import suppress

import psutil

MAX_PROCESSES = 1000
MEMORY_SHARE = 0.5  # The share of the machine's memory that a command may use.
POLL_SECONDS = 0.2


def max_memory() -> int:
    """Return the limit on a command's memory, in bytes."""
    return int(psutil.virtual_memory().total * MEMORY_SHARE)


def describe_bounds() -> str:
    memory = f"{max_memory() / 2**30:.1f} GiB of memory"
    return f"A run may have {MAX_PROCESSES:,} processes at once, and {memory}."


async def until_exceeded(pid: int) -> str:
    """Wait until the descendants of `pid` exceed a limit. Return a message that says which."""
    while True:
        await asyncio.sleep(POLL_SECONDS)
        exceeded = await asyncio.to_thread(_exceeded_limit, pid)
        if exceeded:
            return f"The run was stopped at the limit on {exceeded}. {describe_bounds()}"


def _exceeded_limit(pid: int) -> str | None:
    """Return the name of the limit that the descendants of `pid` exceed, or None."""
    with suppress(psutil.Error, OSError):
        processes = psutil.Process(pid).children(recursive=True)
        if len(processes) > MAX_PROCESSES:
            return "number of processes"
        # The quick measure can be too high, so the slow and exact one must confirm it.
        may_be_over = _memory(processes, exact=False) > max_memory()
        if may_be_over and _memory(processes, exact=True) > max_memory():
            return "memory"
    return None


def _memory(processes: list[psutil.Process], *, exact: bool) -> int:
    """Return the bytes of memory that the processes use.

    The quick measure (RSS) counts a page once for each process that shares it. With `exact`, a
    shared page is divided among those processes (PSS), where the system reports that.
    """
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            size = process.memory_info().rss
            if exact:
                with suppress(psutil.AccessDenied):
                    size = getattr(process.memory_full_info(), "pss", size)
            total += size
    return total
