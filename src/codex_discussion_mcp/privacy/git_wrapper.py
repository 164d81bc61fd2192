"""A `git` for Codex's commands that prints no credential and no hidden file.

The wrapper is a shell script that comes first on the commands' PATH. In each checkout that Codex
can read, it points the real git at a sanitised git folder. That folder stands in for `.git`: it has
the same history, but a config without credentials, and stubs in place of hidden files (see
`git/sanitised.py`). Anywhere else, as in a throw-away copy, the script runs git unchanged.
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

MAX_CHECKOUTS = 24  # Sanitising one checkout takes several runs of git.

# These entries of the real git folder are shared through symlinks. They have names, ids and commit
# messages, but no file's content and no setting.
_HARMLESS_IN_OWN_FOLDER = ("rebase-merge", "sequencer", "MERGE_MSG", "info/sparse-checkout")
# Hidden files are marked skip-worktree, so that git does not open them. In a sparse checkout, git
# clears that mark from files that exist, unless this is set (see `git help config`).
_EXTRA_CONFIG = {"sparse.expectFilesOutsideOfPatterns": "true"}

# The wrapper, as a template for `str.format`.
# - `find_checkout` prints the root of the checkout that git would work in. It puts "!" in front if
#   the command has --git-dir, and prints no root for `git init` or `git clone`.
# - {uses} becomes one line of `use ROOT FOLDER` for each checkout. If ROOT is the current checkout,
#   `use` points git at FOLDER. If FOLDER is no folder, it is the error message to refuse with.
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

    def was_written_from(self, repository: Repository, secrets: GitSecrets) -> bool:
        return (self.repository, self.secrets) == (repository, secrets)


class GitWrapper:
    """One Codex thread's wrapper script and sanitised git folders, all inside `folder`."""

    def __init__(self, access: ReadAccess, folder: Path) -> None:
        self._access = access
        self._folder = folder
        self._script = folder / "bin/git"
        self._script_text = ""
        self._written: dict[Path, list[_GitFolder]] = {}  # For each checkout, oldest first.
        self._folder_numbers = itertools.count()
        self._refreshing = asyncio.Lock()

    @classmethod
    async def open(cls, access: ReadAccess, cleanup: AsyncExitStack) -> Self:
        """Write the wrapper in a temporary folder, which is removed when `cleanup` closes."""
        # The folder's path is part of the sandbox's profile. With a random name, the profile would
        # change at each resume, and Codex would send all of it to the model again.
        name = short_digest(ascii(access.checkouts))
        folder = await cleanup.enter_async_context(folder_for_a_thread(name))
        self = cls(access, folder)
        await self.refresh(access)
        return self

    def is_intact(self) -> bool:
        """Return whether the script still exists. The user may have cleared the cache folder."""
        return self._script.exists()

    async def refresh(self, access: ReadAccess) -> None:
        """Update the wrapper with what the user has committed, staged, stashed or checked out."""
        async with self._refreshing:
            self._access = access
            if not self.is_intact():
                self._written.clear()
                self._script_text = ""
                for part in ("bin", "tmp"):
                    (self._folder / part).mkdir(parents=True, exist_ok=True)
            uses = []
            for number, root in enumerate(access.checkouts):
                if number < MAX_CHECKOUTS:
                    folder_or_error = await self._refresh_checkout(root)
                else:
                    folder_or_error = _TOO_MANY
                uses.append(shlex.join(["use", str(root), folder_or_error]))
            git = shutil.which("git", path=access.variables["PATH"]) or "/usr/bin/git"
            text = _SCRIPT.format(git=shlex.quote(git), uses="\n".join(uses))
            if text != self._script_text:
                write_atomically(self._script, os.fsencode(text), mode=0o755)
                self._script_text = text

    def applied_to(self, permissions: Permissions) -> Permissions:
        """Return the sandbox permissions with the wrapper readable, and first on PATH."""
        filesystem = dict(permissions.filesystem)
        variables = NO_CONFIG | dict(permissions.variables)
        variables["PATH"] = f"{self._folder / 'bin'}:{variables['PATH']}"
        # A thread with a throw-away copy of the project already has its own git config and TMPDIR.
        if "CODEX_DISCUSSION_COPY" not in variables:
            variables["GIT_CONFIG_GLOBAL"] = os.devnull
            variables["TMPDIR"] = str(self._folder / "tmp")  # pnpm does not start without one.
        if ":root" not in filesystem:  # With ":root", the whole disk is readable already.
            filesystem[str(self._folder)] = "read"
        return replace(permissions, filesystem=filesystem, variables=variables)

    async def _refresh_checkout(self, root: Path) -> str:
        """Return the path of an up-to-date sanitised git folder, or else an error message."""
        written = self._written.setdefault(root, [])
        try:
            repository = await read_repository(root)
            secrets = await secrets_in(repository, self._access)
            if not written or not written[-1].was_written_from(repository, secrets):
                folder = self._folder / str(next(self._folder_numbers))
                await self._write_git_folder(repository, secrets, folder)
                written.append(_GitFolder(folder, repository, secrets))
        except DiscussionError as error:
            # Falling back to the real git folder could print the secrets that we failed to find.
            return f"this repository cannot be read here. {error}"
        if len(written) > 2:  # Two are kept, since a running command may still use the older one.
            oldest = written.pop(0)
            await asyncio.to_thread(shutil.rmtree, oldest.path, ignore_errors=True)
        return str(written[-1].path)

    async def _write_git_folder(
        self, repository: Repository, secrets: GitSecrets, folder: Path
    ) -> None:
        """Write a sanitised git folder, whose index tells git to skip what it cannot read."""
        await asyncio.to_thread(self._write_files, repository, secrets.replacements, folder)
        git = repository.git.with_variables(GIT_DIR=folder, GIT_INDEX_FILE=folder / "index")
        # Make the hidden files look unchanged from HEAD, so that git never opens them.
        await mask(git, secrets.unreadable, secrets.in_head)
        for name in self._unreadable_submodules(repository):
            # Git cannot mark a submodule that is hidden or has a merge conflict.
            with suppress(DiscussionError):
                await skip_in_worktree(git, [name])

    def _write_files(
        self, repository: Repository, replacements: dict[str, bytes], folder: Path
    ) -> None:
        # A linked worktree has a git folder of its own, and shares the repository's common one.
        own, common = git_folders(repository.git.root)[:2]
        write_git_folder(folder, repository, [common / "objects"], replacements)
        write_special_refs(folder, repository)
        write_config(folder, repository, _EXTRA_CONFIG)
        (folder / "info/exclude").write_bytes(repository.excludes)
        with suppress(FileNotFoundError):
            shutil.copy2(repository.index_file, folder / "index")
        links = {name: own / name for name in _HARMLESS_IN_OWN_FOLDER}
        for path in own.glob("sharedindex.*"):  # A split index keeps most of its entries in these.
            links[path.name] = path
        links["info/attributes"] = common / "info/attributes"
        for name, target in links.items():
            if target.exists():
                (folder / name).symlink_to(target)

    def _unreadable_submodules(self, repository: Repository) -> list[str]:
        """Return the submodules whose config is hidden. Git fails if it looks into one of them."""
        root = repository.git.root
        names = []
        for checkout in self._access.checkouts:
            if root not in checkout.parents:
                continue
            folders = git_folders(checkout)
            if not folders:
                continue
            own_folder = folders[0]
            if any(path.is_relative_to(own_folder) for path in self._access.private_settings):
                names.append(str(checkout.relative_to(root)))
        return names
