"""What a round saw, kept so that a further round can tell what has changed since."""

import asyncio
import base64
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass

from codex_discussion_mcp.base.errors import DiscussionError
from codex_discussion_mcp.base.values import Value
from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.git.state import MAX_STORED_BYTES, changed_names
from codex_discussion_mcp.git.store import Files, object_id
from codex_discussion_mcp.review.coverage import ChangedFiles, only
from codex_discussion_mcp.review.readable import readable_diffs
from codex_discussion_mcp.review.snapshot import Snapshot

MAX_KEPT_BYTES = 2 * 2**20  # For all files. Of one that is left out, a round gets the whole diff.
MAX_SHOWN_BYTES = 200_000


@dataclass(frozen=True, kw_only=True)
class Baseline(Value):
    """The reviewed state, as a commit and what differed from it. Stored in users' records."""

    commit: str
    differing: list[tuple[str, str | None]]  # Each name, in hexadecimal, with its entry.
    pack: str = ""  # Their content where git may not keep it, as a pack file in base 64.

    @classmethod
    async def of(cls, snapshot: Snapshot, found: ChangedFiles) -> "Baseline":
        new, store = snapshot.new, snapshot.store
        commit = new.head or snapshot.old_name
        if commit == snapshot.new_name:
            return cls(commit=commit, differing=[])
        is_read = commit == snapshot.old_name and snapshot.is_old_a_commit
        committed = snapshot.old if is_read else await snapshot.reader.read(commit)
        names = await asyncio.to_thread(changed_names, committed.files, new.files)
        sent = only(new, {diff.name for diff in found.diffs}.intersection(names))
        sizes = {each: found.sizes[each] for each in map(object_id, sent.values())}
        kept, room = [], MAX_KEPT_BYTES
        for name, size in sorted(sizes.items(), key=lambda pair: pair[1]):
            room = room - size
            if room >= 0:
                kept.append(f"{name}\n")
        words = ["pack-objects", "--quiet", "--stdout", "--window=0"]
        pack = await store.git.output(*words, stdin="".join(kept).encode()) if kept else b""
        differing = [(os.fsencode(name).hex(), new.files.get(name)) for name in names]
        return cls(commit=commit, differing=differing, pack=base64.b64encode(pack).decode())

    async def changes_in(
        self, snapshot: Snapshot, is_wanted: Callable[[str], bool], unseen: Collection[str]
    ) -> list[FileDiff] | None:
        """The diff from then to now, or None if git no longer has that commit.

        A file that is among `unseen`, or whose earlier content was not kept, has no text in it.
        """
        store, new = snapshot.store, snapshot.new
        try:
            then = await self._files(snapshot)
        except DiscussionError:
            return None

        def select() -> list[str]:
            names = filter(is_wanted, changed_names(then, new.files))
            return [name for name in names if not snapshot.access.hides_file(name)]

        names = await asyncio.to_thread(select)
        entries = [files[name] for name in names for files in (then, new.files) if name in files]
        sizes = await store.sizes(map(object_id, entries))

        def can_show(name: str) -> bool:
            ids = (object_id(files[name]) for files in (then, new.files) if name in files)
            is_there = all(sizes.get(each, MAX_STORED_BYTES) < MAX_STORED_BYTES for each in ids)
            return is_there and name not in unseen

        shown = set(filter(can_show, names))
        before = {name: then[name] for name in shown if name in then}
        diffs = await readable_diffs(store, before, only(new, shown), sizes, MAX_SHOWN_BYTES)
        return diffs + [FileDiff(name, None) for name in names if name not in shown]

    async def _files(self, snapshot: Snapshot) -> Files:
        if self.pack:
            await snapshot.store.git.output(
                "index-pack", "--stdin", stdin=base64.b64decode(self.pack)
            )
        files = (await snapshot.reader.read(self.commit)).files
        for encoded, entry in self.differing:
            name = os.fsdecode(bytes.fromhex(encoded))
            files.pop(name, None)
            if entry:
                files[name] = entry
        return files
