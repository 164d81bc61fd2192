"""Shared code of the commands that run Codex: starting and stopping it, progress, and printing.

Results go to stdout, and everything else goes to stderr. Text from a model may contain escape
sequences or commands for a CI runner, so print it with the functions here.
"""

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

INTERRUPTED = 130  # The shell's exit status for Ctrl-C: 128 + SIGINT.


class Terminal:
    """One command's access to the API, which shows the progress of the turns that it waits for.

    If stderr is a terminal, progress is a live view. Otherwise it is a line for each command that
    Codex runs and for each retry.
    """

    def __init__(self, api: Api) -> None:
        self.api = api
        self.caller = Caller(
            max_wait=math.inf,
            report=self._show_activities,
            notify=tell,
            takes_pages=False,  # Results arrive whole, and are not cut to --page-bytes.
            is_live=sys.stderr.isatty(),
        )
        # Callbacks that `run` calls once Codex has exited. Output that may open a pager belongs
        # here, so that Codex does not keep running while the user reads.
        self.after_shutdown: list[Callable[[], None]] = []
        self._live: LiveView | None = None
        self._last_progress_line = ""
        self._shown_questions: list[str] = []

    async def follow(self, turn: Summary | Waited, *, streams: bool = False) -> Answer:
        """Show the turn's progress until it ends, and return its result.

        If this task is cancelled, as by Ctrl-C, cancel the turn and still return its result.
        With `streams`, also print the answer to stdout as it arrives.
        """
        assert isinstance(turn, Summary), "the request did not ask the API to wait for the answer"
        selection = ", ".join(part for part in (turn.model, turn.effort) if part)
        tell(f"Discussion {shown_id(turn.discussion_id)} ({selection})")
        with self.showing_progress(streams=streams):
            try:
                result = await self._wait_for_end(turn)
            except asyncio.CancelledError:
                ids = {"discussionId": turn.discussion_id, "turnId": turn.turn_id}
                await self.api.cancel(requests.Cancel.parse(ids), self.caller)
                result = await self._wait_for_end(turn)
            if streams and self._live:
                if result.independent_answer is not None:
                    self._live.begin_second_answer(result.independent_answer)
                self._live.finish(result.answer)
        return result

    async def with_full_ids(self, fields: Json) -> Json:
        """Return a copy of a request's fields, with short ids and `last` replaced by full ids."""
        resolved = dict(fields)
        for name in ("discussionId", "forkFrom"):
            if fields.get(name):
                resolved[name] = await self.api.id_meant_by(fields[name])
        return resolved

    async def one_discussion(self, typed: str) -> requests.OneDiscussion:
        """Return a request that names the discussion which the user means by `typed`."""
        fields = await self.with_full_ids({"discussionId": typed})
        return requests.OneDiscussion.parse(fields)

    async def _wait_for_end(self, turn: Summary) -> Answer:
        """Wait until the turn has ended, and print each question that Codex asks meanwhile."""
        wait = requests.Wait.parse({"discussionIds": [turn.discussion_id], "turnId": turn.turn_id})
        while True:
            waited = await self.api.wait(wait, self.caller)
            (result,) = waited.results
            if isinstance(result, Failure):
                raise DiscussionError(result.error.code, result.error.message)
            for question in result.questions:
                if question not in self._shown_questions:
                    self._shown_questions.append(question)
                    tell(f"Codex asks: {question}")
            if isinstance(result, Answer):
                return result

    @contextmanager
    def showing_progress(self, *, streams: bool = False) -> Iterator[None]:
        """Show the live view during the `with` block, if stderr is a terminal."""
        if not sys.stderr.isatty():
            yield
            return
        from codex_discussion_mcp.cli.output.live import LiveView

        with LiveView(streams=streams) as self._live:
            yield
        self._live = None

    async def _show_activities(self, activities: list[Activity]) -> None:
        for activity in activities:
            if self._live:
                self._live.show(activity)
                continue
            line = _line_for_a_pipe(activity)
            if line and line != self._last_progress_line:
                tell(line)
                self._last_progress_line = line


def _line_for_a_pipe(activity: Activity) -> str:
    """Return a line of progress, or "" if there is nothing worth a line.

    A review may run several Codex threads at once. While Codex thinks or answers, the only news
    is how many of those are done.
    """
    if activity.phase not in ("thinking", "answering"):
        return str(activity)
    return activity.threads


def run(settings: Settings, work: Callable[[Terminal], Awaitable[int]]) -> int:
    """Open the API, run a command's `work`, and return the exit status.

    A stop signal cancels `work`. However it ends, every Codex process is shut down.
    """

    async def supervised() -> tuple[int, Terminal]:
        # A command exits after its work, so it needs no spare Codex process for later calls.
        async with open_api(settings, keeps_spare=False) as api:
            session = Terminal(api)
            task = asyncio.ensure_future(work(session))
            on_stop_signal(task.cancel)
            await asyncio.wait([task])
        if task.cancelled():
            return INTERRUPTED, session
        return task.result(), session

    status, session = asyncio.run(supervised())
    for callback in session.after_shutdown:
        callback()
    return status


@contextmanager
def failure_as_json(is_wanted: bool) -> Iterator[None]:
    """If `is_wanted`, print a DiscussionError from the block as JSON. The error is raised again."""
    try:
        yield
    except DiscussionError as error:
        if is_wanted:
            print_json(Failure(error=Problem.of(error)).as_json())
        raise


def exit_status(result: Answer) -> int:
    """Return 0 for a completed turn, INTERRUPTED for one that a signal cancelled, and else 1."""
    if result.status == "completed":
        return 0
    if result.status == "interrupted" and not result.error:
        return INTERRUPTED
    return 1


def is_a_stream(path: str | None) -> bool:
    """Return whether the path means stdin, or a pipe that the shell has opened for `<(...)`."""
    if not path:
        return False
    if path == "-":
        return True
    # For example /dev/fd/63, /proc/self/fd/11 or /dev/stdin.
    if not re.fullmatch(r"/(dev|proc/self)/fd/\d+|/dev/stdin", path):
        return False
    return Path(path).is_fifo()


def read_stream(path: str) -> str:
    """Return the text in a pipe, or in stdin for "-". Raise INVALID_ARGUMENT if it is not text."""
    is_stdin = path == "-"
    source = 0 if is_stdin else path
    try:
        with open(source, "rb", closefd=not is_stdin) as stream:
            return given_text(stream, MAX_MESSAGE_CHARACTERS).replace("\r\n", "\n")
    except ValueError as error:
        name = "stdin" if is_stdin else path
        raise invalid(f"{name} cannot be sent: {error}.") from None


def tell_footnotes(result: Answer) -> None:
    """Print to stderr the files read, broken citations, token usage, warnings and any failure."""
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
    """Print a status message to stderr, with control characters replaced."""
    print(printable(text), file=sys.stderr, flush=True)


def is_interactive() -> bool:
    return sys.stdout.isatty() and sys.stderr.isatty()


def shown_id(discussion_id: str) -> str:
    """Return the id to print: the short one for a person, and the full one for a script."""
    return short_id(discussion_id) if is_interactive() else discussion_id


def say(text: str) -> None:
    """Print to stdout. Control characters are replaced for a terminal, but kept for a pipe."""
    if sys.stdout.isatty():
        text = printable(text)
    print(text, flush=True)


def say_safely(text: str) -> None:
    """Print to stdout, with control characters and CI commands replaced even for a pipe.

    Use this for output that a hook or a CI job may pass on to a terminal or a log.
    """
    print(printable(text), flush=True)


def print_json(value: Json) -> None:
    """Print the value as one line of ASCII JSON, which is safe for a terminal and for a CI log.

    GitHub's runner takes "##[" for the start of a command, so that sequence is escaped too.
    """
    print(json.dumps(value).replace("##[", "#\\u0023["), flush=True)
