"""Where copies lie, how they go, and how they are kept from filling the disk."""

import asyncio
import fcntl
import os
import shutil
import tempfile
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from codex_discussion_mcp import timing
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.folders import copies_folder
from codex_discussion_mcp.scratch.disk import opened
from codex_discussion_mcp.supervisor.program import run_program

T = TypeVar("T")

RESERVE_BYTES = 2**30  # Or a tenth of a smaller disk.
LOOK_SECONDS = 0.1
# The model may have taken our permissions away. Neither command follows a link.
_REMOVE = 'rm -rf -- "$0" 2>/dev/null || { chmod -R u+rwx "$0"; rm -rf -- "$0"; }'


@asynccontextmanager
async def own_folder() -> AsyncIterator[Path]:
    """Locked while it is in use, which tells `sweep` that its server lives."""
    parent = copies_folder()
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with opened(parent) as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        folder = Path(tempfile.mkdtemp(dir=parent, prefix=""))
        with opened(folder) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            fcntl.flock(gate, fcntl.LOCK_UN)
            try:
                yield folder
            finally:
                await remove(folder)


async def sweep() -> None:
    """Removes what killed servers have left."""
    with suppress(OSError), opened(copies_folder()) as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)  # Or a folder could be seen before its lock is taken.
        folders = list(copies_folder().iterdir())
        fcntl.flock(gate, fcntl.LOCK_UN)
        for folder in folders:
            with suppress(OSError), opened(folder) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                await remove(folder)


async def remove(folder: Path) -> None:
    command = ["/bin/sh", "-c", _REMOVE, str(folder)]
    await run_program(command, cwd=Path("/"), env=os.environ, seconds=timing.COPY)


def require_room(folder: Path, size: int = 0) -> None:
    disk = shutil.disk_usage(folder)
    if disk.free - size < min(RESERVE_BYTES, disk.total // 10):
        raise DiscussionError(
            "DISK_FULL",
            f"The scratch copy would fill the disk of {str(copies_folder())!r}, which has "
            f"{disk.free // 2**20} MiB left. Free some space, or set XDG_CACHE_HOME.",
        )


@asynccontextmanager
async def watching_disk(folder: Path) -> AsyncIterator[None]:
    """Stops the block, with DISK_FULL, before the disk is."""
    loop, full = asyncio.get_running_loop(), None

    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer, full
        try:
            require_room(folder)
            timer = loop.call_later(LOOK_SECONDS, look)
        except DiscussionError as error:
            full = error
            limit.reschedule(0)

    timer = loop.call_later(0, look)
    try:
        async with asyncio.timeout(None) as limit:
            yield
    except TimeoutError as error:
        raise full or error from None
    finally:
        timer.cancel()


async def in_thread(work: Callable[[threading.Event], T]) -> T:
    """A cancel sets the event and waits for `work`, which would otherwise write on behind us."""
    stop = threading.Event()
    working = asyncio.ensure_future(asyncio.to_thread(work, stop))
    try:
        return await asyncio.shield(working)
    finally:
        stop.set()
        await asyncio.wait([working])
