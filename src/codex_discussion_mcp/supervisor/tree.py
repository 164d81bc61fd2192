"""Tracks a process and its descendants, so that all of them can be killed.

psutil compares a process's start time before it sends a signal, so a reused pid is never killed.
"""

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

# How long to wait for killed processes to go. Only one that is stuck in the kernel takes long.
REAP_SECONDS = 2
Condition = Literal["running", "frozen", "dead"]  # "frozen" means stopped by a signal.


class ProcessTree:
    """A root process and its descendants, which are called the tree's members.

    The tree remembers each member that `scan` has found, because a process can no longer be traced
    to us once its parent has died.
    """

    def __init__(self) -> None:
        self._members: list[psutil.Process] = []
        # The members that must stay alive: the root, and the real Codex if the root launches it.
        self._vital: list[psutil.Process] = []
        self._markers: set[str] = set()

    def new_marker(self) -> str:
        """Return a new value for the environment variable that MARKER_VARIABLE names.

        `end` kills every process that has inherited this value, even one that has left the tree.
        """
        marker = secrets.token_hex(12)
        self._markers.add(marker)
        return marker

    def track(self, pid: int) -> None:
        """Make the process `pid` the tree's root."""
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(pid)
            self._members = [root]
            self._vital = [root]

    def find_codex(self, subcommand: str) -> list[Path]:
        """Find the real Codex, if the root is a launcher such as npm's script, and watch it too.

        The real Codex is the descendant that has `subcommand` among its arguments. Return the
        executables of the root and of any such descendant.
        """
        if not any(map(is_packaged, self._programs())):
            scan(self)
        for process in self._members[1:]:
            with suppress(psutil.Error):
                # Between fork and exec, a process that Codex starts still has Codex's arguments.
                # Such a process has the same executable as its parent.
                has_own_program = process.exe() != psutil.Process(process.ppid()).exe()
                if has_own_program and subcommand in process.cmdline():
                    self._vital.append(process)
        return list(self._programs())

    def added_to_path(self) -> list[str]:
        """Return the folders that a launcher has added to Codex's PATH, such as bubblewrap's."""
        if not self._vital:
            return []
        our_folders = os.get_exec_path()
        codex_folders = variables_of(self._vital[-1]).get("PATH", "").split(":")
        return [path for path in codex_folders if os.path.isabs(path) and path not in our_folders]

    def _programs(self) -> Iterator[Path]:
        for process in self._vital:
            with suppress(psutil.Error):
                yield Path(process.exe())

    def condition(self) -> Condition:
        """Return the worst condition among the root and the real Codex."""
        conditions = {_condition(process) for process in self._vital}
        if "dead" in conditions:
            return "dead"
        return "frozen" if "frozen" in conditions else "running"

    async def end(self) -> None:
        """Kill all members and all processes with one of the tree's markers, and wait for them.

        The root's process group is killed too, since it may have orphans that no scan has seen.
        """
        for process in self._members:
            with suppress(psutil.Error):
                process.kill()
        if self._vital:
            root = self._vital[0]
            # The group's id is the root's pid, which is not reused while the group has members.
            # The group is therefore ours, unless another process has that pid.
            if root.is_running() or not psutil.pid_exists(root.pid):
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(root.pid, signal.SIGKILL)
        await end_marked(self._markers)
        await _until_gone(self._members)

    def _adopt(self, children_of: dict[int, list[psutil.Process]]) -> None:
        """Forget the members that are gone, and add all descendants of the others."""
        self._members = [process for process in self._members if _exists(process)]
        # The loop also visits the members that it appends, and so reaches every generation.
        for parent in self._members:
            children = children_of[parent.pid]
            self._members += [child for child in children if child not in self._members]


async def end_marked(markers: set[str]) -> None:
    """Kill every process whose MARKER_VARIABLE has one of these values.

    Where the sandbox has no PID namespace, a daemon outlives its parents, and only its environment
    still shows that it is ours.
    """
    if not markers:
        return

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

    for _ in range(3):  # A process may fork during the search, so search again after a kill.
        killed = await asyncio.to_thread(kill)
        if not killed:
            break
        await _until_gone(killed)


def variables_of(process: psutil.Process) -> dict[str, str]:
    """Return a process's environment variables, or an empty dict if they cannot be read."""
    # On macOS psutil raises SystemError for some processes (giampaolo/psutil#2854).
    with suppress(psutil.Error, OSError, SystemError):
        return process.environ()
    return {}


async def _until_gone(processes: list[psutil.Process]) -> None:
    """Wait until the processes are gone, for about REAP_SECONDS at most."""
    for _ in range(REAP_SECONDS * 200):
        if not any(map(_exists, processes)):
            break
        await asyncio.sleep(1 / 200)


def scan(*trees: ProcessTree) -> None:
    """Add each tree's new descendants to its members.

    A scan reads the whole process table, so pass many trees to one call.
    """
    children_of: dict[int, list[psutil.Process]] = defaultdict(list)
    # The scan fails if we are out of file descriptors. `end` still kills the process group.
    with suppress(OSError):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                children_of[process.ppid()].append(process)
        for tree in trees:
            tree._adopt(children_of)


def _exists(process: psutil.Process) -> bool:
    """Return whether a process is still there.

    A zombie counts as long as it has other threads, because those keep its file locks held.
    """
    try:
        if not process.is_running():
            return False
        return _condition(process) != "dead" or process.num_threads() > 1
    except (psutil.Error, OSError):
        return False


def _condition(process: psutil.Process) -> Condition:
    try:
        status = process.status()
    except psutil.NoSuchProcess:
        return "dead"
    except OSError:  # We are out of file descriptors, which says nothing about the process.
        return "running"
    if status in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
        return "dead"
    return "frozen" if status == psutil.STATUS_STOPPED else "running"
