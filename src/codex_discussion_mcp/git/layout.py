"""Finds a repository's root, git folders and worktrees.

The answers are needed before every message to Codex, so they are read from git's files, which is
faster than running git. A "checkout" is a working tree: the main one, a worktree or a submodule.
"""

import os
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.util.paths import is_home_or_above


def root_of(folder: Path) -> Path | None:
    """Return the root of the checkout that contains `folder`, or None.

    A repository at or above the home folder, such as one for dotfiles, does not count for the
    folders below it.
    """
    for candidate in (folder, *folder.parents):
        if _git_folder(candidate):
            if candidate != folder and is_home_or_above(candidate):
                return None
            return candidate
    return None


def git_folders(root: Path) -> list[Path]:
    """Return the folders with a checkout's git data, or an empty list if `root` is no checkout.

    The first is the checkout's own git folder. The second is the one that all worktrees share,
    which may be the same. Any further ones are alternate object folders.
    """
    own = _git_folder(root)
    if not own:
        return []
    shared = _folders_named_in("commondir", own, own)
    common = shared[0] if shared else own
    alternates = _folders_named_in("objects/info/alternates", common, common / "objects")
    object_folders = [folder for folder in alternates if folder.name == "objects"]
    return [own, common, *object_folders]


def common_folder(root: Path) -> Path:
    """Return the git folder that all worktrees share, or `root` itself if it is no checkout."""
    folders = git_folders(root)
    return folders[1] if folders else root


def branch_at(folder: Path) -> str | None:
    """Return the name of the branch that is checked out, or None if the HEAD file names none."""
    folders = git_folders(root_of(folder) or folder)
    if not folders:
        return None
    with suppress(OSError):
        head = (folders[0] / "HEAD").read_text(errors="replace").strip()
        # With the reftable format, the HEAD file only has the placeholder "refs/heads/.invalid".
        if head.startswith("ref: refs/heads/") and not head.endswith("/.invalid"):
            return head.removeprefix("ref: refs/heads/")
    return None


def parent_checkouts(root: Path) -> list[Path]:
    """Return the main checkout of a worktree, and the checkouts that contain a submodule."""
    shared = common_folder(root)
    checkouts = []
    for folder in (shared, *shared.parents):
        if folder.name == ".git" and folder.parent != root:
            checkouts.append(folder.parent)
    outer = root_of(root.parent) if root != root.parent else None
    if outer and (outer / ".gitmodules").is_file():
        checkouts += [outer, *parent_checkouts(outer)]
    return list(dict.fromkeys(checkouts))


def other_worktrees(root: Path) -> list[Path]:
    """Return the roots of the repository's linked worktrees, except for `root` itself."""
    worktrees = []
    for file in sorted(common_folder(root).glob("worktrees/*/gitdir")):
        with suppress(OSError):
            dot_git = file.parent / os.fsdecode(file.read_bytes()).strip()
            worktrees.append(dot_git.resolve().parent)
    shared = common_folder(root)
    return [other for other in worktrees if other != root and common_folder(other) == shared]


def hook_index(root: Path) -> dict[str, str]:
    """Return our inherited GIT_INDEX_FILE as a dict of variables, if it belongs to `root`.

    `git commit -a` sets that variable for its hooks, to a temporary index with what is about to be
    committed. The dict is empty if the variable is unset, or is meant for another repository.
    """
    inherited = os.environ.get("GIT_INDEX_FILE")
    if not inherited:
        return {}
    was_started_in_root = root_of(Path.cwd()) == root
    index = Path(os.path.realpath(root / inherited))
    is_in_git_folder = os.path.isabs(inherited) and index.parent == _git_folder(root)
    if was_started_in_root or is_in_git_folder:
        return {"GIT_INDEX_FILE": str(index)}
    return {}


def missing_git_folder(folder: Path) -> str | None:
    """Return the path in the `.git` file of a worktree or submodule, if that path is missing."""
    if not os.path.isfile(folder / ".git"):
        return None
    named = os.fsdecode((folder / ".git").read_bytes()).strip().removeprefix("gitdir: ")
    return None if os.path.exists(folder / named) else named


def _git_folder(root: Path) -> Path | None:
    """Return the git folder that `root/.git` is or points to, or None."""
    entry = os.path.join(root, ".git")
    if os.path.isfile(f"{entry}/HEAD"):
        return Path(os.path.realpath(entry))
    if not os.path.isfile(entry):
        return None
    for folder in _folders_named_in(".git", root, root):
        if os.path.isfile(folder / "HEAD"):
            return folder
    return None


def _folders_named_in(name: str, folder: Path, base: Path) -> list[Path]:
    """Return the git folders and object folders that the file `folder/name` lists, one a line.

    Relative paths are resolved against `base`.
    """
    with suppress(OSError, ValueError):
        if os.path.isfile(f"{folder}/{name}"):
            lines = os.fsdecode((folder / name).read_bytes()).splitlines()
            named = [Path(os.path.realpath(base / line.removeprefix("gitdir: "))) for line in lines]
            # Codex may read the folders that we return. Without this check, a forged file could
            # name the home folder, and so make it readable.
            return [path for path in named if (path / "HEAD").is_file() or (path / "pack").is_dir()]
    return []
