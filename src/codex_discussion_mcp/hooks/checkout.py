"""Keeps the state up to which the work in one checkout is accounted for, and finds what is new.

The accounted state differs from the working tree only by the agent's unreviewed edits. Whatever
others change is folded into it. So a review of the one against the other has the agent's work, all
of it, and nothing else. States are read as a review reads them, and their content goes to a private
git folder, never to the user's.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from codex_discussion_mcp.base.conditions import together
from codex_discussion_mcp.base.secret_names import is_named_like_a_secret
from codex_discussion_mcp.git.command import Git, literal
from codex_discussion_mcp.git.layout import other_worktrees
from codex_discussion_mcp.git.saved import load_files, save_files
from codex_discussion_mcp.git.state import (
    WORKING_TREE,
    State,
    StateReader,
    changed_names,
    is_within,
)
from codex_discussion_mcp.git.store import Files, object_id, read_tree
from codex_discussion_mcp.hooks.memory import Checkpoint, Memory, digest
from codex_discussion_mcp.hooks.ownership import OthersEdit, without_agents_edits
from codex_discussion_mcp.hooks.reflog import ReflogPosition, movements
from codex_discussion_mcp.review.passed import passed_in

MAX_KEPT_BYTES = 128 * 2**20  # Of uncommitted files, in one state.
MAX_SHELVED = 3
MAX_NAMES_IN_A_COMMAND = 200


@dataclass(frozen=True)
class OthersChange:
    """Files before and after a change that the agent did not make."""

    before: Files
    after: Files
    is_certain: bool = True
    is_all_foreign: bool = False  # So a file that is as in `after` has no line of the agent's.


@dataclass
class Work:
    """The agent's unreviewed edits in one checkout."""

    old: dict[str, str | None] = field(default_factory=dict)  # Each file's entry without them.
    unknown: list[str] = field(default_factory=list)  # Changed, with no earlier content at hand.
    has_stashed: bool = False  # In a stash, or on another branch.
    is_doubtful: bool = False  # Git cannot tell who made some commits.


class Checkout:
    """One checkout as it is now, and its account."""

    def __init__(
        self,
        reader: StateReader,
        state: State,
        positions: dict[str, ReflogPosition],
        checkpoint: Checkpoint,
    ) -> None:
        self.root = reader.git.root
        self.store = reader.store
        self.state = state
        self.checkpoint = checkpoint
        self._reader = reader
        self._positions = positions
        self._digest = state.digest()
        self._own_commits: list[str] = []

    @classmethod
    async def read(cls, root: Path, memory: Memory) -> Self:
        memory.make_folder()
        git = await Git.at(root)
        reader = await StateReader.open(root, memory.folder / digest(str(root)), _keeps(root), git)
        state, position = await together(reader.read(WORKING_TREE), ReflogPosition.take(git, None))
        position.head = state.head
        positions = {"": position}
        inner_worktrees = {os.path.relpath(each, root) for each in other_worktrees(root)}
        inner_worktrees &= state.submodules.keys()
        if inner_worktrees:  # Each has an account of its own.
            state.files = {
                n: e for n, e in state.files.items() if not is_within(n, inner_worktrees)
            }
        for name in state.submodules.keys() - state.unlisted - inner_worktrees:
            positions[name] = await ReflogPosition.take(
                Git(root / name), state.submodules[name] or None
            )
        return cls(reader, state, positions, memory.checkpoints.setdefault(str(root), Checkpoint()))

    @property
    def has_moved(self) -> bool:
        """Whether its files or its history differ from those at the last prompt or stop."""
        then = {
            name: (m.head, m.entries, m.stashes) for name, m in self.checkpoint.positions.items()
        }
        now = {name: (m.head, m.entries, m.stashes) for name, m in self._positions.items()}
        return self.has_new_files or then != now

    @property
    def has_new_files(self) -> bool:
        return self._digest != self.checkpoint.seen

    async def take_in_users_edits(self) -> None:
        """Accounts for all that has changed while the agent was idle."""
        checkpoint, old = self.checkpoint, {}
        if checkpoint.reviewed_state != checkpoint.seen:
            users = OthersChange(self._load(checkpoint.seen), self.state.files)
            reviewed_state = self._load(checkpoint.reviewed_state)
            old = (
                await self._without(reviewed_state, self._changed_from(reviewed_state), [users])
            ).old
        for name, position in self._positions.items():
            position.stashed = (
                checkpoint.positions[name].stashed if name in checkpoint.positions else []
            )
        self.settle(old)

    async def agents_work(self, since: float, may_have_edited: Callable[[str], bool]) -> Work:
        """What the agent has done since its prompt, which was at the time `since`."""
        checkpoint = self.checkpoint
        if checkpoint.reviewed_state:
            reviewed_state = self._load(checkpoint.reviewed_state)
        else:
            reviewed_state = await self._state_at(since)
        seen = (
            self._load(checkpoint.seen)
            if checkpoint.reviewed_state != checkpoint.seen
            else reviewed_state
        )
        new_repositories = self._positions.keys() - checkpoint.positions.keys()
        names = [
            name
            for name in self._changed_from(reviewed_state)
            if not is_within(name, new_repositories)  # A clone, most often.
            if may_have_edited(name) or seen.get(name) != reviewed_state.get(name)
        ]
        changes = [OthersChange(reviewed_state, self._load(each)) for each in checkpoint.shelved]
        has_stashed, is_doubtful = False, bool(new_repositories)
        for prefix in self._positions.keys() & checkpoint.positions.keys():
            git, then, now = (
                Git(self.root / prefix),
                checkpoint.positions[prefix],
                self._positions[prefix],
            )
            found = await movements(git, then, now, since)
            now.stashed = found.stashed
            has_stashed |= not set(found.stashed) <= set(then.stashed)
            is_doubtful |= found.is_doubtful
            self._own_commits += [] if prefix else found.own
            commits = {c for each in found.foreign for c in (each.before, each.after)}
            trees = {commit: await _files_in(git, commit, prefix, names) for commit in commits}
            for each in found.foreign:
                # To go back to the commit is no work of the agent's, unless it may be a fix.
                if each.before == each.after and checkpoint.gate.standing:
                    continue
                before, after = trees[each.before], trees[each.after]
                changes.append(OthersChange(before, after, each.is_certain, each.is_all_foreign))
        work = await self._without(reviewed_state, names, changes)
        if has_stashed and checkpoint.reviewed_state:
            checkpoint.shelved = [*checkpoint.shelved, checkpoint.reviewed_state][-MAX_SHELVED:]
        elif not any(position.stashed for position in self._positions.values()):
            checkpoint.shelved = []
        work.has_stashed, work.is_doubtful = has_stashed, is_doubtful
        return work

    async def without_passed(self, work: Work, threshold: int) -> dict[str, str | None]:
        """The work that no review has passed yet. `threshold` is the priority that blocks."""
        old = dict(work.old)
        for passed in passed_in(self.root):
            same = [n for n in old if n in passed.files]
            same = [n for n in same if passed.files[n][1] == self.state.files.get(n)]
            if same and passed.worst_priority > threshold:
                began_earlier = await self._lacks_own_commits(passed.old_commit)
                for name in same:
                    if began_earlier or passed.files[name][0] == old[name]:
                        del old[name]
        return old

    def settle(self, unreviewed: dict[str, str | None]) -> None:
        """Accounts for the working tree, but for these files, which keep their old entries."""
        checkpoint, files = self.checkpoint, self.state.files
        reviewed_state = State(files={n: e for n, e in (files | unreviewed).items() if e})
        checkpoint.seen = self._save(self._digest, files)
        checkpoint.reviewed_state = checkpoint.seen
        if unreviewed:
            checkpoint.reviewed_state = self._save(reviewed_state.digest(), reviewed_state.files)
        checkpoint.positions = self._positions

    def tidy(self) -> None:
        """Removes the states and contents that the saved account no longer names."""
        kept = {self.checkpoint.reviewed_state, self.checkpoint.seen, *self.checkpoint.shelved}
        stale = [file for file in self._states.glob("*") if file.name not in kept]
        objects = list(self.store.objects.glob("??/*")) if stale else []
        if objects:
            needed = {object_id(entry) for each in kept for entry in self._load(each).values()}
            stale += [file for file in objects if file.parent.name + file.name not in needed]
        for file in stale:
            file.unlink(missing_ok=True)

    def _changed_from(self, reviewed_state: Files) -> list[str]:
        return changed_names(reviewed_state, self.state.files)

    async def _without(
        self, reviewed_state: Files, names: list[str], changes: list[OthersChange]
    ) -> Work:
        """Takes the others' changes out of the difference between `reviewed_state` and now."""
        work, now = Work(), self.state.files
        names = [name for name in names if not _is_as_others_left_it(name, now, changes)]
        old_ids = [object_id(reviewed_state[name]) for name in names if name in reviewed_state]
        stored = await self.store.sizes(old_ids)
        for name in names:
            entry = reviewed_state.get(name)
            touching = [each for each in changes if each.before.get(name) != each.after.get(name)]
            if entry and object_id(entry) not in stored:
                work.unknown.append(name)
                continue
            if touching and name not in self.state.unstored:
                entry = await self._entry_without(name, entry, touching)
            if entry != now.get(name):
                work.old[name] = entry
        return work

    async def _entry_without(
        self, name: str, reviewed_state: str | None, changes: list[OthersChange]
    ) -> str | None:
        now = self.state.files.get(name)
        sides = [files.get(name) for each in changes for files in (each.before, each.after)]
        old, new, *others = await self.store.contents(
            [e or "" for e in (reviewed_state, now, *sides)]
        )
        edits = [
            OthersEdit(others[2 * number], others[2 * number + 1], each.is_certain)
            for number, each in enumerate(changes)
        ]
        content = without_agents_edits(old, new, edits)
        if content == old:
            return reviewed_state
        if content == new:
            return now
        (new_id,) = await self.store.add([content])
        return f"{(now or reviewed_state or '')[:6]} {new_id}"

    async def _state_at(self, time: float) -> Files:
        """For a checkout that no prompt has seen: its commit then, and the files that are older."""
        positions = self.checkpoint.positions
        if "" not in positions:
            positions[""] = await ReflogPosition.at_time(self._reader.git, time)
        for name, position in self._positions.items():
            positions.setdefault(name, position)
        head = positions[""].head
        files = (await self._reader.read(head)).files if head else {}
        for name in self._changed_from(files):
            path = self.root / name
            existing = next(each for each in (path, *path.parents) if os.path.lexists(each))
            if existing.lstat().st_ctime < time:
                files.pop(name, None)
                if name in self.state.files:
                    files[name] = self.state.files[name]
        return files

    async def _lacks_own_commits(self, commit: str | None) -> bool:
        if not (commit and self._own_commits):
            return bool(commit)
        done = await self._reader.git.run("merge-base", commit, *self._own_commits)
        return done.output.decode().strip() not in self._own_commits

    @property
    def _states(self) -> Path:
        return self.store.folder / "states"

    def _save(self, name: str, files: Files) -> str:
        file = self._states / name
        if not file.exists():
            self._states.mkdir(exist_ok=True)
            draft = file.with_suffix(".part")
            draft.write_bytes(save_files(files))
            draft.replace(file)
        return name

    def _load(self, name: str | None) -> Files:
        return load_files((self._states / str(name)).read_bytes())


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
        if is_same and (name in now or (name in each.before and each.is_certain)):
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
