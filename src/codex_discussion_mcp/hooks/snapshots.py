"""The private git folder in which a session keeps one checkout's states, and merges them."""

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
    """Files before and after a change that the agent did not make."""

    before: Files
    after: Files
    is_certain: bool = True
    is_all_foreign: bool = False  # So a file that is as in `after` has no line of the agent's.
    is_agents: bool = False  # See `ForeignChange`.


class DamagedSnapshotError(Exception):
    pass


def require_intact(store: Path) -> None:
    """A power cut leaves empty files, and git would not write an empty object anew."""
    for file in (*store.glob("HEAD"), *store.glob("objects/??/[0-9a-f]*")):
        if not file.stat().st_size:
            raise DamagedSnapshotError(file)


class Snapshots:
    def __init__(self, store: ObjectStore) -> None:
        self.store = store
        self._folder = store.folder / "states"
        self._loaded: dict[str, Files] = {}

    def save(self, files: Files) -> str:
        name = State(files=files).digest()
        file = self._folder / name
        if not file.exists():
            self._folder.mkdir(exist_ok=True)
            write_atomically(file, save_files(files))
        self._loaded[name] = files
        return name

    def load(self, name: str) -> Files:
        if name not in self._loaded:
            try:
                self._loaded[name] = load_files((self._folder / name).read_bytes())
            except (FileNotFoundError, zlib.error, *MALFORMED):
                raise DamagedSnapshotError(name) from None
        return self._loaded[name]

    def differences(self, old: str, new: str) -> dict[str, str | None]:
        """The entry in the state `old` of each file that differs in the state `new`."""
        if old == new:
            return {}
        old_files = self.load(old)
        return {name: old_files.get(name) for name in changed_names(old_files, self.load(new))}

    def keep_only(self, names: Iterable[str]) -> None:
        """Removes all other states, and the contents that only they have."""
        kept = set(names)
        stale = [file for file in self._folder.glob("*") if file.name not in kept]
        objects = list(self.store.objects.glob("??/*")) if stale else []
        if objects:
            needed = {object_id(entry) for each in kept for entry in self.load(each).values()}
            stale += [file for file in objects if file.parent.name + file.name not in needed]
        for file in stale:
            file.unlink(missing_ok=True)

    async def with_change(self, base: Files, change: OthersChange) -> Files:
        """Brings a change into `base`, which lacks some of the agent's edits that it lies on."""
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
        """Whether the edit from `before` to `after` replaces a line that is not in `old`."""
        if not (before and after):
            return False
        ids = [object_id(before), object_id(after)]
        if (await self.store.sizes(ids)).keys() != set(ids):
            return True
        old_content, content = await self.store.contents([old or "", before])
        return replaces_new_lines(old_content, content, await self._hunks(*ids))

    async def entry_without_agent(
        self, name: str, old: str | None, now: str | None, changes: list[OthersChange]
    ) -> str | None:
        """The file as it would be `now` if only these changes had been made to the `old` one."""
        ids = [object_id(entry) for entry in (old, now) if entry]
        if (await self.store.sizes(ids)).keys() != set(ids):  # It is secret, binary or too large.
            return old
        sides = [files.get(name) for each in changes for files in (each.before, each.after)]
        before, after, *others = await self.store.contents([e or "" for e in (old, now, *sides)])
        edits = [
            OthersEdit(others[2 * number], others[2 * number + 1], each.is_certain, each.is_agents)
            for number, each in enumerate(changes)
        ]
        hunks = await self._hunks(*ids) if old and now else [(0, len(before), 0, len(after))]
        content = without_agents_edits(before, after, hunks, edits)
        if content == before:
            return old
        if content == after:
            return now
        (new_id,) = await self.store.add([content])
        return f"{(now or old or '')[:6]} {new_id}"

    async def _hunks(self, *ids: str) -> list[LineRanges]:
        words = ["diff", *DIFF_FLAGS, "--text", "--unified=0", "--ignore-cr-at-eol", *ids]
        text = (await self.store.git.output(*words)).decode(errors="replace")
        ranges = []
        for hunk in FileDiff("", text).hunks:
            old, new = hunk.old_start - 1, hunk.new_start - 1
            ranges.append((old, old + hunk.count("-"), new, new + hunk.count("+")))
        return ranges
