"""Tells cheaply whether the files of a checkout have changed. It writes nothing."""

import hashlib
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.git.command import DIFF_FLAGS, Git
from codex_discussion_mcp.git.state import dependency_folders, is_within

MAX_HASHED_BYTES = 4 * 2**20


@dataclass(frozen=True)
class TreeState:
    base: str  # A commit, or the empty tree.
    files: dict[str, str]  # A digest of each file that differs from the base.


async def tree_state(root: Path, base: str | None = None) -> TreeState:
    """The working tree against `base`, by default HEAD. Staging and commits do not change it."""
    git = await Git.at(root)
    flags = [
        "--porcelain",
        "-z",
        "--untracked-files=all",
        "--no-renames",
        "--ignore-submodules=all",
    ]
    lines = await git.paths("status", *flags)
    head = await git.commit("HEAD") or await git.empty_tree()
    names = {line[3:] for line in lines}
    if base and base != head:
        names.update(await git.paths("diff", *DIFF_FLAGS, "--name-only", "-z", base, head, "--"))
    untracked = {line[3:] for line in lines if line[0] == "?"}
    caches = dependency_folders(untracked, names - untracked)
    files = {name: _digest(root / name) for name in names if not is_within(name, caches)}
    for name in await git.submodules():
        files[name] = repr(await tree_state(root / name))
    return TreeState(base or head, dict(sorted(files.items())))


def _digest(path: Path) -> str:
    try:
        status = path.lstat()
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_HASHED_BYTES:
            return f"{status.st_mode} {hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
        return os.readlink(path) if path.is_symlink() else f"{status.st_size} {status.st_mtime_ns}"
    except OSError:
        return ""
