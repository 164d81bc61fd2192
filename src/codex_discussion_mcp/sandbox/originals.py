"""Finds the user's own files that a run in a copy must not load.

An editable install, pdm's interpreter and Composer's `vendor` all lead back to the project's real
path, and no list of such tools is complete. So each file there that differs from the tested state
is denied. A run that reaches for one fails, where it would have tested the wrong code.
"""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.git.state import State, changed_names, folders_of
from codex_discussion_mcp.sandbox.copies import CopyFactory
from codex_discussion_mcp.sandbox.files import CLOCK_LAG_NS
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.paths import outermost

# Each denial slows the sandbox's start, and with about 1,500 it does not start at all.
MAX_SINGLE_FILES = 200
MAX_DENIALS = 500


def differing_originals(copies: CopyFactory, state: State, edited: Collection[str]) -> list[Path]:
    """The files to deny for a run on `state` that first edits `edited`. Many go by their folder."""
    root = copies.access.root
    differing = {*changed_names(copies.disk.files, state.files), *edited}
    names = set()
    for name in {*differing, *copies.disk.files}:
        with suppress(OSError):
            status = os.lstat(f"{root}/{name}")
            was_edited_since = status.st_ctime_ns >= copies.disk.read_at - CLOCK_LAG_NS
            if (name in differing or was_edited_since) and not stat.S_ISDIR(status.st_mode):
                names.add(name)
    if len(names) > MAX_SINGLE_FILES:
        needed = {folder for name in copies.ignored.dependencies for folder in folders_of(name)}
        names = {_outermost_folder(name, needed) for name in names}
    if len(names) > MAX_DENIALS:
        raise invalid(
            f"The tested state differs from your working tree in {len(names):,} places, which is "
            "too many to keep from a run in a copy. Check that state out first."
        )
    paths = set()
    for name in names:
        path = Path(os.path.realpath(root / name))  # The sandbox cannot deny a link itself.
        if path == root / name or (path.is_relative_to(root) and path.is_file()):
            paths.add(path)
    return sorted(outermost(paths))


def _outermost_folder(name: str, needed: set[str]) -> str:
    """The highest folder above a file that is not `needed`, or else the file itself."""
    free = [folder for folder in folders_of(name) if folder not in needed]
    return free[-1] if free else name
