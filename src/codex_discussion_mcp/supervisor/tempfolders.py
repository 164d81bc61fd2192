"""Creates and removes temporary folders, such as copies of a project, and guards their disk.

The folders are in the user's cache folder. A server holds a file lock on each one that it uses, so
that `sweep` can recognise those whose server has died.
"""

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

RESERVE_BYTES = 2**30  # The space to leave free, or a tenth of the disk if that is less.
# The free space that `folder_for_a_thread` needs. `privacy/git_wrapper.py` keeps a git index there,
# and this is enough for that of a very large repository.
THREAD_FOLDER_BYTES = 2**25
POLL_SECONDS = 0.1
# A shell script that removes the folder $0. If the model has made parts of the folder read-only,
# the script restores the permissions and tries again. Neither `rm` nor `chmod -R` follows the
# symlinks inside the folder.
_REMOVE = 'rm -rf -- "$0" 2>/dev/null || { chmod -R u+rwx "$0"; rm -rf -- "$0"; }'

_removals: set[asyncio.Task[Finished]] = set()


@asynccontextmanager
async def own_folder(name: str | None = None) -> AsyncIterator[Path]:
    """Yield a new private folder, which is locked during the block and removed after it.

    The folder is called `name` if that is free, and otherwise gets a random name.
    """
    parent = copies_folder()
    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _opened(parent) as parent_lock:
        # Lock the parent until the new folder is locked, or `sweep` could take it for abandoned.
        fcntl.flock(parent_lock, fcntl.LOCK_EX)
        if name and not (parent / name).exists():
            folder = parent / name
            folder.mkdir(mode=0o700)
        else:
            folder = Path(tempfile.mkdtemp(dir=parent, prefix=""))
        with _opened(folder) as folder_lock:
            fcntl.flock(folder_lock, fcntl.LOCK_EX)
            fcntl.flock(parent_lock, fcntl.LOCK_UN)
            try:
                yield folder
            finally:
                await remove(folder)


@asynccontextmanager
async def folder_for_a_thread(name: str | None = None) -> AsyncIterator[Path]:
    """Yield a small folder, from which scripts can run, for use while a Codex thread is loaded.

    A discussion must work even if the cache folder is read-only, full or mounted `noexec`. In those
    cases the folder is made in the system's temporary folder.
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
    """Return whether the folder's disk has enough free space, and lets scripts run."""
    if shutil.disk_usage(folder).free < THREAD_FOLDER_BYTES:
        return False
    script = folder / "script"
    script.touch(mode=0o700)
    can_run = os.access(script, os.X_OK)
    script.unlink()
    return can_run


async def sweep() -> None:
    """Remove the folders that killed servers have left behind."""
    for folder in _trash().glob("*"):
        await remove(folder)
    with suppress(OSError), _opened(copies_folder()) as parent_lock:
        # Without this lock, the list could have a new folder that its server has not yet locked.
        fcntl.flock(parent_lock, fcntl.LOCK_EX)
        folders = list(copies_folder().iterdir())
        fcntl.flock(parent_lock, fcntl.LOCK_UN)
        for folder in folders:
            with suppress(OSError), _opened(folder) as folder_lock:
                fcntl.flock(folder_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                await remove(folder)


async def remove(folder: Path) -> None:
    """Move a folder to our trash folder, and delete it there.

    Deleting a large folder can take many seconds, so it goes on in the background unless the disk
    is nearly full. Call `finish_removals` before the process exits.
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
    except (OSError, DiscussionError):  # The disk may be full, so wait until the space is free.
        seconds = None
    await asyncio.wait([removal], timeout=seconds)


async def finish_removals() -> None:
    """Wait for the deletions that `remove` has left running in the background."""
    await asyncio.gather(*_removals, return_exceptions=True)


def _trash() -> Path:
    return copies_folder().with_name("trash")


def require_room(folder: Path, size: int = 0) -> None:
    """Raise DISK_FULL if `size` more bytes would leave too little space on the folder's disk."""
    disk = shutil.disk_usage(folder)
    reserve = min(RESERVE_BYTES, disk.total // 10)
    if disk.free - size < reserve:
        raise DiscussionError(
            "DISK_FULL",
            f"The project's scratch copy would fill the disk of {str(copies_folder())!r}, "
            f"which has {disk.free // 2**20} MiB left. Free some space, or set XDG_CACHE_HOME to a "
            "folder on another disk.",
        )


@asynccontextmanager
async def watching_disk(
    folder: Path, is_paused: Callable[[], object] = lambda: False
) -> AsyncIterator[None]:
    """Cancel the block and raise DISK_FULL if the folder's disk becomes nearly full.

    The disk is not checked while `is_paused` returns a true value.
    """

    async def watch() -> None:
        while True:
            if not is_paused():
                require_room(folder)
            await asyncio.sleep(POLL_SECONDS)

    async with in_background(watch()):
        yield


def watching_growth(folder: Path) -> AbstractAsyncContextManager[None]:
    """Watch the disk as `watching_disk` does, but only while `folder` has something in it.

    Use this for a folder that is usually empty, so that a disk that was already full stops nothing.
    """
    return watching_disk(folder, is_paused=lambda: not any(folder.glob("*")))


async def in_thread(work: Callable[[threading.Event], T]) -> T:
    """Run `work` in a worker thread, and return its result.

    If the caller is cancelled, this sets the event that `work` was given, and waits for `work` to
    return. The thread therefore never writes to a folder that is being removed.
    """
    stop = threading.Event()
    working = asyncio.ensure_future(asyncio.to_thread(work, stop))
    try:
        return await asyncio.shield(working)
    finally:
        stop.set()
        await asyncio.wait([working])


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    """Yield a file descriptor of the folder, for use with `flock`."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
