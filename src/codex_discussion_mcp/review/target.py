"""Checks that there is something to review. Git runs in the sandbox: a repository can hook it."""

import re
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.requests import ReviewTarget
from codex_discussion_mcp.codex.values import CommandResult
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.wire import brief

_PLAIN_NAME = re.compile(r"\w[\w./-]*")


async def checked_target(codex: Codex, project: Path, target: ReviewTarget) -> ReviewTarget:
    repository = _Repository(codex, project)
    await repository.require_work_tree()
    if target.commit:
        commit = await repository.resolve(target.commit)
        await repository.require_changes_in(commit)
        return replace(target, commit=commit)
    if target.base:
        base = await repository.resolve(target.base)
        await repository.require_changes_since(base)
        # Codex writes the name into commands for the model to run, and "a;b" is a valid branch.
        return target if _PLAIN_NAME.fullmatch(target.base) else replace(target, base=base)
    if not target.instructions:
        await repository.require_uncommitted_changes()
    return target


class _Repository:
    def __init__(self, codex: Codex, project: Path) -> None:
        self._codex = codex
        self._project = project

    async def require_work_tree(self) -> None:
        fault = f"{str(self._project)!r} is not a git repository. Set cwd to one."
        _output(await self._git("rev-parse", "--show-toplevel"), fault)

    async def resolve(self, ref: str) -> str:
        fault = f"Git knows no branch or commit {ref!r} here. Check the name, or fetch it first."
        if ref.startswith("-") or not ref.isprintable():
            raise _invalid(fault)
        found = await self._git("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
        return _output(found, fault)

    async def require_uncommitted_changes(self) -> None:
        status = await self._git("status", "--porcelain", "--untracked-files=normal")
        _output(status, "There are no uncommitted changes to review. Give base or commit.")

    async def require_changes_in(self, commit: str) -> None:
        files = await self._git("diff-tree", "--root", "-m", "--no-commit-id", commit, "--")
        _output(files, f"Commit {commit[:12]} has no changes to review. Name another.")

    async def require_changes_since(self, base: str) -> None:
        fault = "HEAD shares no history with that base. Name another."
        fork_point = _output(await self._git("merge-base", "HEAD", base), fault)
        changes = await self._git("diff", "--shortstat", fork_point, "--")
        _output(changes, "There are no changes against that base to review. Name another.")

    async def _git(self, *arguments: str) -> CommandResult:
        return await self._codex.run_read_only(self._project, "git", *arguments)


def _output(result: CommandResult, fault: str) -> str:
    if result.exit_code == 0 and result.stdout.strip():
        return result.stdout.strip()
    said = brief(result.stderr, 300) if result.exit_code else ""
    raise _invalid(f"{fault} (Git: {said})" if said else fault)


def _invalid(message: str) -> DiscussionError:
    return DiscussionError("INVALID_ARGUMENT", message)
