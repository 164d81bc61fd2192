"""Makes sure that the repository which git finds is the one that the caller means."""

import os
from pathlib import Path

from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.layout import git_folders, root_of

_OTHER_CHECKOUTS = (".git", ".jj", ".hg", ".sl", ".svn")


async def open_repository(project: Path) -> Git:
    if not (root := root_of(project)):
        raise invalid(f"{str(project)!r} is not a git repository. Set cwd to one.")
    outer = f"Git would review the checkout around it, {str(root)!r}. Set cwd to the one you mean."
    for folder in (f for f in (project, *project.parents) if f != root and f.is_relative_to(root)):
        if mark := next((m for m in _OTHER_CHECKOUTS if os.path.lexists(folder / m)), None):
            raise invalid(f"{str(folder)!r} has a {mark} that git cannot use. {outer}")
    _require_same_as_environment(root)
    git = await Git.at(root)
    inner = f"./{project.relative_to(root)}"
    if project != root and (await git.run("check-ignore", "--quiet", inner)).status == 0:
        raise invalid(f"{str(project)!r} is a folder that git ignores. {outer}")
    return git


def _require_same_as_environment(root: Path) -> None:
    """A hook, or an alias for a bare repository of dotfiles, names its repository in variables."""
    if root_of(Path.cwd()) != root:  # The caller has named another project.
        return
    for name, ours in {"GIT_DIR": git_folders(root)[0], "GIT_WORK_TREE": root}.items():
        named = os.environ.get(name)
        if named and ours not in {(base / named).resolve() for base in (Path.cwd(), root)}:
            raise invalid(
                f"{name} is {named!r}, which is not of the checkout at {str(root)!r}. Unset it, or "
                "run this in the checkout that you mean."
            )
