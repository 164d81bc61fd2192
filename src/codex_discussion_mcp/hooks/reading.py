"""Carries out `ReadFiles`: finds a session's checkouts, and updates each one's checkpoint."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from codex_discussion_mcp.git.layout import other_worktrees, root_of
from codex_discussion_mcp.hooks import wording
from codex_discussion_mcp.hooks.calls import EVERYTHING, is_another_sessions
from codex_discussion_mcp.hooks.checkout import Checkout
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.memory import Memory
from codex_discussion_mcp.hooks.messages import CheckoutRead, FilesRead, ReadFiles
from codex_discussion_mcp.hooks.snapshots import DamagedSnapshotError
from codex_discussion_mcp.hooks.stamps import Stamps, first_stamps
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import folded

MAX_CHECKOUTS = 8


class FileReader:
    """Answers one `ReadFiles` request. The new checkpoints go into `memory`, which is not saved."""

    def __init__(
        self, memory: Memory, project: Path, options: HookOptions, request: ReadFiles
    ) -> None:
        self._memory = memory
        self._project = project
        self._options = options
        self._request = request
        # Paths are compared without regard to case and Unicode normalisation, since on macOS one
        # file can have several spellings. Korean names, for example, may be composed or decomposed.
        self._touched = set(map(folded, request.touched))
        self._touched_folders = tuple(path for path in self._touched if path.endswith("/"))
        self._checkouts: list[Checkout] = []
        self._notes: list[str] = []

    async def read(self) -> FilesRead:
        """Update the checkpoint of each of the session's checkouts, and return their changes."""
        checkpoints = self._memory.checkpoints
        removed_roots = [root for root in checkpoints if root_of(Path(root)) != Path(root)]
        for removed_root in removed_roots:
            del checkpoints[removed_root]
        roots = self._roots()
        if len(roots) > MAX_CHECKOUTS:
            left_out = wording.listed([str(root) for root in roots[:-MAX_CHECKOUTS]])
            self._notes.append(
                f"The hook follows at most {MAX_CHECKOUTS} git checkouts in one session, so these "
                f"were not reviewed: {left_out}."
            )
        results = []
        failures = []
        for root in roots[-MAX_CHECKOUTS:]:
            try:
                results.append(await self._read_checkout(root))
            except DiscussionError as error:
                failures.append(f"Codex did not review the work in {root}: {error}")
        removed_roots += self._vanished_worktrees()
        self._note_other_repositories(roots)
        return FilesRead(results, removed_roots, failures, self._notes)

    async def stamps(self) -> Stamps:
        """Scan the files, for the coming turn's tool events to compare with. Call `read` first."""
        roots: list[str] = []
        ignored: list[str] = []
        folders: list[str] = []
        for checkout in self._checkouts:
            own_ignored, own_folders = await checkout.ignored_and_known_folders()
            roots.append(f"{checkout.root}/")
            ignored += own_ignored
            folders += own_folders
        return first_stamps(roots, ignored, folders)

    async def _read_checkout(self, root: Path) -> CheckoutRead:
        """Update one checkpoint. If its snapshots are damaged, discard them and start again."""
        try:
            return await self._update_checkpoint(root)
        except DamagedSnapshotError:
            self._memory.checkpoints.pop(str(root), None)
            shutil.rmtree(self._memory.store_folder(str(root)))
            self._notes.append(wording.damaged())
            return await self._update_checkpoint(root)

    async def _update_checkpoint(self, root: Path) -> CheckoutRead:
        checkout = await Checkout.read(root, self._memory.store_folder(str(root)))
        earlier = self._memory.checkpoints.get(str(root))
        result = await checkout.update(earlier, self._request, self._is_agents, self._options)
        self._memory.checkpoints[str(root)] = checkout.checkpoint
        self._checkouts.append(checkout)
        self._notes += checkout.notes
        return result

    def _is_agents(self, path: str) -> bool:
        """Return whether the change of the file at this absolute path counts as the agent's.

        All files in a touched folder count, except those that another session's agent wrote.
        """
        if folded(path) in self._touched:
            return True
        if not folded(path).startswith(self._touched_folders):
            return False
        return not is_another_sessions(path, self._memory.folder, self._request.since)

    def _roots(self) -> list[Path]:
        """Return the checkouts that the agent has been in, edited or made. New ones come last."""
        checkpoints = self._memory.checkpoints
        known_roots = [Path(root) for root in checkpoints]
        candidates = {root_of(self._project), *self._touched_worktrees()}
        for path in self._request.touched:
            # A repository inside a known checkout is read as a part of that checkout.
            is_outside = not any(Path(path).is_relative_to(root) for root in known_roots)
            if path.endswith("/") and is_outside and os.path.isdir(path):
                candidates.add(root_of(Path(path)))
        # A submodule gets no checkpoint of its own, even if the agent is working inside it.
        for root, checkpoint in checkpoints.items():
            candidates -= {Path(root, submodule) for submodule in checkpoint.positions}
        candidates -= set(known_roots)
        return known_roots + sorted(root for root in candidates if root)

    def _touched_worktrees(self) -> Iterator[Path]:
        """Yield the known checkouts' other worktrees that the agent may have changed or made."""
        edited_roots = {root_of(Path(path).parent) for path in self._request.edited}
        for root, checkpoint in self._memory.checkpoints.items():
            for tree in other_worktrees(Path(root)):
                is_new = str(tree) not in checkpoint.worktrees
                is_touched = folded(f"{tree}/") in self._touched or tree in edited_roots
                if is_touched or (is_new and EVERYTHING in self._touched):
                    yield tree

    def _vanished_worktrees(self) -> list[str]:
        """Return the worktrees that the agent made, edited and removed since the last reading."""
        vanished = []
        for path in self._request.touched:
            has_edits = any(edited.startswith(path) for edited in self._request.edited)
            if path.endswith("/") and has_edits and not os.path.isdir(path):
                vanished.append(path.removesuffix("/"))
        return vanished

    def _note_other_repositories(self, roots: list[Path]) -> None:
        """Tell the user of files that the agent edited in a repository outside all `roots`."""
        prefixes = tuple(folded(f"{root}/") for root in roots)
        outside = [path for path in self._request.edited if not folded(path).startswith(prefixes)]
        in_repositories = [path for path in outside if root_of(Path(path).parent)]
        if in_repositories:
            names = wording.listed(in_repositories)
            self._notes.append(
                f"The agent's edits in another repository were not reviewed: {names}."
            )
