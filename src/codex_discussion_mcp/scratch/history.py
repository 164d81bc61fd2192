"""A git folder for copies. It borrows the project's objects, and has none of its config."""

import os
import re
import shutil
from pathlib import Path

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.layout import git_folders
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE
from codex_discussion_mcp.scratch.inventory import ALWAYS_IGNORED, Inventory

_CONFIG = """
[core]
bare = false
[user]
name = scratch
email = scratch@example.invalid
[commit]
gpgSign = false
"""


async def make_empty(folder: Path, object_format: str = "sha1") -> None:
    words = ["init", "--quiet", "--bare", "--template=", f"--object-format={object_format}"]
    await Git(folder.parent).output("-c", "init.defaultRefFormat=files", *words, folder.name)
    with (folder / "config").open("a") as config:
        config.write(_CONFIG)


async def lend_history(git: Git, folder: Path, state: str, inventory: Inventory) -> None:
    """`folder` is still ours alone. Run no git in a copy of it that the model has had."""
    if common := git_folders(git.root)[1:2]:
        head = state if state not in (WORKING_TREE, INDEX) else await git.commit("HEAD")
        some_id = head or await git.empty_tree()
        await make_empty(folder, "sha1" if len(some_id) == 40 else "sha256")
        (folder / "objects/info/alternates").write_bytes(os.fsencode(f"{common[0]}/objects\n"))
        refs = await git.output("for-each-ref", "--format=%(objectname) %(refname)")
        (folder / "packed-refs").write_bytes(refs)
        if head:
            (folder / "HEAD").write_text(f"{head}\n")
        if (common[0] / "shallow").is_file():
            shutil.copyfile(common[0] / "shallow", folder / "shallow")
        ours = Git(folder.parent, folder=folder)
        await ours.output("update-index", "-z", "--index-info", stdin=_joined(inventory.index))
        if hidden := _joined(inventory.hidden):  # Or they would look deleted.
            await ours.run("update-index", "--skip-worktree", "-z", "--stdin", stdin=hidden)
    (folder / "info").mkdir(exist_ok=True)
    borrowed = ("/" + re.sub(r"[^\w/]", r"\\\g<0>", name) for name in inventory.borrowed)
    (folder / "info/exclude").write_bytes(os.fsencode("\n".join([*ALWAYS_IGNORED, *borrowed])))


def _joined(entries: list[str]) -> bytes:
    return os.fsencode("".join(f"{entry}\0" for entry in entries))
