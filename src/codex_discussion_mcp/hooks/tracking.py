"""Says whose each change is: the agent's if one of its calls was open, and otherwise not."""

import os
import shutil
import time
from pathlib import Path

from codex_discussion_mcp.git.layout import other_worktrees, root_of
from codex_discussion_mcp.hooks.calls import watch
from codex_discussion_mcp.hooks.checkout import Checkout
from codex_discussion_mcp.hooks.memory import Memory, digest
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.wire import one_line

MAX_CHECKOUTS = 8
MAX_NAMES = 50
CLOCK_LAG_NS = 20_000_000  # A file system's clock runs up to a tick behind.
WHOLE_TURN = "turn"  # Without --watch-tools, this one call lasts from the prompt to the stop.


async def look(memory: Memory, project: Path, *, watches: bool = False) -> list[Checkout]:
    """Reads the session's checkouts, and accounts for all that has changed since the last look."""
    read_at, checkouts = time.time_ns() - CLOCK_LAG_NS, []
    for root in _roots(memory, project):
        try:
            checkouts.append(await Checkout.read(root, memory))
            await _account_for(checkouts[-1], memory)
        except DiscussionError as error:  # The next look starts anew, so damage does not last.
            memory.checkpoints.pop(str(root), None)
            shutil.rmtree(memory.folder / digest(str(root)), ignore_errors=True)
            checkouts = [each for each in checkouts if each.root != root]
            memory.notes.append(f"Codex did not review the work in {root}: {error}")
    roots = [each.root for each in checkouts]
    edited = [Path(edit.path) for edit in memory.edits]
    elsewhere = [p for p in edited if root_of(p.parent) and not any(map(p.is_relative_to, roots))]
    if elsewhere:
        names = listed([str(path) for path in elsewhere])
        memory.notes.append(f"Not reviewed, as they are in another repository: {names}.")
    for file in memory.folder.glob("edit-*"):
        file.unlink()
    memory.edits = []
    if watches and checkouts:
        paths = [path for each in checkouts for path in await each.paths_to_watch()]
        watch(memory, str(project), paths, read_at)
    return checkouts


def close_calls(memory: Memory, keys: list[str]) -> None:
    """Ends calls for which the host has sent no end. Call `look` first."""
    names = [name for key in keys for name in memory.calls.pop(key).changed]
    if names:
        memory.notes.append(
            "A call was interrupted or ran in the background, so it is uncertain who changed "
            f"{listed(names)}. That counts as the agent's work."
        )


def listed(names: list[str]) -> str:
    return one_line(", ".join(dict.fromkeys(names)), 200)


async def _account_for(checkout: Checkout, memory: Memory) -> None:
    is_first_look, outside = checkout.checkpoint.seen is None, []
    if is_first_look:
        await checkout.begin(since=memory.began_at if memory.calls else None)
    if memory.calls:
        names = checkout.see(checkout.state.files)
        edited = {os.path.relpath(edit.path, checkout.root) for edit in memory.edits}
        names = [name for name in names if name not in edited]  # Their owner is not in doubt.
        for call in memory.calls.values():
            call.changed = list(dict.fromkeys([*call.changed, *names]))[:MAX_NAMES]
        return
    for edit in memory.edits:
        if edit.path.startswith(f"{checkout.root}{os.sep}"):
            outside += await checkout.take_edit(edit)
    outside += await checkout.take_as_others(checkout.state.files)
    if (memory.is_in_turn or memory.background_ids) and not is_first_look:
        memory.outside = list(dict.fromkeys([*memory.outside, *outside]))[:MAX_NAMES]


def _roots(memory: Memory, project: Path) -> list[Path]:
    """The checkouts of this session: those that it has been in, has edited or has made."""
    points = memory.checkpoints
    for gone in [root for root in points if root_of(Path(root)) != Path(root)]:
        point = points.pop(gone)
        if point.reviewed != point.seen:
            memory.notes.append(f"The agent's work in {gone} was not reviewed, as that is gone.")
    roots = [Path(root) for root in points]
    known = {*roots, *(Path(root, path) for root in points for path in points[root].positions)}
    trees = {tree for root in roots for tree in other_worktrees(root)}
    edited = {root_of(Path(edit.path).parent) for edit in memory.edits}
    made = trees - set(map(Path, memory.worktrees)) if memory.calls else set()
    roots += sorted({root_of(project) or project, *made, *(trees & edited)} - known)
    roots = [root for root in roots if root_of(root)]
    if len(roots) > MAX_CHECKOUTS:
        memory.notes.append(f"Only the last {MAX_CHECKOUTS} checkouts of a session are reviewed.")
    return roots[-MAX_CHECKOUTS:]
