"""Switches the hooks' reviews off for one repository. The agent's edits are still noted."""

import math
import time
from pathlib import Path

from codex_discussion_mcp.git.layout import common_folder, root_of
from codex_discussion_mcp.hooks.folders import digest
from codex_discussion_mcp.util.paths import state_folder


def pause(project: Path, minutes: float | None) -> None:
    file = _file(project)
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.write_text(str(time.time() + minutes * 60 if minutes else math.inf))


def resume(project: Path) -> None:
    _file(project).unlink(missing_ok=True)


def is_paused(project: Path) -> bool:
    try:
        return time.time() < float(_file(project).read_text())
    except (OSError, ValueError):
        return False


def _file(project: Path) -> Path:
    """All worktrees of a repository share it."""
    root = root_of(project)
    return state_folder() / "paused" / digest(str(common_folder(root) if root else project))
