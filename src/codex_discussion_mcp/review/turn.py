"""The owner of a review's turn. It works out what the round is about, and who reviews what."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial

from codex_discussion_mcp.base.errors import DiscussionError, invalid
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.events import ToolCalled
from codex_discussion_mcp.codex.values import Mode
from codex_discussion_mcp.discussion.citations import Citation
from codex_discussion_mcp.discussion.opening import Preparation, TurnOwner
from codex_discussion_mcp.discussion.session import PreparedTurn, Session
from codex_discussion_mcp.review.change import change_subject
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.message import MAX_CHECKS, Assignment, review_prompt
from codex_discussion_mcp.review.parts import Part
from codex_discussion_mcp.review.restore import finish_round
from codex_discussion_mcp.review.round import BASELINE, ROUND, Round, round_of
from codex_discussion_mcp.review.rules import setup_for
from codex_discussion_mcp.review.run import RoundRunner
from codex_discussion_mcp.review.snapshot import take_snapshot
from codex_discussion_mcp.review.subject import Subject, plan_subject
from codex_discussion_mcp.review.target import Options, ReviewRequest
from codex_discussion_mcp.supervisor.tempfolders import own_folder
from codex_discussion_mcp.turn.selection import Choice, Selection
from codex_discussion_mcp.turn.state import Turn


class ReviewTurn(TurnOwner):
    needs_own_session = sets_terms = True
    _runner: RoundRunner

    def __init__(self, request: ReviewRequest, notify: Callable[[str], None]) -> None:
        """`notify` is told the cost of a review that takes several threads, before it begins."""
        self._request = request
        self._notify = notify
        self.needs_copy = bool(request.options.prove)

    def default_model(self, config: Config) -> str | None:
        return config.review_model

    async def prepare(self, draft: PreparedTurn, preparation: Preparation) -> PreparedTurn:
        request = self._request
        if not (draft.setup.runs_commands or draft.setup.mode is Mode.TOOLS):
            raise invalid("Codex reads no file in this discussion. Begin the review in a new one.")
        earlier, last_seen, baseline = await _earlier_round(preparation)
        review = Round(
            target=request.target.after(earlier.target) if earlier else request.target,
            options=request.options.after(earlier.options if earlier else Options()),
            ledger=(earlier.result if earlier else Ledger()).dismissing(request.dismiss),
            has_tools=earlier.has_tools if earlier else preparation.is_new_thread,
            proofs_made=earlier.proofs_made if earlier else 0,
        )
        reviewers = [draft.selection, *_panel(draft, review.options.panel or [])]
        subject: Subject
        if review.target.is_plan:
            if review.options.prove:
                raise invalid("A plan has no code to run, so it cannot be reviewed with prove.")
            text = request.plan or last_seen
            subject = await asyncio.to_thread(
                plan_subject, review.target, text, draft.setup.access, baseline
            )
            known = [*review.ledger.standing.values(), *review.ledger.dismissed.values()]
            renamed = {finding.path: subject.pieces[0].name for finding in known}
        else:
            draft, subject, review = await self._change(
                draft, preparation, review, earlier, baseline
            )
            renamed = {
                piece.old_name: piece.name for piece in subject.since or [] if piece.old_name
            }
        review = review.but(
            ledger=review.ledger.renaming(renamed),
            state=subject.digest,
            file_count=len(subject.pieces) + len(subject.unseen),
            unseen=subject.unseen,
            pending=[piece.name for piece in subject.pieces],
        )

        parts = await asyncio.to_thread(subject.parts)
        assignments = list(_assignments(reviewers, parts, review.ledger))
        has_schema = draft.setup.config.is_openais_own  # Some gateways refuse one.
        prompt_for = partial(
            review_prompt, subject, review, threads=len(assignments), enforces_schema=has_schema
        )
        work = await asyncio.to_thread(lambda: [(each, prompt_for(each)) for each in assignments])
        self._runner = RoundRunner(review, subject, parts, work, preparation)
        draft = replace(
            draft,
            title=draft.title or (review.target.title if preparation.is_new_thread else None),
            warnings=[*subject.warnings, *draft.warnings],
            facts={ROUND: review.model_dump_json(), BASELINE: subject.baseline},
        )
        draft = await self._runner.own_turn(draft)
        if len(assignments) > 1 or review.options.verify:
            self._notify(_cost(len(parts), len(reviewers), bool(review.options.verify)))
        return draft

    async def run(
        self, session: Session, turn: Turn, codex_turn: Callable[[], Awaitable[None]]
    ) -> None:
        await self._runner.run(session, turn, codex_turn)

    async def answer_tool(self, call: ToolCalled) -> str | None:
        return await self._runner.answer_tool(call)

    def finish(self, turn: Turn) -> None:
        self._runner.round = finish_round(self._runner.round, turn)

    def cited(self, turn: Turn) -> tuple[str, list[Citation]]:
        review = self._runner.round
        findings = review.result.standing.values()
        places = [
            Citation(f.path, f.start_line, f.end_line, True) for f in findings if f.start_line
        ]
        places = [] if review.target.is_plan else places  # Those are in the plan.
        reasons = (finding.check.reason for finding in findings if finding.check)
        return "\n".join(
            [review.summary or "", *(each.body for each in findings), *reasons]
        ), places

    async def _change(
        self,
        draft: PreparedTurn,
        preparation: Preparation,
        review: Round,
        earlier: Round | None,
        baseline: str | None,
    ) -> tuple[PreparedTurn, Subject, Round]:
        codex, setup = preparation.codex, draft.setup
        folder = await preparation.cleanup.enter_async_context(own_folder())
        apply_policy = partial(
            preparation.services.checker.access, codex, setup.config, setup.access.project
        )
        snapshot = await take_snapshot(review.target, setup.access, apply_policy, folder)
        setup, warnings = await setup_for(snapshot, setup, codex)
        subject = await change_subject(
            snapshot,
            review.target,
            baseline,
            checks_paths=bool(self._request.target.paths),
            # A fix may have left no diff, and the findings must still be settled.
            may_be_empty=bool(earlier and earlier.result.standing),
        )
        if earlier and earlier.file_digests and await subject.differs_from(earlier.file_digests):
            standing = {
                name: each.but(state="earlier") for name, each in review.ledger.standing.items()
            }
            review = review.but(ledger=review.ledger.but(standing=standing))
        return replace(draft, setup=setup, warnings=[*warnings, *draft.warnings]), subject, review


async def _earlier_round(preparation: Preparation) -> tuple[Round | None, str | None, str | None]:
    """The latest round, its baseline, and the baseline of the latest that was completed."""
    latest = last_seen = None
    async for turn in preparation.earlier_turns():
        if found := round_of(turn):
            if not latest:
                latest, last_seen = found, turn.facts.get(BASELINE)
            if latest.lacks_helpers:
                raise invalid(
                    "The server's record of the last round is lost, and with it the findings of "
                    "its other threads. Begin a new review."
                )
            if found.is_completed and found.is_reviewed:
                return latest, last_seen, turn.facts.get(BASELINE)
    return latest, last_seen, None


def _panel(draft: PreparedTurn, models: list[str]) -> Iterator[Selection]:
    """Each at the effort of the discussion's own thread, or at its default if it lacks that."""
    for model in models:
        try:
            yield draft.setup.catalog.select(Choice(model, draft.selection.effort))
        except DiscussionError as error:
            if error.code != "INVALID_EFFORT":
                raise
            yield draft.setup.catalog.select(Choice(model))


def _assignments(
    reviewers: list[Selection], parts: list[Part], ledger: Ledger
) -> Iterator[Assignment]:
    """Every reviewer gets every part. An earlier finding goes with its file, or else to part 1."""
    names = [{piece.name for piece in part} for part in parts]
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
