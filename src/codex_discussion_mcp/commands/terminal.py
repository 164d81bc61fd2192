"""What the commands that run Codex share: its lifetime, progress, and safe printing."""

import asyncio
import json
import math
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.entry import Api, open_api
from codex_discussion_mcp.api.results import Activity, Answer, Failure, Summary, Waited
from codex_discussion_mcp.api.waiting import Caller
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.signals import on_stop_signal
from codex_discussion_mcp.wire import Json, one_line

INTERRUPTED = 130
# Controls, those that reorder text, and what CI runners take for their own commands.
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|#(?=#(?:vso)?\[)"
    r"|^[ \t]*:(?=:[a-z-]+(?: .*)?::)",
    re.MULTILINE,
)


class Terminal:
    """A tty gets one line of progress that is redrawn. A pipe gets each command and retry."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.caller = Caller(math.inf, self._report, takes_pages=False)
        self._shown = ""

    async def follow(self, turn: Summary | Waited) -> Answer:
        """Until the turn's end. A signal cancels the turn."""
        assert isinstance(turn, Summary), "it was begun without `wait`"
        tell(f"Discussion {turn.discussion_id} ({turn.model}, {turn.effort})")
        wait = requests.Wait.parse({"discussionIds": [turn.discussion_id], "turnId": turn.turn_id})
        with self.showing_progress():
            try:
                waited = await self.api.wait(wait, self.caller)
            except asyncio.CancelledError:
                ids = {"discussionId": turn.discussion_id, "turnId": turn.turn_id}
                await self.api.cancel(requests.Cancel.parse(ids), self.caller)
                waited = await self.api.wait(wait, self.caller)
        (result,) = waited.results
        if isinstance(result, Failure):
            raise DiscussionError(result.error.code, result.error.message)
        assert isinstance(result, Answer), "a wait without a timeout sees the end"
        return result

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        try:
            yield
        finally:
            if sys.stderr.isatty():
                _redraw("")

    async def _report(self, activities: list[Activity]) -> None:
        for activity in activities:
            if sys.stderr.isatty():
                _redraw(f"{activity.elapsed_ms // 1000} s {activity}")
            elif str(activity) != self._shown and activity.phase not in ("thinking", "answering"):
                self._shown = str(activity)
                tell(self._shown)


def run(settings: Settings, work: Callable[[Terminal], Awaitable[int]]) -> int:
    """A signal cancels `work`. However it ends, no Codex is left."""

    async def supervised() -> int:
        async with open_api(settings, keeps_spare=False) as api:
            task = asyncio.ensure_future(work(Terminal(api)))
            on_stop_signal(task.cancel)
            await asyncio.wait([task])
        return INTERRUPTED if task.cancelled() else task.result()

    return asyncio.run(supervised())


def tell_footnotes(result: Answer) -> None:
    """All of a result but the answer."""
    for question in result.questions:
        tell(f"Codex asks: {question}")
    if files := result.evidence.files_read:
        tell(f"Read: {', '.join(files)}")
    if broken := result.evidence.broken_citations:
        tell(f"Cited, but not in the project: {', '.join(broken)}")
    if (usage := result.usage) and usage.input_tokens is not None:
        cached = f"{usage.cached_input_tokens} cached"
        tell(f"Tokens: {usage.input_tokens} in ({cached}), {usage.output_tokens} out")
    for warning in result.warnings:
        tell(f"Warning: {warning}")
    if result.status != "completed":
        tell(result.ending)


def tell(text: str) -> None:
    print(_harmless(text), file=sys.stderr, flush=True)


def _redraw(line: str) -> None:
    sys.stderr.write("\r\x1b[K")
    columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    print(_harmless(one_line(line, columns - 1)), file=sys.stderr, end="", flush=True)


def say(text: str) -> None:
    """A model's text must not steer the terminal. A pipe gets it as it is."""
    print(_harmless(text) if sys.stdout.isatty() else text, flush=True)


def say_safely(text: str) -> None:
    """For what hooks and CI jobs pass on to a terminal."""
    print(_harmless(text), flush=True)


def print_json(value: Json) -> None:
    print(json.dumps(value), flush=True)  # In ASCII, so that it steers no terminal.


def _harmless(text: str) -> str:
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))
