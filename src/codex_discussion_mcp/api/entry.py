"""Everything that the server and the terminal can do."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from codex_discussion_mcp.api import requests, results
from codex_discussion_mcp.api.arguments import Arguments
from codex_discussion_mcp.api.doctor import Doctor
from codex_discussion_mcp.api.ids import full_id, latest_id
from codex_discussion_mcp.api.listing import list_discussions
from codex_discussion_mcp.api.lookups import (
    FoundPatch,
    find_patch,
    follow_turn,
    list_models,
    whole_discussion,
)
from codex_discussion_mcp.api.paging import Budget, Pager, fit, fit_models, with_short_warnings
from codex_discussion_mcp.api.recheck import fitted, recheck
from codex_discussion_mcp.api.setup import Setup, setup_of
from codex_discussion_mcp.api.turns import ReviewExtras, bare_request, review_for, turn_for
from codex_discussion_mcp.api.views import result_of
from codex_discussion_mcp.api.waiting import Caller, until_done, until_ended, until_news
from codex_discussion_mcp.api.watching import WatchedTurn, watch_turns
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.codex.values import ThreadOverrides
from codex_discussion_mcp.discussion.helpers import MAX_THREADS_AT_ONCE
from codex_discussion_mcp.discussion.history.finder import History
from codex_discussion_mcp.discussion.judge import ConclusionTurn
from codex_discussion_mcp.discussion.registry import Registry
from codex_discussion_mcp.discussion.request import Services, ThreadRequest
from codex_discussion_mcp.discussion.thread_settings import SettingsChecker
from codex_discussion_mcp.discussion.turn.selection import Choice
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.git.layout import other_worktrees, root_of
from codex_discussion_mcp.review.history import ReviewHistory
from codex_discussion_mcp.review.judging import entries_of_round
from codex_discussion_mcp.review.rows import round_of
from codex_discussion_mcp.supervisor.pool import Pool, shutting_down
from codex_discussion_mcp.supervisor.tempfolders import finish_removals, sweep
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.errors import DiscussionError, reportable
from codex_discussion_mcp.util.settings import Settings, refuse_home
from codex_discussion_mcp.util.wire import one_line

A = TypeVar("A", bound=Arguments)
Started = results.Summary | results.Waited  # The second, for a request with `wait`.


_WAIT_AGAIN = "Call discussion_wait again for those that are still inProgress."
_ANSWER_OR_WAIT = (
    "Codex has a question. Answer with discussion_reply and steer: true, or wait again."
)


@asynccontextmanager
async def open_api(settings: Settings, *, keeps_spare: bool) -> AsyncIterator["Api"]:
    """Opens the API. However the block ends, no task and no Codex is left after it."""
    async with asyncio.TaskGroup() as tasks:
        api = Api(settings, tasks, keeps_spare)
        failure = None
        try:
            yield api
        except (Exception, asyncio.CancelledError) as error:
            failure = error  # Inside the group it would cancel the clean-up.
        finally:
            api.close()
    await finish_removals()
    if failure:
        raise failure


class Api:
    def __init__(self, settings: Settings, tasks: asyncio.TaskGroup, keeps_spare: bool) -> None:
        self.settings = settings
        self._tasks = tasks
        launch = Launch.of(settings)
        pool = Pool(launch, settings.idle_seconds, tasks)
        self._services = Services(
            pool,
            SettingsChecker(settings, launch),
            History(pool, tasks, ReviewHistory()),
            settings.idle_seconds,
            min(settings.max_children, MAX_THREADS_AT_ONCE),
            # No sooner, or the turn and the spare would both refresh a rejected token.
            on_model_output=pool.warm_up if keeps_spare else lambda: None,
        )
        self._registry = Registry(self._services, settings.max_children, tasks)
        self._pager = Pager(settings.page_bytes)
        self._questions_told: dict[str, int] = {}  # By the id of a running turn.
        self._rechecks: set[asyncio.Task[object]] = set()
        tasks.create_task(sweep())
        tasks.create_task(self._services.history.forget_deleted())

    def close(self) -> None:
        self._registry.close()
        for task in self._rechecks:
            _cancel_once(task)

    # Turns

    async def start(
        self, request: requests.Start, caller: Caller, overrides: ThreadOverrides | None = None
    ) -> Started:
        forks = bool(request.fork_from)
        cwd, warnings = (request.cwd, []) if forks else self._project(request.cwd, caller)
        wanted = ThreadRequest(
            request.fork_from, forks, request.fork_turn_id, cwd, request.explore, overrides
        )
        asked, handler = turn_for(request)
        turn = await self._registry.start(wanted, replace(asked, warnings=warnings), handler)
        return await self._started(turn, request, caller, is_new=True)

    async def reply(self, request: requests.Reply, caller: Caller) -> Started:
        turn = await self._registry.reply(request.discussion_id, *turn_for(request))
        return await self._started(turn, request, caller, is_new=False)

    async def review(
        self, request: requests.Review, caller: Caller, extras: ReviewExtras | None = None
    ) -> Started:
        extras = extras or ReviewExtras()
        asked, handler = review_for(request, extras, caller.notify)
        if request.discussion_id:
            turn = await self._registry.reply(request.discussion_id, asked, handler)
        else:
            overrides = ThreadOverrides(is_shared=extras.is_shared, is_reviewer=True)
            cwd, warnings = self._project(request.cwd, caller)
            wanted = ThreadRequest(cwd=cwd, overrides=overrides)
            turn = await self._registry.start(wanted, replace(asked, warnings=warnings), handler)
        return await self._started(turn, request, caller, is_new=not request.discussion_id)

    async def conclude(self, request: requests.Conclude, caller: Caller) -> Started:
        async def read(codex: Codex) -> ConclusionTurn:
            thread = await codex.thread(latest.thread.id)  # A turn's own may lack its title.
            turns = self._services.history.oldest_first(codex, thread)
            return ConclusionTurn(thread, [turn async for turn in turns], entries_of_round)

        latest = await self._registry.turn(request.discussion_id)
        if latest.is_running:
            message = "A turn is running in this discussion. Wait for its end first."
            raise DiscussionError("DISCUSSION_BUSY", message, discussionId=latest.thread.id)
        handler = await self._services.pool.query(read)
        asked, judged = bare_request(request), latest.selection or Choice.saved_in(latest.thread)
        if not request.model:
            asked = replace(asked, choice=Choice(judged.model, request.effort or judged.effort))
        turn = await self._registry.start(handler.thread_request, asked, handler)
        return await self._started(turn, request, caller, is_new=True)

    async def cancel(self, request: requests.Cancel, caller: Caller) -> results.Summary:
        turn = await self._registry.cancel(request.discussion_id, request.turn_id)
        return self._summary(turn, caller)

    async def wait(self, request: requests.Wait, caller: Caller) -> results.Waited:
        if request.timeout_ms is not None:
            caller = replace(caller, max_wait=request.timeout_ms / 1000)
        began, seconds = time.monotonic(), max(caller.max_wait, timing.PREPARATION_WAIT)
        found = await together(
            *(self._find(each, request.turn_id, seconds) for each in request.discussion_ids)
        )
        caller = replace(caller, max_wait=caller.max_wait - (time.monotonic() - began))
        return await self._wait_for(found, caller, for_all=request.until == "all")

    async def read(self, request: requests.Read, caller: Caller) -> results.TurnPage:
        history, cursor = self._services.history, request.cursor
        first_id, spans_turns, _ = (cursor or "").partition("/")
        is_whole = bool(spans_turns) or (request.all_turns and not cursor)
        turn = await self._registry.turn(
            request.discussion_id, None if is_whole else request.turn_id
        )
        if not cursor:  # With one, there is unread text already.
            turn = await until_news(turn, request.wait_ms / 1000, history)

        pager = self._pager.at_most(caller.max_bytes)
        judge = await history.latest_judge(turn.thread.id)
        await history.warn_if_outdated(turn)

        async def read_all(codex: Codex) -> results.TurnPage:
            turns = history.oldest_first(codex, turn.thread, first_id or None)
            return await pager.read_all(turn, turns, cursor, request.limit, judge)

        if is_whole:
            return await self._services.pool.query(read_all)
        return pager.read(turn, cursor, request.limit, judge)

    async def recheck(
        self, request: requests.OneDiscussion, caller: Caller
    ) -> results.RecheckResult:
        """Replays proofs, in a task of ours: in the caller's, the SDK would cancel the clean-up."""

        async def attempt() -> results.RecheckResult | DiscussionError:
            try:
                turn = await self._registry.turn(request.discussion_id)
                if turn.is_running and round_of(turn):
                    raise DiscussionError("DISCUSSION_BUSY", "Wait for the review's end first.")
                return await recheck(self._services, turn.thread.id)
            except Exception as error:
                return reportable(error).about(request.discussion_id)

        task = self._tasks.create_task(attempt())
        self._rechecks.add(task)
        try:
            await until_done(task, "Replaying the proofs", caller)
        finally:
            self._rechecks.remove(task)
            _cancel_once(task)
        outcome = shutting_down() if task.cancelled() else task.result()
        if isinstance(outcome, DiscussionError):
            raise outcome
        return fitted(outcome, self._budget(caller)) if caller.takes_pages else outcome

    # Looking things up

    async def discussions(
        self, request: requests.ListDiscussions, caller: Caller
    ) -> results.Listing:
        page_bytes = self._pager.at_most(caller.max_bytes).page_bytes
        return await list_discussions(self._services, self._registry, request, page_bytes)

    async def models(self, request: requests.ListModels, caller: Caller) -> results.Models:
        project = None if self.settings.require_cwd else self.settings.folder()
        catalog = await list_models(self._services, project, request)
        return fit_models(catalog, Budget(caller.max_bytes)) if caller.max_bytes else catalog

    async def whole(self, request: requests.OneDiscussion) -> results.Whole:
        return await whole_discussion(self._services, request.discussion_id)

    def follow(self, running: results.WholeTurn) -> AsyncIterator[results.WholeTurn]:
        return follow_turn(self._services, running.discussion_id, running.turn_id)

    def watch(self, caller: Caller) -> AsyncIterator[list[WatchedTurn]]:
        return watch_turns(self._services, self.settings.folder(), caller.notify)

    async def with_full_ids(self, request: A) -> A:
        """The request with a whole id wherever it has only the start or the end of one."""
        whole_ids = {}
        for name in ("discussion_id", "fork_from"):
            typed = getattr(request, name, None)
            if typed:
                whole_ids[name] = await full_id(self._services, typed)
        return request.model_copy(update=whole_ids)

    async def id_meant_by(self, typed: str) -> str:
        """A whole id from a part of one, or from the terminal's words `last` and `running`."""
        word = typed.strip().lower()
        if word not in ("last", "running"):
            return await full_id(self._services, typed)
        project = self.settings.folder()
        return await latest_id(self._services, project, prefers_running=word == "running")

    async def patch(
        self,
        request: requests.OneDiscussion,
        finding: str | None,
        part: str | None,
        turn_id: str | None,
    ) -> FoundPatch:
        async def find(codex: Codex) -> FoundPatch:
            turns = self._services.history.newest_first(
                codex, await codex.thread(request.discussion_id)
            )
            return await find_patch(turns, finding, part, turn_id)

        return await self._services.pool.query(find)

    async def setup(self) -> Setup:
        return await self._services.pool.query(lambda codex: setup_of(codex, self.settings))

    async def checkup(self) -> results.Checkup:
        return await Doctor(self._services, self.settings.folder()).examine()

    async def folder_in_repository(self, result: results.Answer) -> str:
        project = (await self._registry.turn(result.discussion_id, result.turn_id)).thread.cwd
        return str(project.relative_to(root_of(project) or project))

    def _project(self, cwd: Path | None, caller: Caller) -> tuple[Path, list[str]]:
        """The project of a new discussion, and a warning if it may be the wrong one."""
        if caller.root and not (cwd or self.settings.cwd):
            refuse_home(caller.root, "Give cwd, the project's absolute path.")
            return caller.root, []
        project = self.settings.project(cwd)
        root = root_of(project)
        if caller.is_host and not (cwd or self.settings.cwd) and root and other_worktrees(root):
            return project, [f"This used the worktree {root}. If you work in another, give cwd."]
        return project, []

    async def _started(
        self, turn: Turn, request: requests.TurnArguments, caller: Caller, *, is_new: bool
    ) -> Started:
        if not request.wait:
            advice = "Call discussion_wait with this discussionId."
            return replace(self._summary(turn, caller), next=advice)
        try:
            return await self._wait_for([turn], caller, for_all=True)
        except asyncio.CancelledError:
            # Nobody has learnt its id, or has a tool to stop it.
            if is_new or self.settings.compat:
                self._registry.stop(turn)
            raise

    async def _find(
        self, typed_id: str, turn_id: str | None, seconds: float
    ) -> Turn | results.Failure:
        try:
            named = requests.OneDiscussion.parse({"discussionId": typed_id})
            named = await self.with_full_ids(named)
            return await self._registry.turn(named.discussion_id, turn_id, seconds)
        except DiscussionError as error:
            problem = results.Problem.of(error)
            return results.Failure(discussion_id=one_line(typed_id, 256), error=problem)

    async def _wait_for(
        self, found: Sequence[Turn | results.Failure], caller: Caller, *, for_all: bool
    ) -> results.Waited:
        turns = [turn for turn in found if isinstance(turn, Turn)]
        told, history = self._questions_told, self._services.history
        await until_ended(turns, len(turns if for_all else turns[:1]), caller, history, told)
        answers = iter(await together(*(result_of(turn, self._services) for turn in turns)))
        outcomes = [next(answers) if isinstance(each, Turn) else each for each in found]
        page = results.Waited(results=outcomes)
        running = [each for each in outcomes if type(each) is results.Summary]
        if running:
            asks = any(each.questions for each in running)
            page = replace(page, next=_ANSWER_OR_WAIT if asks else _WAIT_AGAIN)
            told.update({each.turn_id: len(each.questions) for each in running if each.questions})
        for turn in turns:
            if not turn.is_running:
                told.pop(turn.id, None)
        pager = self._pager.at_most(caller.max_bytes)
        return fit(page, {t.id: t for t in turns}, pager) if caller.takes_pages else page

    def _budget(self, caller: Caller) -> Budget:
        return Budget(self._pager.at_most(caller.max_bytes).page_bytes)

    def _summary(self, turn: Turn, caller: Caller) -> results.Summary:
        return with_short_warnings(results.Summary.of(turn), self._budget(caller).share(2))


def _cancel_once(task: "asyncio.Task[object]") -> None:
    """Cancels a task, unless that would cut short the clean-up after an earlier cancel."""
    if not task.cancelling():
        task.cancel()
