"""Reads one checkout with git, and brings its checkpoint up to date (see `checkpoint.py`).

Changes are attributed file by file: if one of the agent's tool calls touched a file, every change
in that file counts as the agent's. The lines that git brought in, as in a pull, are then excluded.
Copies of files go to a private git folder, never into the user's repository.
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
from codex_discussion_mcp.review.passed import ReviewedChange, recent_reviews
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.paths import folded
from codex_discussion_mcp.util.secret_names import is_secret_path

# Uncommitted files up to this size have a budget of their own, so that large data files cannot use
# up the space that source code needs.
SMALL_FILE_BYTES = 2**19
MAX_KEPT_BYTES = 64 * 2**20  # One state's budget for copies of small files, and for large ones.
MAX_SHELVED = 3  # The most states that `Checkpoint.shelved` holds.
MAX_NAMES_IN_A_COMMAND = 200  # For more files than this, git is asked to list a whole commit.
_STASHED = "What the agent left in a stash or on another branch was not reviewed."
_DOUBTFUL = (
    "Git cannot tell whether the agent made some of the new commits, so the review may miss some "
    "of the agent's work or include other people's."
)


class Checkout:
    """The current files of one checkout. Create it with `read`, and then call `update`."""

    checkpoint: Checkpoint  # Set by `update`.

    def __init__(self, reader: StateReader, state: State) -> None:
        self.root = reader.git.root
        self.notes: list[str] = []  # Sentences for the user.
        self._may_revert_without_review = True  # The agent may restore earlier code unreviewed.
        self._state = state
        self._git = reader.git
        self._reader = reader
        self._snapshots = Snapshots(reader.store)

    @classmethod
    async def read(cls, root: Path, store_folder: Path) -> Self:
        """Read the working tree, and copy its uncommitted files into `store_folder`."""
        require_intact(store_folder)
        reader = await StateReader.open(root, store_folder, _make_copy_filter(root))
        state = await reader.read(WORKING_TREE)
        # A worktree inside this one is read like a submodule. Its files are left out here, since
        # it has a checkpoint of its own.
        inner_worktrees = {os.path.relpath(tree, root) for tree in other_worktrees(root)}
        inner_worktrees &= state.submodules.keys()
        if inner_worktrees:
            state.files = {
                name: entry
                for name, entry in state.files.items()
                if not is_within(name, inner_worktrees)
            }
            state.unlisted |= inner_worktrees
        return cls(reader, state)

    async def update(
        self,
        earlier: Checkpoint | None,
        request: ReadFiles,
        is_agents: Callable[[str], bool],
        options: HookOptions,
    ) -> CheckoutRead:
        """Set `self.checkpoint` to the successor of `earlier`, and return what has changed.

        `is_agents` says whether the agent changed the file at an absolute path. `earlier` is not
        modified, so it is still valid if this method raises.
        """
        positions = await self._reflog_positions()
        now = self._state.files
        if earlier:
            self.checkpoint = copy.deepcopy(earlier)
        else:
            self.checkpoint = await self._first_checkpoint(request, positions)
        checkpoint = self.checkpoint
        # Load every state, so that damage is raised here, where the caller can recover from it.
        for state_name in checkpoint.states:
            self._snapshots.load(state_name)

        seen = self._snapshots.load(checkpoint.seen)
        changed = changed_names(seen, now)
        by_agent = {name for name in changed if is_agents(f"{self.root}/{name}")}
        by_others = [name for name in changed if name not in by_agent]
        await self._merge_others_files(seen, by_others)
        if changed:
            checkpoint.seen = self._snapshots.save(now)

        # Git does not say which stashes are the agent's, so the new positions inherit that list.
        for path in positions.keys() & checkpoint.positions.keys():
            positions[path].stashed = checkpoint.positions[path].stashed
        # If the agent broke the tests and undoes only a part of its work, they may still fail. Only
        # another review, which runs the tests, can tell.
        has_broken_tests = str(self.root) in request.with_broken_tests
        has_work_left = checkpoint.seen != checkpoint.baseline
        self._may_revert_without_review = not (has_broken_tests and has_work_left)
        if request.has_run_a_command or by_agent:
            await self._leave_out_what_git_brought(positions, request.since)
        await self._leave_out_what_has_passed(options)
        await self._replace_lost_old_files()

        result = checkpoint.as_read(str(self.root), self._snapshots)
        checkpoint.positions = positions
        checkpoint.carried = list(result.unreviewed)
        checkpoint.read_at = self._state.read_at
        checkpoint.worktrees = [str(tree) for tree in other_worktrees(self.root)]
        return replace(
            result,
            by_others=sorted(set(by_others) - set(result.unreviewed)),
            went_back=[name for name in sorted(by_agent) if self._has_verdict(name, passed=True)],
        )

    async def ignored_and_known_folders(self) -> tuple[list[str], list[str]]:
        """Return the paths that git ignores, and the folders in which git sees a file.

        Both lists have absolute paths, in the form that `stamps.first_stamps` takes.
        """
        files = set(map(folded, self._state.files))
        folders: set[str] = set()
        for name in files:
            folders.update(folders_of(name))
        words = ["ls-files", "-z", "--others", "--exclude-standard", "--directory"]
        # An untracked folder that is empty, or has only ignored files, is not ignored itself. The
        # agent may still put a file there that git sees.
        untracked = {folded(name.rstrip("/")) for name in await self._git.paths(*words)}
        left_out = self._state.dependency_folders | self._state.unlisted

        ignored = [f"{self.root}/{name}" for name in left_out]
        known = [f"{self.root}/"]
        for folder in known:  # The loop also visits the subfolders that it appends.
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
        """Return each file that has unreviewed edits of the agent's, with its entry before them."""
        return self._snapshots.differences(self.checkpoint.reviewed, self.checkpoint.seen)

    def _has_verdict(self, name: str, *, passed: bool) -> bool:
        """Return whether the recorded verdict on a file's current version equals `passed`.

        If that version has no verdict, return False.
        """
        key = version_key(name, self._state.files.get(name))
        return self.checkpoint.verdicts.get(key) is passed

    async def _first_checkpoint(
        self, request: ReadFiles, positions: dict[str, ReflogPosition]
    ) -> Checkpoint:
        """Return a checkpoint for a checkout that this session has not read before.

        If the agent may already have worked here, the files from before that work are
        reconstructed from git's history.
        """
        files = self._state.files
        if request.touched:
            position = await position_at(self._git, request.since)
            positions = positions | {"": position}  # "" is the checkout's own repository.
            files = await self._files_before_agent(position.head, request)
        state_name = self._snapshots.save(files)
        return Checkpoint(
            seen=state_name,
            reviewed=state_name,
            baseline=state_name,
            positions=copy.deepcopy(positions),
        )

    async def _files_before_agent(self, commit: str | None, request: ReadFiles) -> Files:
        """Return a commit's files, plus the uncommitted changes from before the agent's calls."""
        files: Files = {}
        if commit:
            files = (await self._reader.read(commit)).files
        edited = set(map(folded, request.edited))
        older_changes = {}
        for name in changed_names(files, self._state.files):
            path = self.root / name
            # A deleted file has no ctime, so the nearest folder that still exists stands in for it.
            existing = next(filter(os.path.lexists, (path, *path.parents)))
            if existing.lstat().st_ctime < request.since and folded(str(path)) not in edited:
                older_changes[name] = self._state.files.get(name)
        return with_entries(files, older_changes)

    async def _merge_others_files(self, seen: Files, names: list[str]) -> None:
        """Keep the changes of these files, which no tool call touched, out of the review.

        The exception is a change that rewrites unreviewed lines of the agent's, as a formatter
        does. Such a change is reviewed, or else the agent's lines would never be.
        """
        reviewed = self._snapshots.load(self.checkpoint.reviewed)
        entries: Entries = {}
        for name in names:
            old = reviewed.get(name)
            before = seen.get(name)
            after = self._state.files.get(name)
            has_agents_edits = old != before
            if has_agents_edits and await self._snapshots.rewrites_agents_lines(old, before, after):
                continue
            entries[name] = after
        await self._merge_into_states(seen, entries)

    async def _leave_out_what_git_brought(
        self, positions: dict[str, ReflogPosition], since: float
    ) -> None:
        """Keep the lines that a pull, merge, rebase, switch or stash brought in out of the review.

        The agent runs such commands in its tool calls, so their changes look like its own work.
        Only git's reflog can tell the two apart.
        """
        checkpoint = self.checkpoint
        reviewed = self._snapshots.load(checkpoint.reviewed)
        names = list(self._unreviewed())
        # Work that comes back from a stash can bring along lines that needed no review before.
        changes = [
            OthersChange(reviewed, self._snapshots.load(state_name))
            for state_name in checkpoint.shelved
        ]
        has_new_stash = False
        # A prefix is a submodule's path, or "" for the checkout's own repository.
        for prefix in positions.keys() & checkpoint.positions.keys():
            then = checkpoint.positions[prefix]
            position = positions[prefix]
            names_inside = [name for name in names if not prefix or is_within(name, [prefix])]
            if position == then and not names_inside:
                continue
            moves = await movements(Git(self.root / prefix), then, position, since)
            position.stashed = moves.stashed
            if set(moves.stashed) - set(then.stashed):
                has_new_stash = True
            if moves.is_doubtful:
                self.notes.append(_DOUBTFUL)
            if not prefix:
                checkpoint.own_commits += moves.own
            changes += await self._read_changes(moves.foreign, prefix, names_inside)
        if has_new_stash:
            checkpoint.shelved = [*checkpoint.shelved, checkpoint.reviewed][-MAX_SHELVED:]
            self.notes.append(_STASHED)
        elif not any(position.stashed for position in positions.values()):
            checkpoint.shelved = []

        # A repository that has appeared inside the checkout counts as a clone of others' code.
        clones = positions.keys() - checkpoint.positions.keys()
        if clones:
            self.notes.append(_DOUBTFUL)
        entries: Entries = {}
        for name in names:
            if is_within(name, clones):
                entries[name] = self._state.files.get(name)
            else:
                entries[name] = await self._as_others_left_it(name, reviewed.get(name), changes)
        await self._merge_into_states(reviewed, entries)

    async def _read_changes(
        self, foreign: list[ForeignChange], prefix: str, names: list[str]
    ) -> list[OthersChange]:
        """Look up the files `names` in both commits of each change."""
        git = Git(self.root / prefix)
        commits: set[str | None] = set()
        for change in foreign:
            commits.update([change.before, change.after])
        trees = {commit: await _files_in_commit(git, commit, prefix, names) for commit in commits}
        return [
            OthersChange(
                trees[change.before],
                trees[change.after],
                change.is_certain,
                change.is_all_foreign,
                change.is_agents,
            )
            for change in foreign
        ]

    async def _as_others_left_it(
        self, name: str, reviewed: str | None, changes: list[OthersChange]
    ) -> str | None:
        """Return a file's entry with `changes` applied, but without the agent's unreviewed edits.

        `reviewed` is the file's entry in the reviewed state.
        """
        now = self._state.files
        touching = [
            change for change in changes if change.before.get(name) != change.after.get(name)
        ]
        # A file that equals a commit's version usually needs no review. That does not hold if the
        # commit may have unreviewed lines of the agent's, or if the agent has merely restored a
        # version that failed its review or may break the tests.
        had_unreviewed_edits = name in self.checkpoint.carried
        has_agents_commit = any(change.is_agents for change in touching)
        is_risky = self._has_verdict(name, passed=False) or not self._may_revert_without_review
        is_risky_revert = is_risky and not touching
        may_need_review = had_unreviewed_edits or has_agents_commit or is_risky_revert
        if not may_need_review and _equals_others_version(name, now, changes):
            return now.get(name)
        if not touching:
            return reviewed
        return await self._snapshots.entry_without_agent(name, reviewed, now.get(name), touching)

    async def _leave_out_what_has_passed(self, options: HookOptions) -> None:
        """Mark the files as reviewed whose current version has already passed a review.

        Either the agent has done nothing but restore such versions, or a review outside the hook,
        run by the user or the agent, has covered the same edits.
        """
        now = self._state.files
        unreviewed = self._unreviewed()
        passed_names = []
        has_only_reverted = all(self._has_verdict(name, passed=True) for name in unreviewed)
        if has_only_reverted and self._may_revert_without_review:
            passed_names += list(unreviewed)
        if unreviewed:
            for review in recent_reviews(self.root):
                passed_names += await self._names_covered_by(review, unreviewed, options)
        self._set_reviewed({name: now.get(name) for name in passed_names})
        if not self._unreviewed():
            self.checkpoint.own_commits = []

    async def _names_covered_by(
        self, review: ReviewedChange, unreviewed: Entries, options: HookOptions
    ) -> list[str]:
        """Return the `unreviewed` files for which an earlier review can replace the hook's own."""
        # `review.files` has [old entry, new entry] for each file that the review saw.
        unchanged_names = []
        for name in unreviewed:
            if name in review.files and review.files[name][1] == self._state.files.get(name):
                unchanged_names.append(name)
        if not unchanged_names:
            return []
        has_serious_finding = review.worst_priority <= options.threshold
        if has_serious_finding:
            return []
        test_command = options.test_command or ""  # "" stands for the project's own command.
        if options.runs_tests and review.test_command != test_command:
            return []
        # The review's diff must have included all of the agent's edits.
        if await self._precedes_own_commits(review.old_commit):
            return unchanged_names
        return [name for name in unchanged_names if review.files[name][0] == unreviewed[name]]

    async def _replace_lost_old_files(self) -> None:
        """Have a file reviewed against its commit if there is no copy of its earlier content."""
        old = {name: entry for name, entry in self._unreviewed().items() if entry}
        stored = await self._reader.store.sizes(map(object_id, old.values()))
        lost = [name for name, entry in old.items() if object_id(entry) not in stored]
        if lost:
            earlier_head = self.checkpoint.positions[""].head
            committed = await _files_in_commit(self._git, earlier_head, "", lost)
            self._set_reviewed({name: committed.get(name) for name in lost})

    def _set_reviewed(self, entries: Entries) -> None:
        """Put these entries into the checkpoint's reviewed state."""
        if entries:
            reviewed = self._snapshots.load(self.checkpoint.reviewed)
            self.checkpoint.reviewed = self._snapshots.save(with_entries(reviewed, entries))

    async def _merge_into_states(self, before: Files, entries: Entries) -> None:
        """Merge other people's changes into the states `reviewed`, `baseline` and `in_review`.

        The changes are those that turn the files in `before` into `entries`.
        """
        if all(before.get(name) == entry for name, entry in entries.items()):
            return
        checkpoint = self.checkpoint
        change = OthersChange(before, with_entries(before, entries))
        state_names = {checkpoint.reviewed, checkpoint.baseline}
        if checkpoint.in_review:
            state_names.add(checkpoint.in_review)
        merged = {}
        for state_name in state_names:
            files = await self._snapshots.with_change(self._snapshots.load(state_name), change)
            merged[state_name] = self._snapshots.save(files)
        checkpoint.reviewed = merged[checkpoint.reviewed]
        checkpoint.baseline = merged[checkpoint.baseline]
        if checkpoint.in_review:
            checkpoint.in_review = merged[checkpoint.in_review]

    async def _reflog_positions(self) -> dict[str, ReflogPosition]:
        """Return the current value for `Checkpoint.positions`, with one for each submodule."""
        heads = {"": self._state.head} | self._state.submodules
        heads = {path: head for path, head in heads.items() if path not in self._state.unlisted}
        reads = [position_now(Git(self.root / path), head or None) for path, head in heads.items()]
        return dict(zip(heads, await together(*reads), strict=True))

    async def _precedes_own_commits(self, commit: str | None) -> bool:
        """Return whether a commit's history has none of the agent's unreviewed commits."""
        if not commit:
            return False
        own_commits = self.checkpoint.own_commits
        if not own_commits:
            return True
        done = await self._git.run("merge-base", commit, *own_commits)
        return done.output.decode().strip() not in own_commits


def _make_copy_filter(root: Path) -> Callable[[str], bool]:
    """Return a function that says whether an uncommitted file may be copied into the snapshots.

    The function refuses files that are named like secrets. It adds up the sizes of the others, and
    refuses them once their budget is used up.
    """
    bytes_left = {"small": MAX_KEPT_BYTES, "large": MAX_KEPT_BYTES}

    def may_copy(name: str) -> bool:
        if is_secret_path(name):
            return False
        with suppress(OSError):
            size = (root / name).lstat().st_size
            kind = "small" if size <= SMALL_FILE_BYTES else "large"
            bytes_left[kind] -= size
            return bytes_left[kind] >= 0
        return False

    return may_copy


def _equals_others_version(name: str, now: Files, changes: Iterable[OthersChange]) -> bool:
    """Return whether a file is exactly as one of other people's changes has left it."""
    for change in changes:
        if not change.is_all_foreign or change.after.get(name) != now.get(name):
            continue
        # An uncertain change, such as an old branch, explains only the files that it changes. The
        # agent may have undone a fix, and any old branch has the file as it was before that fix.
        if not change.is_certain and change.before.get(name) == change.after.get(name):
            continue
        if name in now:
            return True
        # A missing file is explained only if the change certainly deleted it. Otherwise the agent
        # may have deleted an untracked file of the user's, which no commit has.
        if name in change.before and change.is_certain:
            return True
    return False


async def _files_in_commit(git: Git, commit: str | None, prefix: str, names: list[str]) -> Files:
    """Return a commit's entries for `names`. With very many names, return all of its entries.

    `git` runs in the repository at `prefix`, which is a submodule's path or "". Both `names` and
    the result's names are relative to the checkout's root.
    """
    if prefix:
        prefix += "/"
    inside = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    if not (commit and inside):
        return {}
    pathspecs = []
    if len(inside) <= MAX_NAMES_IN_A_COMMAND:
        pathspecs = [literal(name) for name in inside]
    tree = await read_tree(git, commit, *pathspecs)
    return {prefix + name: entry for name, entry in tree.items()}
