"""Where a repository's parts lie. Read from its files, since this is asked before every turn."""

import os
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.util.paths import is_home_or_above


def root_of(folder: Path) -> Path | None:
    """The checkout that a folder lies in. A repository of dotfiles has no project below it."""
    root = next((f for f in (folder, *folder.parents) if _git_folder(f)), None)
    if root and root != folder and is_home_or_above(root):
        return None
    return root


def git_folders(root: Path) -> list[Path]:
    """A checkout's own git folder, the one that its worktrees share, and borrowed objects."""
    own = _git_folder(root)
    if not own:
        return []
    common = next(iter(_named_in("commondir", own, own)), own)
    borrowed = _named_in("objects/info/alternates", common, common / "objects")
    return [own, common, *(folder for folder in borrowed if folder.name == "objects")]


def common_folder(root: Path) -> Path:
    """What all worktrees of a repository share."""
    return (git_folders(root)[1:] or [root])[0]


def branch_at(folder: Path) -> str | None:
    """The branch that is checked out. A reftable's HEAD names none that is valid."""
    for own in git_folders(root_of(folder) or folder)[:1]:
        with suppress(OSError):
            head = (own / "HEAD").read_text(errors="replace").strip()
            if head.startswith("ref: refs/heads/") and not head.endswith("/.invalid"):
                return head.removeprefix("ref: refs/heads/")
    return None


def parent_checkouts(root: Path) -> list[Path]:
    """The main checkout of a worktree, and the checkouts that a submodule lies in."""
    shared = common_folder(root)
    holders = (folder.parent for folder in (shared, *shared.parents) if folder.name == ".git")
    found = [holder for holder in holders if holder != root]
    outer = root_of(root.parent) if root != root.parent else None
    if outer and (outer / ".gitmodules").is_file():
        found += [outer, *parent_checkouts(outer)]
    return list(dict.fromkeys(found))


def other_worktrees(root: Path) -> list[Path]:
    found = []
    for file in sorted(common_folder(root).glob("worktrees/*/gitdir")):
        with suppress(OSError):
            found.append((file.parent / os.fsdecode(file.read_bytes()).strip()).resolve().parent)
    shared = common_folder(root)
    return [each for each in found if each != root and common_folder(each) == shared]


def hook_index(root: Path) -> dict[str, str]:
    """The index that we were started with, as in a hook of `git commit -a`, if it is `root`'s."""
    named = os.environ.get("GIT_INDEX_FILE")
    if not named:
        return {}
    is_meant = root_of(Path.cwd()) == root
    index = Path(os.path.realpath(root / named))
    is_own = os.path.isabs(named) and index.parent == _git_folder(root)
    return {"GIT_INDEX_FILE": str(index)} if is_meant or is_own else {}


def missing_git_folder(folder: Path) -> str | None:
    """The folder that the `.git` file of a worktree or submodule names, if it does not exist."""
    if not os.path.isfile(folder / ".git"):
        return None
    named = os.fsdecode((folder / ".git").read_bytes()).strip().removeprefix("gitdir: ")
    return None if os.path.exists(folder / named) else named


def _git_folder(root: Path) -> Path | None:
    entry = os.path.join(root, ".git")
    if os.path.isfile(f"{entry}/HEAD"):
        return Path(os.path.realpath(entry))
    if not os.path.isfile(entry):
        return None
    return next((f for f in _named_in(".git", root, root) if os.path.isfile(f / "HEAD")), None)


def _named_in(name: str, folder: Path, base: Path) -> list[Path]:
    """The git folders that a file in `folder` names. Relative ones begin at `base`."""
    with suppress(OSError, ValueError):
        if os.path.isfile(f"{folder}/{name}"):
            lines = os.fsdecode((folder / name).read_bytes()).splitlines()
            named = [Path(os.path.realpath(base / line.removeprefix("gitdir: "))) for line in lines]
            # Or a forged file could name the home folder, and bring it into the project's scope.
            return [f for f in named if (f / "HEAD").is_file() or (f / "pack").is_dir()]
    return []
