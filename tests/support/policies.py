"""A policy applied to a folder, with no Codex."""

import asyncio
from types import SimpleNamespace

from codex_discussion_mcp.access.apply import apply_policy
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.settings import Settings


async def _no_variables():
    return {}


async def access_of(project, config=None, **flags):
    """Reads the user's policy, so HOME must be a scratch one."""
    codex = SimpleNamespace(home=project.parent / "codex-home", programs=[])
    shell = SimpleNamespace(variables=_no_variables)
    return await apply_policy(Settings(**flags), shell, codex, config or Config(), project)


def access_now(project, **flags):
    return asyncio.run(access_of(project, **flags))
