"""What the commands that run Codex share: its lifetime, and safe printing."""

import asyncio
import re
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TextIO

from codex_discussion_mcp.discussion.service import Discussions
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.tasks import on_stop_signal

INTERRUPTED = 130
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def run(settings: Settings, work: Callable[[Discussions], Coroutine[Any, Any, int]]) -> int:
    """A signal cancels `work`. However it ends, no Codex is left."""

    async def supervised() -> int:
        discussions = Discussions(settings)
        task = asyncio.create_task(work(discussions))
        on_stop_signal(task.cancel)
        await asyncio.wait([task])
        await discussions.close()
        return INTERRUPTED if task.cancelled() else task.result()

    return asyncio.run(supervised())


def say(text: str, stream: TextIO = sys.stdout, end: str = "\n") -> None:
    """A model's text must not steer the terminal. A pipe gets it as it is."""
    print(
        _CONTROL.sub("\ufffd", text) if stream.isatty() else text, file=stream, end=end, flush=True
    )
