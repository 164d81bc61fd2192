"""Fixes both sides of a change once. All that follows in a round is taken from them."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.access.policy import ENCRYPTED, Line, PolicyEdit
from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.conditions import together
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.git.attributes import encrypted_in
from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.state import INDEX, MAX_STORED_BYTES, WORKING_TREE, State, StateReader
from codex_discussion_mcp.git.store import LINK_MODE, ObjectStore, read_tree
from codex_discussion_mcp.review.repository import open_repository
from codex_discussion_mcp.review.sides import Sides
from codex_discussion_mcp.review.target import Target
from codex_discussion_mcp.scratch.copies import open_reader

MAX_LINKS = 8
_MERGE = "This is a merge. Files that come unchanged from the other branch are left out."

ApplyPolicy = Callable[[PolicyEdit], Awaitable[ReadAccess]]


@dataclass(frozen=True)
class Snapshot:
    reader: StateReader
    old_name: str
    new_name: str
    old: State
    new: State
    access: ReadAccess  # Under the policy files of both sides.
    access_before: ReadAccess  # Without the rules that the change itself adds.
    is_merge: bool  # Then `old` also has the files that come unchanged from the other branch.
    warnings: list[str]
    lines: list[Line]  # What the two sides add to the policy, whatever is on disk later.
    newly_encrypted: set[str]  # The changed files that only the change's own attributes hide.

    @property
    def store(self) -> ObjectStore:
        return self.reader.store

    @property
    def git(self) -> Git:
        return self.reader.git

    def hides_itself(self, name: str) -> bool:
        """Whether this hidden file would be visible without the change."""
        return name in self.newly_encrypted or not self.access_before.hides_file(name)

    def differs(self, name: str) -> bool:
        return self.old.files.get(name) != self.new.files.get(name)


async def take_snapshot(
    target: Target, access: ReadAccess, apply_policy: ApplyPolicy, folder: Path
) -> Snapshot:
    """`access` is under the policy on disk. New objects are kept in `folder`."""
    warnings: list[str] = []
    git = await open_repository(access.project)
    (old_name, new_name), reader = await together(
        Sides(git, target, warnings).find(), open_reader(access, folder, git)
    )
    old, merge_head = await together(reader.read(old_name), git.commit("MERGE_HEAD"))
    new = None if new_name == WORKING_TREE else await reader.read(new_name)

    old_lines = await _policy_in(old, reader.store, access, warnings)
    lines = old_lines + (await _policy_in(new, reader.store, access, warnings) if new else [])
    encrypted = await encrypted_in(old, reader.store, old.files)
    freed = [name for name in sorted(encrypted) if not access.hides_file(name)]
    lines += [Line(ENCRYPTED, str(access.root / name), "git's attributes") for name in freed]
    if not set(lines) <= set(access.policy.lines):
        access = await apply_policy(lambda on_disk: [*on_disk, *lines])
        reader = StateReader(reader.git, reader.store, lambda name: not access.hides_file(name))
    new = new or await reader.read(WORKING_TREE)
    is_uncommitted = new_name in (INDEX, WORKING_TREE) and not target.base
    if merged := merge_head if is_uncommitted and old.head else None:
        await _leave_out_merged(reader.git, old, new, merged)
        warnings.append(_MERGE)
    if new.has_conflicts:
        warnings.append("A merge or a rebase is unfinished: some files have conflicts.")

    names = {str(p): str(p.relative_to(access.root)) for p in access.project_files.paths()}
    changed = [p for p, name in names.items() if old.files.get(name) != new.files.get(name)]
    warnings += [f"The change edits {names[p]}. The policies of both sides hold." for p in changed]
    added = {line for line in access.policy.lines if line.source in changed} - set(old_lines)
    before = access
    if added:
        before = await apply_policy(
            lambda on_disk: (x for x in (*on_disk, *lines) if x not in added)
        )
    newly = await _newly_encrypted(old, new, reader.store)
    return Snapshot(
        reader, old_name, new_name, old, new, access, before, bool(merged), warnings, lines, newly
    )


async def _newly_encrypted(old: State, new: State, store: ObjectStore) -> set[str]:
    def find_changed() -> list[str]:
        return [name for name, entry in new.files.items() if old.files.get(name) != entry]

    changed = await asyncio.to_thread(find_changed)
    if not any(name.endswith(".gitattributes") for name in changed):
        return set()
    return await encrypted_in(new, store, changed) - await encrypted_in(old, store, changed)


def resolve_links(name: str, target: str) -> str:
    return os.path.normpath(os.path.join(os.path.dirname(name), target))


async def content_in(
    state: State, store: ObjectStore, name: str, access: ReadAccess | None = None
) -> bytes | None:
    """A file's bytes in a state, through links within it. With `access`, only if not hidden."""
    for _ in range(MAX_LINKS):
        entry = state.files.get(name)
        if not entry or name in state.unstored or (access and access.hides_file(name)):
            break
        content = await store.content(entry, MAX_STORED_BYTES)
        if not entry.startswith(LINK_MODE):
            return content
        name = resolve_links(name, os.fsdecode(content))
    return None


async def _policy_in(
    state: State, store: ObjectStore, access: ReadAccess, warnings: list[str]
) -> list[Line]:
    lines: list[Line] = []
    for path in access.project_files.paths():
        content = await content_in(state, store, str(path.relative_to(access.root)))
        try:
            lines += access.project_files.lines(path, content or b"")
        except DiscussionError:  # No turn ever ran under it, and this change may be its repair.
            warnings.append(f"One side of the change has a {path.name} that is not valid.")
    return lines


async def _leave_out_merged(git: Git, old: State, new: State, other: str) -> None:
    """During a merge, what only the other branch changed is no part of the user's own change."""
    base = (await git.run("merge-base", "HEAD", other)).output.decode().strip()
    theirs, common = await read_tree(git, other), await read_tree(git, base) if base else {}

    def take_over(names: Iterable[str]) -> None:
        for name in names:
            if new.files.get(name) == theirs.get(name) and old.files.get(name) == common.get(name):
                old.files.pop(name, None)
                if name in theirs:
                    old.files[name] = theirs[name]

    await asyncio.to_thread(take_over, theirs.keys() | common.keys())
