"""Reads one checkout with git, and brings its checkpoint up to date.

Ownership goes by file: all that has changed in a file that one of the agent's calls touched is the
agent's. Only what git has brought in, as by a pull, is then taken out again line by line. Contents
go to a private git folder, never to the user's.
"""

import copy
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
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
from codex_discussion_mcp.hooks.checkpoint import Checkpoint, Entries, version_key
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.messages import CheckoutRead, ReadFiles
from codex_discussion_mcp.hooks.reflog import (
    ForeignChange,
    ReflogPosition,
    movements,
    position_at,
    position_now,
)
from codex_discussion_mcp.hooks.snapshots import OthersChange, Snapshots, require_intact
from codex_discussion_mcp.review.passed import passed_in
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.paths import folded
from codex_discussion_mcp.util.secret_names import is_secret_path

# Small files have room of their own, so that data cannot crowd source code out.
SMALL_FILE_BYTES = 2**19
MAX_KEPT_BYTES = 64 * 2**20  # Of small uncommitted files in one state, and again of large ones.
MAX_SHELVED = 3
MAX_NAMES_IN_A_COMMAND = 200
_STASHED = "What the agent left in a stash or on another branch was not reviewed."
_DOUBTFUL = "Git cannot tell whether the agent made some of the new commits."


class Checkout:
    """One checkout as it is now."""

    checkpoint: Checkpoint  # Set by `update`.

    def __init__(self, reader: StateReader, state: State) -> None:
        self.root = reader.git.root
        self.notes: list[str] = []  # For the user.
        self._may_go_back = True  # To earlier code, with no review.
        self._state = state
        self._git = reader.git
        self._reader = reader
        self._saved = Snapshots(reader.store)

    @classmethod
    async def read(cls, root: Path, store_folder: Path) -> Self:
        require_intact(store_folder)
        reader = await StateReader.open(root, store_folder, _keeps(root))
        state = await reader.read(WORKING_TREE)
        inner_worktrees = {os.path.relpath(each, root) for each in other_worktrees(root)}
        inner_worktrees &= state.submodules.keys()
        if inner_worktrees:  # Each has a checkpoint of its own.
            files = state.files.items()
            state.files = {name: e for name, e in files if not is_within(name, inner_worktrees)}
            state.unlisted |= inner_worktrees
        return cls(reader, state)

    async def update(
        self,
        earlier: Checkpoint | None,
        request: ReadFiles,
        is_agents: Callable[[str], bool],
        options: HookOptions,
    ) -> CheckoutRead:
        """Makes the new checkpoint. `earlier` stays as it is, in case this fails."""
        positions = await self._positions()
        now = self._state.files
        if earlier:
            self.checkpoint = copy.deepcopy(earlier)
        else:
            self.checkpoint = await self._first_checkpoint(request, positions)
        point = self.checkpoint
        for name in point.states:  # Damage must show now, where the caller can begin anew.
            self._saved.load(name)
        seen = self._saved.load(point.seen)
        changed = changed_names(seen, now)
        own = {name for name in changed if is_agents(f"{self.root}/{name}")}
        by_others = [name for name in changed if name not in own]
        await self._take_others_files(seen, by_others)
        point.seen = self._saved.save(now) if changed else point.seen

        for path in positions.keys() & point.positions.keys():
            positions[path].stashed = point.positions[path].stashed
        # Only a run of the tests can tell whether undoing a part of the work has mended them.
        is_partly_undone = point.seen != point.baseline
        self._may_go_back = not (str(self.root) in request.with_broken_tests and is_partly_undone)
        if request.has_run_a_command or own:
            await self._leave_out_what_git_brought(positions, request.since)
        await self._leave_out_what_has_passed(options)
        await self._replace_lost_old_files()

        read = point.as_read(str(self.root), self._saved)
        point.positions = positions
        point.carried = list(read.unreviewed)
        point.read_at = self._state.read_at
        point.worktrees = [str(tree) for tree in other_worktrees(self.root)]
        return replace(
            read,
            by_others=sorted(set(by_others) - set(read.unreviewed)),
            went_back=[name for name in sorted(own) if self._has_verdict(name, passed=True)],
        )

    async def ignored_and_known_folders(self) -> tuple[list[str], list[str]]:
        """The paths that git ignores, and the folders in which it sees a file. See `Stamps`."""
        files = set(map(folded, self._state.files))
        folders = {folder for name in files for folder in folders_of(name)}
        words = ["ls-files", "-z", "--others", "--exclude-standard", "--directory"]
        # These may be empty, or hold only ignored files, and still get one that git sees.
        untracked = {folded(name.rstrip("/")) for name in await self._git.paths(*words)}
        left_out = self._state.dependency_folders | self._state.unlisted

        ignored = [f"{self.root}/{name}" for name in left_out]
        known = [f"{self.root}/"]
        for folder in known:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    name = folded(entry.path.removeprefix(f"{self.root}/"))
                    if name in files:
                        continue
                    is_untracked = name in untracked or is_within(name, untracked)
                    if name in folders:
                        known.append(f"{entry.path}/")
                    elif not (is_untracked and entry.is_dir()):
                        ignored.append(entry.path)
        return ignored, known

    def _unreviewed(self) -> Entries:
        """Each file with unreviewed edits of the agent's, and its entry without them."""
        return self._saved.differences(self.checkpoint.reviewed, self.checkpoint.seen)

    def _has_verdict(self, name: str, *, passed: bool) -> bool:
        key = version_key(name, self._state.files.get(name))
        return self.checkpoint.verdicts.get(key) is passed

    async def _first_checkpoint(
        self, request: ReadFiles, positions: dict[str, ReflogPosition]
    ) -> Checkpoint:
        """If the agent may already have worked here, the earlier files are worked out from git."""
        files = self._state.files
        if request.touched:
            position = await position_at(self._git, request.since)
            positions = positions | {"": position}
            files = await self._files_at(position.head, request)
        name = self._saved.save(files)
        return Checkpoint(name, name, name, positions=copy.deepcopy(positions))

    async def _files_at(self, commit: str | None, request: ReadFiles) -> Files:
        """A commit's files, with those uncommitted ones that are older than the agent's calls."""
        files = (await self._reader.read(commit)).files if commit else {}
        edited = set(map(folded, request.edited))
        older = {}
        for name in changed_names(files, self._state.files):
            path = self.root / name
            existing = next(each for each in (path, *path.parents) if os.path.lexists(each))
            if existing.lstat().st_ctime < request.since and folded(str(path)) not in edited:
                older[name] = self._state.files.get(name)
        return with_entries(files, older)

    async def _take_others_files(self, seen: Files, names: list[str]) -> None:
        """Merges what no call changed into the reviewed state.

        An edit that rewrites unreviewed lines, as a formatter's does, is left to be reviewed.
        """
        reviewed = self._saved.load(self.checkpoint.reviewed)
        entries: Entries = {}
        for name in names:
            old, before, after = reviewed.get(name), seen.get(name), self._state.files.get(name)
            if old != before and await self._saved.rewrites_agents_lines(old, before, after):
                continue
            entries[name] = after
        await self._merge(seen, entries)

    async def _leave_out_what_git_brought(
        self, positions: dict[str, ReflogPosition], since: float
    ) -> None:
        """A pull happens inside a call, so only the reflog can tell its lines from the agent's."""
        point = self.checkpoint
        reviewed = self._saved.load(point.reviewed)
        names = list(self._unreviewed())
        changes = [OthersChange(reviewed, self._saved.load(each)) for each in point.shelved]
        has_stashed = False
        for prefix in positions.keys() & point.positions.keys():
            then, position = point.positions[prefix], positions[prefix]
            own_names = [name for name in names if not prefix or is_within(name, [prefix])]
            if position == then and not own_names:
                continue
            found = await movements(Git(self.root / prefix), then, position, since)
            position.stashed = found.stashed
            has_stashed |= not set(found.stashed) <= set(then.stashed)
            if found.is_doubtful:
                self.notes.append(_DOUBTFUL)
            if not prefix:
                point.own_commits += found.own
            changes += await self._files_of(found.foreign, prefix, own_names)
        if has_stashed:
            point.shelved = [*point.shelved, point.reviewed][-MAX_SHELVED:]
            self.notes.append(_STASHED)
        elif not any(position.stashed for position in positions.values()):
            point.shelved = []

        clones = positions.keys() - point.positions.keys()
        if clones:
            self.notes.append(_DOUBTFUL)
        entries: Entries = {}
        for name in names:
            if is_within(name, clones):
                entries[name] = self._state.files.get(name)
            else:
                entries[name] = await self._as_others_left_it(name, reviewed.get(name), changes)
        await self._merge(reviewed, entries)

    async def _files_of(
        self, foreign: list[ForeignChange], prefix: str, names: list[str]
    ) -> list[OthersChange]:
        git = Git(self.root / prefix)
        commits = {commit for each in foreign for commit in (each.before, each.after)}
        trees = {commit: await _files_in(git, commit, prefix, names) for commit in commits}
        return [
            OthersChange(
                trees[each.before],
                trees[each.after],
                each.is_certain,
                each.is_all_foreign,
                each.is_agents,
            )
            for each in foreign
        ]

    async def _as_others_left_it(
        self, name: str, reviewed: str | None, changes: list[OthersChange]
    ) -> str | None:
        """A file's entry with these changes, and without the agent's unreviewed edits."""
        now = self._state.files
        touching = [each for each in changes if each.before.get(name) != each.after.get(name)]
        has_own_lines = name in self.checkpoint.carried or any(each.is_agents for each in touching)
        # A commit may hold a version of the agent's in which a review found a problem.
        is_risky = self._has_verdict(name, passed=False) or not self._may_go_back
        has_own_lines |= is_risky and not touching
        if not has_own_lines and _is_as_others_left_it(name, now, changes):
            return now.get(name)
        if not touching:
            return reviewed
        return await self._saved.entry_without_agent(name, reviewed, now.get(name), touching)

    async def _leave_out_what_has_passed(self, options: HookOptions) -> None:
        """Counts files as reviewed if the agent only went back, or a whole review has seen them."""
        point, now = self.checkpoint, self._state.files
        old = self._unreviewed()
        only_went_back = all(self._has_verdict(name, passed=True) for name in old)
        names = list(old) if only_went_back and self._may_go_back else []
        test_command = (options.test_command or "") if options.runs_tests else None
        for review in passed_in(self.root) if old else []:
            same = [n for n in old if n in review.files and review.files[n][1] == now.get(n)]
            has_run_tests = test_command in (None, review.test_command)
            if same and review.worst_priority > options.threshold and has_run_tests:
                began_earlier = await self._lacks_own_commits(review.old_commit)
                names += [n for n in same if began_earlier or review.files[n][0] == old[n]]
        self._set_reviewed({name: now.get(name) for name in names})
        if not self._unreviewed():
            point.own_commits = []

    async def _replace_lost_old_files(self) -> None:
        """Where a file's earlier content was not kept, it is reviewed against its commit."""
        old = {name: entry for name, entry in self._unreviewed().items() if entry}
        kept = await self._reader.store.sizes(map(object_id, old.values()))
        lost = [name for name, entry in old.items() if object_id(entry) not in kept]
        if lost:
            committed = await _files_in(self._git, self.checkpoint.positions[""].head, "", lost)
            self._set_reviewed({name: committed.get(name) for name in lost})

    def _set_reviewed(self, entries: Entries) -> None:
        if entries:
            point = self.checkpoint
            point.reviewed = self._saved.save(
                with_entries(self._saved.load(point.reviewed), entries)
            )

    async def _merge(self, before: Files, entries: Entries) -> None:
        """Brings other people's changes into each state that lacks the agent's work."""
        if all(before.get(name) == entry for name, entry in entries.items()):
            return
        point, change = self.checkpoint, OthersChange(before, with_entries(before, entries))
        merged = {}
        for name in filter(None, {point.reviewed, point.baseline, point.in_review}):
            files = await self._saved.with_change(self._saved.load(name), change)
            merged[name] = self._saved.save(files)
        point.reviewed = merged[point.reviewed]
        point.baseline = merged[point.baseline]
        point.in_review = merged.get(point.in_review or "")

    async def _positions(self) -> dict[str, ReflogPosition]:
        heads = {"": self._state.head} | self._state.submodules
        heads = {path: head for path, head in heads.items() if path not in self._state.unlisted}
        found = [position_now(Git(self.root / path), head or None) for path, head in heads.items()]
        return dict(zip(heads, await together(*found), strict=True))

    async def _lacks_own_commits(self, commit: str | None) -> bool:
        """Whether a commit is older than all of the agent's unreviewed ones."""
        own = self.checkpoint.own_commits
        if not (commit and own):
            return bool(commit)
        done = await self._git.run("merge-base", commit, *own)
        return done.output.decode().strip() not in own


def _keeps(root: Path) -> Callable[[str], bool]:
    """Tells the files of which we keep a copy: no secret, and only as many as there is room for."""
    room = {"small": MAX_KEPT_BYTES, "large": MAX_KEPT_BYTES}

    def keeps(name: str) -> bool:
        if is_secret_path(name):
            return False
        with suppress(OSError):
            size = (root / name).lstat().st_size
            kind = "small" if size <= SMALL_FILE_BYTES else "large"
            room[kind] -= size
            return room[kind] >= 0
        return False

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
