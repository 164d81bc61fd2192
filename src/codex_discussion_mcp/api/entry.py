"""Everything that the server and the terminal can do."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from codex_discussion_mcp.access.reach import Reach
from codex_discussion_mcp.api import requests, results
from codex_discussion_mcp.api.answers import answer_of
from codex_discussion_mcp.api.checkup import Doctor
from codex_discussion_mcp.api.fitting import fit
from codex_discussion_mcp.api.paging import CURSOR_ROOM, Budget, Pager, chunk_of
from codex_discussion_mcp.api.recheck import fitted, recheck
from codex_discussion_mcp.api.waiting import Caller, until_done, until_ended, until_news
from codex_discussion_mcp.changes import together
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.launch import DEFAULT_ARGUMENTS, Launch
from codex_discussion_mcp.discussion.orders import Source
from codex_discussion_mcp.discussion.registry import Registry
from codex_discussion_mcp.discussion.setup import Inspector
from codex_discussion_mcp.discussion.surroundings import Surroundings
from codex_discussion_mcp.errors import DiscussionError, reportable
from codex_discussion_mcp.evidence.checker import Checked, check_citations
from codex_discussion_mcp.evidence.citations import Citation, may_cite
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.history.listing import cursor_after, our_threads
from codex_discussion_mcp.history.store import History
from codex_discussion_mcp.review.places import source_lines
from codex_discussion_mcp.scratch.space import sweep
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.supervisor.pool import Pool, shutting_down
from codex_discussion_mcp.turn.selection import Catalog
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.wire import brief


@asynccontextmanager
async def open_api(settings: Settings, *, serving: bool) -> AsyncIterator["Api"]:
    """However the block ends, every task has been joined after it, and no Codex is left.

    A server pages its answers and keeps a spare Codex warm. The terminal needs neither.
    """
    async with asyncio.TaskGroup() as tasks:
        api = Api(settings, tasks, serving)
        try:
            yield api
            return
        except (Exception, asyncio.CancelledError) as error:
            failure = error  # Inside the group it would cancel the clean-up.
        finally:
            api.close()
    raise failure


class Api:
    def __init__(self, settings: Settings, tasks: asyncio.TaskGroup, serving: bool) -> None:
        self._settings = settings
        self._serving = serving
        self._launch = Launch(settings.codex_command, settings.codex_arg or DEFAULT_ARGUMENTS)
        self._pool = Pool(self._launch, settings.idle_seconds, tasks)
        self._history = History(self._pool)
        self._around = Surroundings(
            self._pool,
            Inspector(settings, self._launch),
            self._history,
            settings.idle_seconds,
            # Only then, or the spare's start would slow the turn down.
            on_turn_begun=self._pool.warm_up if serving else lambda: None,
        )
        self._registry = Registry(self._around, settings.max_children, tasks)
        self._pager = Pager(settings.page_bytes)
        self._citations: WeakKeyDictionary[Turn, Checked] = WeakKeyDictionary()
        self._tasks = tasks
        self._rechecks: set[asyncio.Task[object]] = set()
        tasks.create_task(sweep())

    def close(self) -> None:
        self._registry.close()
        for task in self._rechecks:
            if not task.cancelling():
                task.cancel()

    # Turns

    async def start(self, request: requests.Start, caller: Caller) -> results.Summary:
        forks = bool(request.fork_from)
        cwd = request.cwd if forks else self._settings.project(request.cwd)
        source = Source(request.fork_from, forks, request.fork_turn_id, cwd, request.explore)
        return _begun(await self._registry.start(source, request.order()))

    async def reply(self, request: requests.Reply, caller: Caller) -> results.Summary:
        order = request.order(steer=request.steer)
        return _begun(await self._registry.reply(request.discussion_id, order))

    async def review(self, request: requests.Review, caller: Caller) -> results.Summary:
        if request.discussion_id:
            return _begun(await self._registry.reply(request.discussion_id, request.order()))
        source = Source(cwd=self._settings.project(request.cwd))
        return _begun(await self._registry.start(source, request.order()))

    async def cancel(self, request: requests.Cancel, caller: Caller) -> results.Summary:
        turn = await self._registry.cancel(request.discussion_id, request.turn_id)
        return results.Summary.of(turn)

    async def wait(self, request: requests.Wait, caller: Caller) -> results.Waited:
        found = await together(*map(self._latest, request.discussion_ids))
        if request.timeout_ms is not None:
            caller = replace(caller, patience=request.timeout_ms / 1000)
        turns = [turn for turn in found if isinstance(turn, Turn)]
        await until_ended(turns, len(turns if request.until == "all" else turns[:1]), caller)
        outcomes = await together(*map(self._outcome, found))
        page = results.Waited(results=outcomes)
        if any(type(outcome) is results.Summary for outcome in outcomes):
            page = page.but(next="Call discussion_wait again for those that are still inProgress.")
        return fit(page, {t.id: t for t in turns}, self._pager) if self._serving else page

    async def read(self, request: requests.Read, caller: Caller) -> results.Page:
        turn = await self._registry.turn(request.discussion_id, request.turn_id)
        if not request.cursor:  # With one, there is unread text already.
            await until_news(turn, request.wait_ms / 1000)
        return self._pager.read(turn, request.cursor, request.limit)

    async def recheck(self, request: requests.OneDiscussion, caller: Caller) -> results.Recheck:
        """In a task of ours: the SDK would cancel each step of a clean-up in the caller's."""

        async def attempt() -> results.Recheck | DiscussionError:
            try:
                turn = await self._registry.turn(request.discussion_id)
                if turn.is_running and turn.round:
                    raise DiscussionError("DISCUSSION_BUSY", "Wait for the review's end first.")
                return await recheck(self._around, turn.thread.id)
            except Exception as error:
                return reportable(error).about(request.discussion_id)

        self._rechecks.add(task := self._tasks.create_task(attempt()))
        try:
            await until_done(task, "Replaying the proofs", caller)
        finally:
            self._rechecks.remove(task)
            if not task.cancelling():
                task.cancel()
        outcome = shutting_down() if task.cancelled() else task.result()
        if isinstance(outcome, DiscussionError):
            raise outcome
        return fitted(outcome, Budget(self._pager.page_bytes))

    # Looking things up

    async def whole(self, request: requests.OneDiscussion) -> results.Whole:
        thread, turns = await self._history.whole(request.discussion_id)
        pages = [
            results.Page.of(
                turn,
                messages=[chunk_of(turn, m, m.text) for m in turn.transcript.messages],
                next_cursor=None,
            )
            for turn in turns
        ]
        return results.Whole(about=results.Entry.of(thread), turns=pages)

    async def discussions(
        self, request: requests.ListDiscussions, caller: Caller
    ) -> results.Listing:
        threads = await our_threads(
            self._pool, request.cwd, request.query, request.limit + 1, request.cursor
        )
        budget = Budget(self._pager.page_bytes)
        budget.spend(results.Listing(discussions=[], next_cursor=CURSOR_ROOM))
        entries = [results.Entry.of(thread) for thread in threads[: request.limit]]
        entries = budget.take(entries) or entries[:1]
        cursor = cursor_after(threads[len(entries) - 1]) if len(entries) < len(threads) else None
        return results.Listing(discussions=entries, next_cursor=cursor)

    async def models(self, request: requests.ListModels, caller: Caller) -> results.Models:
        async def fetch(codex: Codex) -> Catalog:
            config = await codex.config(self._settings.project())
            return Catalog(await codex.models(), config)

        models = (await self._pool.query(fetch)).models(include_hidden=request.include_hidden)
        return results.Models(
            models=[results.Model.model_validate(model) for model in models],
            retrieved_at=datetime.now(UTC).isoformat(timespec="seconds"),
            access_verified=False,
        )

    async def sources(self, result: results.Answer) -> dict[str, dict[int, str]]:
        """The lines that a review's findings name, by id and number."""
        turn = await self._registry.turn(result.discussion_id, result.turn_id)
        if not (turn.round and turn.reach):
            return {}
        change, standing = turn.round.brief.change, turn.round.ledger.standing
        return {name: await source_lines(standing[name], change, turn.reach) for name in standing}

    async def folder_in_repository(self, result: results.Answer) -> str:
        project = (await self._registry.turn(result.discussion_id, result.turn_id)).thread.cwd
        return str(project.relative_to(root_of(project) or project))

    async def checkup(self) -> results.Checkup:
        return await Doctor(self._around, self._launch, self._settings.project()).examine()

    async def _latest(self, typed_id: str) -> Turn | results.Failure:
        try:
            named = requests.OneDiscussion.parse({"discussionId": typed_id})
            return await self._registry.turn(named.discussion_id)
        except DiscussionError as error:
            problem = results.Problem.of(error)
            return results.Failure(discussion_id=brief(typed_id, 256), error=problem)

    async def _outcome(self, turn: Turn | results.Failure) -> results.Summary | results.Failure:
        if not isinstance(turn, Turn):
            return turn
        if turn.is_running:
            return results.Summary.of(turn)
        if turn not in self._citations:
            self._citations[turn] = await self._check_citations(turn)
        return answer_of(turn, self._citations[turn])

    async def _check_citations(self, turn: Turn) -> Checked:
        async def present_reach(codex: Codex) -> Reach:
            project = turn.thread.cwd
            return await self._around.inspector.reach(codex, await codex.config(project), project)

        findings = turn.round.ledger.standing.values() if turn.round else []
        places = [Citation(f.path, (f.path,), f.start_line, f.end_line, True) for f in findings]
        text = answer.text if (answer := turn.transcript.answer) else ""
        if turn.round and (report := turn.round.report):  # A proof's output cites its own copy.
            text = "\n".join([report.summary, *(finding.body for finding in findings)])
        if not (places or may_cite(text)):
            return Checked([])
        try:
            reach = turn.reach or await self._pool.query(present_reach)
        except DiscussionError as error:
            turn.warn(f"The citations were not checked. {error}")
            return Checked([])
        return await check_citations(text, places, reach)


def _begun(turn: Turn) -> results.Summary:
    return results.Summary.of(turn, next="Call discussion_wait with this discussionId.")
