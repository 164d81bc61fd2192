"""Runs commands in the real sandboxes, with no server and no app-server."""

import asyncio
import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock, patch

from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.review.runs.replayer import SandboxReplayer
from codex_discussion_mcp.review.workbench import open_sandboxes
from codex_discussion_mcp.sandbox.opening import SandboxOpener
from copying import OLDEST_CODEX, real_codex, sandbox_for
from policies import access_of
from scripted_rounds import Rounds


class RealRounds(Rounds):
    """Rounds whose proofs and tests really run. The model's edits are still given as diffs."""

    def __init__(self, user, model):
        super().__init__(user.project, model)
        self._user = user

    async def review(self, asked, extras):
        with patch.dict(os.environ, self._user.env, clear=True):
            return await super().review(asked, extras)

    async def _access(self, *arguments):
        return await access_of(*arguments, programs=[real_codex()], terminal=os.environ)

    async def _open_sandboxes(self, snapshot, _):
        checker = SimpleNamespace(require_scratch=AsyncMock(), launch=Launch())
        context = SimpleNamespace(services=SimpleNamespace(checker=checker), codex=_codex())
        sandboxes = await open_sandboxes(snapshot, context)
        return replace(sandboxes, open_copy=lambda: nullcontext(self._copy))


def print_replay(command, flags):
    """Replay a command on the current folder and print its output. For a process of its own."""

    async def replay():
        user = SimpleNamespace(project=Path.cwd())
        async with sandbox_for(user, terminal=os.environ, **flags) as fallback:
            opener = SandboxOpener(fallback.copies.access, fallback.launch, _codex())
            replayer = SandboxReplayer(await opener.for_replays(fallback))
            return await replayer.run(fallback.copies.disk, command)

    print(asyncio.run(replay()).output, end="", flush=True)


def _codex():
    return SimpleNamespace(programs=[real_codex()], version=OLDEST_CODEX)
