"""Finds the old and the new side of a change, and reads both into a snapshot.

A whole round works from one snapshot, so edits that are made while it runs do not affect it.

The policy, which says what Codex may read, can itself differ between the sides and the disk. A file
that any of the three hides is hidden for the review.
"""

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

MAX_LINKS = 8  # The limit on a chain of symlinks, which may be a loop.
_MERGE_WARNING = "This is a merge. Files that come unchanged from the other branch are left out."

ApplyPolicy = Callable[[PolicyEdit], Awaitable[ReadAccess]]
"""Works out what Codex may read, after a `PolicyEdit` has changed the policy's lines from disk."""


@dataclass(frozen=True)
class Snapshot:
    """Both sides of a change, and the policy and settings that hold for its review."""

    reader: StateReader
    old_name: str  # The id of a commit, or of the empty tree.
    new_name: str  # The id of a commit, INDEX or WORKING_TREE.
    old: State
    new: State
    # What the project's tests are compared with. It differs from `old` only for an agent's own
    # work, where it lacks all edits of the agent's session.
    old_for_tests: State
    access: ReadAccess  # What Codex may read, under the policy files on disk and on both sides.
    access_before: ReadAccess  # Like `access`, without the rules that the change itself adds.
    # False if `old` is not exactly the commit `old_name`: in a merge, or for an agent's own work.
    is_old_a_commit: bool
    warnings: list[str]
    # The policy's lines from both sides. Later turns keep them, whatever is then on disk.
    lines: list[Line]
    settings: ReviewSettings
    # The changed files that are hidden only because the change marks them as encrypted.
    newly_encrypted: set[str]

    @property
    def store(self) -> ObjectStore:
        return self.reader.store

    @property
    def git(self) -> Git:
        return self.reader.git

    def hides_itself(self, name: str) -> bool:
        """Whether this hidden file would be visible without the change."""
        return name in self.newly_encrypted or not self.access_before.hides_versions_of(name)

    def differs(self, name: str) -> bool:
        """Whether the change adds, edits or deletes this file."""
        return self.old.files.get(name) != self.new.files.get(name)


async def take_snapshot(
    target: Target,
    access: ReadAccess,
    apply_policy: ApplyPolicy,
    folder: Path,
    own_work: OwnWork | None = None,
) -> Snapshot:
    """Read both sides of the target, and work out the policy that holds for them.

    `access` is what Codex may read under the policy on disk. New git objects are written to
    `folder`, never to the repository.
    """
    warnings: list[str] = []
    git = await open_repository(access.project)
    (old_name, new_name), reader = await together(
        _SideFinder(git, target, warnings).find(), open_reader(access, folder, git)
    )
    is_uncommitted = new_name in (INDEX, WORKING_TREE) and not (target.base or own_work)
    head = (await read_repository(git.root)).refs.get("HEAD")
    old, merge_head = await together(reader.read(old_name, head), _merge_head(git, is_uncommitted))
    if own_work:
        # The agent may have edited a policy file and committed it. Undo its edits on the old side
        # before the policy is read from there.
        await asyncio.to_thread(_copy_hook_objects, own_work, reader.store, access)
        old = old.with_entries(own_work.old)
    # Reading the working tree stores the files' content, so it must wait until the policy is known.
    new = None if new_name == WORKING_TREE else await reader.read(new_name)

    old_lines = await _policy_in(old, reader.store, access, warnings)
    lines = list(old_lines)
    if new:
        lines += await _policy_in(new, reader.store, access, warnings)
    # A file that git encrypts on the old side stays hidden, even if that attribute is gone on disk.
    encrypted = await encrypted_in(old, reader.store, old.files)
    for name in sorted(encrypted):
        if not access.hides_versions_of(name):
            lines.append(Line(ENCRYPTED, str(access.root / name), "git's attributes"))
    if not set(lines) <= set(access.policy.lines):
        access = await apply_policy(lambda on_disk: [*on_disk, *lines])
        reader = replace(reader, may_store=lambda name: not access.hides_versions_of(name))

    if not new:
        new = await reader.read(WORKING_TREE, head)
    old_for_tests = None
    if own_work:
        new = await _as_the_hook_read_it(new, own_work, reader.store)
        old = new.with_entries(own_work.old)
        old_for_tests = new.with_entries(own_work.old_for_tests)
    merged = merge_head if old.head else None
    if merged:
        await _leave_out_merged(reader.git, old, new, merged)
        warnings.append(_MERGE_WARNING)
    if new.has_conflicts:
        warnings.append("A merge or a rebase is unfinished: some files have conflicts.")

    # Work out the policy without the lines that the change adds, to tell which files it hides.
    edited_policies = _edited_policy_files(old, new, access)
    for name in edited_policies.values():
        warnings.append(
            f"The change edits {name}. The policies of both sides apply: a file that is hidden "
            "before or after the change is hidden from Codex."
        )
    added = {line for line in access.policy.lines if line.source in edited_policies}
    added -= set(old_lines)
    access_before = access
    if added:
        access_before = await apply_policy(
            lambda on_disk: (line for line in (*on_disk, *lines) if line not in added)
        )
    return Snapshot(
        reader=reader,
        old_name=old_name,
        new_name=new_name,
        old=old,
        new=new,
        old_for_tests=old_for_tests or old,
        access=access,
        access_before=access_before,
        is_old_a_commit=not (merged or own_work),
        warnings=warnings,
        lines=lines,
        settings=ReviewSettings.of(access, old_lines),
        newly_encrypted=await _newly_encrypted(old, new, reader.store),
    )


def _edited_policy_files(old: State, new: State, access: ReadAccess) -> dict[str, str]:
    """Map the absolute path of each changed policy or config file to its path from the root."""
    edited = {}
    for path in access.project_files.paths():
        name = str(path.relative_to(access.root))
        if old.files.get(name) != new.files.get(name):
            edited[str(path)] = name
    return edited


async def _merge_head(git: Git, is_uncommitted: bool) -> str | None:
    """Return the commit that is being merged, if any. It matters only for uncommitted changes."""
    if not is_uncommitted:
        return None
    return await git.commit("MERGE_HEAD")


def _copy_hook_objects(own_work: OwnWork, store: ObjectStore, access: ReadAccess) -> None:
    """Copy the content of the agent's edited files from the hook's object store into `store`.

    Hidden files are not copied, since commands in a scratch copy can read `store`.
    """
    entries = [*own_work.old.items(), *own_work.new.items(), *own_work.old_for_tests.items()]
    ids = {
        object_id(entry) for name, entry in entries if entry and not access.hides_versions_of(name)
    }
    store.copy_from(ObjectStore(own_work.git_folder), ids)


async def _as_the_hook_read_it(now: State, own_work: OwnWork, store: ObjectStore) -> State:
    """Return the working tree with the reviewed files as they were when the stop hook read them.

    The agent may have edited them again since. A file whose earlier content is not in `store`
    keeps its present content.
    """
    edited = {name: entry for name, entry in own_work.new.items() if now.files.get(name) != entry}
    stored = await store.sizes(object_id(entry) for entry in edited.values() if entry)
    restorable = {}
    for name, entry in edited.items():
        if not entry or object_id(entry) in stored:
            restorable[name] = entry
    return replace(now.with_entries(restorable), read_at=own_work.read_at)


async def _newly_encrypted(old: State, new: State, store: ObjectStore) -> set[str]:
    """Return the changed files that only the new side's .gitattributes mark as encrypted."""

    def find_changed() -> list[str]:
        return [name for name, entry in new.files.items() if old.files.get(name) != entry]

    changed = await asyncio.to_thread(find_changed)
    if not any(name.endswith(".gitattributes") for name in changed):
        return set()
    encrypted_now = await encrypted_in(new, store, changed)
    encrypted_before = await encrypted_in(old, store, changed)
    return encrypted_now - encrypted_before


def link_destination(name: str, target: str) -> str:
    """Return the path that a symlink at `name` with this `target` points to. It reads no file."""
    return os.path.normpath(os.path.join(os.path.dirname(name), target))


async def content_in(
    state: State, store: ObjectStore, name: str, access: ReadAccess | None = None
) -> bytes | None:
    """Return a file's content in a state, following any symlinks within that state.

    Return None if the file is absent, if its content was not stored, or if `access` hides it.
    """
    for _ in range(MAX_LINKS):
        entry = state.files.get(name)
        if not entry or name in state.unstored:
            return None
        if access and access.hides_versions_of(name):
            return None
        content = await store.content(entry, MAX_STORED_BYTES)
        if not entry.startswith(LINK_MODE):
            return content
        name = link_destination(name, os.fsdecode(content))
    return None


async def _policy_in(
    state: State, store: ObjectStore, access: ReadAccess, warnings: list[str]
) -> list[Line]:
    """Return the lines of the project's policy files in a state. Warn of any invalid file."""
    lines: list[Line] = []
    for path in access.project_files.paths():
        content = await content_in(state, store, str(path.relative_to(access.root)))
        try:
            lines += access.project_files.lines(path, content or b"")
        except DiscussionError:
            # An invalid file on disk stops every turn, so no turn has relied on this one. The
            # review goes on, since the change may be the one that repairs the file.
            warnings.append(
                f"The old or the new version of {path.name} is not valid, and is ignored."
            )
    return lines


async def _leave_out_merged(git: Git, old: State, new: State, other: str) -> None:
    """Edit `old` in place, so that the diff leaves out what a merge brings in from `other`.

    A file is left out if only the other branch changed it, and the user has not edited it since.
    """
    merge_base = await git.run("merge-base", "HEAD", other)
    base = merge_base.output.decode().strip()
    theirs = await read_tree(git, other)
    common = await read_tree(git, base) if base else {}

    def take_over(names: Iterable[str]) -> None:
        for name in names:
            if new.files.get(name) == theirs.get(name) and old.files.get(name) == common.get(name):
                old.files.pop(name, None)
                if name in theirs:
                    old.files[name] = theirs[name]

    await asyncio.to_thread(take_over, theirs.keys() | common.keys())


class _SideFinder:
    """Resolves a target to the two sides that it compares, and appends to `warnings` as needed."""

    def __init__(self, git: Git, target: Target, warnings: list[str]) -> None:
        self._git = git
        self._target = target
        self._warnings = warnings

    async def find(self) -> tuple[str, str]:
        """Return the names of the old and the new side, in the form that `StateReader` reads.

        The old side is a commit or the empty tree. The new one is a commit, INDEX or WORKING_TREE.
        """
        git = self._git
        target = self._target
        if target.commit:
            commit = await git.required_commit(target.commit)
            return await self._parent(commit), commit
        if target.range:
            ends = re.fullmatch(r"(.*?)\.\.\.?(.*)", target.range)  # "A..B" or "A...B".
            if not ends:
                raise invalid(f"range must be written A..B, not {target.range!r}.")
            first = await git.required_commit(ends[1].strip() or "HEAD")
            last = await git.required_commit(ends[2].strip() or "HEAD")
            return await self._merge_base(first, last), last
        if target.base:
            head = await git.required_commit("HEAD")
            base = await git.required_commit(target.base)
            merge_base = await self._merge_base(base, head)
            await self._warn_if_base_is_stale(target.base, head, merge_base)
            return merge_base, WORKING_TREE
        new_name = INDEX if target.staged else WORKING_TREE
        return await self._head(), new_name

    async def _head(self) -> str:
        """Return the commit at HEAD, or the empty tree if the branch has no commit yet."""
        repository = await read_repository(self._git.root)
        head = repository.refs.get("HEAD")
        if head:
            return head
        done = await self._git.run("rev-parse", "--verify", "--quiet", "HEAD")
        if done.status == 0:
            raise git_failed("HEAD names a commit that is missing. `git fsck` tells more.")
        return await self._git.empty_tree()

    async def _parent(self, commit: str) -> str:
        """Return a commit's first parent, or the empty tree for a root commit.

        The parent is read from the raw commit. Git's other commands show the oldest commit of a
        shallow clone as a root commit, so the whole repository would look like its change.
        """
        raw_commit = await self._git.output("cat-file", "commit", commit)
        header = raw_commit.partition(b"\n\n")[0]
        parent_line = re.search(rb"^parent (\w+)", header, re.MULTILINE)
        if not parent_line:
            return await self._git.empty_tree()
        parent = await self._git.commit(parent_line[1].decode())
        if parent:
            return parent
        raise git_failed("This clone lacks the commit's parent. Run `git fetch --deepen=1`.")

    async def _merge_base(self, base: str, head: str) -> str:
        """Return the commits' latest common ancestor. Raise, with advice, if there is none."""
        done = await self._git.run("merge-base", base, head)
        if done.status == 0:
            return done.output.decode().strip()
        if done.status != 1 or done.errors:
            raise failure_of("merge-base", done)
        if b"true" in await self._git.output("rev-parse", "--is-shallow-repository"):
            raise git_failed(
                "This clone is too shallow to find the merge base. Run `git fetch --unshallow`."
            )
        raise invalid("The two commits share no history. Name another base.")

    async def _warn_if_base_is_stale(self, base: str, head: str, merge_base: str) -> None:
        """Warn if the change includes commits that are already in the upstream branch of `base`."""
        with suppress(DiscussionError):  # `base` may have no upstream.
            upstream = await self._git.required_commit(f"{base}@{{upstream}}")
            upstream_base = await self._merge_base(upstream, head)
            if upstream_base == merge_base:
                return
            is_upstream_ahead = await self._merge_base(upstream_base, merge_base) == merge_base
            if is_upstream_ahead:
                self._warnings.append(
                    f"{base} is behind its upstream, so this review includes commits that are "
                    f"merged there. To leave them out, give the base {base}@{{upstream}}."
                )


# The names that mark the top of a checkout of git, Jujutsu, Mercurial, Sapling or Subversion.
_CHECKOUT_MARKERS = (".git", ".jj", ".hg", ".sl", ".svn")


async def open_repository(project: Path) -> Git:
    """Return a `Git` for the project's repository.

    Raise INVALID_ARGUMENT if there is none, or if git would use another repository than the caller
    probably means.
    """
    root = root_of(project)
    for folder in (project, *project.parents):
        if folder == root or (not root and is_home_or_above(folder)):
            break
        _refuse_unusable_checkout(folder, root)
    if not root:
        raise invalid(f"{str(project)!r} is not a git repository. Set cwd to one.")
    _require_same_as_environment(root)
    repository = await read_repository(root)
    git = repository.git
    if project != root:
        ignored = await git.run("check-ignore", "--quiet", f"./{project.relative_to(root)}")
        if ignored.status == 0:
            hint = _outer_checkout_hint(root)
            raise invalid(f"{str(project)!r} is a folder that git ignores. {hint}")
    return git


def _refuse_unusable_checkout(folder: Path, outer_root: Path | None) -> None:
    """Raise if `folder` is a broken git checkout, or a non-git checkout inside `outer_root`."""
    missing = missing_git_folder(folder)
    if missing:
        raise invalid(
            f"{str(folder / '.git')!r} names the git folder {missing!r}, which does not exist. If "
            "the repository has moved, run `git worktree repair` in its main checkout."
        )
    for mark in _CHECKOUT_MARKERS:
        if outer_root and os.path.lexists(folder / mark):
            cause = f"{str(folder)!r} has a {mark} that git cannot use."
            raise invalid(f"{cause} {_outer_checkout_hint(outer_root)}")


def _outer_checkout_hint(root: Path) -> str:
    return f"Git would review the checkout around it, {str(root)!r}. Set cwd to the one you mean."


def _require_same_as_environment(root: Path) -> None:
    """Raise if GIT_DIR or GIT_WORK_TREE names another repository than the one at `root`.

    A git hook sets these variables, and so does an alias for a bare repository of dotfiles. The
    caller then means that repository, and a review of the one at `root` would be the wrong one.
    """
    if root_of(Path.cwd()) != root:
        return  # The caller has named another project, so the variables are not about it.
    expected_paths = {"GIT_DIR": git_folders(root)[0], "GIT_WORK_TREE": root}
    for name, expected in expected_paths.items():
        named = os.environ.get(name)
        if not named:
            continue
        # A relative value may start from the current folder or from the root.
        meanings = {(base / named).resolve() for base in (Path.cwd(), root)}
        if expected not in meanings:
            raise invalid(
                f"{name} is {named!r}, which does not belong to the checkout at {str(root)!r}. "
                "Unset it, or run this in the checkout that you mean."
            )
