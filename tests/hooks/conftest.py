import asyncio
import os
import time
from argparse import ArgumentParser
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from codex_discussion_mcp.api.results import Waited
from codex_discussion_mcp.cli.commands.hook import _LazyReviewRunner
from codex_discussion_mcp.hooks.flags import HookOptions, add_flags
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS
from codex_discussion_mcp.hooks.runner import Hook
from codex_discussion_mcp.util.settings import Settings
from hook_events import said_in


@pytest.fixture
def hook_in_process(user, real_rounds, monkeypatch):
    """Like `hook`, but the reviews are those of `real_rounds`: no Codex, and no store."""

    async def review(request, _, extras):
        return Waited(results=[await real_rounds.review(request, extras)])

    api = nullcontext(SimpleNamespace(review=review))
    monkeypatch.setattr("codex_discussion_mcp.hooks.review.open_api", lambda *_, **__: api)
    parser = ArgumentParser()
    add_flags(parser)

    def hook(event, *words, host="claude"):
        event = {"session_id": "s", "cwd": str(user.project)} | event
        options = HookOptions.of(parser.parse_args(words))
        reviewer = _LazyReviewRunner(Settings(), options, time.monotonic() + options.timeout)
        with patch.dict(os.environ, user.env, clear=True):
            answer = asyncio.run(Hook(HOOK_HOSTS[host], event, options, reviewer).answer())
        return said_in(answer, host)

    return hook
