"""Runs the rounds of a review in the test's own process, with no Codex and no sandbox.

The change comes from a real repository. `Threads` and `Sandboxes` are scripted: the model's steps
answer each message directly, and commands are the functions of `scripted_runs.py`.
"""

import json
import uuid
from contextlib import AsyncExitStack, nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import AsyncMock

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.turns import ReviewExtras, review_for
from codex_discussion_mcp.api.views import answer_of
from codex_discussion_mcp.cli.commands.review import exit_status
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.events import Item
from codex_discussion_mcp.codex.values import Mode, Thread
from codex_discussion_mcp.discussion.handler import TurnContext
from codex_discussion_mcp.discussion.helpers import ThreadAnswer
from codex_discussion_mcp.discussion.loading import draft_of
from codex_discussion_mcp.discussion.thread_settings import ThreadSettings
from codex_discussion_mcp.discussion.turn.selection import Catalog
from codex_discussion_mcp.discussion.turn.state import End, Turn
from codex_discussion_mcp.privacy.rules import project_rules
from codex_discussion_mcp.review.workbench import Sandboxes
from codex_discussion_mcp.sandbox.workspace import Edits
from codex_discussion_mcp.util.errors import DiscussionError
from policies import access_of
from reviews import proving_with
from scripted_model import HttpError, Request, call
from scripted_runs import PROGRAMS, ScriptedReplayer, hints_for


def edit(diff):
    """The model's step that edits its copy."""
    return call("edit", {"diff": diff})


proves_by_diff = partial(proving_with, lambda diff, **_: edit(diff))


class Rounds:
    """Call it with the arguments of `discussion_review`. `after` is an earlier round's result."""

    def __init__(self, project, model):
        self.config = Config(model="other", review_model="reviewer")
        self.programs = dict(PROGRAMS)
        self.told = []  # What the discussion's own thread was told after a round.
        self._project, self._model = project, model
        self._turns = {}  # By discussion.
        self._latest_id = None
        self._copy = _Copy()

    async def __call__(self, after=None, fail_on="P3", task_file=None, **arguments):
        """Gives the tool's result, with the terminal's exit status as "exit"."""
        if after:
            arguments["discussionId"] = self._latest_id
        result = await self.review(requests.Review.parse(arguments), ReviewExtras(task_file))
        return result.as_json() | {"exit": exit_status(result.review, fail_on)}

    async def review(self, asked, extras):
        discussion_id = asked.discussion_id or self._new_discussion()
        request, handler = review_for(asked, extras, print, self._open_sandboxes)
        access = await self._access(asked.cwd or self._project, self.config)
        rules, catalog = project_rules(self.config, access), Catalog([], self.config)
        settings = ThreadSettings(
            self.config, None, catalog, None, access, rules, Mode.COMMANDS, True, []
        )
        async with AsyncExitStack() as cleanup:
            draft = draft_of(request, handler, settings, None)
            prepared = await handler.prepare(draft, self._context(discussion_id, cleanup))
            turn = Turn(Thread(id=discussion_id, cwd=access.project), "t", prepared.selection)
            turn.details = prepared.details
            turn.warn(*prepared.warnings)
            await handler.run(turn, _Threads(self, prepared, handler, turn))
            turn.settle(turn.codex_end)
            handler.finish(turn)
            citations = await handler.check_citations(turn, access)
        turn.close()
        self._turns[discussion_id].append(turn)
        return answer_of(turn, citations)

    def begin_as_a_discussion(self):
        turn = Turn(Thread(id=self._new_discussion(), cwd=self._project), "t", None)
        turn.close()
        self._turns[turn.thread.id].append(turn)

    def _new_discussion(self):
        self._latest_id = str(uuid.UUID(int=len(self._turns)))
        self._turns[self._latest_id] = []
        return self._latest_id

    def _context(self, discussion_id, cleanup):
        async def newest_first(_, thread_id):
            for turn in reversed(self._turns[thread_id]):
                yield turn

        async def access(_, config, project, edit, folders):
            return await self._access(project, config, edit, folders)

        codex = AsyncMock(thread=AsyncMock(side_effect=str))  # A thread's id stands for the thread.
        history = AsyncMock(newest_first=newest_first)
        services = SimpleNamespace(history=history, checker=SimpleNamespace(access=access))
        is_new = not self._turns[discussion_id]
        earlier_turns = partial(newest_first, codex, discussion_id)
        return TurnContext(codex, services, is_new, earlier_turns, cleanup)

    async def _access(self, *arguments):
        return await access_of(*arguments)

    async def _open_sandboxes(self, snapshot, _):
        hints = replace(hints_for(), access=snapshot.access)
        replayer = ScriptedReplayer(self.programs, hints, snapshot.store)
        return Sandboxes(replayer, lambda: nullcontext(self._copy), self._project)

    async def converse(self, prepared, answer_tool):
        """Gives the model a message, and answers its tools until it has said something."""
        texts = [{"text": text} for text in (prepared.prompt.text, *prepared.prompt.attached)]
        items = [
            {"role": "developer", "content": [{"text": prepared.settings.instructions}]},
            {"role": "user", "content": texts},
        ]
        while True:
            body = {"model": prepared.selection.model, "input": items, "tools": prepared.tools}
            try:
                events = list(self._model.respond(Request(body)))
            except HttpError as refusal:
                return ThreadAnswer(failure=refusal.error["message"])
            item = events[-2]["item"]
            if item["type"] == "message":
                return ThreadAnswer(item["content"][0]["text"])
            items = [*items, {"output": await self._use_tool(item, answer_tool)}]

    async def _use_tool(self, item, answer_tool):
        arguments = json.loads(item["arguments"])
        if item["name"] == "edit":
            self._copy.diff = arguments["diff"]
            return ""
        try:
            return await answer_tool(SimpleNamespace(name=item["name"], arguments=arguments))
        except DiscussionError as error:
            return error.message


class _Threads:
    def __init__(self, rounds, prepared, handler, turn):
        self._rounds, self._prepared, self._handler, self._turn = rounds, prepared, handler, turn

    async def own(self):
        answer = await self._rounds.converse(self._prepared, self._handler.answer_tool)
        self._turn.transcript.add(Item("m", "answer", answer.text), finished=True)
        self._turn.codex_end = End("failed" if answer.failure else "completed")
        return answer

    async def ask(self, preparing):
        async with preparing as (prepared, answer_tool):
            return await self._rounds.converse(prepared, answer_tool)

    async def tell(self, text):
        self._rounds.told.append(text)


class _Copy:
    """The model's copy. It holds only the edit that was made since it was last asked."""

    diff = ""

    def offered_in(self, draft, purpose):
        return draft

    async def edits(self, since):
        diff, self.diff = self.diff, ""
        return Edits("", diff, [], [])

    async def reset(self):
        self.diff = ""


async def refusal_of(review):
    """The message with which a review is refused."""
    try:
        await review
    except DiscussionError as error:
        return error.message
    raise AssertionError("it was not refused")
