"""Finds the two sides of a change, and fixes them once. A whole round works from that snapshot."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from codex_discussion_mcp.git.attributes import encrypted_in
from codex_discussion_mcp.git.command import Git, failure_of, git_failed
from codex_discussion_mcp.git.layout import git_folders, missing_git_folder, root_of
from codex_discussion_mcp.git.repository import read_repository
from codex_discussion_mcp.git.state import INDEX, MAX_STORED_BYTES, WORKING_TREE, State, StateReader
from codex_discussion_mcp.git.store import LINK_MODE, ObjectStore, object_id, read_tree
from codex_discussion_mcp.privacy.policy import ENCRYPTED, Line, PolicyEdit
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review.change.settings import ReviewSettings
from codex_discussion_mcp.review.target import OwnWork, Target
from codex_discussion_mcp.sandbox.copies import open_reader
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.paths import is_home_or_above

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
    old_for_tests: State
    access: ReadAccess  # Under the policy files of both sides.
    access_before: ReadAccess  # Without the rules that the change itself adds.
    is_old_a_commit: bool  # Otherwise `old` also has other people's files, as during a merge.
    warnings: list[str]
    lines: list[Line]  # What the two sides add to the policy, whatever is on disk later.
    settings: ReviewSettings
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
    target: Target,
    access: ReadAccess,
    apply_policy: ApplyPolicy,
    folder: Path,
    own_work: OwnWork | None = None,
) -> Snapshot:
    """Reads both sides of the target, and works out the policy that holds for them.

    `access` is under the policy on disk. New objects are kept in `folder`.
    """
    warnings: list[str] = []
    git = await open_repository(access.project)
    (old_name, new_name), reader = await together(
        Sides(git, target, warnings).find(), open_reader(access, folder, git)
    )
    is_uncommitted = new_name in (INDEX, WORKING_TREE) and not (target.base or own_work)
    old, merge_head = await together(reader.read(old_name), _merge_head(git, is_uncommitted))
    if own_work:  # First for the policy, which the agent may have edited and committed.
        await asyncio.to_thread(_fetch_old_files, own_work, reader.store, access)
        old = old.with_entries(own_work.old)
    new = None if new_name == WORKING_TREE else await reader.read(new_name)

    old_lines = await _policy_in(old, reader.store, access, warnings)
    lines = old_lines + (await _policy_in(new, reader.store, access, warnings) if new else [])
    encrypted = await encrypted_in(old, reader.store, old.files)
    freed = [name for name in sorted(encrypted) if not access.hides_file(name)]
    lines += [Line(ENCRYPTED, str(access.root / name), "git's attributes") for name in freed]
    if not set(lines) <= set(access.policy.lines):
        access = await apply_policy(lambda on_disk: [*on_disk, *lines])
        reader = replace(reader, may_store=lambda name: not access.hides_file(name))
    new = new or await reader.read(WORKING_TREE)
    old_for_tests = None
    if own_work:
        new = await _as_the_hook_read_it(new, own_work, reader.store)
        old = new.with_entries(own_work.old)
        old_for_tests = new.with_entries(own_work.old_for_tests)
    merged = merge_head if old.head else None
    if merged:
        await _leave_out_merged(reader.git, old, new, merged)
        warnings.append(_MERGE)
    if new.has_conflicts:
        warnings.append("A merge or a rebase is unfinished: some files have conflicts.")

    names = {str(p): str(p.relative_to(access.root)) for p in access.project_files.paths()}
    changed = [p for p, name in names.items() if old.files.get(name) != new.files.get(name)]
    warnings += [f"The change edits {names[p]}. The policies of both sides apply." for p in changed]
    added = {line for line in access.policy.lines if line.source in changed} - set(old_lines)
    before = access
    if added:
        before = await apply_policy(
            lambda on_disk: (x for x in (*on_disk, *lines) if x not in added)
        )
    return Snapshot(
        reader=reader,
        old_name=old_name,
        new_name=new_name,
        old=old,
        new=new,
        old_for_tests=old_for_tests or old,
        access=access,
        access_before=before,
        is_old_a_commit=not (merged or own_work),
        warnings=warnings,
        lines=lines,
        settings=ReviewSettings.of(access, old_lines),
        newly_encrypted=await _newly_encrypted(old, new, reader.store),
    )


async def _merge_head(git: Git, matters: bool) -> str | None:
    return await git.commit("MERGE_HEAD") if matters else None


def _fetch_old_files(own_work: OwnWork, store: ObjectStore, access: ReadAccess) -> None:
    """Copies contents from the hook's store, except hidden ones: a proof's copy can read ours."""
    sides = [*own_work.old.items(), *own_work.new.items(), *own_work.old_for_tests.items()]
    ids = {object_id(entry) for name, entry in sides if entry and not access.hides_file(name)}
    store.copy_from(ObjectStore(own_work.git_folder), ids)


async def _as_the_hook_read_it(now: State, own_work: OwnWork, store: ObjectStore) -> State:
    """Undoes the edits that the agent has made to the reviewed files since its stop."""
    edited = {name: entry for name, entry in own_work.new.items() if now.files.get(name) != entry}
    stored = await store.sizes(object_id(entry) for entry in edited.values() if entry)
    earlier = {name: e for name, e in edited.items() if not e or object_id(e) in stored}
    return replace(now.with_entries(earlier), read_at=own_work.read_at)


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


class Sides:
    def __init__(self, git: Git, target: Target, warnings: list[str]) -> None:
        self._git = git
        self._target = target
        self._warnings = warnings

    async def find(self) -> tuple[str, str]:
        """The old side, a commit or the empty tree, and the new one, as `StateReader` names it."""
        git, target = self._git, self._target
        if target.commit:
            commit = await git.required_commit(target.commit)
            return await self._parent(commit), commit
        if target.range:
            ends = re.fullmatch(r"(.*?)\.\.\.?(.*)", target.range)
            if not ends:
                raise invalid(f"range must be written A..B, not {target.range!r}.")
            first, last = [
                await git.required_commit(end.strip() or "HEAD") for end in ends.groups()
            ]
            return await self._fork_point(first, last), last
        if target.base:
            head = await git.required_commit("HEAD")
            fork_point = await self._fork_point(await git.required_commit(target.base), head)
            await self._note_stale_base(target.base, head, fork_point)
            return fork_point, WORKING_TREE
        return await self._head(), INDEX if target.staged else WORKING_TREE

    async def _head(self) -> str:
        head = (await read_repository(self._git.root)).refs.get("HEAD")
        if head:
            return head
        if (await self._git.run("rev-parse", "--verify", "--quiet", "HEAD")).status == 0:
            raise git_failed("HEAD names a commit that is missing. `git fsck` tells more.")
        return await self._git.empty_tree()

    async def _parent(self, commit: str) -> str:
        """A commit's first parent, from its header: git hides it at a shallow clone's edge."""
        header = (await self._git.output("cat-file", "commit", commit)).partition(b"\n\n")[0]
        named = re.search(rb"^parent (\w+)", header, re.MULTILINE)
        if not named:
            return await self._git.empty_tree()
        parent = await self._git.commit(named[1].decode())
        if parent:
            return parent
        raise git_failed("This clone lacks the commit's parent. Run `git fetch --deepen=1`.")

    async def _fork_point(self, base: str, head: str) -> str:
        done = await self._git.run("merge-base", base, head)
        if done.status == 0:
            return done.output.decode().strip()
        if done.status != 1 or done.errors:
            raise failure_of("merge-base", done)
        if b"true" in await self._git.output("rev-parse", "--is-shallow-repository"):
            raise git_failed("This clone is too shallow for that. Run `git fetch --unshallow`.")
        raise invalid("The two commits share no history. Name another base.")

    async def _note_stale_base(self, base: str, head: str, fork_point: str) -> None:
        with suppress(DiscussionError):  # It has no upstream.
            upstream = await self._git.required_commit(f"{base}@{{upstream}}")
            later = await self._fork_point(upstream, head)
            if later != fork_point == await self._fork_point(later, fork_point):
                self._warnings.append(
                    f"{base} is behind its upstream, so this review includes commits that are "
                    f"merged there. To leave them out, give the base {base}@{{upstream}}."
                )


_OTHER_CHECKOUTS = (".git", ".jj", ".hg", ".sl", ".svn")


async def open_repository(project: Path) -> Git:
    root = root_of(project)
    for folder in (project, *project.parents):
        if folder == root or (not root and is_home_or_above(folder)):
            break
        _refuse_unusable_checkout(folder, root)
    if not root:
        raise invalid(f"{str(project)!r} is not a git repository. Set cwd to one.")
    _require_same_as_environment(root)
    git = (await read_repository(root)).git
    inner = f"./{project.relative_to(root)}"
    if project != root and (await git.run("check-ignore", "--quiet", inner)).status == 0:
        raise invalid(f"{str(project)!r} is a folder that git ignores. {_around(root)}")
    return git


def _refuse_unusable_checkout(folder: Path, outer_root: Path | None) -> None:
    missing = missing_git_folder(folder)
    if missing:
        raise invalid(
            f"{str(folder / '.git')!r} names the git folder {missing!r}, which does not exist. If "
            "the repository has moved, run `git worktree repair` in its main checkout."
        )
    for mark in _OTHER_CHECKOUTS:
        if outer_root and os.path.lexists(folder / mark):
            cause = f"{str(folder)!r} has a {mark} that git cannot use."
            raise invalid(f"{cause} {_around(outer_root)}")


def _around(root: Path) -> str:
    return f"Git would review the checkout around it, {str(root)!r}. Set cwd to the one you mean."


def _require_same_as_environment(root: Path) -> None:
    """A hook, or an alias for a bare repository of dotfiles, names its repository in variables."""
    if root_of(Path.cwd()) != root:  # The caller has named another project.
        return
    for name, ours in {"GIT_DIR": git_folders(root)[0], "GIT_WORK_TREE": root}.items():
        named = os.environ.get(name)
        if named and ours not in {(base / named).resolve() for base in (Path.cwd(), root)}:
            raise invalid(
                f"{name} is {named!r}, which is not of the checkout at {str(root)!r}. Unset it, or "
                "run this in the checkout that you mean."
            )
