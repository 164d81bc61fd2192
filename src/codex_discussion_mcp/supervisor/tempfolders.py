"""The folders of snapshots and copies: where they lie, how they go, and the guard of their disk."""

import asyncio
import fcntl
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from pathlib import Path
from typing import TypeVar

from codex_discussion_mcp import SERVER_NAME
from codex_discussion_mcp.supervisor.program import Finished, run_program
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.conditions import in_background
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import copies_folder

T = TypeVar("T")

RESERVE_BYTES = 2**30  # Or a tenth of a smaller disk.
THREAD_FOLDER_BYTES = 2**25  # Enough for the index of a very large repository.
LOOK_SECONDS = 0.1
# The model may have taken our permissions away. Neither command follows a link.
_REMOVE = 'rm -rf -- "$0" 2>/dev/null || { chmod -R u+rwx "$0"; rm -rf -- "$0"; }'

_removals: set[asyncio.Task[Finished]] = set()


@asynccontextmanager
async def own_folder(name: str | None = None) -> AsyncIterator[Path]:
    """A new folder for the block, with that name if it is free.

    Its lock tells `sweep` that its server lives.
    """
    parent = copies_folder()
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _opened(parent) as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        if name and not (parent / name).exists():
            folder = parent / name
            folder.mkdir(mode=0o700)
        else:
            folder = Path(tempfile.mkdtemp(dir=parent, prefix=""))
        with _opened(folder) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            fcntl.flock(gate, fcntl.LOCK_UN)
            try:
                yield folder
            finally:
                await remove(folder)


@asynccontextmanager
async def folder_for_a_thread(name: str | None = None) -> AsyncIterator[Path]:
    """A small folder that lasts while a thread is loaded, and from which a script can run.

    A discussion must not depend on the cache folder, which may be read-only, full or `noexec`.
    """
    async with AsyncExitStack() as stack:
        folder = None
        with suppress(OSError):
            folder = await stack.enter_async_context(own_folder(name))
        if not (folder and _is_fit_for_a_thread(folder)):
            temporary = tempfile.TemporaryDirectory(prefix=SERVER_NAME, ignore_cleanup_errors=True)
            folder = Path(stack.enter_context(temporary)).resolve()
        yield folder


def _is_fit_for_a_thread(folder: Path) -> bool:
    if shutil.disk_usage(folder).free < THREAD_FOLDER_BYTES:
        return False
    script = folder / "script"
    script.touch(mode=0o700)
    can_run = os.access(script, os.X_OK)
    script.unlink()
    return can_run


async def sweep() -> None:
    """Removes what killed servers have left."""
    for folder in _trash().glob("*"):
        await remove(folder)
    with suppress(OSError), _opened(copies_folder()) as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)  # Or a folder could be seen before its lock is taken.
        folders = list(copies_folder().iterdir())
        fcntl.flock(gate, fcntl.LOCK_UN)
        for folder in folders:
            with suppress(OSError), _opened(folder) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                await remove(folder)


async def remove(folder: Path) -> None:
    """Takes the folder away at once. A large one is deleted in the background, which can take
    many seconds: call `finish_removals` before the process exits.
    """
    with suppress(OSError):
        _trash().mkdir(mode=0o700, exist_ok=True)
        folder = folder.rename(_trash() / secrets.token_hex(8))
    command = ["/bin/sh", "-c", _REMOVE, str(folder)]
    removal = asyncio.create_task(
        run_program(command, cwd=Path("/"), env=os.environ, seconds=timing.COPY)
    )
    _removals.add(removal)
    removal.add_done_callback(_removals.discard)
    seconds: float | None = timing.REMOVAL_WAIT
    try:
        require_room(copies_folder())
    except (OSError, DiscussionError):  # Whatever comes next needs the space.
        seconds = None
    await asyncio.wait([removal], timeout=seconds)


async def finish_removals() -> None:
    await asyncio.gather(*_removals, return_exceptions=True)


def _trash() -> Path:
    return copies_folder().with_name("trash")


def require_room(folder: Path, size: int = 0) -> None:
    disk = shutil.disk_usage(folder)
    if disk.free - size < min(RESERVE_BYTES, disk.total // 10):
        raise DiscussionError(
            "DISK_FULL",
            f"The scratch copy would fill the disk of {str(copies_folder())!r}, which has "
            f"{disk.free // 2**20} MiB left. Free some space, or set XDG_CACHE_HOME.",
        )


@asynccontextmanager
async def watching_disk(
    folder: Path, is_paused: Callable[[], object] = lambda: False
) -> AsyncIterator[None]:
    """Stops the block with DISK_FULL when the folder's disk is nearly full."""

    async def watch() -> None:
        while True:
            if not is_paused():
                require_room(folder)
            await asyncio.sleep(LOOK_SECONDS)

    async with in_background(watch()):
        yield


def watching_growth(folder: Path) -> AbstractAsyncContextManager[None]:
    """As `watching_disk`, for a folder that is mostly empty. A full disk then stops nothing."""
    return watching_disk(folder, is_paused=lambda: not any(folder.glob("*")))


async def in_thread(work: Callable[[threading.Event], T]) -> T:
    """Runs `work` in a thread. A cancel sets its event, and waits until it has stopped writing."""
    stop = threading.Event()
    working = asyncio.ensure_future(asyncio.to_thread(work, stop))
    try:
        return await asyncio.shield(working)
    finally:
        stop.set()
        await asyncio.wait([working])


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
