"""A `git` for Codex's commands that prints no credential and no hidden file.

It is a script that comes first on their PATH. In each checkout that Codex can read, it points the
real git at a sanitised git folder. Anywhere else, as in a scratch copy, it changes nothing.
"""

import asyncio
import itertools
import os
import shlex
import shutil
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from codex_discussion_mcp.codex.isolation import Permissions
from codex_discussion_mcp.git.layout import git_folders
from codex_discussion_mcp.git.repository import Repository, read_repository
from codex_discussion_mcp.git.sanitised import write_config, write_git_folder, write_special_refs
from codex_discussion_mcp.git.store import NO_CONFIG, mask, skip_in_worktree
from codex_discussion_mcp.privacy.git_secrets import GitSecrets, secrets_in
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.supervisor.tempfolders import folder_for_a_thread
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.files import short_digest, write_atomically

MAX_CHECKOUTS = 24  # Each costs several runs of git.

# These have names, ids and commit messages, but no file's content and no setting.
_HARMLESS_IN_OWN_FOLDER = ("rebase-merge", "sequencer", "MERGE_MSG", "info/sparse-checkout")
# Without this, a sparse checkout would open the hidden files, which we mark as left out.
_OWN_SETTINGS = {"sparse.expectFilesOutsideOfPatterns": "true"}

_SCRIPT = """#!/bin/sh
find_checkout() (
  while [ $# -gt 0 ]; do
    case $1 in
      -C) cd -P -- "$2" || exit; shift ;;
      --git-dir) cd -P -- "$2" || exit; printf '!'; shift ;;
      --git-dir=*) cd -P -- "${{1#*=}}" || exit; printf '!' ;;
      -c | --work-tree | --namespace) shift ;;
      -*) ;;
      init | clone) exit ;;
      *) break ;;
    esac
    shift
  done
  cd -P . || exit
  while [ ! -e .git ] && [ "$PWD" != / ]; do cd ..; done
  printf %s "$PWD"
)
refuse() {{ echo "git: $1" >&2; exit 128; }}
use() {{
  [ "${{checkout#!}}" -ef "$1" ] || return 0
  [ "${{checkout#!}}" = "$checkout" ] || refuse 'use -C in place of --git-dir here'
  [ -d "$2" ] || refuse "$2"
  export GIT_WORK_TREE="$1" GIT_DIR="$2" GIT_INDEX_FILE="$2/index"
}}
checkout=$(find_checkout "$@" 2>/dev/null)
{uses}
exec {git} "$@"
"""
_TOO_MANY = "there are too many repositories here; ask the caller for a discussion in this one"


@dataclass(frozen=True)
class _GitFolder:
    """A sanitised git folder, and what it was written from."""

    path: Path
    repository: Repository
    secrets: GitSecrets


class GitWrapper:
    """The wrapper of one loaded thread, in a folder that its commands can read."""

    def __init__(self, access: ReadAccess, folder: Path) -> None:
        self._access = access
        self._folder = folder
        self._script = folder / "bin/git"
        self._script_text = ""
        self._written: dict[Path, list[_GitFolder]] = {}  # For each checkout, the latest is last.
        self._numbers = itertools.count()
        self._refreshing = asyncio.Lock()

    @classmethod
    async def open(cls, access: ReadAccess, cleanup: AsyncExitStack) -> Self:
        # With another path, Codex would send the model its whole profile again at each resume.
        name = short_digest(ascii(access.checkouts))
        self = cls(access, await cleanup.enter_async_context(folder_for_a_thread(name)))
        await self.refresh(access)
        return self

    def is_intact(self) -> bool:
        """False once the user has cleared the cache folder."""
        return self._script.exists()

    async def refresh(self, access: ReadAccess) -> None:
        """Takes in what the user has committed, staged, stashed or checked out since."""
        async with self._refreshing:
            self._access = access
            if not self.is_intact():
                self._written.clear()
                self._script_text = ""
                for part in ("bin", "tmp"):
                    (self._folder / part).mkdir(parents=True, exist_ok=True)
            uses = []
            for number, root in enumerate(access.checkouts):
                outcome = await self._refresh_one(root) if number < MAX_CHECKOUTS else _TOO_MANY
                uses.append(shlex.join(["use", str(root), outcome]))
            git = shutil.which("git", path=access.variables["PATH"]) or "/usr/bin/git"
            text = _SCRIPT.format(git=shlex.quote(git), uses="\n".join(uses))
            if text != self._script_text:
                write_atomically(self._script, os.fsencode(text), mode=0o755)
                self._script_text = text

    def applied_to(self, permissions: Permissions) -> Permissions:
        filesystem, variables = (
            dict(permissions.filesystem),
            NO_CONFIG | dict(permissions.variables),
        )
        variables["PATH"] = f"{self._folder / 'bin'}:{variables['PATH']}"
        if "CODEX_DISCUSSION_COPY" not in variables:  # A copy has its own of these two.
            variables["GIT_CONFIG_GLOBAL"] = os.devnull
            variables["TMPDIR"] = str(self._folder / "tmp")  # pnpm does not start without one.
        if ":root" not in filesystem:
            filesystem[str(self._folder)] = "read"
        return replace(permissions, filesystem=filesystem, variables=variables)

    async def _refresh_one(self, root: Path) -> str:
        """Returns the checkout's sanitised git folder, or else the reason why it has none."""
        written = self._written.setdefault(root, [])
        try:
            repository = await read_repository(root)
            secrets = await secrets_in(repository, self._access)
            if not written or (written[-1].repository, written[-1].secrets) != (
                repository,
                secrets,
            ):
                folder = self._folder / str(next(self._numbers))
                await self._write(repository, secrets, folder)
                written.append(_GitFolder(folder, repository, secrets))
        except DiscussionError as error:  # The real git could print what we failed to find.
            return f"this repository cannot be read here. {error}"
        if len(written) > 2:  # A running command may still use the one before the latest.
            await asyncio.to_thread(shutil.rmtree, written.pop(0).path, ignore_errors=True)
        return str(written[-1].path)

    async def _write(self, repository: Repository, secrets: GitSecrets, folder: Path) -> None:
        await asyncio.to_thread(self._write_files, repository, secrets.replacements, folder)
        git = repository.git.with_variables(GIT_DIR=folder, GIT_INDEX_FILE=folder / "index")
        await mask(git, secrets.unreadable, secrets.in_head)
        for name in self._unreadable_submodules(repository):
            with suppress(DiscussionError):  # One that is in conflict, or hidden, takes no mark.
                await skip_in_worktree(git, [name])

    def _write_files(
        self, repository: Repository, replacements: dict[str, bytes], folder: Path
    ) -> None:
        own, common = git_folders(repository.git.root)[:2]
        write_git_folder(folder, repository, [common / "objects"], replacements)
        write_special_refs(folder, repository)
        write_config(folder, repository, _OWN_SETTINGS)
        (folder / "info/exclude").write_bytes(repository.excludes)
        with suppress(FileNotFoundError):
            shutil.copy2(repository.index_file, folder / "index")
        names = [*_HARMLESS_IN_OWN_FOLDER, *(path.name for path in own.glob("sharedindex.*"))]
        links = {name: own / name for name in names} | {
            "info/attributes": common / "info/attributes"
        }
        for name, target in links.items():
            if target.exists():
                (folder / name).symlink_to(target)

    def _unreadable_submodules(self, repository: Repository) -> list[str]:
        """The submodules whose config is hidden. Git fails if it looks into one of them."""
        root = repository.git.root
        names = []
        for checkout in self._access.checkouts:
            if root in checkout.parents:
                for folder in git_folders(checkout)[:1]:
                    if any(path.is_relative_to(folder) for path in self._access.private_settings):
                        names.append(str(checkout.relative_to(root)))
        return names
