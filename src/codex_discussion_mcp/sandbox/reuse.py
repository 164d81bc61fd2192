"""Two ways to give each run of a round fresh files without copying the whole project again."""

import asyncio
import os
import stat
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from codex_discussion_mcp.git.state import State, folders_of
from codex_discussion_mcp.git.store import Files
from codex_discussion_mcp.sandbox.copies import Copy, CopyFactory
from codex_discussion_mcp.supervisor.tempfolders import in_thread, remove


class FrozenLayers:
    """The lower layers of overlays. No command ever writes to them.

    The first state is copied whole. Each further one is a layer with only what differs. The live
    project cannot be a layer, because the user goes on editing it.
    """

    def __init__(self, copies: CopyFactory) -> None:
        self._copies = copies
        self._base: tuple[Path, Files] | None = None
        self._layers: list[tuple[State, list[Path]]] = []
        self._writing = asyncio.Lock()

    async def of(self, state: State) -> list[Path]:
        """The layers that show this state, the lowest first."""
        async with self._writing:
            for known, layers in self._layers:
                if known is state:
                    return layers
            layers = await self._write(state)
            self._layers.append((state, layers))
            return layers

    async def _write(self, state: State) -> list[Path]:
        copies = self._copies
        root, files = copies.next_folder() / "project", await copies.files_of(state)
        below = self._base[1] if self._base else {}
        differing = {name: entry for name, entry in files.items() if below.get(name) != entry}
        extra = [] if self._base else copies.ignored.small_files
        await copies.write(differing, extra, root, seen_at=copies.access.root)
        await copies.add_git(root, state.head, state.files, copies.objects_in_a_replay)
        if not self._base:
            self._base = root, files
            return [root]
        staying = [*files, *copies.ignored.small_files]
        await in_thread(lambda _: _add_whiteouts(root, below.keys() - files.keys(), staying))
        return [self._base[0], root]


def _add_whiteouts(layer: Path, removed: Iterable[str], staying: list[str]) -> None:
    """Hides each removed file, or the highest folder that is removed with it."""
    files = set(staying)
    folders = {folder for name in staying for folder in folders_of(name)}
    for name in removed:
        outside_first = sorted([*folders_of(name), name], key=len)
        highest = next((each for each in outside_first if each not in folders), None)
        if highest and highest not in files:
            (layer / highest).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.mknod(layer / highest, stat.S_IFCHR, os.makedev(0, 0))


# A file's entry in git, its inode and the time of its last change, which no command can set back.
CopiedFile = tuple[str, int, int]


class ReusedCopy:
    """One copy that is reset between runs, for where there are no overlays.

    Each run has it at a new path. So a process that has outlived an earlier run cannot write to it.
    """

    def __init__(self, copies: CopyFactory) -> None:
        self._copies = copies
        self._parked: tuple[Path, dict[str, CopiedFile]] | None = None

    @asynccontextmanager
    async def of(self, state: State) -> AsyncIterator[Copy]:
        copies = self._copies
        files = await copies.files_of(state)
        async with copies.new_folder() as folder:
            root = folder / "project"
            kept = await self._move_in(root, files)
            missing = {name: entry for name, entry in files.items() if name not in kept}
            extra = [name for name in copies.ignored.small_files if name not in files]
            await copies.write(missing, extra, root, seen_at=root)
            await copies.add_git(root, state.head, state.files)
            stamps = kept | await in_thread(lambda _: _stamps(root, missing))
            yield await copies.with_dependencies(folder)
            if not self._parked:
                with suppress(OSError):
                    self._parked = root.rename(copies.next_folder() / "project"), stamps

    async def _move_in(self, root: Path, files: Files) -> dict[str, CopiedFile]:
        """Brings the parked copy to `root`, with only those of `files` that no run has touched."""
        parked, self._parked = self._parked, None
        if not parked or parked[0].is_symlink():
            return {}
        async with self._copies.new_folder() as rubbish:
            try:
                kept = await in_thread(lambda stop: _reset(*parked, files, rubbish, stop))
                parked[0].rename(root)
            except OSError:
                kept = {}
        await remove(parked[0].parent)
        return kept


def _stamps(root: Path, files: Files) -> dict[str, CopiedFile]:
    """Links have none, since they name the copy's path and must be made anew."""
    stamps = {}
    for name, entry in files.items():
        with suppress(OSError):
            status = os.lstat(f"{root}/{name}")
            if stat.S_ISREG(status.st_mode):
                stamps[name] = entry, status.st_ino, status.st_ctime_ns
    return stamps


def _reset(
    root: Path, stamps: dict[str, CopiedFile], files: Files, rubbish: Path, stop: threading.Event
) -> dict[str, CopiedFile]:
    """Moves all else into `rubbish`. It follows no link."""
    folders = {folder for name in files for folder in folders_of(name)}
    kept, pending, moved = {}, [""], 0
    while pending and not stop.is_set():
        prefix = pending.pop()
        os.chmod(root / prefix, 0o755)
        for entry in list(os.scandir(root / prefix)):
            name, status = prefix + entry.name, entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode) and name in folders:
                pending.append(f"{name}/")
            elif stamps.get(name) == (files.get(name), status.st_ino, status.st_ctime_ns):
                kept[name] = stamps[name]
            else:
                moved += 1
                os.rename(entry.path, rubbish / str(moved))
    return kept
