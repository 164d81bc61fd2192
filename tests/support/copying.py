"""Copies of a project with no server. Only Codex's sandbox runs."""

import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path

from codex_discussion_mcp.codex.launch import Launch, Version
from codex_discussion_mcp.git.state import WORKING_TREE
from codex_discussion_mcp.sandbox.codex import CodexSandbox
from codex_discussion_mcp.sandbox.copies import CopyFactory, open_reader
from codex_discussion_mcp.sandbox.files import CLOCK_LAG_NS
from codex_discussion_mcp.sandbox.workspace import open_workspace
from codex_discussion_mcp.supervisor.tempfolders import own_folder
from policies import access_of

OLDEST_CODEX = Version("0.164.0")


def real_codex():
    """The pinned Codex, or the one below the launcher that npm has installed."""
    launcher = Path(os.path.realpath(Launch().executable()))
    return next(launcher.parents[2].glob("codex-*/vendor/*/bin/codex"), launcher)


@asynccontextmanager
async def sandbox_for(user, settle=False, **flags):
    """With `settle`, the files that were just written count as old ones."""
    access = await access_of(user.project, programs=[real_codex()], **flags)
    await asyncio.sleep(2 * CLOCK_LAG_NS / 1e9 if settle else 0)
    async with own_folder() as folder:
        reader = await open_reader(access, folder)
        copies = await CopyFactory.open(access, reader, await reader.read(WORKING_TREE))
        yield CodexSandbox(copies, Launch(), OLDEST_CODEX)


@asynccontextmanager
async def workspace_of(user, which=WORKING_TREE, commits_state=False, **flags):
    async with sandbox_for(user, **flags) as sandbox:
        copies = sandbox.copies
        state = copies.disk if which == WORKING_TREE else await copies.reader.read(which)
        async with open_workspace(sandbox, state, commits_state=commits_state) as workspace:
            yield workspace
