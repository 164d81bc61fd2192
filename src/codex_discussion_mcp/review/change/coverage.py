"""Decides for each changed file whether it is sent to Codex, and if not, for what reason.

Every changed file must end up in a diff or in the list of unseen files, so that none escapes a
review without the caller being told.
"""

import asyncio
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from codex_discussion_mcp.git.attributes import attribute_in
from codex_discussion_mcp.git.command import git_failed
from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.git.state import (
    INDEX,
    MAX_STORED_BYTES,
    State,
    changed_names,
    dependency_folders,
    is_within,
)
from codex_discussion_mcp.git.store import LINK_MODE, Files, object_id
from codex_discussion_mcp.privacy.reading import open_regular
from codex_discussion_mcp.review.change.readable import readable_diffs
from codex_discussion_mcp.review.change.snapshot import Snapshot, link_destination
from codex_discussion_mcp.review.unseen import Reason, Unseen
from codex_discussion_mcp.sandbox.copies import is_safe
from codex_discussion_mcp.util.ecosystems import GENERATED_FILE
from codex_discussion_mcp.util.wire import SNIFFED_BYTES, is_binary

# Matches the names of documents and data files, which are sent after source code.
_NOT_CODE = re.compile(r".*\.(md|rst|txt|json|jsonl|csv|tsv|svg|snap|po|map|log)", re.I)


@dataclass
class ChangedFiles:
    """The changed files, sent and not sent. All names are relative to the repository's root."""

    diffs: list[FileDiff] = field(default_factory=list)  # The files to send, tracked code first.
    unseen: list[Unseen] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)  # The files' sizes, by git object id.


async def classify_changes(
    snapshot: Snapshot, is_wanted: Callable[[str], bool], max_bytes: int, max_line: int
) -> ChangedFiles:
    """Divide the changed files that `is_wanted` accepts into those to send and the rest.

    `max_bytes` limits the size of all diffs together. `max_line` limits the bytes in one line,
    since a line cannot be split between parts.
    """
    return await _Classifier(snapshot, max_bytes, max_line).classify(is_wanted)


def entries_of(state: State, names: Iterable[str]) -> Files:
    """Return the git entries of those of `names` that the state has."""
    return {name: state.files[name] for name in names if name in state.files}


class _Classifier:
    """Leaves out files step by step: by name, by git's attributes, by size, and by their diff."""

    def __init__(self, snapshot: Snapshot, max_bytes: int, max_line: int) -> None:
        self._max_line = max_line
        self._snapshot = snapshot
        self._max_bytes = max_bytes
        self._result = ChangedFiles()
        # An ordered set of the files that are neither accepted nor left out yet.
        self._undecided: dict[str, None] = {}

    async def classify(self, is_wanted: Callable[[str], bool]) -> ChangedFiles:
        snapshot = self._snapshot
        names = await asyncio.to_thread(changed_names, snapshot.old.files, snapshot.new.files)
        link_targets = await self._link_targets(names)
        await asyncio.to_thread(self._classify_by_name, names, is_wanted, link_targets)
        await self._drop_marked_as_generated()
        await self._drop_unreadable()
        old = entries_of(snapshot.old, self._undecided)
        new = entries_of(snapshot.new, self._undecided)
        diffs = await readable_diffs(snapshot.store, old, new, self._result.sizes, self._max_bytes)
        await asyncio.to_thread(self._accept_diffs, diffs)
        return self._result

    def _drop(self, name: str, reason: Reason, *, is_hidden_by_change: bool = False) -> None:
        """Record that a file or folder is not sent."""
        self._undecided.pop(name, None)
        self._result.unseen.append(
            Unseen(path=name, reason=reason, is_hidden_by_change=is_hidden_by_change)
        )

    async def _link_targets(self, names: list[str]) -> set[str]:
        """Return the paths that the symlinks among `names` point to on disk.

        A symlink that is named like a secret, such as `.env`, makes its target hidden too. A change
        could add one to keep a file out of the review.
        """
        new = self._snapshot.new
        root = self._snapshot.access.root
        targets = set()
        for name in names:
            if new.files.get(name, "").startswith(LINK_MODE):
                with suppress(OSError):
                    target = link_destination(str(root / name), os.readlink(root / name))
                    targets.add(os.path.relpath(os.path.realpath(target), root))
        return targets

    def _classify_by_name(
        self, names: list[str], is_wanted: Callable[[str], bool], link_targets: set[str]
    ) -> None:
        """Drop what a path alone rules out, and put all other wanted files into `_undecided`."""
        snapshot = self._snapshot
        old = snapshot.old
        new = snapshot.new
        # Two kinds of folder are reported as a whole, and not file by file. The first is a
        # submodule that is on one side only, or whose files are not available.
        opaque = old.unlisted | new.unlisted | (old.submodules.keys() ^ new.submodules.keys())
        # The second is a new folder of dependencies, such as node_modules.
        added = (name for name in names if name not in old.files and not is_within(name, opaque))
        # A marker file such as pyvenv.cfg is ignored, since a change could add one to any folder.
        generated = dependency_folders(added, old.files, trusts_markers=False)
        generated |= new.dependency_folders - old.dependency_folders
        for folder in sorted(filter(is_wanted, opaque)):
            has_changed = old.submodules.get(folder) != new.submodules.get(folder)
            if has_changed and not is_within(folder, opaque):
                self._drop(folder, "submodule")
        for folder in sorted(filter(is_wanted, generated)):
            if not is_within(folder, opaque):
                self._drop(folder, "generated")

        for name in filter(is_wanted, names):
            if is_within(name, opaque) or is_within(name, generated):
                continue
            if snapshot.access.hides_versions_of(name):
                by_change = self._is_hidden_by_change(name, link_targets)
                self._drop(name, "hidden", is_hidden_by_change=by_change)
            elif snapshot.settings.skips(name):
                self._drop(name, "skipped")
            elif GENERATED_FILE.fullmatch(os.path.basename(name)):
                self._drop(name, "generated")
            else:
                self._undecided[name] = None

    def _is_hidden_by_change(self, name: str, link_targets: set[str]) -> bool:
        """Whether the change itself is the reason why this hidden file is hidden."""
        snapshot = self._snapshot
        if name in link_targets or is_within(name, link_targets):
            return True
        if snapshot.hides_itself(name):
            return True
        # The last case is a file that is named like a secret, and is in git but not on disk.
        # Without this check, a branch that is not checked out could hide code under such a name.
        # Staged changes are exempt from it.
        is_hidden_on_disk = snapshot.access.hides_name(f"{snapshot.access.root}/{name}")
        return not is_hidden_on_disk and name in snapshot.new.files and snapshot.new_name != INDEX

    async def _drop_marked_as_generated(self) -> None:
        """Drop the files that .gitattributes marks as `linguist-generated`.

        Only the old side's attributes count, so that a change cannot exempt its own files.
        """
        snapshot = self._snapshot
        values = await attribute_in(
            snapshot.old, snapshot.store, "linguist-generated", self._undecided
        )
        for name, value in values.items():
            if value in ("set", "true"):
                self._drop(name, "generated")

    async def _drop_unreadable(self) -> None:
        """Drop the files that are too large or cannot be read. Raise if git lacks an object."""
        snapshot = self._snapshot
        # The snapshot has no content for these files of the working tree. Find out why.
        for name in sorted(self._undecided.keys() & snapshot.new.unstored):
            try:
                with open_regular(snapshot.access.root / name) as file:
                    is_huge = os.fstat(file.fileno()).st_size > MAX_STORED_BYTES
                    if is_binary(file.read(SNIFFED_BYTES)):
                        self._drop(name, "binary")
                    elif is_huge:
                        self._drop(name, "tooLarge")
                    else:
                        self._drop(name, "failed")
            except (OSError, ValueError):
                self._drop(name, "failed")

        entries = [
            *entries_of(snapshot.old, self._undecided).items(),
            *entries_of(snapshot.new, self._undecided).items(),
        ]
        sizes = await snapshot.store.sizes(object_id(entry) for _, entry in entries)
        self._result.sizes = sizes
        for name, entry in reversed(entries):  # The new side comes first.
            if object_id(entry) not in sizes:
                raise git_failed(
                    f"This clone lacks the content of {name!r}. In a partial clone, run the same "
                    "`git diff` once by hand, which fetches it. Otherwise run `git fsck`."
                )
            if sizes[object_id(entry)] > MAX_STORED_BYTES and name in self._undecided:
                beginning = await snapshot.store.content(entry, SNIFFED_BYTES)
                self._drop(name, "binary" if is_binary(beginning) else "tooLarge")

    def _accept_diffs(self, diffs: list[FileDiff]) -> None:
        """Accept the most important diffs until the size limit is reached, and drop the rest."""
        new = self._snapshot.new
        room = self._max_bytes

        def rank(diff: FileDiff) -> tuple[bool, ...]:
            """Return a sort key. Each property that a file has moves it further back."""
            is_in_submodule = is_within(diff.name, new.submodules)
            is_untracked = diff.name in new.untracked
            is_not_code = bool(_NOT_CODE.fullmatch(diff.name))
            is_deleted = diff.name not in new.files
            return is_in_submodule, is_untracked, is_not_code, is_deleted

        for diff in sorted(diffs, key=rank):
            self._undecided.pop(diff.old_name or "", None)  # A rename covers the old name too.
            if diff.is_binary:
                self._drop(diff.name, "binary")
            elif diff.text is None or diff.size > room or self._has_huge_line(diff.text):
                self._drop(diff.name, "tooLarge")
            else:
                del self._undecided[diff.name]
                self._result.diffs.append(diff)
                room -= diff.size

        # The remaining files have no diff. Either only a notebook's outputs or a file's encoding
        # changed, which is harmless, or git refuses the file's name, such as ".git/a".
        for name in list(self._undecided):
            is_on_both_sides = name in new.files and name in self._snapshot.old.files
            if is_on_both_sides and is_safe(name):
                self._drop(name, "generated")
            else:
                self._drop(name, "failed")

    def _has_huge_line(self, text: str) -> bool:
        return any(len(line.encode()) > self._max_line for line in text.split("\n"))
