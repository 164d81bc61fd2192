"""Runs a program to its end, with limits on time and output, and kills what it leaves running."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from codex_discussion_mcp.supervisor.bounds import until_exceeded
from codex_discussion_mcp.supervisor.tree import ProcessTree, scan

TAIL_BYTES = 16_384  # How much of the end of stderr is kept.
# If the pipes are still open this long after the program's exit, it has left a process running.
LINGER_SECONDS = 0.2
DRAIN_SECONDS = 2  # How long to wait for the rest of the output after a kill.
STDERR = 2


@dataclass(frozen=True)
class Finished:
    """The result of `run_program`."""

    status: int | None  # The exit status, or None if the program was stopped at a limit.
    output: bytes
    errors: bytes  # The last TAIL_BYTES of stderr.
    exceeded: str | None = None  # A message, if the limit was that on memory or on processes.


class _Collector(asyncio.SubprocessProtocol):
    """Collects a program's stdout, up to just over `max_bytes`, and the end of its stderr."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.output = bytearray()
        self.errors = bytearray()
        self.is_over = asyncio.Event()  # The program has exited, or has exceeded a limit.
        self.is_closed = asyncio.Event()  # The program has exited, and all its pipes are closed.

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == STDERR:
            self.errors = (self.errors + data)[-TAIL_BYTES:]
        elif len(self.output) <= self._max_bytes:
            self.output += data
            if len(self.output) > self._max_bytes:
                self.is_over.set()

    def process_exited(self) -> None:
        self.is_over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_closed.set()


async def run_program(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    seconds: float,
    stdin: bytes | None = b"",
    max_bytes: int = 2**31,
    tree: ProcessTree | None = None,
) -> Finished:
    """Run a program, and return its exit status and output.

    The program is killed after `seconds`, or once its stdout exceeds `max_bytes`. If `stdin` is
    None, that pipe stays open, so that the program can tell from its closing that we are gone.

    Pass a `tree` for untrusted code. The limits in `bounds.py` then apply too. `command` must put a
    value from `tree.new_marker` into the environment, so that any daemons can be found and killed.
    """
    transport, collector = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Collector(max_bytes), *command, cwd=cwd, env=env, start_new_session=True
    )
    stdin_pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
    bounds_watch = None
    if tree:
        bounds_watch = asyncio.create_task(until_exceeded(transport.get_pid()))
        bounds_watch.add_done_callback(lambda _: collector.is_over.set())
    exceeded = None
    try:
        if stdin is not None:
            stdin_pipe.write(stdin)
            stdin_pipe.close()
        await _wait(collector.is_over, seconds)
    finally:
        status = transport.get_returncode()
        if bounds_watch:
            if bounds_watch.done():
                exceeded = bounds_watch.result()
            else:
                bounds_watch.cancel()
        stdin_pipe.close()
        if tree or status is None:
            must_kill = True
        else:
            must_kill = not await _wait(collector.is_closed, LINGER_SECONDS)
        if must_kill:
            await _kill(transport, tree or ProcessTree())
            await _wait(collector.is_closed, DRAIN_SECONDS)
        transport.close()
    if len(collector.output) > max_bytes:
        del collector.output[max_bytes:]
        status = None
    return Finished(status, bytes(collector.output), bytes(collector.errors), exceeded)


async def _wait(event: asyncio.Event, seconds: float) -> bool:
    """Wait up to `seconds` for the event, and return whether it is set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def _kill(transport: asyncio.SubprocessTransport, tree: ProcessTree) -> None:
    """Kill the program, its descendants, its process group, and whatever has the tree's marker."""
    if transport.get_returncode() is None:
        tree.track(transport.get_pid())
        scan(tree)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(transport.get_pid(), signal.SIGKILL)
    await tree.end()
