"""Pauses the hooks' reviews in one repository. The agent's edits are still recorded meanwhile."""

import math
import time
from pathlib import Path

from codex_discussion_mcp.git.layout import common_folder, root_of
from codex_discussion_mcp.hooks.folders import digest
from codex_discussion_mcp.util.paths import state_folder


def pause(project: Path, minutes: float | None) -> None:
    """Pause reviews for some minutes, or until `resume` if `minutes` is None or 0."""
    file = _pause_file(project)
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    ends_at = time.time() + minutes * 60 if minutes else math.inf
    file.write_text(str(ends_at))


def resume(project: Path) -> None:
    _pause_file(project).unlink(missing_ok=True)


def is_paused(project: Path) -> bool:
    try:
        return time.time() < float(_pause_file(project).read_text())
    except (OSError, ValueError):
        return False


def _pause_file(project: Path) -> Path:
    """Return the file that says when a pause ends. All worktrees of a repository share one."""
    root = root_of(project)
    repository = common_folder(root) if root else project
    return state_folder() / "paused" / digest(str(repository))
