"""Decides for each changed file whether it is sent, and if not, for what reason."""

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
from codex_discussion_mcp.review.change.snapshot import Snapshot, resolve_links
from codex_discussion_mcp.review.unseen import Reason, Unseen
from codex_discussion_mcp.sandbox.copies import is_safe
from codex_discussion_mcp.util.ecosystems import GENERATED_FILE
from codex_discussion_mcp.util.wire import SNIFFED_BYTES, is_binary

_NOT_CODE = re.compile(r".*\.(md|rst|txt|json|jsonl|csv|tsv|svg|snap|po|map|log)", re.I)


@dataclass
class ChangedFiles:
    """The changed files. All names are from the repository's root."""

    diffs: list[FileDiff] = field(default_factory=list)  # Those that can be sent, the best first.
    unseen: list[Unseen] = field(default_factory=list)
    sizes: dict[str, int] = field(default_factory=dict)  # Of the files' objects, by id.


async def classify_changes(
    snapshot: Snapshot, is_wanted: Callable[[str], bool], max_bytes: int, max_line: int
) -> ChangedFiles:
    """`max_bytes` bounds the whole diff, and `max_line` one line, which no part can cut."""
    return await _Classifier(snapshot, max_bytes, max_line).sort(is_wanted)


def only(state: State, names: Iterable[str]) -> Files:
    return {name: state.files[name] for name in names if name in state.files}


class _Classifier:
    def __init__(self, snapshot: Snapshot, max_bytes: int, max_line: int) -> None:
        self._max_line = max_line
        self._snapshot = snapshot
        self._max_bytes = max_bytes
        self._result = ChangedFiles()
        self._names: dict[str, None] = {}  # Those that are not yet accounted for.

    async def sort(self, is_wanted: Callable[[str], bool]) -> ChangedFiles:
        snapshot = self._snapshot
        names = await asyncio.to_thread(changed_names, snapshot.old.files, snapshot.new.files)
        links = await self._link_targets(names)
        await asyncio.to_thread(self._sort_by_name, names, is_wanted, links)
        await self._drop_marked_as_generated()
        await self._drop_unreadable()
        old, new = only(snapshot.old, self._names), only(snapshot.new, self._names)
        diffs = await readable_diffs(snapshot.store, old, new, self._result.sizes, self._max_bytes)
        await asyncio.to_thread(self._take, diffs)
        return self._result

    def _drop(self, name: str, reason: Reason, *, is_hidden_by_change: bool = False) -> None:
        self._names.pop(name, None)
        self._result.unseen.append(
            Unseen(path=name, reason=reason, is_hidden_by_change=is_hidden_by_change)
        )

    async def _link_targets(self, names: list[str]) -> set[str]:
        """Where the change's own links lead. One that is named like a secret hides its target."""
        new, root = self._snapshot.new, self._snapshot.access.root
        targets = set()
        for name in names:
            if new.files.get(name, "").startswith(LINK_MODE):
                with suppress(OSError):
                    target = resolve_links(str(root / name), os.readlink(root / name))
                    targets.add(os.path.relpath(os.path.realpath(target), root))
        return targets

    def _sort_by_name(
        self, names: list[str], is_wanted: Callable[[str], bool], links: set[str]
    ) -> None:
        snapshot = self._snapshot
        old, new = snapshot.old, snapshot.new
        opaque = old.unlisted | new.unlisted | (old.submodules.keys() ^ new.submodules.keys())
        added = (name for name in names if name not in old.files and not is_within(name, opaque))
        generated = dependency_folders(added, old.files, trusts_markers=False)
        generated |= new.dependency_folders - old.dependency_folders
        for folder in sorted(filter(is_wanted, opaque)):
            if old.submodules.get(folder) != new.submodules.get(folder) and not is_within(
                folder, opaque
            ):
                self._drop(folder, "submodule")
        for folder in sorted(filter(is_wanted, generated)):
            if not is_within(folder, opaque):
                self._drop(folder, "generated")
        for name in filter(is_wanted, names):
            if is_within(name, opaque) or is_within(name, generated):
                continue
            if snapshot.access.hides_file(name):
                is_linked = name in links or is_within(name, links)
                # Or a branch that is not checked out could hide its code under a secret's name.
                is_a_new_name = not snapshot.access.hides_name(f"{snapshot.access.root}/{name}")
                is_own = is_linked or snapshot.hides_itself(name)
                is_own |= is_a_new_name and name in new.files and snapshot.new_name != INDEX
                self._drop(name, "hidden", is_hidden_by_change=is_own)
            elif snapshot.settings.skips(name):
                self._drop(name, "skipped")
            elif GENERATED_FILE.fullmatch(os.path.basename(name)):
                self._drop(name, "generated")
            else:
                self._names[name] = None

    async def _drop_marked_as_generated(self) -> None:
        """Leaves out what the old side's attributes mark. A change may not excuse its own files."""
        old, store = self._snapshot.old, self._snapshot.store
        values = await attribute_in(old, store, "linguist-generated", self._names)
        for name, value in values.items():
            if value in ("set", "true"):
                self._drop(name, "generated")

    async def _drop_unreadable(self) -> None:
        snapshot = self._snapshot
        for name in sorted(self._names.keys() & snapshot.new.unstored):
            try:
                with open_regular(snapshot.access.root / name) as file:
                    is_huge = os.fstat(file.fileno()).st_size > MAX_STORED_BYTES
                    reason = _binary_or(
                        "tooLarge" if is_huge else "failed", file.read(SNIFFED_BYTES)
                    )
                    self._drop(name, reason)
            except (OSError, ValueError):
                self._drop(name, "failed")
        entries = [
            *only(snapshot.old, self._names).items(),
            *only(snapshot.new, self._names).items(),
        ]
        sizes = await snapshot.store.sizes(object_id(entry) for _, entry in entries)
        self._result.sizes = sizes
        for name, entry in reversed(entries):
            if object_id(entry) not in sizes:
                raise git_failed(
                    f"This clone lacks the content of {name!r}. In a partial clone, run the same "
                    "`git diff` once by hand, which fetches it. Otherwise run `git fsck`."
                )
            if sizes[object_id(entry)] > MAX_STORED_BYTES and name in self._names:
                beginning = await snapshot.store.content(entry, SNIFFED_BYTES)
                self._drop(name, _binary_or("tooLarge", beginning))

    def _take(self, diffs: list[FileDiff]) -> None:
        new, room = self._snapshot.new, self._max_bytes

        def rank(diff: FileDiff) -> tuple[bool, ...]:
            is_nested = is_within(diff.name, new.submodules)
            is_gone = diff.name not in new.files
            return (
                is_nested,
                diff.name in new.untracked,
                bool(_NOT_CODE.fullmatch(diff.name)),
                is_gone,
            )

        for diff in sorted(diffs, key=rank):
            self._names.pop(diff.old_name or "", None)
            if diff.is_binary:
                self._drop(diff.name, "binary")
            elif diff.text is None or diff.size > room or self._has_huge_line(diff.text):
                self._drop(diff.name, "tooLarge")
            else:
                del self._names[diff.name]
                self._result.diffs.append(diff)
                room -= diff.size
        for name in list(self._names):
            # Only its outputs or its encoding changed, or git takes no such name into a tree.
            is_on_both_sides = name in new.files and name in self._snapshot.old.files
            self._drop(name, "generated" if is_on_both_sides and is_safe(name) else "failed")

    def _has_huge_line(self, text: str) -> bool:
        return any(len(line.encode()) > self._max_line for line in text.split("\n"))


def _binary_or(reason: Reason, beginning: bytes) -> Reason:
    return "binary" if is_binary(beginning) else reason
