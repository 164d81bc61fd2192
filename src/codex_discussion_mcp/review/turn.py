"""The handler of a review's turn, which connects reviews to the `discussion` package.

Before the turn starts, the handler reads the change or the plan, and decides which thread reviews
which part of it. `run.py` then runs those threads.
"""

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
from codex_discussion_mcp.discussion.turn.citations import CitationReport
from codex_discussion_mcp.discussion.turn.details import Details
from codex_discussion_mcp.discussion.turn.selection import Choice, Selection
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review.change.input import ChangeInput, change_input
from codex_discussion_mcp.review.change.rules import thread_settings_for
from codex_discussion_mcp.review.change.snapshot import Snapshot, take_snapshot
from codex_discussion_mcp.review.earlier import EarlierRounds, with_input
from codex_discussion_mcp.review.endings import finish_round
from codex_discussion_mcp.review.input import ReviewInput, plan_input
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.message import (
    MAX_CHECKS,
    Assignment,
    can_send_only_changes,
    review_prompt,
)
from codex_discussion_mcp.review.parts import Part, max_diff_bytes
from codex_discussion_mcp.review.passed import NO_FINDING, note_passed
from codex_discussion_mcp.review.project_tests.finding import planned_tests
from codex_discussion_mcp.review.proofs.flakiness import FlakinessHistory
from codex_discussion_mcp.review.refusals import (
    nothing_to_review,
    raise_if_git_revision,
    raise_if_unreviewable,
)
from codex_discussion_mcp.review.round import Outcome, Reviewer, Round
from codex_discussion_mcp.review.rows import initial_rows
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

PROMPT_BYTES = 6000  # Roughly the size of the instructions around the diff in a message.
_LOSS_WARNING = (
    "The previous round of this review was not saved to its end, so some of its findings may be "
    "lost, and this round cannot pass. Check the findings that you got then, and review once more."
)


class ReviewTurn(TurnHandler):
    """Prepares, runs and finishes one round of a review."""

    # Each round loads the thread anew, under the policy and rules that hold for its own change.
    needs_own_session = True
    pins_policy = True
    _runner: RoundRunner
    _outcome: Outcome

    def __init__(
        self,
        request: ReviewRequest,
        notify: Callable[[str], None],
        open_sandboxes: OpenSandboxes,
    ) -> None:
        """If the review takes several threads, `notify` gets a message about that beforehand."""
        self._request = request
        self._notify = notify
        self._open_sandboxes = open_sandboxes
        self.needs_copy = bool(request.options.prove)

    def default_model(self, config: Config) -> str | None:
        return config.review_model

    async def prepare(self, draft: PreparedTurn, context: TurnContext) -> PreparedTurn:
        """Read the change or plan, share out the work, and return the own thread's turn."""
        if not (draft.settings.runs_commands or draft.settings.mode is Mode.TOOLS):
            raise invalid(
                "Codex reads no file in this discussion, so it cannot review here. "
                "Begin the review in a new discussion."
            )
        other_discussion = self._request.findings_from
        if other_discussion:
            earlier = await EarlierRounds.read_other_discussion(other_discussion, context)
        else:
            earlier = await EarlierRounds.read(context)
        review = earlier.next_round(self._request, is_new_thread=context.is_new_thread)
        if self._request.task_file:
            access = draft.settings.access
            task = read_text("--task-file", self._request.task_file, access, MAX_MESSAGE_CHARACTERS)
            target = replace(review.target, task=task.strip() or review.target.task)
            review = replace(review, target=target)

        models = [draft.selection, *_select_panel(draft, review.options.panel or [])]
        if review.target.is_plan:
            review_input, review = await self._read_plan(draft, review, earlier)
        else:
            room = _room_for_diff(draft, models, review)
            draft, review_input = await self._read_change(draft, context, review, earlier, room)

        parts = await asyncio.to_thread(review_input.parts)
        review = with_input(review, review_input, earlier.baseline_state)
        assignments = list(_assignments(models, parts, review.ledger))
        reviewers = [Reviewer(part=job.number, rechecks=job.standing) for job in assignments]
        review = replace(
            review,
            tests=planned_tests(review.options, review_input.snapshot),
            parts=[_file_names(part) for part in parts],
            reviewers=reviewers,
        )

        last = earlier.round_in_context
        if last and can_send_only_changes(assignments[0], review_input, review, last):
            assignments[0] = replace(assignments[0], knows=last)

        prompt_for = partial(review_prompt, review_input, review, settings=draft.settings)
        work = await asyncio.to_thread(lambda: [(job, prompt_for(job)) for job in assignments])
        self._runner = RoundRunner(review, review_input, work, context, self._open_sandboxes)

        title = draft.title
        if not title:
            title = _title(review) if context.is_new_thread else None
        warnings = [*review_input.warnings, *draft.warnings]
        if review.follows_a_loss:
            warnings.insert(0, _LOSS_WARNING)
        details = Details(handler_rows=initial_rows(review, review_input.baseline))
        draft = replace(draft, title=title, warnings=warnings, details=details)
        draft = await self._runner.prepare_own_turn(draft)
        if len(assignments) > 1 or review.options.verify:
            self._notify(_cost_notice(len(parts), len(models), bool(review.options.verify)))
        return draft

    async def run(self, turn: Turn, threads: Threads) -> None:
        await self._runner.run(turn, threads)

    async def answer_tool(self, call: ToolCalled) -> str | None:
        return await self._runner.answer_tool(call)

    def finish(self, turn: Turn) -> None:
        """Write the outcome into the turn, and record a complete review for the stop hook."""
        self._outcome = finish_round(self._runner.log.round, turn)
        review_input = self._runner.review_input
        review = self._outcome.round
        # A review with instructions may have looked at one aspect only, so it cannot stand in for
        # the hook's review.
        is_full_review = self._outcome.is_complete and not review.target.instructions
        if is_full_review and isinstance(review_input, ChangeInput):
            priorities = [finding.priority for finding in self._outcome.ledger.standing.values()]
            test_command = None
            if review.tests:
                test_command = review.options.test_command or ""
            passed = review_input.passed(min(priorities, default=NO_FINDING), test_command)
            note_passed(review_input.snapshot.access.root, passed)

    async def check_citations(self, turn: Turn, access: ReadAccess) -> CitationReport:
        """Check that the places which the review cites exist, on disk or in the reviewed files.

        The two can differ, as in the review of a branch that is not checked out.
        """
        findings = self._outcome.ledger.standing.values()
        texts = [self._outcome.summary or ""]
        texts += [finding.body for finding in findings]
        texts += [finding.check.reason for finding in findings if finding.check]
        on_disk = await check_citations("\n".join(texts), access)
        broken = [finding.missing_place for finding in findings if finding.missing_place]
        for citation in on_disk.broken:  # Such as "a.py:3" or "a.py:3-4".
            path, _, lines = citation.rpartition(":")
            last_line = int(lines.split("-")[-1])
            if not await self._runner.review_input.has_place(path, last_line):
                broken.append(citation)
        return replace(on_disk, broken=list(dict.fromkeys(broken)))

    async def _read_plan(
        self, draft: PreparedTurn, review: Round, earlier: EarlierRounds
    ) -> tuple[ReviewInput, Round]:
        """Return the plan as an input, and the round with its findings moved to the plan's path."""
        if review.options.prove or review.options.run_tests:
            raise invalid("A plan has no code to run, so it takes neither prove nor runTests.")
        text = self._request.plan or earlier.latest_plan
        last_plan = earlier.baseline.plan if earlier.baseline else None
        review_input = await asyncio.to_thread(
            plan_input, review.target, text, draft.settings.access, last_plan
        )
        ledger = review.ledger.with_path(review_input.diffs[0].name)
        return review_input, replace(review, ledger=ledger)

    async def _read_change(
        self,
        draft: PreparedTurn,
        context: TurnContext,
        review: Round,
        earlier: EarlierRounds,
        room: int | None,
    ) -> tuple[PreparedTurn, ReviewInput]:
        """Return the turn with the settings that hold for the change, and the change as an input.

        Raise if the change has nothing to send.
        """
        codex = context.codex
        settings = draft.settings
        folder = await context.cleanup.enter_async_context(own_folder())
        apply_policy = partial(
            context.services.checker.access,
            codex,
            settings.config,
            settings.access.project,
            folders=settings.access.folders,
        )
        if self._request.target.is_open and not review.target.names_a_change:
            await raise_if_git_revision(review.target.instructions or "", settings.access.project)
        snapshot = await take_snapshot(
            review.target, settings.access, apply_policy, folder, self._request.own_work
        )
        # In a review of an agent's own work, the changes since the baseline are not sent. They are
        # needed only to update the places of earlier findings, so skip them if there are none.
        baseline = earlier.baseline
        if review.target.is_own_work and not (review.ledger.standing or review.ledger.dismissed):
            baseline = None
        review_input = await change_input(
            snapshot,
            review.target,
            baseline,
            checks_paths=bool(self._request.target.paths),
            runs_commands=settings.runs_commands,
            room=room,
        )
        # A fix can undo the whole change. The round must then still run, to close the findings.
        has_findings = bool(earlier.latest and earlier.latest.ledger.standing)
        may_be_empty = review.target.is_open or (has_findings and not review.target.is_own_work)
        if not (review_input.diffs or may_be_empty):
            await _raise_nothing_to_send(
                review_input, review, lambda snapshot: self._open_sandboxes(snapshot, context)
            )
        settings, warnings = await thread_settings_for(
            snapshot, review_input.sent_names, settings, codex
        )
        draft = replace(draft, settings=settings, warnings=[*warnings, *draft.warnings])
        return draft, review_input


async def _raise_nothing_to_send(
    change: ChangeInput, review: Round, open_sandboxes: Callable[[Snapshot], Awaitable[Sandboxes]]
) -> NoReturn:
    """Raise the error for a change that has no file to send.

    If the caller asked for the tests, they run first: a file that is never sent, such as a lock
    file, can still break them.
    """
    if not review.target.is_own_work:
        raise_if_unreviewable(change.unseen)
    tests = planned_tests(review.options, change.snapshot) if change.unseen else None
    if tests:
        bench = Workbench(change.snapshot, open_sandboxes, FlakinessHistory())
        tests, _ = await bench.run_tests(tests.command)
    raise await nothing_to_review(change.unseen, change.snapshot, review.target, tests)


def _file_names(part: Part) -> list[str]:
    """Return the names of the part's files, each once even if its diff is in several pieces."""
    return list(dict.fromkeys(diff.name for diff in part))


def _title(review: Round) -> str:
    """Return the title of a new discussion.

    All reviews of an agent's own work would have the same title, so file names are added.
    """
    if not review.target.is_own_work:
        return review.target.title
    return f"{review.target.title}: {', '.join(review.parts[0][:5])}"


def _room_for_diff(draft: PreparedTurn, models: list[Selection], review: Round) -> int | None:
    """Return the most bytes of diff for the smallest known context window among the models."""
    config = draft.settings.config
    catalog_windows = context_windows_in(config.model_catalog_json)
    windows = []
    for selection in models:
        window = config.model_context_window or catalog_windows.get(selection.model)
        if window:
            windows.append(window)
    other_text = draft.settings.instructions
    other_text += review.target.task or ""
    other_text += review.target.instructions or ""
    other_bytes = len(other_text.encode()) + PROMPT_BYTES
    is_reviewer = draft.settings.overrides.is_reviewer
    return max_diff_bytes(min(windows, default=None), other_bytes, is_reviewer=is_reviewer)


def _select_panel(draft: PreparedTurn, models: list[str]) -> list[Selection]:
    """Look up the further reviewers' models. Each gets the own thread's effort if supported."""
    catalog = draft.settings.catalog
    effort = draft.selection.effort
    return [catalog.select_with_fallback(Choice(model, effort)) for model in models]


def _assignments(
    models: list[Selection], parts: list[Part], ledger: Ledger
) -> Iterator[Assignment]:
    """Yield one assignment for each model and each part. The first is the own thread's.

    An earlier finding is rechecked with each part that has its file, or else with the first part.
    """
    files_by_part = [{diff.name for diff in part} for part in parts]
    parts_by_finding = {}
    for name, finding in ledger.standing.items():
        numbers = [number for number, files in enumerate(files_by_part) if finding.path in files]
        parts_by_finding[name] = numbers or [0]
    for model_index, selection in enumerate(models):
        for number, part in enumerate(parts):
            standing = [name for name, numbers in parts_by_finding.items() if number in numbers]
            is_own = model_index == 0 and number == 0
            yield Assignment(selection, part, number, len(parts), standing, is_own=is_own)


def _cost_notice(parts: int, models: int, verifies: bool) -> str:
    """Return the sentence that tells the user how many threads the review will take."""
    count = parts * models
    text = f"This review takes {count} thread"
    if count > 1:
        text += f"s (parts of the diff: {parts}, models for each part: {models})"
    if verifies:
        text += f", and up to {MAX_CHECKS} more to check its findings"
    return f"{text}."
