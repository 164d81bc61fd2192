"""Runs a program to its end, within bounds. Nothing of it outlives the call."""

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

TAIL_BYTES = 16_384
LINGER_SECONDS = 0.2  # What still holds the pipes after that was left running.
DRAIN_SECONDS = 2
STDERR = 2


@dataclass(frozen=True)
class Finished:
    status: int | None  # None if we stopped it, for its time or for the size of its output.
    output: bytes
    errors: bytes  # Only the end.
    exceeded: str | None = None  # The bound on memory or processes at which we stopped it.


class _Collector(asyncio.SubprocessProtocol):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.output, self.errors = bytearray(), bytearray()
        self.is_over = asyncio.Event()  # It has exited, or printed too much.
        self.is_closed = asyncio.Event()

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
    """Runs a program, and gives its exit status and output.

    With `stdin` None that pipe stays open, so that the program can tell when we are gone.

    Give a `tree` for code that is not ours. The program must pass the tree's marker on, so that its
    daemons are found, and it is held to the bounds in `bounds.py`.
    """
    transport, seen = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Collector(max_bytes), *command, cwd=cwd, env=env, start_new_session=True
    )
    pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
    watch = asyncio.create_task(until_exceeded(transport.get_pid())) if tree else None
    if watch:
        watch.add_done_callback(lambda _: seen.is_over.set())
    exceeded = None
    try:
        if stdin is not None:
            pipe.write(stdin)
            pipe.close()
        await _wait(seen.is_over, seconds)
    finally:
        status = transport.get_returncode()
        if watch and not watch.cancel():
            exceeded = watch.result()
        pipe.close()
        if tree or status is None or not await _wait(seen.is_closed, LINGER_SECONDS):
            await _kill(transport, tree or ProcessTree())
            await _wait(seen.is_closed, DRAIN_SECONDS)
        transport.close()
    is_cut = len(seen.output) > max_bytes
    del seen.output[max_bytes:]
    return Finished(None if is_cut else status, bytes(seen.output), bytes(seen.errors), exceeded)


async def _wait(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def _kill(transport: asyncio.SubprocessTransport, tree: ProcessTree) -> None:
    if transport.get_returncode() is None:
        tree.track(transport.get_pid())
        scan(tree)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(transport.get_pid(), signal.SIGKILL)
    await tree.end()
