"""`Api`, which has a method for everything that the server, the terminal and the hooks can do."""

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
from codex_discussion_mcp.api.recheck import fit_recheck, recheck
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
# The result of starting a turn: `Waited` if the request has `wait`, and otherwise `Summary`.
Started = results.Summary | results.Waited


_WAIT_AGAIN = "Call discussion_wait again for those that are still inProgress."
_ANSWER_OR_WAIT = (
    "Codex has a question. Answer with discussion_reply and steer: true, or wait again."
)


@asynccontextmanager
async def open_api(settings: Settings, *, keeps_spare: bool) -> AsyncIterator["Api"]:
    """Open the API. However the block ends, no task and no Codex process outlives it.

    With `keeps_spare`, an idle Codex process is started ahead of need, to speed up a later call.
    """
    async with asyncio.TaskGroup() as tasks:
        api = Api(settings, tasks, keeps_spare)
        failure = None
        try:
            yield api
        except (Exception, asyncio.CancelledError) as error:
            # Raise this later. Inside the task group, it would cancel the tasks' clean-up.
            failure = error
        finally:
            api.close()
    await finish_removals()
    if failure:
        raise failure


class Api:
    """The operations on discussions. Get an instance from `open_api`.

    A method's `caller` says how long to wait, where to report progress, and how large a result may
    be. A method that fails raises DiscussionError.
    """

    def __init__(self, settings: Settings, tasks: asyncio.TaskGroup, keeps_spare: bool) -> None:
        self.settings = settings
        self._tasks = tasks
        launch = Launch.of(settings)
        pool = Pool(launch, settings.idle_seconds, tasks)
        # The spare starts only once the model answers. If it started sooner and the login's token
        # was rejected, it and the turn's own Codex would both spend the single-use refresh token.
        # See https://github.com/openai/codex/issues/10332.
        on_model_output = pool.warm_up if keeps_spare else lambda: None
        self._services = Services(
            pool,
            SettingsChecker(settings, launch),
            History(pool, tasks, ReviewHistory()),
            settings.idle_seconds,
            min(settings.max_children, MAX_THREADS_AT_ONCE),
            on_model_output=on_model_output,
        )
        self._registry = Registry(self._services, settings.max_children, tasks)
        self._pager = Pager(settings.page_bytes)
        # For each running turn's id, how many of Codex's questions a wait has already returned.
        self._questions_told: dict[str, int] = {}
        self._rechecks: set[asyncio.Task[object]] = set()
        tasks.create_task(sweep())
        tasks.create_task(self._services.history.forget_deleted())

    def close(self) -> None:
        """Begin to stop all turns and rechecks. `open_api` waits for them to end."""
        self._registry.close()
        for task in self._rechecks:
            _cancel_once(task)

    # Turns

    async def start(
        self, request: requests.Start, caller: Caller, overrides: ThreadOverrides | None = None
    ) -> Started:
        """Start a discussion, either new or as a fork of another, and send its first message."""
        is_fork = bool(request.fork_from)
        if is_fork:
            cwd = request.cwd  # None keeps the project of the original discussion.
            warnings: list[str] = []
        else:
            cwd, warnings = self._project(request.cwd, caller)
        thread_request = ThreadRequest(
            request.fork_from, is_fork, request.fork_turn_id, cwd, request.explore, overrides
        )
        turn_request, handler = turn_for(request)
        turn_request = replace(turn_request, warnings=warnings)
        turn = await self._registry.start(thread_request, turn_request, handler)
        return await self._started(turn, request, caller, is_new=True)

    async def reply(self, request: requests.Reply, caller: Caller) -> Started:
        """Send a further message in an existing discussion."""
        turn_request, handler = turn_for(request)
        turn = await self._registry.reply(request.discussion_id, turn_request, handler)
        return await self._started(turn, request, caller, is_new=False)

    async def review(
        self, request: requests.Review, caller: Caller, extras: ReviewExtras | None = None
    ) -> Started:
        """Start a review, or a further round of the review that the request names."""
        extras = extras or ReviewExtras()
        turn_request, handler = review_for(request, extras, caller.notify)
        if request.discussion_id:
            turn = await self._registry.reply(request.discussion_id, turn_request, handler)
        else:
            overrides = ThreadOverrides(is_shared=extras.is_shared, is_reviewer=True)
            cwd, warnings = self._project(request.cwd, caller)
            thread_request = ThreadRequest(cwd=cwd, overrides=overrides)
            turn_request = replace(turn_request, warnings=warnings)
            turn = await self._registry.start(thread_request, turn_request, handler)
        return await self._started(turn, request, caller, is_new=not request.discussion_id)

    async def conclude(self, request: requests.Conclude, caller: Caller) -> Started:
        """Start a judge: a new discussion in which Codex assesses the requested discussion."""
        latest = await self._registry.turn(request.discussion_id)
        if latest.is_running:
            message = "A turn is running in this discussion. Wait for its end first."
            raise DiscussionError("DISCUSSION_BUSY", message, discussionId=latest.thread.id)

        async def make_handler(codex: Codex) -> ConclusionTurn:
            # Read the thread again, because `latest.thread` may lack the title.
            thread = await codex.thread(latest.thread.id)
            turns = [turn async for turn in self._services.history.oldest_first(codex, thread)]
            return ConclusionTurn(thread, turns, entries_of_round)

        handler = await self._services.pool.query(make_handler)
        turn_request = bare_request(request)
        if not request.model:
            # By default the judge has the same model and effort as the discussion that it judges.
            previous = latest.selection or Choice.saved_in(latest.thread)
            choice = Choice(previous.model, request.effort or previous.effort)
            turn_request = replace(turn_request, choice=choice)
        turn = await self._registry.start(handler.thread_request, turn_request, handler)
        return await self._started(turn, request, caller, is_new=True)

    async def cancel(self, request: requests.Cancel, caller: Caller) -> results.Summary:
        turn = await self._registry.cancel(request.discussion_id, request.turn_id)
        return self._summary(turn, caller)

    async def wait(self, request: requests.Wait, caller: Caller) -> results.Waited:
        """Wait for turns to end, and return the result of each, or its progress so far.

        An id that cannot be found gives a `Failure` among the results, and does not raise.
        """
        if request.timeout_ms is not None:
            caller = replace(caller, max_wait=request.timeout_ms / 1000)
        began = time.monotonic()
        # A reply that is still being prepared has no turn yet, so even finding a turn can wait.
        seconds = max(caller.max_wait, timing.PREPARATION_WAIT)
        lookups = [
            self._find(typed_id, request.turn_id, seconds) for typed_id in request.discussion_ids
        ]
        targets = await together(*lookups)
        elapsed = time.monotonic() - began
        caller = replace(caller, max_wait=caller.max_wait - elapsed)
        return await self._wait_for(targets, caller, for_all=request.until == "all")

    async def read(self, request: requests.Read, caller: Caller) -> results.TurnPage:
        """Return a page of messages from one turn, or from the whole discussion."""
        history = self._services.history
        cursor = request.cursor
        if cursor:
            # A cursor into the whole discussion begins with a turn's id and a slash.
            reads_all_turns = "/" in cursor
            first_turn_id = cursor.partition("/")[0]
        else:
            reads_all_turns = request.all_turns
            first_turn_id = ""

        turn_id = None if reads_all_turns else request.turn_id
        turn = await self._registry.turn(request.discussion_id, turn_id)
        if not cursor:  # A cursor points at unread text, so there is no need to wait for more.
            turn = await until_news(turn, request.wait_ms / 1000, history)

        pager = self._pager.at_most(caller.max_bytes)
        judge = await history.latest_judge(turn.thread.id)
        await history.warn_if_outdated(turn)

        async def read_all(codex: Codex) -> results.TurnPage:
            turns = history.oldest_first(codex, turn.thread, first_turn_id or None)
            return await pager.read_all(turn, turns, cursor, request.limit, judge)

        if reads_all_turns:
            return await self._services.pool.query(read_all)
        return pager.read(turn, cursor, request.limit, judge)

    async def recheck(
        self, request: requests.OneDiscussion, caller: Caller
    ) -> results.RecheckResult:
        """Rerun a review's proofs on the current working tree.

        The work runs in a task of its own. In the caller's task, cancelling the call would make
        the MCP SDK cancel the work's clean-up too.
        """

        async def attempt() -> results.RecheckResult | DiscussionError:
            try:
                turn = await self._registry.turn(request.discussion_id)
                is_review = bool(round_of(turn))
                if turn.is_running and is_review:
                    message = "The review is still running. Wait until it ends, then recheck."
                    raise DiscussionError("DISCUSSION_BUSY", message)
                return await recheck(self._services, turn.thread.id)
            except Exception as error:
                # Return the error, since raising it would cancel every task in the group.
                return reportable(error).about(request.discussion_id)

        task = self._tasks.create_task(attempt())
        self._rechecks.add(task)
        try:
            await until_done(task, "Replaying the proofs", caller)
        finally:
            self._rechecks.remove(task)
            _cancel_once(task)
        if task.cancelled():
            raise shutting_down()
        outcome = task.result()
        if isinstance(outcome, DiscussionError):
            raise outcome
        if caller.takes_pages:
            return fit_recheck(outcome, self._budget(caller))
        return outcome

    # Looking things up

    async def discussions(
        self, request: requests.ListDiscussions, caller: Caller
    ) -> results.Listing:
        """Return one page of the list of discussions."""
        page_bytes = self._pager.at_most(caller.max_bytes).page_bytes
        return await list_discussions(self._services, self._registry, request, page_bytes)

    async def models(self, request: requests.ListModels, caller: Caller) -> results.Models:
        """Return the catalog of models, cut only if the host has a size limit of its own."""
        project = None if self.settings.require_cwd else self.settings.folder()
        catalog = await list_models(self._services, project, request)
        if caller.max_bytes:
            return fit_models(catalog, Budget(caller.max_bytes))
        return catalog

    async def whole(self, request: requests.OneDiscussion) -> results.WholeDiscussion:
        """Return every turn of a discussion and its latest conclusion, without paging."""
        return await whole_discussion(self._services, request.discussion_id)

    def follow(self, running: results.WholeTurn) -> AsyncIterator[results.WholeTurn]:
        """Yield a running turn's current state repeatedly, until it ends."""
        return follow_turn(self._services, running.discussion_id, running.turn_id)

    def watch(self, caller: Caller) -> AsyncIterator[list[WatchedTurn]]:
        """Yield the running turns in the project's repository repeatedly, for ever."""
        return watch_turns(self._services, self.settings.folder(), caller.notify)

    async def with_full_ids(self, request: A) -> A:
        """Return the request with each abbreviated discussion id replaced by the whole id."""
        whole_ids = {}
        for name in ("discussion_id", "fork_from"):
            typed = getattr(request, name, None)
            if typed:
                whole_ids[name] = await full_id(self._services, typed)
        return request.model_copy(update=whole_ids)

    async def id_meant_by(self, typed: str) -> str:
        """Return the discussion id for a part of an id, or for the word `last` or `running`."""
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
        """Return a diff that is stored with a discussion. `find_patch` explains the arguments."""

        async def find(codex: Codex) -> FoundPatch:
            thread = await codex.thread(request.discussion_id)
            turns = self._services.history.newest_first(codex, thread)
            return await find_patch(turns, finding, part, turn_id)

        return await self._services.pool.query(find)

    async def setup(self) -> Setup:
        """Describe the Codex, provider, credentials and policy that this process uses."""
        return await self._services.pool.query(lambda codex: setup_of(codex, self.settings))

    async def checkup(self) -> results.Checkup:
        """Run the checks of the `doctor` command."""
        return await Doctor(self._services, self.settings.folder()).examine()

    async def folder_in_repository(self, result: results.Answer) -> str:
        """Return the path of a result's project, relative to the root of its repository."""
        turn = await self._registry.turn(result.discussion_id, result.turn_id)
        project = turn.thread.cwd
        root = root_of(project) or project
        return str(project.relative_to(root))

    def _project(self, cwd: Path | None, caller: Caller) -> tuple[Path, list[str]]:
        """Return the project for a new discussion, and a warning if it may be the wrong one."""
        is_explicit = bool(cwd or self.settings.cwd)
        if caller.root and not is_explicit:
            refuse_home(caller.root, "Give cwd, the project's absolute path.")
            return caller.root, []
        project = self.settings.project(cwd)
        root = root_of(project)
        is_guess = caller.is_host and not is_explicit
        # The agent may have moved to another worktree since the host started this server.
        if is_guess and root and other_worktrees(root):
            warning = f"Codex works in the git worktree {root}. If you work in another, give cwd."
            return project, [warning]
        return project, []

    async def _started(
        self, turn: Turn, request: requests.TurnArguments, caller: Caller, *, is_new: bool
    ) -> Started:
        """Return a new turn's summary, or wait for its result if the request asks for that.

        `is_new` says that the turn is the first of a new discussion.
        """
        started: Started
        try:
            if request.wait:
                started = await self._wait_for([turn], caller, for_all=True)
            else:
                advice = "Call discussion_wait with this discussionId."
                started = replace(self._summary(turn, caller), next=advice)
            # A host's cancel that comes just as this task wakes is raised only at the next await.
            # Without this one, the MCP SDK would drop the result and the turn would run on unseen.
            await asyncio.sleep(0)
            return started
        except asyncio.CancelledError:
            # Stop the turn if the caller could not do so later. The caller never got a new
            # discussion's id. With --compat, the server offers only the tools of
            # `codex mcp-server`, which cannot cancel a turn.
            if is_new or self.settings.compat:
                self._registry.stop(turn)
            raise

    async def _find(
        self, typed_id: str, turn_id: str | None, seconds: float
    ) -> Turn | results.Failure:
        """Return the turn to wait for in a discussion, or a `Failure` if there is none."""
        try:
            named = requests.OneDiscussion.parse({"discussionId": typed_id})
            named = await self.with_full_ids(named)
            return await self._registry.turn(named.discussion_id, turn_id, seconds)
        except DiscussionError as error:
            problem = results.Problem.of(error)
            return results.Failure(discussion_id=one_line(typed_id, 256), error=problem)

    async def _wait_for(
        self, targets: Sequence[Turn | results.Failure], caller: Caller, *, for_all: bool
    ) -> results.Waited:
        """Wait for all or any of the turns in `targets`, and return a result for each target."""
        turns = [target for target in targets if isinstance(target, Turn)]
        count = len(turns) if for_all else min(len(turns), 1)
        await until_ended(turns, count, caller, self._services.history, self._questions_told)

        # Put the turns' results back among the failures, in the order of the request.
        turn_results = list(await together(*(result_of(turn, self._services) for turn in turns)))
        outcomes: list[results.Summary | results.Failure] = []
        for target in targets:
            if isinstance(target, Turn):
                outcomes.append(turn_results.pop(0))
            else:
                outcomes.append(target)
        page = results.Waited(results=outcomes)

        # Only a running turn's result is a plain Summary. An ended turn's is a subclass.
        running = [outcome for outcome in outcomes if type(outcome) is results.Summary]
        asking = [summary for summary in running if summary.questions]
        if asking:
            page = replace(page, next=_ANSWER_OR_WAIT)
        elif running:
            page = replace(page, next=_WAIT_AGAIN)

        # Remember the questions returned here, so that they do not end the next wait too.
        for summary in asking:
            self._questions_told[summary.turn_id] = len(summary.questions)
        for turn in turns:
            if not turn.is_running:
                self._questions_told.pop(turn.id, None)

        if not caller.takes_pages:
            return page
        turns_by_id = {turn.id: turn for turn in turns}
        return fit(page, turns_by_id, self._pager.at_most(caller.max_bytes))

    def _budget(self, caller: Caller) -> Budget:
        return Budget(self._pager.at_most(caller.max_bytes).page_bytes)

    def _summary(self, turn: Turn, caller: Caller) -> results.Summary:
        return with_short_warnings(results.Summary.of(turn), self._budget(caller).share(2))


def _cancel_once(task: "asyncio.Task[object]") -> None:
    """Cancel a task, unless it is already cancelled: a second cancel would abort its clean-up."""
    if not task.cancelling():
        task.cancel()
