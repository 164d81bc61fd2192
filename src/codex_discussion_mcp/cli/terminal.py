"""What the commands that run Codex share: its lifetime, progress, and safe printing."""

import asyncio
import json
import math
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.entry import Api, open_api
from codex_discussion_mcp.api.results import Activity, Answer, Failure, Problem, Summary, Waited
from codex_discussion_mcp.api.waiting import Caller
from codex_discussion_mcp.base.conditions import on_stop_signal
from codex_discussion_mcp.base.errors import DiscussionError, invalid
from codex_discussion_mcp.base.settings import Settings
from codex_discussion_mcp.base.wire import (
    MAX_MESSAGE_CHARACTERS,
    Json,
    given_text,
    one_line,
    printable,
)

INTERRUPTED = 130


class Terminal:
    """A tty gets one line of progress that is redrawn. A pipe gets each command and retry."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.caller = Caller(math.inf, self._report, tell, takes_pages=False)
        self._shown = ""
        self._questions: list[str] = []

    async def follow(self, turn: Summary | Waited) -> Answer:
        """Waits for the turn's end. A signal cancels the turn."""
        assert isinstance(turn, Summary), "it was begun without `wait`"
        selection = ", ".join(filter(None, [turn.model, turn.effort]))
        tell(f"Discussion {turn.discussion_id} ({selection})")
        with self.showing_progress():
            try:
                return await self._end_of(turn)
            except asyncio.CancelledError:
                ids = {"discussionId": turn.discussion_id, "turnId": turn.turn_id}
                await self.api.cancel(requests.Cancel.parse(ids), self.caller)
                return await self._end_of(turn)

    async def with_full_ids(self, given: Json) -> Json:
        """The arguments, with `last` and the end of an id spelled out."""
        named = (name for name in ("discussionId", "forkFrom") if given.get(name))
        return given | {name: await self.api.full_id(given[name]) for name in named}

    async def one_discussion(self, typed: str) -> requests.OneDiscussion:
        return requests.OneDiscussion.parse(await self.with_full_ids({"discussionId": typed}))

    async def _end_of(self, turn: Summary) -> Answer:
        wait = requests.Wait.parse({"discussionIds": [turn.discussion_id], "turnId": turn.turn_id})
        while True:
            (result,) = (await self.api.wait(wait, self.caller)).results
            if isinstance(result, Failure):
                raise DiscussionError(result.error.code, result.error.message)
            for question in result.questions:
                if question not in self._questions:
                    self._questions.append(question)
                    _clear_progress()
                    tell(f"Codex asks: {question}")
            if isinstance(result, Answer):
                return result

    @contextmanager
    def showing_progress(self) -> Iterator[None]:
        try:
            yield
        finally:
            _clear_progress()

    async def _report(self, activities: list[Activity]) -> None:
        for activity in activities:
            if sys.stderr.isatty():
                _redraw(f"{activity.elapsed_ms // 1000} s {activity}")
            elif (line := _line_for_a_pipe(activity)) not in ("", self._shown):
                tell(line)
                self._shown = line


def _line_for_a_pipe(activity: Activity) -> str:
    if activity.phase not in ("thinking", "answering"):
        return str(activity)
    return activity.threads


def run(settings: Settings, work: Callable[[Terminal], Awaitable[int]]) -> int:
    """Runs a command's `work`. A signal cancels it, and however it ends, no Codex is left."""

    async def supervised() -> int:
        async with open_api(settings, keeps_spare=False) as api:
            task = asyncio.ensure_future(work(Terminal(api)))
            on_stop_signal(task.cancel)
            await asyncio.wait([task])
        return INTERRUPTED if task.cancelled() else task.result()

    return asyncio.run(supervised())


@contextmanager
def failure_as_json(is_wanted: bool) -> Iterator[None]:
    try:
        yield
    except DiscussionError as error:
        if is_wanted:
            print_json(Failure(error=Problem.of(error)).as_json())
        raise


def exit_status(result: Answer) -> int:
    by_signal = result.status == "interrupted" and not result.error
    return INTERRUPTED if by_signal else int(result.status != "completed")


def is_a_stream(path: str | None) -> bool:
    """Whether it is stdin, or a pipe that the shell has opened for `<(...)`."""
    is_inherited = bool(path and re.fullmatch(r"/(dev|proc/self)/fd/\d+|/dev/stdin", path))
    return path == "-" or (is_inherited and Path(path or "").is_fifo())


def read_stream(path: str) -> str:
    try:
        with open(0, "rb", closefd=False) if path == "-" else open(path, "rb") as stream:
            return given_text(stream, MAX_MESSAGE_CHARACTERS)
    except ValueError as error:
        raise invalid(f"{'stdin' if path == '-' else path} cannot be sent: {error}.") from None


def tell_footnotes(result: Answer) -> None:
    """Prints all of a result but the answer, to stderr."""
    files = result.evidence.files_read
    if files:
        tell(f"Read: {', '.join(files)}")
    broken = result.evidence.broken_citations
    if broken:
        tell(f"Cited, but not in the project: {', '.join(broken)}")
    usage = result.usage
    if usage and usage.input_tokens is not None:
        cached = f"{usage.cached_input_tokens} cached"
        tell(f"Tokens: {usage.input_tokens} in ({cached}), {usage.output_tokens} out")
    for warning in result.warnings:
        tell(f"Warning: {warning}")
    if result.status != "completed":
        tell(result.ending)


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def _clear_progress() -> None:
    if sys.stderr.isatty():
        _redraw("")


def _redraw(line: str) -> None:
    sys.stderr.write("\r\x1b[K")
    columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
    print(printable(one_line(line, columns - 1)), file=sys.stderr, end="", flush=True)


def say(text: str) -> None:
    """Prints a model's text: as it is to a pipe, and made harmless for a terminal."""
    print(printable(text) if sys.stdout.isatty() else text, flush=True)


def say_safely(text: str) -> None:
    """Prints text made harmless even for a pipe, which hooks and CI jobs pass on."""
    print(printable(text), flush=True)


def print_json(value: Json) -> None:
    """Prints it in ASCII, so that it steers no terminal, and with no workflow command in it."""
    print(json.dumps(value).replace("##[", "#\\u0023["), flush=True)
