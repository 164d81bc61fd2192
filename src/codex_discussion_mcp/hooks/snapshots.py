"""Stores the states of one checkout in a private git folder, and merges changes into them.

A state maps each file's name to its entry, "<mode> <git object id>". Contents that the user's
repository lacks are stored as git objects in the private folder.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.git.command import DIFF_FLAGS
from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.git.saved import load_files, save_files
from codex_discussion_mcp.git.state import State, changed_names, with_entries
from codex_discussion_mcp.git.store import Files, ObjectStore, object_id
from codex_discussion_mcp.hooks.ownership import (
    LineRanges,
    OthersEdit,
    replaces_new_lines,
    without_agents_edits,
)
from codex_discussion_mcp.util.files import write_atomically
from codex_discussion_mcp.util.wire import MALFORMED


@dataclass(frozen=True)
class OthersChange:
    """Files before and after a change that is not the agent's work.

    The three flags mean the same as in `reflog.ForeignChange`, which names commits instead.
    """

    before: Files
    after: Files
    is_certain: bool = True
    is_all_foreign: bool = False
    is_agents: bool = False


class DamagedSnapshotError(Exception):
    """A saved state or a git object is missing or corrupt, so the snapshots must be rebuilt."""


def require_intact(store: Path) -> None:
    """Raise DamagedSnapshotError if a private git folder has an empty HEAD or an empty object.

    A power cut can leave such files, and git does not rewrite an object whose file exists.
    """
    for file in (*store.glob("HEAD"), *store.glob("objects/??/[0-9a-f]*")):
        if not file.stat().st_size:
            raise DamagedSnapshotError(file)


class Snapshots:
    """The saved states of one checkout. Each state is named by its digest."""

    def __init__(self, store: ObjectStore) -> None:
        self.store = store
        self._folder = store.folder / "states"
        self._cache: dict[str, Files] = {}

    def save(self, files: Files) -> str:
        """Save a state, and return its name."""
        name = State(files=files).digest()
        file = self._folder / name
        if not file.exists():
            self._folder.mkdir(exist_ok=True)
            write_atomically(file, save_files(files))
        self._cache[name] = files
        return name

    def load(self, name: str) -> Files:
        """Return a saved state. Raise DamagedSnapshotError if it is missing or corrupt."""
        if name not in self._cache:
            try:
                self._cache[name] = load_files((self._folder / name).read_bytes())
            except (FileNotFoundError, zlib.error, *MALFORMED):
                raise DamagedSnapshotError(name) from None
        return self._cache[name]

    def differences(self, old: str, new: str) -> dict[str, str | None]:
        """Return each file that differs between two states, with its entry in the state `old`."""
        if old == new:
            return {}
        old_files = self.load(old)
        return {name: old_files.get(name) for name in changed_names(old_files, self.load(new))}

    def keep_only(self, names: Iterable[str]) -> None:
        """Remove all states but these, and the git objects that no remaining state uses."""
        kept = set(names)
        stale = [file for file in self._folder.glob("*") if file.name not in kept]
        if not stale:
            return
        objects = list(self.store.objects.glob("??/*"))
        if objects:
            needed_ids: set[str] = set()
            for name in kept:
                needed_ids.update(map(object_id, self.load(name).values()))
            # Git stores the object abcdef... in the file ab/cdef...
            stale += [file for file in objects if file.parent.name + file.name not in needed_ids]
        for file in stale:
            file.unlink(missing_ok=True)

    async def with_change(self, base: Files, change: OthersChange) -> Files:
        """Return `base` with somebody else's change merged in.

        `change.before` may have edits of the agent's that `base` lacks. Those edits stay out.
        """
        merged = {}
        for name in changed_names(change.before, change.after):
            entry = change.after.get(name)
            if base.get(name) != change.before.get(name):
                entry = await self.entry_without_agent(name, base.get(name), entry, [change])
            merged[name] = entry
        return with_entries(base, merged)

    async def rewrites_agents_lines(
        self, old: str | None, before: str | None, after: str | None
    ) -> bool:
        """Return whether the edit from `before` to `after` replaces a line that the agent wrote.

        The arguments are entries of one file, and the agent wrote the lines that `old` lacks. If
        the content of `before` or `after` was not stored, the answer is True.
        """
        if not (before and after):
            return False
        ids = [object_id(before), object_id(after)]
        if not await self._has_objects(ids):
            return True
        old_content, content = await self.store.contents([old or "", before])
        return replaces_new_lines(old_content, content, await self._hunks(*ids))

    async def entry_without_agent(
        self, name: str, old: str | None, now: str | None, changes: list[OthersChange]
    ) -> str | None:
        """Return the entry that a file would have if only `changes` had been made to it.

        The file has gone from the entry `old` to the entry `now`, by these changes and by the
        agent's edits. If the result is a new version of the file, its content is stored.
        """
        ids = [object_id(entry) for entry in (old, now) if entry]
        if not await self._has_objects(ids):  # The file is secret, binary or too large to store.
            return old

        # One run of git reads all versions. A missing file is read as empty.
        entries = [old, now]
        for change in changes:
            entries += [change.before.get(name), change.after.get(name)]
        contents = await self.store.contents([entry or "" for entry in entries])
        old_content, current_content, *sides = contents
        edits = []
        for change, before, after in zip(changes, sides[0::2], sides[1::2], strict=True):
            edits.append(OthersEdit(before, after, change.is_certain, change.is_agents))

        if old and now:
            hunks = await self._hunks(*ids)
        else:
            # One hunk covers an added or deleted file. No file has more lines than bytes.
            hunks = [(0, len(old_content), 0, len(current_content))]
        content = without_agents_edits(old_content, current_content, hunks, edits)
        if content == old_content:
            return old
        if content == current_content:
            return now
        (new_id,) = await self.store.add([content])
        mode = (now or old or "")[:6]  # An entry starts with a mode such as 100644.
        return f"{mode} {new_id}"

    async def _has_objects(self, ids: list[str]) -> bool:
        sizes = await self.store.sizes(ids)
        return sizes.keys() == set(ids)

    async def _hunks(self, *ids: str) -> list[LineRanges]:
        """Return the ranges of lines that differ between two git objects."""
        words = ["diff", *DIFF_FLAGS, "--text", "--unified=0", "--ignore-cr-at-eol", *ids]
        text = (await self.store.git.output(*words)).decode(errors="replace")
        ranges = []
        for hunk in FileDiff("", text).hunks:
            old_start = hunk.old_start - 1
            new_start = hunk.new_start - 1
            old_end = old_start + hunk.count("-")
            new_end = new_start + hunk.count("+")
            ranges.append((old_start, old_end, new_start, new_end))
        return ranges
