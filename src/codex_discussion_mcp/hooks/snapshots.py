"""The private git folder in which a session keeps one checkout's states, and merges them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.git.command import DIFF_FLAGS
from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.git.saved import load_files, save_files
from codex_discussion_mcp.git.state import State, changed_names, with_entries
from codex_discussion_mcp.git.store import Files, ObjectStore, object_id
from codex_discussion_mcp.hooks.ownership import LineRanges, OthersEdit, without_agents_edits
from codex_discussion_mcp.util.files import write_atomically
from codex_discussion_mcp.util.wire import file_text


@dataclass(frozen=True)
class OthersChange:
    """Files before and after a change that the agent did not make."""

    before: Files
    after: Files
    is_certain: bool = True
    is_all_foreign: bool = False  # So a file that is as in `after` has no line of the agent's.
    is_agents: bool = False  # See `ForeignChange`.


def require_intact(store: Path) -> None:
    """A power cut leaves empty files, and git would not write an empty object anew."""
    for file in (*store.glob("HEAD"), *store.glob("objects/??/[0-9a-f]*")):
        if not file.stat().st_size:
            raise ValueError(f"{file} is empty")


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

    def load(self, name: str | None) -> Files:
        name = str(name)
        if name not in self._loaded:
            self._loaded[name] = load_files((self._folder / name).read_bytes())
        return self._loaded[name]

    def keep_only(self, names: Iterable[str | None]) -> None:
        """Removes all other states, and the contents that only they have."""
        kept = set(filter(None, names))
        stale = [file for file in self._folder.glob("*") if file.name not in kept]
        objects = list(self.store.objects.glob("??/*")) if stale else []
        if objects:
            needed = {object_id(entry) for each in kept for entry in self.load(each).values()}
            stale += [file for file in objects if file.parent.name + file.name not in needed]
        for file in stale:
            file.unlink(missing_ok=True)

    async def entry_for(self, content: bytes, known: list[str | None]) -> str:
        """A known entry with this text, since hosts and git change line ends. Or else a new one."""
        entries = list(filter(None, known))
        for entry, stored in zip(entries, await self.store.contents(entries), strict=True):
            if _plain_text(stored) == _plain_text(content):
                return entry
        (new_id,) = await self.store.add([content])
        return f"{entries[0][:6] if entries else '100644'} {new_id}"

    async def with_change(self, base: Files, change: OthersChange) -> Files:
        """Brings a change into `base`, which lacks some of the agent's edits that it lies on."""
        merged = {}
        for name in changed_names(change.before, change.after):
            entry = change.after.get(name)
            if base.get(name) != change.before.get(name):
                entry = await self.entry_without_agent(name, base.get(name), entry, [change])
            merged[name] = entry
        return with_entries(base, merged)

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


def _plain_text(content: bytes) -> str:
    return file_text(content).replace("\r\n", "\n")
