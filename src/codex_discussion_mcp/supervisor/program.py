"""Runs a program to its end, within bounds. Nothing of it outlives the call."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

from codex_discussion_mcp.supervisor.tree import ProcessTree, scan

TAIL_BYTES = 16_384


@dataclass(frozen=True)
class Finished:
    status: int | None  # None if we stopped it, for its time or for the size of its output.
    output: bytes
    errors: bytes  # Only the end.


async def run_program(
    command: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    seconds: float,
    stdin: bytes | None = b"",
    max_bytes: int = 2**31,
) -> Finished:
    """With `stdin` None the pipe stays open, so that the program can tell when we are gone."""
    output, errors = bytearray(), bytearray()
    process = await asyncio.create_subprocess_exec(
        *command, cwd=cwd, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    assert process.stdin and process.stdout and process.stderr  # noqa: PT018

    async def keep_output(stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(2**20):
            if len(output) <= max_bytes:
                output.extend(chunk)
                if len(output) > max_bytes and not limit.expired():
                    limit.reschedule(0)

    async def keep_tail(stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(2**20):
            errors[:] = (errors + chunk)[-TAIL_BYTES:]

    status = None
    if stdin is not None:
        process.stdin.write(stdin)
        process.stdin.close()
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds) as limit:
                await asyncio.gather(keep_output(process.stdout), keep_tail(process.stderr))
                status = await process.wait()
    finally:
        process.stdin.close()
        if status is None:
            await _kill(process)
    return Finished(status, bytes(output[:max_bytes]), bytes(errors))


async def _kill(process: asyncio.subprocess.Process) -> None:
    tree = ProcessTree()
    if process.returncode is None:
        tree.track(process.pid)
        scan(tree)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    await tree.end()
    with suppress(TimeoutError):  # A daemon that it started may hold the pipes.
        await asyncio.wait_for(process.communicate(), 0.1)
