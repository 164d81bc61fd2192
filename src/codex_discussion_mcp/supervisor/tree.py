"""The processes of one child. psutil checks start times, so a reused pid is never signalled."""

import asyncio
import os
import secrets
import signal
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.codex.home import is_packaged

REAP_SECONDS = 2  # SIGKILL is slow only for a process that is stuck in the kernel.
Condition = Literal["running", "frozen", "dead"]


class ProcessTree:
    """A process and all below it. It remembers them, as nothing links an orphan to us."""

    def __init__(self) -> None:
        self._members: list[psutil.Process] = []
        self._vital: list[psutil.Process] = []
        self._markers: set[str] = set()

    def new_marker(self) -> str:
        """A value for MARKER_VARIABLE. Whatever inherits it is a member, wherever it has moved."""
        marker = secrets.token_hex(12)
        self._markers.add(marker)
        return marker

    def track(self, pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(pid)
            self._members, self._vital = [root], [root]

    def find_codex(self, subcommand: str) -> list[Path]:
        """Finds the real Codex below a launcher. Returns the programs that must stay alive."""
        if not any(map(is_packaged, self._programs())):
            scan(self)
        for process in self._members[1:]:
            with suppress(psutil.Error):
                # A helper that is forked but not yet executed still has Codex's arguments.
                executed = process.exe() != psutil.Process(process.ppid()).exe()
                if executed and subcommand in process.cmdline():
                    self._vital.append(process)
        return list(self._programs())

    def added_to_path(self) -> list[str]:
        """The folders that a launcher has put on the real Codex's PATH, such as bubblewrap's."""
        ours = os.get_exec_path()
        theirs = variables_of(self._vital[-1]).get("PATH", "") if self._vital else ""
        return [each for each in theirs.split(":") if os.path.isabs(each) and each not in ours]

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
        await end_marked(self._markers)
        await _until_gone(self._members)

    def _adopt(self, children_of: dict[int, list[psutil.Process]]) -> None:
        self._members = [process for process in self._members if _exists(process)]
        for parent in self._members:  # Grows as it is walked.
            self._members += [p for p in children_of[parent.pid] if p not in self._members]


async def end_marked(markers: set[str]) -> None:
    """Kills what has one of these markers. With no PID namespace, a daemon outlives its parents."""

    def kill() -> list[psutil.Process]:
        killed = []
        with suppress(OSError):
            for pid in psutil.pids():
                with suppress(psutil.Error):
                    process = psutil.Process(pid)
                    if variables_of(process).get(MARKER_VARIABLE) in markers:
                        process.kill()
                        killed.append(process)
        return killed

    for _ in range(3 if markers else 0):  # One may fork while we look.
        killed = await asyncio.to_thread(kill)
        if not killed:
            break
        await _until_gone(killed)


def variables_of(process: psutil.Process) -> dict[str, str]:
    # On macOS psutil raises SystemError for some processes (giampaolo/psutil#2854).
    with suppress(psutil.Error, OSError, SystemError):
        return process.environ()
    return {}


async def _until_gone(processes: list[psutil.Process]) -> None:
    for _ in range(REAP_SECONDS * 200):
        if not any(map(_exists, processes)):
            break
        await asyncio.sleep(1 / 200)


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
    """Whether it is still there. A zombie is while it has threads, which hold its locks."""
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
