"""A `git` for Codex's commands that prints no hidden file.

It is a script that comes first on their PATH. In the project and its submodules it gives the real
git a masked index and our attributes. In any other repository, a copy included, it changes nothing.
"""

import asyncio
import os
import shlex
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.base.errors import DiscussionError
from codex_discussion_mcp.codex.isolation import Sandbox
from codex_discussion_mcp.git.command import Git, literal
from codex_discussion_mcp.git.layout import common_folder, root_of
from codex_discussion_mcp.git.store import Files, as_binary, as_pattern, mask, read_tree
from codex_discussion_mcp.supervisor.tempfolders import own_folder

_SCRIPT = """#!/bin/sh
top() (
  while [ $# -gt 0 ]; do
    case $1 in
      -C) cd "$2" || exit; shift ;;
      -c | --git-dir | --work-tree) shift ;;
      -*) ;;
      *) break ;;
    esac
    shift
  done
  exec {git} rev-parse --show-toplevel
)
case $(top "$@" 2>/dev/null) in
{cases}esac
exec {git} "$@"
"""


@dataclass(frozen=True)
class _Repository:
    git: Git
    hidden: list[str]  # Of the index and of HEAD.
    head: Files
    patterns: list[str]  # For hidden files that only other commits have.


class GitMask:
    """The mask of one loaded thread. It has no folder where no tracked file can be hidden."""

    def __init__(self, access: ReadAccess, folder: Path | None = None) -> None:
        self._access = access
        self._folder = folder

    @classmethod
    async def open(cls, access: ReadAccess, cleanup: AsyncExitStack) -> "GitMask":
        repositories = await _to_mask(access)
        if not repositories:
            return cls(access)
        self = cls(access, await cleanup.enter_async_context(own_folder()))
        await self._write(repositories)
        return self

    async def refresh(self) -> bool:
        """Takes in what the user has staged since. False if that needs a new mask."""
        repositories = await _to_mask(self._access)
        if self._folder:
            await self._write(repositories)
        return bool(self._folder) or not repositories

    def applied_to(self, sandbox: Sandbox) -> Sandbox:
        if not self._folder:
            return sandbox
        path = f"{self._folder / 'bin'}:{sandbox.variables['PATH']}"
        readable = {} if ":root" in sandbox.filesystem else {str(self._folder): "read"}
        return replace(
            sandbox,
            filesystem={**sandbox.filesystem, **readable},
            variables={**sandbox.variables, "PATH": path},
        )

    async def _write(self, repositories: list[_Repository]) -> None:
        assert self._folder
        for old in self._folder.iterdir():
            shutil.rmtree(old)
        cases = ""
        for number, repository in enumerate(repositories):
            folder = self._folder / str(number)
            await _write_git_folder(repository, folder)
            root, private = shlex.quote(str(repository.git.root)), shlex.quote(str(folder))
            cases += (
                f"  {root}) export GIT_COMMON_DIR={private} GIT_INDEX_FILE={private}/index ;;\n"
            )
        git = shutil.which("git", path=self._access.variables["PATH"]) or "/usr/bin/git"
        script = self._folder / "bin/git"
        script.parent.mkdir()
        script.write_bytes(os.fsencode(_SCRIPT.format(git=shlex.quote(git), cases=cases)))
        script.chmod(0o755)


async def _write_git_folder(repository: _Repository, folder: Path) -> None:
    """Links to the user's git folder, but for the index and for the attributes that always win."""
    git, common = repository.git, common_folder(repository.git.root)
    (folder / "info").mkdir(parents=True)
    for path in (*common.iterdir(), *common.glob("info/*")):
        name = str(path.relative_to(common))
        if name not in ("index", "info", "info/attributes"):
            (folder / name).symlink_to(path)
    own = common / "info/attributes"
    ours = as_binary(repository.hidden) + "".join(f"{each} -diff\n" for each in repository.patterns)
    (folder / "info/attributes").write_bytes(
        (own.read_bytes() if own.is_file() else b"") + os.fsencode(f"\n{ours}")
    )
    with suppress(FileNotFoundError):
        shutil.copy2(
            git.root / await git.text("rev-parse", "--git-path", "index"), folder / "index"
        )
    await mask(
        git.with_variables(GIT_INDEX_FILE=folder / "index"), repository.hidden, repository.head
    )


async def _to_mask(access: ReadAccess) -> list[_Repository]:
    if not (root_of(access.root) and (access.rules or await _tracks_a_hidden_path(access))):
        return []
    found = []
    with suppress(DiscussionError):  # Where git fails for us, it prints nothing for Codex either.
        async for git in _with_submodules(access.root):
            commit = await git.commit("HEAD")
            head = await read_tree(git, commit) if commit else {}
            names = {*head, *await git.paths("ls-files", "-z")}
            hidden = await asyncio.to_thread(_hidden_among, names, git.root, access)
            patterns = list(_patterns(access, git.root))
            if hidden or patterns:
                found.append(_Repository(git, hidden, head, patterns))
    return found


async def _tracks_a_hidden_path(access: ReadAccess) -> bool:
    """A quick look for the usual project, whose only hidden files are ignored ones."""
    inside = [path for path in access.hidden if path.is_relative_to(access.root)]
    if any(root_of(path.parent) != access.root for path in inside) or len(inside) > 200:
        return True
    names = [literal(path.relative_to(access.root)) for path in inside]
    with suppress(DiscussionError):
        return bool(names and await Git(access.root).output("ls-files", "--", *names))
    return False


async def _with_submodules(root: Path) -> AsyncIterator[Git]:
    yield (git := await Git.at(root))
    for name in await git.submodules():
        async for inner in _with_submodules(root / name):
            yield inner


def _hidden_among(names: set[str], root: Path, access: ReadAccess) -> list[str]:
    return sorted(name for name in names if access.hides_name(f"{root}/{name}"))


def _patterns(access: ReadAccess, root: Path) -> Iterator[str]:
    for rule in access.rules:
        if rule.folder.is_relative_to(root):
            parts = [*map(as_pattern, rule.folder.relative_to(root).parts), *rule.glob]
            pattern = "/" + "/".join(parts).replace(" ", "?")
            yield from (pattern, f"{pattern}/**")
