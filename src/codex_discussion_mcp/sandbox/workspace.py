"""A copy that the model edits, its edits as diffs, and the scratch turn that gives it one.

The model can write anything there, also while we look. So once it has had the copy, only git in
the sandbox reads it, with a git folder that the model cannot write.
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
from codex_discussion_mcp.git.state import MAX_STORED_BYTES, State, folders_of, is_within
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
_BUILD_FOLDERS = ("build/", "dist/", "target/", "coverage/")
# A folder that cannot be read must not look emptied.
_LIST = """
find . -type d ! -perm -500 -exec chmod u+rx {} \\; -o -type f ! -perm -400 -exec chmod u+r {} \\;
cp -p "$GIT_DIR/first-index" "$GIT_DIR/index"
git ls-files -z --modified --others --exclude-standard
printf '//\\0'
git ls-files -z --others --ignored --exclude-standard --directory --no-empty-directory
"""
_TAKE = """
git update-index --force-remove -z --stdin <"$GIT_DIR/names"
git update-index --add --replace -z --stdin <"$GIT_DIR/files"
tree=$(git write-tree --missing-ok)
echo "$tree"
git diff-tree -p --binary --no-renames "$1" "$tree"
"""
_RESET = """
git read-tree --reset -u "$1"
GIT_DIR=.git git reset --quiet "$2" || :
"""


@dataclass(frozen=True)
class Edits:
    tree: str  # The copy with these edits, to take later ones from.
    diff: str
    too_large: list[str]  # The files that the diff lacks.
    ignored: list[str]  # New files that it lacks too, because git ignores them.


@dataclass(frozen=True)
class Workspace:
    sandbox: CodexSandbox
    copy: Copy
    git_folder: Path
    first_files: Files
    first_tree: str
    head: str | None

    def offered_in(self, draft: PreparedTurn, purpose: str) -> PreparedTurn:
        """The turn, with this copy writable and announced to the model."""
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
        """What the model has changed, without caches, build output and hidden names."""
        if self.copy.root.is_symlink():
            raise invalid("The whole copy has become a link.")
        listed = os.fsdecode(await self._git(_LIST)).split("\0")[:-1]
        end = listed.index("//")
        names = await asyncio.to_thread(self._wanted, listed[:end])
        old = {
            name: object_id(self.first_files[name]) for name in names if name in self.first_files
        }
        old_sizes = await self.sandbox.copies.store.sizes(old.values())
        new_sizes = await asyncio.to_thread(self._sizes, names)
        taken, too_large, room = [], [], MAX_PATCH_BYTES
        for name in names:
            old_size = old_sizes.get(old[name], room + 1) if name in old else 0
            size = max(old_size, new_sizes.get(name, 0))
            if size > room:
                too_large.append(name)
            else:
                taken.append(name)
                room -= size
        (self.git_folder / "names").write_bytes(zero_ended(taken))
        (self.git_folder / "files").write_bytes(zero_ended(n for n in taken if n in new_sizes))
        tree, _, diff = (await self._take(since.tree if since else self.first_tree)).partition("\n")
        return Edits(tree, diff, too_large, self._newly_ignored(listed[end + 1 :]))

    async def reset(self) -> None:
        """Undoes all that the last call of `edits` saw."""
        await self._git(_RESET, self.first_tree, self.head or "HEAD")

    async def _take(self, base: str) -> str:
        with suppress(UnicodeError):
            return (await self._git(_TAKE, base)).decode()
        attributes = self.git_folder / "info/attributes"
        as_text = attributes.read_text()
        attributes.write_text(f"{as_text}* -diff\n")  # Bytes that are no UTF-8 must travel encoded.
        try:
            return (await self._git(_TAKE, base)).decode()
        finally:
            attributes.write_text(as_text)

    async def _git(self, script: str, *arguments: str) -> bytes:
        done = await self.sandbox.git(script, self.copy, self.git_folder, *arguments)
        if done.status != 0:
            raise failure_of("diff", done)
        return done.output

    def _wanted(self, names: list[str]) -> list[str]:
        folders = set(map(os.path.dirname, self.first_files))  # Sources may lie in a build/.

        access = self.sandbox.copies.access

        def is_leftover(name: str) -> bool:
            if os.path.dirname(name) in folders:
                return bool(LEFTOVER.fullmatch(os.path.basename(name)))
            return name.startswith(_BUILD_FOLDERS) or any(map(LEFTOVER.fullmatch, name.split("/")))

        return [
            name
            for name in sorted(set(names))
            if not (name.endswith("/") or access.hides_name(f"{access.root}/{name}"))
            if name in self.first_files or not is_leftover(name)
        ]

    def _newly_ignored(self, listed: list[str]) -> list[str]:
        ignored = self.sandbox.copies.ignored
        known = {*ignored.small_files, *ignored.dependencies, *ignored.build_output}
        names = self._wanted([name.rstrip("/") for name in listed])
        holders = {folder for name in known for folder in folders_of(name)}
        return [
            name
            for name in names
            if not (name in known or name in holders or is_within(name, known))
            if not BUILD_OUTPUT.fullmatch(os.path.basename(name))
        ]

    def _sizes(self, names: list[str]) -> dict[str, int]:
        """The size of each that is still a file or a link."""
        paths = {name: self.copy.root / name for name in names}
        return {
            name: path.lstat().st_size
            for name, path in paths.items()
            if is_real(path.parent) and (path.is_symlink() or path.is_file())
        }


@asynccontextmanager
async def open_workspace(
    sandbox: CodexSandbox, state: State, *, commits_state: bool
) -> AsyncIterator[Workspace]:
    """Makes a copy for the model, which lasts as long as the block.

    With `commits_state` the copy's git sees no change. Otherwise it has the user's index.
    """
    copies, head = sandbox.copies, state.head
    async with copies.copy(state, with_git=False) as copy, copies.new_folder() as private:
        git_folder = private / "git"
        copies.copy_settings(git_folder)
        # The files as they lie in the copy. Their line ends or filters may differ from git's.
        git = copies.store.git_in(copy.root).with_variables(
            GIT_INDEX_FILE=git_folder / "first-index"
        )
        sizes = await asyncio.to_thread(_sizes_in, copy.root, state)
        small = (name for name, size in sizes.items() if size <= MAX_STORED_BYTES)
        files = await copies.store.hash_files(git, sizes, small)
        tree = await write_tree(git)
        if commits_state:
            head = await _commit(sandbox, files, head)
        await copies.add_git(
            copy.root, head, files if commits_state else await read_index(copies.reader.git)
        )
        if not (git_folder / "first-index").exists():  # The project has no file.
            await git.output("read-tree", "--empty")
        yield Workspace(sandbox, copy, git_folder, files, tree, head)


def _sizes_in(root: Path, state: State) -> dict[str, int]:
    sizes = {}
    for name in filter(is_safe, state.files):
        with suppress(OSError):
            status = os.lstat(f"{root}/{name}")
            if not stat.S_ISDIR(status.st_mode):
                sizes[name] = status.st_size
    return sizes


async def _commit(sandbox: CodexSandbox, files: Files, parent: str | None) -> str:
    """Commits `files`. Hidden files stay as in the parent, or a diff would show them as deleted."""
    store, access = sandbox.copies.store, sandbox.copies.access
    before = await read_tree(store.git, parent) if parent else {}
    hidden = await asyncio.to_thread(
        lambda: {n: e for n, e in before.items() if access.hides_file(n)}
    )
    parents = ["-p", parent] if parent else []
    tree = await store.tree(hidden | files)
    return await store.git.text("commit-tree", *parents, "-m", "The reviewed state", tree)


class ScratchTurn(TurnHandler):
    needs_copy = needs_own_session = True
    _workspace: Workspace

    async def prepare(self, draft: PreparedTurn, context: TurnContext) -> PreparedTurn:
        access, enter = draft.settings.access, context.cleanup.enter_async_context
        reader = await open_reader(access, await enter(own_folder()))
        opener = SandboxOpener(access, context.services.checker.launch, context.codex)
        sandbox = await opener.for_the_model(reader)
        state = sandbox.copies.disk
        self._workspace = await enter(open_workspace(sandbox, state, commits_state=False))
        return self._workspace.offered_in(draft, prompts.PATCH)

    async def run(self, turn: Turn, threads: Threads) -> None:
        async with watching_disk(self._workspace.copy.folder):
            await threads.own()
        try:
            edits = await self._workspace.edits()
        except (OSError, DiscussionError) as error:  # The answer is still good.
            turn.warn(f"The copy could not be read. {error}")
            return
        turn.details.patch = edits.diff
        if edits.too_large:
            turn.warn(f"The patch lacks what is too large: {', '.join(edits.too_large)}")
        if edits.ignored:
            names = one_line(", ".join(edits.ignored), 300)
            turn.warn(f"The patch lacks new files that git ignores: {names}")

    def finish(self, turn: Turn) -> None:
        warn_of_missing_patch(turn)
