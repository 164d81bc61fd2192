"""Finds the user's real files that a command in a copy must not load.

An editable install, pdm's interpreter and Composer's `vendor` all lead from a copy back to the real
project, and no list of such tools would be complete. The sandbox therefore denies access to each
real file that differs from the tested state. A run that opens one fails, instead of silently
testing the wrong code.
"""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.git.state import State, all_folders_of, changed_names, folders_of
from codex_discussion_mcp.sandbox.copies import CopyFactory
from codex_discussion_mcp.sandbox.files import CLOCK_LAG_NS
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.paths import outermost

# Each denial slows the sandbox's start, and with about 1,500 it does not start at all.
MAX_SINGLE_FILES = 200
MAX_DENIALS = 500


def differing_originals(copies: CopyFactory, state: State, edited: Collection[str]) -> list[Path]:
    """Return the paths to deny to a run on a copy of `state`, in which `edited` are then changed.

    With more than MAX_SINGLE_FILES, folders are denied in place of their files. Raise
    INVALID_ARGUMENT if that still leaves more than MAX_DENIALS.
    """
    root = copies.access.root
    differing = {*changed_names(copies.disk.files, state.files), *edited}
    names = set()
    for name in {*differing, *copies.disk.files}:
        with suppress(OSError):
            status = os.lstat(f"{root}/{name}")
            was_edited_since = status.st_ctime_ns >= copies.disk.read_at - CLOCK_LAG_NS
            may_differ = name in differing or was_edited_since
            if may_differ and not stat.S_ISDIR(status.st_mode):
                names.add(name)
    if len(names) > MAX_SINGLE_FILES:
        # The copy links to the real dependencies, so the folders above them must stay readable.
        needed = all_folders_of(copies.ignored.dependencies)
        names = {_outermost_folder(name, needed) for name in names}
    if len(names) > MAX_DENIALS:
        raise invalid(
            f"The tested state differs from your working tree in {len(names):,} places, which is "
            "too many to keep from a run in a copy. Check that state out first."
        )
    paths = set()
    for name in names:
        path = Path(os.path.realpath(root / name))  # The sandbox cannot deny a symlink itself.
        has_no_symlink = path == root / name
        if has_no_symlink or (path.is_relative_to(root) and path.is_file()):
            paths.add(path)
    return sorted(outermost(paths))


def _outermost_folder(name: str, needed: set[str]) -> str:
    """Return the outermost folder above a file that is not `needed`, or else the file itself."""
    deniable = [folder for folder in folders_of(name) if folder not in needed]
    return deniable[-1] if deniable else name
