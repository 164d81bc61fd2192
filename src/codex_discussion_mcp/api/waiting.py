"""Waits for turns to end, and reports their progress to the caller meanwhile."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from codex_discussion_mcp.api.results import Activity
from codex_discussion_mcp.discussion.history.finder import History
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.review.rows import round_of
from codex_discussion_mcp.util.conditions import until

REPORT_SECONDS = 1  # The usual interval between progress reports.
LIVE_SECONDS = 0.1  # The interval for a caller that shows the answer as it streams.
POLL_SECONDS = 0.25  # The interval at which a turn that another process runs is reread.


async def _ignore_progress(activities: list[Activity]) -> None:
    pass


@dataclass(frozen=True)
class Caller:
    """Describes who calls the API: how long it can wait, and what it wants to be told.

    The caller is a host (an agent program, through MCP), the terminal or a hook.
    """

    # The longest wait that the caller allows, in seconds.
    max_wait: float
    # Called regularly during a wait, with the activity of each running turn.
    report: Callable[[list[Activity]], Awaitable[None]] = _ignore_progress
    # Called with a notice for the user, such as how many threads a large review is about to use.
    notify: Callable[[str], None] = lambda _: None
    # Whether results are cut to one page. If not, the caller gets them whole.
    takes_pages: bool = True
    # The host's own limit on a result's size, which applies even if --page-bytes is larger.
    max_bytes: int | None = None
    # Whether a question from Codex ends the wait.
    takes_questions: bool = True
    # Whether the caller shows the answer as it streams. It then gets fuller, more frequent reports.
    is_live: bool = False
    is_host: bool = False
    # The folder that the host is working in, if it has said so.
    root: Path | None = None


async def until_news(turn: Turn, seconds: float, history: History) -> Turn:
    """Wait up to `seconds` for the turn to end, or for a new remark or question from Codex.

    Return the turn's latest state.
    """
    interim_before = turn.transcript.interim_count
    turns = [turn]  # `_watch` may replace the item with a newer state of the turn.

    def has_news() -> bool:
        current = turns[0]
        return not current.is_running or current.transcript.interim_count > interim_before

    await _watch(turns, has_news, Caller(seconds), history)
    return turns[0]


async def until_ended(
    turns: list[Turn],
    count: int,
    caller: Caller,
    history: History,
    questions_told: Mapping[str, int],
) -> None:
    """Wait until `count` of the turns have ended, Codex asks a new question, or time runs out.

    `turns` is updated in place. A turn that has a follow-up turn, which sends the caller's
    `position`, is replaced by that follow-up. `questions_told` has, by turn id, the number of
    questions that the caller has already been given.
    """

    def has_new_question(turn: Turn) -> bool:
        if not turn.is_running:
            return False
        return len(turn.transcript.of_kind("question")) > questions_told.get(turn.id, 0)

    def should_wake() -> bool:
        if caller.takes_questions and any(has_new_question(turn) for turn in turns):
            return True
        if any(turn.next_turn_id for turn in turns):
            return True
        ended = [turn for turn in turns if not turn.is_running]
        return len(ended) >= count

    deadline = time.monotonic() + caller.max_wait
    while True:
        seconds_left = deadline - time.monotonic()
        await _watch(turns, should_wake, replace(caller, max_wait=seconds_left), history)
        if not any(turn.next_turn_id for turn in turns):
            return
        for index, turn in enumerate(turns):
            next_id = turn.next_turn_id
            if next_id:
                turns[index] = await history.find(turn.thread.id, next_id)


async def _watch(
    turns: list[Turn], is_done: Callable[[], bool], caller: Caller, history: History
) -> None:
    """Report the turns' progress until `is_done()` is true, or `caller.max_wait` has passed.

    A turn that another process runs sends no events here, so it is polled, and its item in `turns`
    is replaced with each new state.
    """
    deadline = time.monotonic() + caller.max_wait
    while not is_done():
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            return

        running = [turn for turn in turns if turn.is_running]
        if caller.is_live:
            activities = [_live_activity(turn, history) for turn in running]
        else:
            activities = [Activity.of(turn) for turn in running]
        await caller.report(activities)

        if caller.is_live:
            interval = LIVE_SECONDS
        elif any(history.is_elsewhere(turn) for turn in turns):
            interval = POLL_SECONDS
        else:
            interval = REPORT_SECONDS
        await until(turns, is_done, min(interval, seconds_left))

        for index, turn in enumerate(turns):
            if history.is_elsewhere(turn):
                turns[index] = await history.refresh(turn)


def _live_activity(turn: Turn, history: History) -> Activity:
    """Return a turn's activity with its commands, and with the answer or review work so far."""
    messages = turn.transcript.messages
    steps = {message.id: message.text for message in messages if message.role == "progress"}
    activity = replace(Activity.of(turn), steps=steps)

    review = round_of(turn)
    if review:
        work = [f"{name}: {proof.replay.status}" for name, proof in review.captured.items()]
        if review.tests and review.tests.is_pending:
            work.append("Tests: running")
        elif review.tests:
            work.append(review.tests.as_line())
        return replace(activity, work=work)

    if turn.details.is_judge:  # A judge's answer is raw JSON until the turn ends, so hide it.
        return activity

    first_turn = history.known(turn.thread.id).get(turn.details.first_turn_id or "")
    first_answer = _answer_text(first_turn) if first_turn else None
    return replace(activity, answer=_answer_text(turn), first_answer=first_answer)


def _answer_text(turn: Turn) -> str:
    answer = turn.transcript.answer
    return answer.text if answer else ""


async def until_done(task: "asyncio.Task[object]", detail: str, caller: Caller) -> None:
    """Wait for a task that replays proofs, and report `detail` as its progress meanwhile."""
    began = time.monotonic()
    while not task.done():
        elapsed = round((time.monotonic() - began) * 1000)
        await caller.report(
            [Activity(phase="proving", elapsed_ms=elapsed, quiet_ms=0, detail=detail)]
        )
        await asyncio.wait([task], timeout=REPORT_SECONDS)
