"""Gives the model a copy of the project to edit, and takes its edits as a diff.

In a review, the model uses such a workspace to write proofs: a test and a fix for a finding. A
"scratch turn" is an ordinary message that gets a workspace, and whose result includes the patch.

The model can write anything in the copy, even while we read it. Once the model has had access, the
files' content is therefore read only by git inside the sandbox, with a git folder that the model
cannot write.
"""

import asyncio
import os
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from codex_discussion_mcp.discussion import prompts
from codex_discussion_mcp.discussion.handler import TurnContext, TurnHandler
from codex_discussion_mcp.discussion.helpers import Threads
from codex_discussion_mcp.discussion.session import PreparedTurn
from codex_discussion_mcp.discussion.turn.endings import warn_of_missing_patch
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.git.command import failure_of, zero_ended
from codex_discussion_mcp.git.state import MAX_STORED_BYTES, State, all_folders_of, is_within
from codex_discussion_mcp.git.store import Files, object_id, read_index, read_tree, write_tree
from codex_discussion_mcp.sandbox.codex import CodexSandbox
from codex_discussion_mcp.sandbox.copies import Copy, is_safe, open_reader
from codex_discussion_mcp.sandbox.files import is_real
from codex_discussion_mcp.sandbox.opening import SandboxOpener
from codex_discussion_mcp.supervisor.tempfolders import own_folder, watching_disk
from codex_discussion_mcp.util.ecosystems import BUILD_OUTPUT, LEFTOVER
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.wire import one_line

MAX_PATCH_BYTES = 16 * 2**20
# New files in these top-level folders count as build output, even if git does not ignore them.
_BUILD_FOLDERS = ("build/", "dist/", "target/", "coverage/")
# This script prints the changed and new paths, then the separator "//", then the ignored paths.
# First it restores read permissions, because git would take an unreadable folder for an empty one.
_LIST_CHANGES = """
find . -type d ! -perm -500 -exec chmod u+rx {} \\; -o -type f ! -perm -400 -exec chmod u+r {} \\;
cp -p "$GIT_DIR/first-index" "$GIT_DIR/index"
git ls-files -z --modified --others --exclude-standard
printf '//\\0'
git ls-files -z --others --ignored --exclude-standard --directory --no-empty-directory
"""
# This script removes the paths in the file "names" from the index, and adds those in "files" again.
# Then it prints the id of the resulting tree, and the diff from the tree $1.
_TAKE_DIFF = """
git update-index --force-remove -z --stdin <"$GIT_DIR/names"
git update-index --add --replace -z --stdin <"$GIT_DIR/files"
tree=$(git write-tree --missing-ok)
echo "$tree"
git diff-tree -p --binary --no-renames "$1" "$tree"
"""
# This script restores the files to the tree $1, and resets the copy's own git to the commit $2.
_RESET = """
git read-tree --reset -u "$1"
GIT_DIR=.git git reset --quiet "$2" || :
"""


@dataclass(frozen=True)
class Edits:
    """The changes that the model has made to its copy."""

    tree: str  # The id of a git tree with these edits, which later edits can be compared with.
    diff: str
    too_large: list[str]  # The files that were left out of the diff because of their size.
    ignored: list[str]  # The new files that were left out of the diff because git ignores them.


@dataclass(frozen=True)
class Workspace:
    """A copy that the model may edit, and the record of what it held at first."""

    sandbox: CodexSandbox
    copy: Copy
    git_folder: Path  # Our own git folder for the copy, which the model cannot write.
    first_files: Files  # The files before any edit.
    first_tree: str  # The id of a git tree with `first_files`.
    head: str | None  # The commit that is checked out in the copy.

    def offered_in(self, draft: PreparedTurn, purpose: str) -> PreparedTurn:
        """Return the turn with write access to this copy, and a prompt that describes the copy."""
        built = (name for name in self.sandbox.copies.ignored.build_output if "cache" not in name)
        left_out = one_line(", ".join(built), 500)
        text = prompts.SCRATCH.format(root=self.copy.root, project=self.copy.project)
        if left_out:
            text += f" {prompts.LEFT_OUT.format(names=left_out)}"
        return replace(
            draft,
            prompt=replace(draft.prompt, context=f"{text} {purpose}"),
            permissions=self.sandbox.profile(self.copy),
            details=replace(draft.details, has_copy=True),
        )

    async def edits(self, since: Edits | None = None) -> Edits:
        """Return the model's changes since the start, or since the earlier result `since`.

        Caches, build output and hidden files are left out.
        """
        if self.copy.root.is_symlink():
            raise invalid("The whole copy has become a link.")
        output = await self._git(_LIST_CHANGES)
        listed = os.fsdecode(output).split("\0")[:-1]
        separator = listed.index("//")
        names = await asyncio.to_thread(self._names_for_the_patch, listed[:separator])
        old_ids = {}
        for name in names:
            if name in self.first_files:
                old_ids[name] = object_id(self.first_files[name])
        old_sizes = await self.sandbox.copies.store.sizes(old_ids.values())
        new_sizes = await asyncio.to_thread(self._sizes, names)

        taken = []
        too_large = []
        room = MAX_PATCH_BYTES
        for name in names:
            old_size = 0
            if name in old_ids:
                # If the old content is not in the store, the file was too large to be stored.
                old_size = old_sizes.get(old_ids[name], room + 1)
            size = max(old_size, new_sizes.get(name, 0))
            if size > room:
                too_large.append(name)
            else:
                taken.append(name)
                room -= size

        ignored = self._newly_ignored(listed[separator + 1 :])
        base = since.tree if since else self.first_tree
        if not taken and base == self.first_tree:  # An empty diff needs no further sandbox.
            return Edits(base, "", too_large, ignored)
        still_present = [name for name in taken if name in new_sizes]
        (self.git_folder / "names").write_bytes(zero_ended(taken))
        (self.git_folder / "files").write_bytes(zero_ended(still_present))
        tree_and_diff = await self._take_diff(base)
        tree, _, diff = tree_and_diff.partition("\n")
        return Edits(tree, diff, too_large, ignored)

    async def reset(self) -> None:
        """Undo all the changes that the last call of `edits` took."""
        await self._git(_RESET, self.first_tree, self.head or "HEAD")

    async def _take_diff(self, base: str) -> str:
        """Return the id of the edited tree on one line, followed by its diff from `base`."""
        with suppress(UnicodeError):
            return (await self._git(_TAKE_DIFF, base)).decode()
        # The diff is not valid UTF-8. Mark all files as binary, so that git encodes them in ASCII.
        attributes = self.git_folder / "info/attributes"
        original = attributes.read_text()
        attributes.write_text(f"{original}* -diff\n")
        try:
            return (await self._git(_TAKE_DIFF, base)).decode()
        finally:
            attributes.write_text(original)

    async def _git(self, script: str, *arguments: str) -> bytes:
        done = await self.sandbox.git(script, self.copy, self.git_folder, *arguments)
        if done.status != 0:
            raise failure_of("diff", done)
        return done.output

    def _names_for_the_patch(self, names: list[str]) -> list[str]:
        """Return `names` sorted, without folders, hidden files and what builds or tests left."""
        source_folders = {os.path.dirname(name) for name in self.first_files}
        access = self.sandbox.copies.access

        def is_leftover(name: str) -> bool:
            # A folder that had files at first holds sources, even if it is named like "build/".
            if os.path.dirname(name) in source_folders:
                return bool(LEFTOVER.fullmatch(os.path.basename(name)))
            if name.startswith(_BUILD_FOLDERS):
                return True
            return any(LEFTOVER.fullmatch(part) for part in name.split("/"))

        wanted = []
        for name in sorted(set(names)):
            if name.endswith("/") or access.hides_name(f"{access.root}/{name}"):
                continue
            if name in self.first_files or not is_leftover(name):
                wanted.append(name)
        return wanted

    def _newly_ignored(self, listed: list[str]) -> list[str]:
        """Return the ignored paths that the model has created, apart from build output."""
        ignored = self.sandbox.copies.ignored
        known = {*ignored.small_files, *ignored.dependencies, *ignored.build_output}
        names = self._names_for_the_patch([name.rstrip("/") for name in listed])
        parents_of_known = all_folders_of(known)
        new = []
        for name in names:
            if name in known or name in parents_of_known or is_within(name, known):
                continue
            if not BUILD_OUTPUT.fullmatch(os.path.basename(name)):
                new.append(name)
        return new

    def _sizes(self, names: list[str]) -> dict[str, int]:
        """Return the size of each of `names` that is still a file or a symlink in the copy."""
        sizes = {}
        for name in names:
            path = self.copy.root / name
            if is_real(path.parent) and (path.is_symlink() or path.is_file()):
                sizes[name] = path.lstat().st_size
        return sizes


@asynccontextmanager
async def open_workspace(
    sandbox: CodexSandbox, state: State, *, commits_state: bool
) -> AsyncIterator[Workspace]:
    """Make a copy of `state` for the model, and remove it when the block ends.

    With `commits_state`, the state is committed in the copy, so `git status` there starts clean.
    Otherwise the copy has the user's HEAD and index, and shows the same uncommitted changes.
    """
    copies = sandbox.copies
    head = state.head
    async with copies.copy(state, with_git=False) as copy, copies.new_folder() as private:
        git_folder = private / "git"
        copies.copy_settings(git_folder)
        # Hash the files as they were written. Line ends and filters can make them differ from
        # the state's objects, and such a difference must not look like an edit.
        git = copies.store.git_in(copy.root).with_variables(
            GIT_INDEX_FILE=git_folder / "first-index"
        )
        sizes = await asyncio.to_thread(_sizes_in, copy.root, state)
        small = (name for name, size in sizes.items() if size <= MAX_STORED_BYTES)
        files = await copies.store.hash_files(git, sizes, small)
        tree = await write_tree(git)
        if commits_state:
            head = await _commit(sandbox, files, head)
            index = files
        else:
            index = await read_index(copies.reader.git)
        await copies.add_git(copy.root, head, index)
        if not (git_folder / "first-index").exists():  # The project has no file.
            await git.output("read-tree", "--empty")
        yield Workspace(sandbox, copy, git_folder, files, tree, head)


def _sizes_in(root: Path, state: State) -> dict[str, int]:
    """Return the size of each of the state's files that exists under `root`."""
    sizes = {}
    for name in filter(is_safe, state.files):
        with suppress(OSError):
            status = os.lstat(f"{root}/{name}")
            if not stat.S_ISDIR(status.st_mode):
                sizes[name] = status.st_size
    return sizes


async def _commit(sandbox: CodexSandbox, files: Files, parent: str | None) -> str:
    """Commit `files` in the object store, and return the commit's id.

    Hidden files are kept as they are in `parent`. Otherwise a diff would show them as deleted.
    """
    store = sandbox.copies.store
    access = sandbox.copies.access
    before = await read_tree(store.git, parent) if parent else {}

    def select_hidden() -> Files:
        return {name: entry for name, entry in before.items() if access.hides_versions_of(name)}

    hidden = await asyncio.to_thread(select_hidden)
    parents = ["-p", parent] if parent else []
    tree = await store.tree(hidden | files)
    return await store.git.text("commit-tree", *parents, "-m", "The reviewed state", tree)


class ScratchTurn(TurnHandler):
    """Handles a turn in which the model may edit a copy. The edits become the turn's patch."""

    needs_copy = True
    needs_own_session = True
    _workspace: Workspace

    async def prepare(self, draft: PreparedTurn, context: TurnContext) -> PreparedTurn:
        access = draft.settings.access
        enter = context.cleanup.enter_async_context
        folder = await enter(own_folder())
        reader = await open_reader(access, folder)
        opener = SandboxOpener(access, context.services.checker.launch, context.codex)
        sandbox = await opener.for_the_model(reader)
        state = sandbox.copies.disk
        self._workspace = await enter(open_workspace(sandbox, state, commits_state=False))
        return self._workspace.offered_in(draft, prompts.PATCH)

    async def run(self, turn: Turn, threads: Threads) -> None:
        async with watching_disk(self._workspace.copy.folder):
            await threads.own()  # Wait for the model to finish its turn.
        try:
            edits = await self._workspace.edits()
        except (OSError, DiscussionError) as error:  # The answer is useful even without a patch.
            turn.warn(f"There is no patch, because Codex's edits could not be read. {error}")
            return
        turn.details.patch = edits.diff
        if edits.too_large:
            turn.warn(f"These files are too large for the patch: {', '.join(edits.too_large)}")
        if edits.ignored:
            names = one_line(", ".join(edits.ignored), 300)
            turn.warn(f"The patch lacks new files that git ignores: {names}")

    def finish(self, turn: Turn) -> None:
        warn_of_missing_patch(turn)
