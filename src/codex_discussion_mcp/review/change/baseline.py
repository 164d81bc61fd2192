"""Saves the files that a round reviewed as a `Baseline`, and diffs a later round against it."""

import asyncio
from collections.abc import Callable, Collection

from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.git.saved import load_files, save_files
from codex_discussion_mcp.git.state import MAX_STORED_BYTES, changed_names
from codex_discussion_mcp.git.store import Files, object_id
from codex_discussion_mcp.review.baseline import Baseline
from codex_discussion_mcp.review.change.coverage import ChangedFiles, entries_of
from codex_discussion_mcp.review.change.readable import readable_diffs
from codex_discussion_mcp.review.change.snapshot import Snapshot
from codex_discussion_mcp.util.errors import DiscussionError

# The limit on the content that one baseline stores. If a file that did not fit changes again, the
# next round cannot show what is new in it, and sends the whole diff.
MAX_KEPT_BYTES = 2 * 2**20
MAX_SHOWN_BYTES = 200_000  # The limit on one file's diff from the baseline.


async def baseline_of(snapshot: Snapshot, changed: ChangedFiles) -> Baseline:
    """Return the snapshot's new side as a commit, with the differences from that commit.

    The repository may not have the content of uncommitted files later on. The baseline therefore
    includes the content of those that are sent, the smallest first.
    """
    new = snapshot.new
    store = snapshot.store
    commit = new.head or snapshot.old_name
    if commit == snapshot.new_name:
        return Baseline(commit=commit, files=save_files({}))
    committed = await snapshot.reader.read(commit)
    names = await asyncio.to_thread(changed_names, committed.files, new.files)

    sent_names = {diff.name for diff in changed.diffs}
    sent = entries_of(new, sent_names.intersection(names))
    blobs = {object_id(entry) for entry in sent.values()}
    kept = []
    room = MAX_KEPT_BYTES
    for blob in sorted(blobs, key=lambda blob: changed.sizes[blob]):
        room -= changed.sizes[blob]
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
    """Return the diffs from the baseline to the snapshot's new side.

    Return None if the baseline cannot be read, as when git does not have its commit any more. A
    diff has no text if its file is among `unseen`, is huge, or did not fit into the baseline.
    """
    store = snapshot.store
    new = snapshot.new
    try:
        then = await _files_of(baseline, snapshot)
    except DiscussionError:
        return None

    def find_changed() -> list[str]:
        names = filter(is_wanted, changed_names(then, new.files))
        return [name for name in names if not snapshot.access.hides_versions_of(name)]

    def blobs_of(name: str) -> list[str]:
        return [object_id(files[name]) for files in (then, new.files) if name in files]

    names = await asyncio.to_thread(find_changed)
    blobs = []
    for name in names:
        blobs += blobs_of(name)
    sizes = await store.sizes(blobs)

    def can_show(name: str) -> bool:
        for blob in blobs_of(name):
            if blob not in sizes or sizes[blob] >= MAX_STORED_BYTES:
                return False
        return name not in unseen

    shown = set(filter(can_show, names))
    before = {name: then[name] for name in shown if name in then}
    diffs = await readable_diffs(store, before, entries_of(new, shown), sizes, MAX_SHOWN_BYTES)
    return diffs + [FileDiff(name, None) for name in names if name not in shown]


async def _files_of(baseline: Baseline, snapshot: Snapshot) -> Files:
    """Return the baseline's files, and add their saved content to the snapshot's object store."""
    assert baseline.commit, "a discussion that reviews a change never reviews a plan"
    if baseline.pack:
        await snapshot.store.git.output("index-pack", "--stdin", stdin=baseline.pack)
    committed = await snapshot.reader.read(baseline.commit)
    return load_files(baseline.files, on_top_of=committed.files)
