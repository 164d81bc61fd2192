"""Gives each of a review's many runs fresh files, without copying the whole project every time.

`FrozenLayers` does this with overlays, for bubblewrap. `ReusedCopy` resets a single copy, for
Codex's sandbox.
"""

import asyncio
import os
import stat
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from codex_discussion_mcp.git.state import State, all_folders_of, folders_of
from codex_discussion_mcp.git.store import Files
from codex_discussion_mcp.sandbox.copies import Copy, CopyFactory
from codex_discussion_mcp.supervisor.tempfolders import in_thread, remove


class FrozenLayers:
    """Writes and caches the lower layers of the project's overlays. No command can change them.

    The first state is copied whole, as the base. Each further state is a second layer with only its
    differences. The real project cannot serve as a layer, because the user keeps editing it.
    """

    def __init__(self, copies: CopyFactory) -> None:
        self._copies = copies
        self._base: tuple[Path, Files] | None = None  # The base layer's folder and its files.
        self._layers: list[tuple[State, list[Path]]] = []
        self._writing = asyncio.Lock()

    async def of(self, state: State) -> list[Path]:
        """Return the layers that together show this state, the lowest first."""
        async with self._writing:
            for known, layers in self._layers:
                if known is state:
                    return layers
            layers = await self._write(state)
            self._layers.append((state, layers))
            return layers

    async def _write(self, state: State) -> list[Path]:
        if not self._base:
            root, files = await self._write_layer(state, {}, self._copies.ignored.small_files)
            self._base = (root, files)
            return [root]
        base_root, base_files = self._base
        root, files = await self._write_layer(state, base_files, [])
        staying = [*files, *self._copies.ignored.small_files]
        await in_thread(lambda _: _add_whiteouts(root, base_files.keys() - files.keys(), staying))
        return [base_root, root]

    async def _write_layer(
        self, state: State, below: Files, extra: list[str]
    ) -> tuple[Path, Files]:
        """Write the state's files that differ from `below`, and the ignored files `extra`.

        Return the new layer's folder, and all files of the state.
        """
        copies = self._copies
        root = copies.next_folder() / "project"
        files = await copies.files_of(state)
        differing = {name: entry for name, entry in files.items() if below.get(name) != entry}
        await copies.write(differing, extra, root, seen_at=copies.access.root)
        await copies.add_git(root, state.head, state.files, copies.objects_in_a_replay)
        return root, files


def _add_whiteouts(layer: Path, removed: Iterable[str], staying: list[str]) -> None:
    """Mark each removed file as deleted in an overlay's layer.

    If a whole folder has no `staying` file left, the folder is marked in place of its files.
    """
    files = set(staying)
    folders = all_folders_of(staying)
    for name in removed:
        gone = [path for path in (*folders_of(name), name) if path not in folders]
        highest = min(gone, key=len, default=None)
        if highest and highest not in files:
            (layer / highest).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                os.mknod(layer / highest, stat.S_IFCHR, os.makedev(0, 0))


# A copied file's git entry, inode and ctime. A command that edits the file cannot set a ctime back.
CopiedFile = tuple[str, int, int]


class ReusedCopy:
    """A single copy that is reset between runs, for a sandbox with no overlays.

    The copy moves to a new path for each run, so a process left over from an earlier run cannot
    write to it.
    """

    def __init__(self, copies: CopyFactory) -> None:
        self._copies = copies
        # Between runs: the copy's root, and its files as they were before the last run.
        self._parked: tuple[Path, dict[str, CopiedFile]] | None = None

    @asynccontextmanager
    async def of(self, state: State) -> AsyncIterator[Copy]:
        """Provide a copy of `state`, reusing the files that the last run left untouched."""
        copies = self._copies
        files = await copies.files_of(state)
        async with copies.new_folder() as folder:
            root = folder / "project"
            kept = await self._reuse_parked(root, files)
            missing = {name: entry for name, entry in files.items() if name not in kept}
            extra = [name for name in copies.ignored.small_files if name not in files]
            await copies.write(missing, extra, root, seen_at=root)
            await copies.add_git(root, state.head, state.files)
            stamps = kept | await in_thread(lambda _: _stamps(root, missing))
            yield await copies.with_dependencies(folder)
            if not self._parked:
                with suppress(OSError):
                    parked_root = root.rename(copies.next_folder() / "project")
                    self._parked = (parked_root, stamps)

    async def _reuse_parked(self, root: Path, files: Files) -> dict[str, CopiedFile]:
        """Move the last run's copy to `root`, keeping only those of `files` that are untouched.

        Return the files that were kept.
        """
        if not self._parked:
            return {}
        parked_root, stamps = self._parked
        self._parked = None
        if parked_root.is_symlink():
            return {}
        async with self._copies.new_folder() as trash:
            try:
                kept = await in_thread(lambda stop: _reset(parked_root, stamps, files, trash, stop))
                parked_root.rename(root)
            except OSError:
                kept = {}
        await remove(parked_root.parent)
        return kept


def _stamps(root: Path, files: Files) -> dict[str, CopiedFile]:
    """Record the regular files of a copy, to tell later which of them a run has touched.

    Symlinks are left out, so they are never reused: they may contain the copy's old path.
    """
    stamps = {}
    for name, entry in files.items():
        with suppress(OSError):
            status = os.lstat(f"{root}/{name}")
            if stat.S_ISREG(status.st_mode):
                stamps[name] = entry, status.st_ino, status.st_ctime_ns
    return stamps


def _reset(
    root: Path, stamps: dict[str, CopiedFile], files: Files, trash: Path, stop: threading.Event
) -> dict[str, CopiedFile]:
    """Move all of `root` to `trash`, except for untouched files that `files` wants again.

    Return the files that were kept. No symlink is followed.
    """
    folders = all_folders_of(files)
    kept = {}
    pending = [""]
    moved_count = 0
    while pending and not stop.is_set():
        prefix = pending.pop()
        os.chmod(root / prefix, 0o755)
        for entry in list(os.scandir(root / prefix)):
            name = prefix + entry.name
            status = entry.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode) and name in folders:
                pending.append(f"{name}/")
            elif stamps.get(name) == (files.get(name), status.st_ino, status.st_ctime_ns):
                kept[name] = stamps[name]
            else:
                moved_count += 1
                os.rename(entry.path, trash / str(moved_count))
    return kept
