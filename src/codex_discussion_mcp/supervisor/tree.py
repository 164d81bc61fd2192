"""The processes of one child. psutil checks start times, so a reused pid is never signalled."""

import asyncio
import os
import signal
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from codex_discussion_mcp.codex.home import is_packaged
from codex_discussion_mcp.codex.launch import SUBCOMMAND

REAP_SECONDS = 2  # SIGKILL is slow only for a process that is stuck in the kernel.
Condition = Literal["running", "frozen", "dead"]


class ProcessTree:
    """Remembers its members: once their parent dies, nothing else links them to us."""

    def __init__(self) -> None:
        self._members: list[psutil.Process] = []
        self._vital: list[psutil.Process] = []

    def track(self, pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(pid)
            self._members, self._vital = [root], [root]

    def find_codex(self) -> list[Path]:
        """Below a launcher, the real Codex is vital too. Returns the vital programs."""
        if not any(map(is_packaged, self._programs())):
            scan(self)
        for process in self._members[1:]:
            with suppress(psutil.Error):
                # A helper that is forked but not yet executed still has Codex's arguments.
                executed = process.exe() != psutil.Process(process.ppid()).exe()
                if executed and SUBCOMMAND in process.cmdline():
                    self._vital.append(process)
        return list(self._programs())

    def _programs(self) -> Iterator[Path]:
        for process in self._vital:
            with suppress(psutil.Error):
                yield Path(process.exe())

    def condition(self) -> Condition:
        conditions = {_condition(process) for process in self._vital}
        if "dead" in conditions:
            return "dead"
        return "frozen" if "frozen" in conditions else "running"

    async def end(self) -> None:
        """Kills the members and the root's process group, which has orphans that we never saw."""
        for process in self._members:
            with suppress(psutil.Error):
                process.kill()
        for root in self._vital[:1]:
            # A group's id stays taken while it has members, so it is ours unless the pid is reused.
            if root.is_running() or not psutil.pid_exists(root.pid):
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(root.pid, signal.SIGKILL)
        for _ in range(REAP_SECONDS * 200):
            if not any(map(_exists, self._members)):
                break
            await asyncio.sleep(1 / 200)

    def _adopt(self, children_of: dict[int, list[psutil.Process]]) -> None:
        self._members = [process for process in self._members if _exists(process)]
        for parent in self._members:  # Grows as it is walked.
            self._members += [p for p in children_of[parent.pid] if p not in self._members]


def scan(*trees: ProcessTree) -> None:
    """Find new members. It reads the whole process table, so do it once for many trees."""
    children_of: dict[int, list[psutil.Process]] = defaultdict(list)
    with suppress(OSError):  # With no descriptor left, the process group must do.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                children_of[process.ppid()].append(process)
        for tree in trees:
            tree._adopt(children_of)


def _exists(process: psutil.Process) -> bool:
    """A zombie counts while it has threads: until the last one ends, its locks are held."""
    try:
        return process.is_running() and (_condition(process) != "dead" or process.num_threads() > 1)
    except (psutil.Error, OSError):
        return False


def _condition(process: psutil.Process) -> Condition:
    try:
        status = process.status()
    except psutil.NoSuchProcess:
        return "dead"
    except OSError:  # We have no descriptor left, which says nothing about it.
        return "running"
    if status in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
        return "dead"
    return "frozen" if status == psutil.STATUS_STOPPED else "running"
