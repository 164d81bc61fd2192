"""A policy applied to a folder, with no Codex."""

import asyncio
from functools import partial
from types import SimpleNamespace

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.privacy.apply import apply_policy
from codex_discussion_mcp.review.change.input import change_input
from codex_discussion_mcp.review.change.snapshot import take_snapshot
from codex_discussion_mcp.review.refusals import nothing_to_review, raise_if_unreviewable
from codex_discussion_mcp.review.target import Target
from codex_discussion_mcp.supervisor.tempfolders import own_folder
from codex_discussion_mcp.util.settings import Settings


async def access_of(project, config=None, edit=None, folders=(), programs=(), terminal=(), **flags):
    """Reads the user's policy, so HOME must be a scratch one. `terminal` has their variables."""

    async def variables():
        return dict(terminal)

    codex = SimpleNamespace(
        home=project.parent / "codex-home", programs=programs, launchers_path=()
    )
    shell = SimpleNamespace(variables=variables)
    return await apply_policy(
        Settings(**flags), shell, codex, config or Config(), project, edit, folders
    )


def access_now(project, **flags):
    return asyncio.run(access_of(project, **flags))


async def subject_of(project, deny=(), baseline=None, **target):
    """The change as a review would send it."""
    target = Target(**target)
    async with own_folder() as folder:
        access = await access_of(project, deny_read=deny)
        apply = partial(access_of, project, None, deny_read=deny)
        snapshot = await take_snapshot(target, access, apply, folder)
        change = await change_input(snapshot, target, baseline, checks_paths=True)
        if not (change.diffs or change.unseen or target.is_open):
            raise await nothing_to_review([], snapshot, target)
        if {each.reason for each in change.unseen} == {"hidden"} and not change.diffs:
            raise_if_unreviewable(change.unseen)
            raise await nothing_to_review(change.unseen, snapshot, target)
        return change
