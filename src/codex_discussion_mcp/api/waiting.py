"""Waiting for turns, and telling the caller meanwhile what they do."""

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

REPORT_SECONDS = 1
LIVE_SECONDS = 0.1
POLL_SECONDS = 0.25  # For a turn that another process runs.


async def _tell_nobody(activities: list[Activity]) -> None:
    pass


@dataclass(frozen=True)
class Caller:
    """How a caller waits. `report` is told regularly what the running turns do."""

    max_wait: float  # The longest wait that it allows, in seconds.
    report: Callable[[list[Activity]], Awaitable[None]] = _tell_nobody
    notify: Callable[[str], None] = lambda _: None  # Hears of a cost before it is spent.
    takes_pages: bool = True
    max_bytes: int | None = None  # Of a result, where its host has a limit that no flag lifts.
    takes_questions: bool = True  # Whether a question from Codex ends its wait.
    is_live: bool = False  # It shows the answer as that grows, so it hears more, and more often.
    is_host: bool = False
    root: Path | None = None  # The folder that the host works in now.


async def until_news(turn: Turn, seconds: float, history: History) -> Turn:
    """Waits until the turn ends, or Codex finishes a remark or a question."""
    seen, turns = turn.transcript.interim_count, [turn]

    def has_news() -> bool:
        return not turns[0].is_running or turns[0].transcript.interim_count > seen

    await _watch(turns, has_news, Caller(seconds), history)
    return turns[0]


async def until_ended(
    turns: list[Turn], count: int, caller: Caller, history: History, told: Mapping[str, int]
) -> None:
    """Waits until the work of `count` of them has ended, or Codex has a new question.

    A turn whose work goes on in another is replaced by that one. `told` has for each turn the
    number of questions that the caller knows.
    """

    def is_asking(turn: Turn) -> bool:
        return turn.is_running and len(turn.transcript.of_kind("question")) > told.get(turn.id, 0)

    def enough() -> bool:
        has_question = caller.takes_questions and any(map(is_asking, turns))
        has_moved = any(turn.next_turn_id for turn in turns)
        return has_question or has_moved or sum(not turn.is_running for turn in turns) >= count

    deadline = time.monotonic() + caller.max_wait
    while True:
        await _watch(turns, enough, replace(caller, max_wait=deadline - time.monotonic()), history)
        if not any(turn.next_turn_id for turn in turns):
            return
        for index, turn in enumerate(turns):
            following = turn.next_turn_id
            if following:
                turns[index] = await history.find(turn.thread.id, following)


async def _watch(
    turns: list[Turn], enough: Callable[[], bool], caller: Caller, history: History
) -> None:
    """Waits until there is `enough`. A turn of another process is read again, in its place."""
    deadline = time.monotonic() + caller.max_wait
    while not enough() and (left := deadline - time.monotonic()) > 0:
        running = [turn for turn in turns if turn.is_running]
        await caller.report(
            [_in_full(t, history) if caller.is_live else Activity.of(t) for t in running]
        )
        pause = POLL_SECONDS if any(map(history.is_elsewhere, turns)) else REPORT_SECONDS
        await until(turns, enough, min(LIVE_SECONDS if caller.is_live else pause, left))
        for index, turn in enumerate(turns):
            if history.is_elsewhere(turn):
                turns[index] = await history.refresh(turn)


def _in_full(turn: Turn, history: History) -> Activity:
    details, messages = turn.details, turn.transcript.messages
    steps = {each.id: each.text for each in messages if each.role == "progress"}
    activity = replace(Activity.of(turn), steps=steps)
    review = round_of(turn)
    if review:
        work = [f"{name}: {each.replay.status}" for name, each in review.captured.items()]
        if review.tests:
            work.append("Tests: running" if review.tests.is_pending else review.tests.as_line())
        return replace(activity, work=work)
    if details.is_judge:  # Its answer is JSON until the turn ends.
        return activity
    first = history.known(turn.thread.id).get(details.first_turn_id or "")
    return replace(
        activity, answer=_answer_of(turn), first_answer=_answer_of(first) if first else None
    )


def _answer_of(turn: Turn) -> str:
    answer = turn.transcript.answer
    return answer.text if answer else ""


async def until_done(task: "asyncio.Task[object]", detail: str, caller: Caller) -> None:
    began = time.monotonic()
    while not task.done():
        elapsed = round((time.monotonic() - began) * 1000)
        await caller.report(
            [Activity(phase="proving", elapsed_ms=elapsed, quiet_ms=0, detail=detail)]
        )
        await asyncio.wait([task], timeout=REPORT_SECONDS)
