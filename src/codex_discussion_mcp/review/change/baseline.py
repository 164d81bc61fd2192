"""Saves what a round saw, and works out what has changed since."""

import asyncio
from collections.abc import Callable, Collection

from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.git.saved import load_files, save_files
from codex_discussion_mcp.git.state import MAX_STORED_BYTES, changed_names
from codex_discussion_mcp.git.store import Files, object_id
from codex_discussion_mcp.review.baseline import Baseline
from codex_discussion_mcp.review.change.coverage import ChangedFiles, only
from codex_discussion_mcp.review.change.readable import readable_diffs
from codex_discussion_mcp.review.change.snapshot import Snapshot
from codex_discussion_mcp.util.errors import DiscussionError

MAX_KEPT_BYTES = 2 * 2**20  # For all files. Of one that is left out, a round gets the whole diff.
MAX_SHOWN_BYTES = 200_000


async def baseline_of(snapshot: Snapshot, found: ChangedFiles) -> Baseline:
    new, store = snapshot.new, snapshot.store
    commit = new.head or snapshot.old_name
    if commit == snapshot.new_name:
        return Baseline(commit=commit, files=save_files({}))
    committed = await snapshot.reader.read(commit)
    names = await asyncio.to_thread(changed_names, committed.files, new.files)

    sent = only(new, {diff.name for diff in found.diffs}.intersection(names))
    kept, room = [], MAX_KEPT_BYTES
    for blob in sorted(set(map(object_id, sent.values())), key=found.sizes.__getitem__):
        room -= found.sizes[blob]
        if room >= 0:
            kept.append(f"{blob}\n")
    pack = b""
    if kept:
        words = ["pack-objects", "--quiet", "--stdout", "--window=0"]
        pack = await store.git.output(*words, stdin="".join(kept).encode())
    files = save_files({name: new.files.get(name) for name in names})
    return Baseline(commit=commit, files=files, pack=pack)


async def changes_since(
    baseline: Baseline,
    snapshot: Snapshot,
    is_wanted: Callable[[str], bool],
    unseen: Collection[str],
) -> list[FileDiff] | None:
    """The diff from then to now, or None if git no longer has that commit.

    A file that is among `unseen`, or whose earlier content was not kept, has no text in it.
    """
    store, new = snapshot.store, snapshot.new
    try:
        then = await _files_of(baseline, snapshot)
    except DiscussionError:
        return None

    def select() -> list[str]:
        names = filter(is_wanted, changed_names(then, new.files))
        return [name for name in names if not snapshot.access.hides_file(name)]

    def blobs_of(name: str) -> list[str]:
        return [object_id(files[name]) for files in (then, new.files) if name in files]

    names = await asyncio.to_thread(select)
    sizes = await store.sizes(blob for name in names for blob in blobs_of(name))

    def can_show(name: str) -> bool:
        is_there = all(sizes.get(b, MAX_STORED_BYTES) < MAX_STORED_BYTES for b in blobs_of(name))
        return is_there and name not in unseen

    shown = set(filter(can_show, names))
    before = {name: then[name] for name in shown if name in then}
    diffs = await readable_diffs(store, before, only(new, shown), sizes, MAX_SHOWN_BYTES)
    return diffs + [FileDiff(name, None) for name in names if name not in shown]


async def _files_of(baseline: Baseline, snapshot: Snapshot) -> Files:
    assert baseline.commit, "a discussion that reviews a change never reviews a plan"
    if baseline.pack:
        await snapshot.store.git.output("index-pack", "--stdin", stdin=baseline.pack)
    committed = await snapshot.reader.read(baseline.commit)
    return load_files(baseline.files, on_top_of=committed.files)
