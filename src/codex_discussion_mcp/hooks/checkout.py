"""Keeps one checkout's checkpoint in step with its files.

The reviewed state differs from the working tree only by the agent's unreviewed edits. Whatever
others change is merged into it. So a review of the one against the other has all of the agent's
work, and nothing else. Contents go to a private git folder, never to the user's.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from codex_discussion_mcp.git.command import Git, literal
from codex_discussion_mcp.git.layout import other_worktrees
from codex_discussion_mcp.git.state import (
    WORKING_TREE,
    State,
    StateReader,
    changed_names,
    folders_of,
    is_within,
    with_entries,
)
from codex_discussion_mcp.git.store import Files, object_id, read_tree
from codex_discussion_mcp.hooks.memory import Checkpoint, Edit, Memory, ReflogPosition, digest
from codex_discussion_mcp.hooks.reflog import movements, position_at, position_now
from codex_discussion_mcp.hooks.snapshots import OthersChange, Snapshots, require_intact
from codex_discussion_mcp.review.passed import passed_in
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.secret_names import is_named_like_a_secret
from codex_discussion_mcp.util.wire import one_line

MAX_KEPT_BYTES = 128 * 2**20  # Of uncommitted files, in one state.
MAX_SHELVED = 3
MAX_NAMES_IN_A_COMMAND = 200

Entries = dict[str, str | None]


class Checkout:
    """One checkout as it is now, and its checkpoint."""

    def __init__(self, reader: StateReader, state: State, memory: Memory) -> None:
        self.root = reader.git.root
        self.store = reader.store
        self.state = state
        self.checkpoint = memory.checkpoints.setdefault(str(self.root), Checkpoint())
        self._memory = memory
        self._git = reader.git
        self._reader = reader
        self._saved = Snapshots(reader.store)

    @classmethod
    async def read(cls, root: Path, memory: Memory) -> Self:
        git = await Git.at(root)
        reader = await StateReader.open(root, memory.folder / digest(str(root)), _keeps(root), git)
        require_intact(reader.store.folder)
        state = await reader.read(WORKING_TREE)
        inner_worktrees = {os.path.relpath(each, root) for each in other_worktrees(root)}
        inner_worktrees &= state.submodules.keys()
        if inner_worktrees:  # Each has a checkpoint of its own.
            files = state.files.items()
            state.files = {name: e for name, e in files if not is_within(name, inner_worktrees)}
            state.unlisted |= inner_worktrees
        return cls(reader, state, memory)

    # At every event

    async def begin(self, since: float | None) -> None:
        """Sets the first checkpoint. With `since`, what has changed after that time is left out."""
        files = await self._state_at(since) if since else self.state.files
        point = self.checkpoint
        point.seen = point.reviewed = point.baseline = self._saved.save(files)
        if not since:
            point.positions = await self._positions()

    def see(self, files: Files) -> list[str]:
        """Notes the files, and returns those that changed. That makes them the agent's."""
        names = changed_names(self._saved.load(self.checkpoint.seen), files)
        if names:
            self.checkpoint.seen = self._saved.save(files)
        return names

    async def take_as_others(self, files: Files) -> list[str]:
        seen = self._saved.load(self.checkpoint.seen)
        names = self.see(files)
        if names:
            await self._merge_into_reviewed(OthersChange(seen, files))
        return names

    async def take_edit(self, edit: Edit) -> list[str]:
        """Takes one call of an editing tool. Returns its file if somebody had changed it."""
        name, seen = os.path.relpath(edit.path, self.root), self._saved.load(self.checkpoint.seen)
        if name not in seen and name not in self.state.files:
            return []
        known, by_others = [seen.get(name), self.state.files.get(name)], []
        if edit.has_before and name not in self.state.unstored:
            file = self._memory.content_file(edit, "before")
            entry = await self._saved.entry_for(file.read_bytes(), known) if file.exists() else None
            by_others = await self.take_as_others(with_entries(seen, {name: entry}))
        entry = self.state.files.get(name)
        if edit.has_after and name not in self.state.unstored:
            content = self._memory.content_file(edit, "after").read_bytes()
            entry = await self._saved.entry_for(content, known[::-1])
        self.see(with_entries(seen, {name: entry}))
        return by_others

    async def paths_to_watch(self) -> list[str]:
        """A change to any file that git sees changes one of these."""
        names = {*self.state.files} - self.state.sparse
        names |= {"", *(folder for name in names for folder in folders_of(name))}
        paths = [f"{self.root}/{name}" for name in names]
        words = ["ls-files", "-z", "--others", "--exclude-standard", "--directory"]
        for name in await self._git.paths(*words):  # This also finds the empty folders.
            if name.rstrip("/") not in self.state.dependency_folders:
                paths += [folder for folder, _, _ in os.walk(self.root / name)]
        return paths

    def tidy(self) -> None:
        point = self.checkpoint
        states = [point.seen, point.reviewed, point.baseline, *point.in_review, *point.shelved]
        self._saved.keep_only(states)

    # At the start and the end of a turn

    async def begin_turn(self) -> None:
        positions, point = await self._positions(), self.checkpoint
        for path in positions.keys() & point.positions.keys():
            positions[path].stashed = point.positions[path].stashed
        point.positions, point.carried = positions, list(self.unreviewed())

    async def leave_out_pulled_lines(self, since: float) -> list[str]:
        """A pull happens inside a call, so the reflog must tell. Returns notes for the user."""
        point, positions, notes = self.checkpoint, await self._positions(), []
        reviewed, now = self._saved.load(point.reviewed), self.state.files
        names, clones = changed_names(reviewed, now), positions.keys() - point.positions.keys()
        changes = [OthersChange(reviewed, self._saved.load(each)) for each in point.shelved]
        has_stashed, is_doubtful = False, bool(clones)
        for prefix in positions.keys() & point.positions.keys():
            git, then, position = (
                Git(self.root / prefix),
                point.positions[prefix],
                positions[prefix],
            )
            position.stashed = then.stashed
            if position == then and not names:
                continue
            found = await movements(git, then, position, since)
            position.stashed = found.stashed
            has_stashed |= not set(found.stashed) <= set(then.stashed)
            is_doubtful |= found.is_doubtful
            point.own_commits += [] if prefix else found.own
            commits = {c for each in found.foreign for c in (each.before, each.after)}
            trees = {commit: await _files_in(git, commit, prefix, names) for commit in commits}
            for each in found.foreign:
                # To go back to the commit is no work of the agent's, unless it may be a fix.
                if each.before != each.after or not point.gate.standing:
                    before, after = trees[each.before], trees[each.after]
                    changes.append(
                        OthersChange(
                            before, after, each.is_certain, each.is_all_foreign, each.is_agents
                        )
                    )
        if has_stashed and point.reviewed:
            point.shelved = [*point.shelved, point.reviewed][-MAX_SHELVED:]
            notes.append("What the agent left in a stash or on another branch was not reviewed.")
        elif not any(position.stashed for position in positions.values()):
            point.shelved = []
        if is_doubtful:
            notes.append("Git cannot tell whether the agent made some of the new commits.")

        entries: Entries = {name: now.get(name) for name in names if is_within(name, clones)}
        unknown = await self._without_changes(
            [n for n in names if n not in entries], changes, entries
        )
        if unknown:
            listed = one_line(", ".join(unknown), 200)
            notes.append(f"Not reviewed, as secret, binary or too large to keep: {listed}.")
        await self._merge_into_reviewed(OthersChange(reviewed, with_entries(reviewed, entries)))
        point.positions, point.carried = positions, list(self.unreviewed())
        return notes

    # For a review

    def unreviewed(self) -> Entries:
        """Each file with unreviewed edits of the agent's, and its entry without them."""
        return self._entries_in(self.checkpoint.reviewed)

    def without_session(self) -> Entries:
        return self._entries_in(self.checkpoint.baseline)

    async def not_yet_passed(self, threshold: int, test_command: str | None) -> Entries:
        """The work that no review has passed. `test_command` is "" for the project's own."""
        old = self.unreviewed()
        for passed in passed_in(self.root):
            same = [n for n in old if n in passed.files]
            same = [n for n in same if passed.files[n][1] == self.state.files.get(n)]
            has_run_tests = test_command in (None, passed.test_command)
            if same and passed.worst_priority > threshold and has_run_tests:
                began_earlier = await self._lacks_own_commits(passed.old_commit)
                for name in same:
                    if began_earlier or passed.files[name][0] == old[name]:
                        del old[name]
        return old

    def begin_review(self, old: Entries) -> None:
        """The work counts as reviewed from now on, unless `put_back` is called."""
        point = self.checkpoint
        if old:
            before = self._saved.save(with_entries(self._saved.load(point.seen), old))
            point.in_review = [before, str(point.seen)]
        point.reviewed, point.carried, point.own_commits = point.seen, [], []

    async def put_back(self) -> None:
        """Makes the work of a review that failed unreviewed again."""
        point = self.checkpoint
        before, after = map(self._saved.load, point.in_review)
        since = OthersChange(after, self._saved.load(point.reviewed))
        point.reviewed = self._saved.save(await self._saved.with_change(before, since))
        point.in_review, point.carried = [], list(self.unreviewed())

    def _entries_in(self, name: str | None) -> Entries:
        if name == self.checkpoint.seen:
            return {}
        files, seen = self._saved.load(name), self._saved.load(self.checkpoint.seen)
        return {each: files.get(each) for each in changed_names(files, seen)}

    async def _merge_into_reviewed(self, change: OthersChange) -> None:
        point, saved = self.checkpoint, self._saved
        merged = {}
        for name in {point.reviewed, point.baseline}:
            merged[name] = saved.save(await saved.with_change(saved.load(name), change))
        point.reviewed, point.baseline = merged[point.reviewed], merged[point.baseline]

    async def _without_changes(
        self, names: list[str], changes: list[OthersChange], entries: Entries
    ) -> list[str]:
        """Adds to `entries` each file as the others alone left it. Returns those that we lack."""
        reviewed, now = self._saved.load(self.checkpoint.reviewed), self.state.files
        stored = await self.store.sizes(object_id(reviewed[n]) for n in names if n in reviewed)
        carried, unknown = set(self.checkpoint.carried), []
        for name in names:
            old = reviewed.get(name)
            touching = [each for each in changes if each.before.get(name) != each.after.get(name)]
            has_own_lines = name in carried or any(each.is_agents for each in touching)
            if not has_own_lines and _is_as_others_left_it(name, now, changes):
                entries[name] = now.get(name)
            elif old and object_id(old) not in stored:
                entries[name] = now.get(name)
                unknown.append(name)
            elif touching:
                entries[name] = await self._saved.entry_without_agent(
                    name, old, now.get(name), touching
                )
        return unknown

    async def _positions(self) -> dict[str, ReflogPosition]:
        heads = {"": self.state.head} | self.state.submodules
        heads = {path: head for path, head in heads.items() if path not in self.state.unlisted}
        found = [position_now(Git(self.root / path), head or None) for path, head in heads.items()]
        return dict(zip(heads, await together(*found), strict=True))

    async def _state_at(self, time: float) -> Files:
        """For a checkout that no event has seen: its commit then, and the files that are older."""
        position = await position_at(self._git, time)
        self.checkpoint.positions = await self._positions() | {"": position}
        files = (await self._reader.read(position.head)).files if position.head else {}
        older = {}
        for name in changed_names(files, self.state.files):
            path = self.root / name
            existing = next(each for each in (path, *path.parents) if os.path.lexists(each))
            if existing.lstat().st_ctime < time:
                older[name] = self.state.files.get(name)
        return with_entries(files, older)

    async def _lacks_own_commits(self, commit: str | None) -> bool:
        own = self.checkpoint.own_commits
        if not (commit and own):
            return bool(commit)
        done = await self._git.run("merge-base", commit, *own)
        return done.output.decode().strip() not in own


def _keeps(root: Path) -> Callable[[str], bool]:
    """Tells the files of which we keep a copy: no secret, and no more than MAX_KEPT_BYTES."""
    room = MAX_KEPT_BYTES

    def keeps(name: str) -> bool:
        nonlocal room
        with suppress(OSError):
            room -= (root / name).lstat().st_size
        return room >= 0 and not is_named_like_a_secret(os.path.basename(name))

    return keeps


def _is_as_others_left_it(name: str, now: Files, changes: Iterable[OthersChange]) -> bool:
    """A deleted file counts only where the change deleted it: it may be the user's new one."""
    for each in changes:
        is_same = each.is_all_foreign and each.after.get(name) == now.get(name)
        # Any old branch has a file as it was before a fix, which the agent may have undone.
        may_have_brought_it = each.is_certain or each.before.get(name) != each.after.get(name)
        if (
            is_same
            and may_have_brought_it
            and (name in now or (name in each.before and each.is_certain))
        ):
            return True
    return False


async def _files_in(git: Git, commit: str | None, prefix: str, names: list[str]) -> Files:
    """Those of `names` that a commit has, of the repository at `prefix` in the checkout."""
    prefix = f"{prefix}/" if prefix else ""
    inside = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    if not (commit and inside):
        return {}
    only = list(map(literal, inside)) if len(inside) <= MAX_NAMES_IN_A_COMMAND else []
    return {prefix + name: entry for name, entry in (await read_tree(git, commit, *only)).items()}
