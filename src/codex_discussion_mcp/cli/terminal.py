"""What the commands that run Codex share: its lifetime, progress, and safe printing."""

import asyncio
import json
import math
import re
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.entry import Api, open_api
from codex_discussion_mcp.api.results import Activity, Answer, Failure, Problem, Summary, Waited
from codex_discussion_mcp.api.waiting import Caller
from codex_discussion_mcp.util.conditions import on_stop_signal
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.ids import short_id
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import (
    MAX_MESSAGE_CHARACTERS,
    Json,
    given_text,
    printable,
)

if TYPE_CHECKING:
    from codex_discussion_mcp.cli.output.live import LiveView

INTERRUPTED = 130


class Terminal:
    """A terminal gets a live view of a turn. A pipe gets a line for each command and retry."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self.caller = Caller(
            math.inf, self._report, tell, takes_pages=False, is_live=sys.stderr.isatty()
        )
        self.afterwards: list[Callable[[], None]] = []  # No Codex should wait behind a pager.
        self._live: LiveView | None = None
        self._shown = ""
        self._questions: list[str] = []

    async def follow(self, turn: Summary | Waited, *, streams: bool = False) -> Answer:
        """Waits for the turn's end. A signal cancels the turn. `streams` prints its answer."""
        assert isinstance(turn, Summary), "it was begun without `wait`"
        selection = ", ".join(filter(None, [turn.model, turn.effort]))
        tell(f"Discussion {shown_id(turn.discussion_id)} ({selection})")
        with self.showing_progress(streams=streams):
            try:
                result = await self._end_of(turn)
            except asyncio.CancelledError:
                ids = {"discussionId": turn.discussion_id, "turnId": turn.turn_id}
                await self.api.cancel(requests.Cancel.parse(ids), self.caller)
                result = await self._end_of(turn)
            if streams and self._live:
                if result.independent_answer is not None:
                    self._live.begin_second_answer(result.independent_answer)
                self._live.finish(result.answer)
        return result

    async def with_full_ids(self, given: Json) -> Json:
        """The arguments, with `last` and the end of an id spelled out."""
        named = (name for name in ("discussionId", "forkFrom") if given.get(name))
        return given | {name: await self.api.id_meant_by(given[name]) for name in named}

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
                    tell(f"Codex asks: {question}")
            if isinstance(result, Answer):
                return result

    @contextmanager
    def showing_progress(self, *, streams: bool = False) -> Iterator[None]:
        if not sys.stderr.isatty():
            yield
            return
        from codex_discussion_mcp.cli.output.live import LiveView

        with LiveView(streams=streams) as self._live:
            yield
        self._live = None

    async def _report(self, activities: list[Activity]) -> None:
        for activity in activities:
            if self._live:
                self._live.show(activity)
            elif (line := _line_for_a_pipe(activity)) not in ("", self._shown):
                tell(line)
                self._shown = line


def _line_for_a_pipe(activity: Activity) -> str:
    if activity.phase not in ("thinking", "answering"):
        return str(activity)
    return activity.threads


def run(settings: Settings, work: Callable[[Terminal], Awaitable[int]]) -> int:
    """Runs a command's `work`. A signal cancels it, and however it ends, no Codex is left."""

    async def supervised() -> tuple[int, Terminal]:
        async with open_api(settings, keeps_spare=False) as api:
            session = Terminal(api)
            task = asyncio.ensure_future(work(session))
            on_stop_signal(task.cancel)
            await asyncio.wait([task])
        return INTERRUPTED if task.cancelled() else task.result(), session

    status, session = asyncio.run(supervised())
    for step in session.afterwards:
        step()
    return status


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
            return given_text(stream, MAX_MESSAGE_CHARACTERS).replace("\r\n", "\n")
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


def is_interactive() -> bool:
    return sys.stdout.isatty() and sys.stderr.isatty()


def shown_id(discussion_id: str) -> str:
    return short_id(discussion_id) if is_interactive() else discussion_id


def say(text: str) -> None:
    """Prints a model's text: as it is to a pipe, and made harmless for a terminal."""
    print(printable(text) if sys.stdout.isatty() else text, flush=True)


def say_safely(text: str) -> None:
    """Prints text made harmless even for a pipe, which hooks and CI jobs pass on."""
    print(printable(text), flush=True)


def print_json(value: Json) -> None:
    """Prints it in ASCII, so that it steers no terminal, and with no workflow command in it."""
    print(json.dumps(value).replace("##[", "#\\u0023["), flush=True)
