"""Keeps hidden files out of what git prints for Codex.

Git in the sandbox takes a hidden file for deleted, and prints its committed text. So Codex's git
gets an index in which those files are as in HEAD, and marked as not to be looked at.
"""

import re
from collections.abc import Collection, Iterable

from codex_discussion_mcp.git.command import Git, zero_ended
from codex_discussion_mcp.git.store import Files, write_index


async def mask(git: Git, hidden: Collection[str], head: Files) -> None:
    """Changes `git`'s index, which must be a private one."""
    if not hidden:
        return
    await git.output("update-index", "--force-remove", "-z", "--stdin", stdin=zero_ended(hidden))
    committed = {name: head[name] for name in hidden if name in head}
    await write_index(git, committed)
    await git.output(
        "update-index", "--skip-worktree", "-z", "--stdin", stdin=zero_ended(committed)
    )


def as_binary(names: Iterable[str]) -> str:
    """Lines for an attributes file, with which no diff between commits shows these files."""
    return "".join(f"/{as_pattern(name)} -diff\n" for name in names)


def as_pattern(name: str) -> str:
    """A pattern of gitignore's kind for this path. A blank or a line break matches anything."""
    return re.sub(r"\s", "?", re.sub(r"[][*?\\]", r"\\\g<0>", name))
