"""The handler of a review's turn. It works out what the round is about, and who reviews what."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NoReturn

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.events import ToolCalled
from codex_discussion_mcp.codex.home import context_windows_in
from codex_discussion_mcp.codex.values import Mode
from codex_discussion_mcp.discussion.attachments import read_text
from codex_discussion_mcp.discussion.citations import check_citations
from codex_discussion_mcp.discussion.handler import TurnContext, TurnHandler
from codex_discussion_mcp.discussion.helpers import Threads
from codex_discussion_mcp.discussion.session import PreparedTurn
from codex_discussion_mcp.discussion.turn.citations import Checked
from codex_discussion_mcp.discussion.turn.details import Details
from codex_discussion_mcp.discussion.turn.selection import Choice, Selection
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review.change.input import ChangeInput, change_input
from codex_discussion_mcp.review.change.rules import settings_for
from codex_discussion_mcp.review.change.snapshot import Snapshot, take_snapshot
from codex_discussion_mcp.review.earlier import EarlierRounds, with_input
from codex_discussion_mcp.review.endings import finish_round
from codex_discussion_mcp.review.input import ReviewInput, plan_input
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.message import (
    MAX_CHECKS,
    Assignment,
    only_what_is_new,
    review_prompt,
)
from codex_discussion_mcp.review.parts import Part, room_in
from codex_discussion_mcp.review.passed import NO_FINDING, note_passed
from codex_discussion_mcp.review.project_tests.finding import planned_tests
from codex_discussion_mcp.review.proofs.flakiness import FlakinessHistory
from codex_discussion_mcp.review.refusals import (
    nothing_to_review,
    refuse_a_revision,
    require_harmless,
)
from codex_discussion_mcp.review.round import Outcome, Reviewer, Round
from codex_discussion_mcp.review.rows import first_rows
from codex_discussion_mcp.review.run import RoundRunner
from codex_discussion_mcp.review.target import ReviewRequest
from codex_discussion_mcp.review.workbench import (
    OpenSandboxes,
    Sandboxes,
    Workbench,
)
from codex_discussion_mcp.supervisor.tempfolders import own_folder
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.wire import MAX_MESSAGE_CHARACTERS

PROMPT_BYTES = 6000  # About what we say around the diff.
_LOSS = (
    "The server's store lacks the end of the last round, so what its other threads found may be "
    "lost, and this round cannot be a pass. Check that round's findings, and review once more."
)


class ReviewTurn(TurnHandler):
    needs_own_session = pins_policy = True
    _runner: RoundRunner
    _outcome: Outcome

    def __init__(
        self,
        request: ReviewRequest,
        notify: Callable[[str], None],
        open_sandboxes: OpenSandboxes,
    ) -> None:
        """`notify` is told the cost of a review that takes several threads, before it begins."""
        self._request = request
        self._notify = notify
        self._open_sandboxes = open_sandboxes
        self.needs_copy = bool(request.options.prove)

    def default_model(self, config: Config) -> str | None:
        return config.review_model

    async def prepare(self, draft: PreparedTurn, context: TurnContext) -> PreparedTurn:
        if not (draft.settings.runs_commands or draft.settings.mode is Mode.TOOLS):
            raise invalid("Codex reads no file in this discussion. Begin the review in a new one.")
        source = self._request.findings_from
        earlier = await (
            EarlierRounds.taken_over(source, context) if source else EarlierRounds.read(context)
        )
        review = earlier.next_round(self._request, is_new_thread=context.is_new_thread)
        if self._request.task_file:
            access = draft.settings.access
            task = read_text("--task-file", self._request.task_file, access, MAX_MESSAGE_CHARACTERS)
            review = replace(
                review, target=replace(review.target, task=task.strip() or review.target.task)
            )
        models = [draft.selection, *_panel(draft, review.options.panel or [])]
        if review.target.is_plan:
            review_input, review = await self._plan(draft, review, earlier)
        else:
            draft, review_input, review = await self._change(
                draft, context, review, earlier, _room(draft, models, review)
            )
        parts = await asyncio.to_thread(review_input.parts)
        review = with_input(review, review_input, earlier.baseline_state)
        assignments = list(_assignments(models, parts, review.ledger))
        review = replace(
            review,
            tests=planned_tests(review.options, review_input.snapshot),
            parts=[list(dict.fromkeys(diff.name for diff in part)) for part in parts],
            reviewers=[Reviewer(part=each.number, rechecks=each.standing) for each in assignments],
        )

        last = earlier.still_in_view
        if last and only_what_is_new(assignments[0], review_input, review, last):
            assignments[0] = replace(assignments[0], knows=last)

        prompt_for = partial(review_prompt, review_input, review, settings=draft.settings)
        work = await asyncio.to_thread(lambda: [(each, prompt_for(each)) for each in assignments])
        self._runner = RoundRunner(review, review_input, work, context, self._open_sandboxes)
        loss = [_LOSS] if review.follows_a_loss else []
        draft = replace(
            draft,
            title=draft.title or (_title(review) if context.is_new_thread else None),
            warnings=[*loss, *review_input.warnings, *draft.warnings],
            details=Details(handlers_rows=first_rows(review, review_input.baseline)),
        )
        draft = await self._runner.own_turn(draft)
        if len(assignments) > 1 or review.options.verify:
            self._notify(_cost(len(parts), len(models), bool(review.options.verify)))
        return draft

    async def run(self, turn: Turn, threads: Threads) -> None:
        await self._runner.run(turn, threads)

    async def answer_tool(self, call: ToolCalled) -> str | None:
        return await self._runner.answer_tool(call)

    def finish(self, turn: Turn) -> None:
        self._outcome = finish_round(self._runner.log.round, turn)
        review_input = self._runner.review_input
        review = self._outcome.round
        is_general = self._outcome.is_complete and not review.target.instructions
        if is_general and isinstance(review_input, ChangeInput):
            priorities = [each.priority for each in self._outcome.ledger.standing.values()]
            command = (review.options.test_command or "") if review.tests else None
            passed = review_input.passed(min(priorities, default=NO_FINDING), command)
            note_passed(review_input.snapshot.access.root, passed)

    async def check_citations(self, turn: Turn, access: ReadAccess) -> Checked:
        """Checks against the reviewed state, which need not be the one on disk."""
        findings = self._outcome.ledger.standing.values()
        texts = [self._outcome.summary or "", *(finding.body for finding in findings)]
        texts += [finding.check.reason for finding in findings if finding.check]
        on_disk = await check_citations("\n".join(texts), access)
        broken = [finding.missing_place for finding in findings if finding.missing_place]
        for citation in on_disk.broken:
            path, _, lines = citation.rpartition(":")
            if not await self._runner.review_input.has_place(path, int(lines.split("-")[-1])):
                broken.append(citation)
        return replace(on_disk, broken=list(dict.fromkeys(broken)))

    async def _plan(
        self, draft: PreparedTurn, review: Round, earlier: EarlierRounds
    ) -> tuple[ReviewInput, Round]:
        if review.options.prove or review.options.run_tests:
            raise invalid("A plan has no code to run, so it takes neither prove nor runTests.")
        text = self._request.plan or earlier.latest_plan
        last_plan = earlier.baseline.plan if earlier.baseline else None
        review_input = await asyncio.to_thread(
            plan_input, review.target, text, draft.settings.access, last_plan
        )
        return review_input, replace(
            review, ledger=review.ledger.moved_to(review_input.diffs[0].name)
        )

    async def _change(
        self,
        draft: PreparedTurn,
        context: TurnContext,
        review: Round,
        earlier: EarlierRounds,
        room: int | None,
    ) -> tuple[PreparedTurn, ReviewInput, Round]:
        codex, settings = context.codex, draft.settings
        folder = await context.cleanup.enter_async_context(own_folder())
        apply_policy = partial(
            context.services.checker.access,
            codex,
            settings.config,
            settings.access.project,
            folders=settings.access.folders,
        )
        if self._request.target.is_open and not review.target.names_a_change:
            await refuse_a_revision(review.target.instructions or "", settings.access.project)
        snapshot = await take_snapshot(
            review.target, settings.access, apply_policy, folder, self._request.own_work
        )
        # The agent's own work is all new, so the changes since serve only to move findings.
        has_none_to_move = not (review.ledger.standing or review.ledger.dismissed)
        review_input = await change_input(
            snapshot,
            review.target,
            None if review.target.is_own_work and has_none_to_move else earlier.baseline,
            checks_paths=bool(self._request.target.paths),
            runs_commands=settings.runs_commands,
            room=room,
        )
        # A fix may have left no diff, and the findings must still be settled.
        has_findings = bool(earlier.latest and earlier.latest.ledger.standing)
        may_be_empty = review.target.is_open or (has_findings and not review.target.is_own_work)
        if not (review_input.diffs or may_be_empty):
            await _end_without_a_turn(
                review_input, review, lambda each: self._open_sandboxes(each, context)
            )
        settings, warnings = await settings_for(snapshot, review_input.sent_names, settings, codex)
        return (
            replace(draft, settings=settings, warnings=[*warnings, *draft.warnings]),
            review_input,
            review,
        )


async def _end_without_a_turn(
    change: ChangeInput, review: Round, open_sandboxes: Callable[[Snapshot], Awaitable[Sandboxes]]
) -> NoReturn:
    """There is no file to send. A lock file alone can break the tests, so they still run."""
    if not review.target.is_own_work:
        require_harmless(change.unseen)
    tests = planned_tests(review.options, change.snapshot) if change.unseen else None
    if tests:
        bench = Workbench(change.snapshot, open_sandboxes, FlakinessHistory())
        tests, _ = await bench.run_tests(tests.command)
    raise await nothing_to_review(change.unseen, change.snapshot, review.target, tests)


def _title(review: Round) -> str:
    """Each session has a review of its own, so those are named by their files."""
    if not review.target.is_own_work:
        return review.target.title
    return f"{review.target.title}: {', '.join(review.parts[0][:5])}"


def _room(draft: PreparedTurn, models: list[Selection], review: Round) -> int | None:
    """The most bytes of diff that fit the smallest context window among the reviewers."""
    config = draft.settings.config
    windows = context_windows_in(config.model_catalog_json)
    known = [config.model_context_window or windows.get(each.model) for each in models]
    ours = (
        draft.settings.instructions
        + (review.target.task or "")
        + (review.target.instructions or "")
    )
    window = min(filter(None, known), default=None)
    is_reviewer = draft.settings.overrides.is_reviewer
    return room_in(window, len(ours.encode()) + PROMPT_BYTES, is_reviewer=is_reviewer)


def _panel(draft: PreparedTurn, models: list[str]) -> list[Selection]:
    """Checks the panel's models. Each gets the own thread's effort, if it has that one."""
    catalog, effort = draft.settings.catalog, draft.selection.effort
    return [catalog.select_with_fallback(Choice(model, effort)) for model in models]


def _assignments(
    reviewers: list[Selection], parts: list[Part], ledger: Ledger
) -> Iterator[Assignment]:
    """Shares out the work.

    Every reviewer gets every part. An earlier finding goes with its file, or else to part 1.
    """
    names = [{diff.name for diff in part} for part in parts]
    homes = {
        name: [number for number, files in enumerate(names) if finding.path in files] or [0]
        for name, finding in ledger.standing.items()
    }
    for index, selection in enumerate(reviewers):
        for number, part in enumerate(parts):
            standing = [name for name, numbers in homes.items() if number in numbers]
            yield Assignment(
                selection, part, number, len(parts), standing, is_own=index == number == 0
            )


def _cost(parts: int, reviewers: int, verifies: bool) -> str:
    count = parts * reviewers
    text = f"This review takes {count} thread{'s' if count > 1 else ''}"
    if count > 1:
        text += f" (parts: {parts}, reviewers of each: {reviewers})"
    return f"{text}, and up to {MAX_CHECKS} more to check its findings." if verifies else f"{text}."
