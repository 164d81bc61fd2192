"""The owner of a review's turn."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.values import Mode
from codex_discussion_mcp.discussion.owner import Preparation, TurnOwner
from codex_discussion_mcp.discussion.session import PreparedTurn, Session
from codex_discussion_mcp.errors import DiscussionError, invalid, reportable
from codex_discussion_mcp.evidence.citations import Citation
from codex_discussion_mcp.proofs.service import ProofService, open_service
from codex_discussion_mcp.proofs.values import Replay
from codex_discussion_mcp.review.briefing import ReviewOrder, brief_for
from codex_discussion_mcp.review.findings import parse_report
from codex_discussion_mcp.review.places import in_diff
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.scratch.workspace import open_workspace
from codex_discussion_mcp.tempfolders import own_folder, watching_disk
from codex_discussion_mcp.turn.state import Turn

ROUND = "review"


def round_of(turn: Turn) -> Round | None:
    return Round.model_validate_json(turn.facts[ROUND]) if ROUND in turn.facts else None


async def last_round(turns: AsyncIterator[Turn]) -> Round | None:
    async for turn in turns:
        if found := round_of(turn):
            return found
    return None


class ReviewTurn(TurnOwner):
    needs_own_session = True

    def __init__(self, order: ReviewOrder) -> None:
        self._order = order
        self.needs_copy = order.prove
        self._proofs: ProofService | None = None

    def default_model(self, config: Config) -> str | None:
        return config.review_model

    async def prepare(self, draft: PreparedTurn, preparation: Preparation) -> PreparedTurn:
        setup, self._preparation = draft.setup, preparation
        if not (setup.runs_commands or setup.mode is Mode.TOOLS):
            raise invalid("Codex reads no file in this discussion. Begin the review in a new one.")
        earlier = await last_round(preparation.earlier_turns())
        is_own = setup.config.is_openais_own  # Some gateways refuse a schema.
        briefing = await brief_for(self._order, earlier, setup.access, enforces_schema=is_own)
        self._round = Round(brief=briefing.brief, project=setup.access.project)
        draft = replace(
            draft,
            prompt=briefing.prompt,
            title=draft.title
            or (briefing.brief.target.title if preparation.is_new_thread else None),
            warnings=[*briefing.warnings, *draft.warnings],
            facts={ROUND: self._round.model_dump_json()},
        )
        if not self._order.prove:
            return draft
        proofs = await self._service(setup.access)
        opening = open_workspace(proofs.sandbox, proofs.state, commits_state=True)
        return (await preparation.cleanup.enter_async_context(opening)).offered_in(draft)

    async def _service(self, access: ReadAccess) -> ProofService:
        if not self._proofs:
            checker, codex = self._preparation.services.checker, self._preparation.codex
            await checker.require_scratch(codex, access)
            folder = await self._preparation.cleanup.enter_async_context(own_folder())
            which = self._round.brief.change.new
            self._proofs = await open_service(access, which, folder, checker.launch, codex.version)
        return self._proofs

    async def run(
        self, session: Session, turn: Turn, codex_turn: Callable[[], Awaitable[None]]
    ) -> None:
        async with (
            watching_disk(self._proofs.sandbox.copies.folder) if self._proofs else nullcontext()
        ):
            await codex_turn()
        self._round = review = with_answer(self._round, turn)
        verdicts = await in_diff(review.ledger.standing, review.brief.change, session.setup.access)
        await self._save(turn, in_diff=verdicts)
        if not (review.report and review.report.reviewed):
            return
        for name, finding in review.ledger.standing.items():
            was_proven = name in review.brief.ledger.proven
            if not (finding.proof and (review.brief.prove or was_proven)):
                continue
            turn.show_activity("proving", f"Replaying {name}")
            try:
                proofs = await self._service(session.setup.access)
                if was_proven:
                    again = await proofs.recheck(finding.proof)
                    status = {"passes": "notReproduced", "stillFails": "proven"}.get(
                        again.status, again.status
                    )
                    replay = Replay.model_validate(dict(again) | {"status": status})
                else:
                    replay = await proofs.prove(finding.proof)
            except (OSError, DiscussionError) as error:
                replay = Replay(status="inconclusive", reason=reportable(error).message)
            await self._save(turn, replays=self._round.seen.replays | {name: replay})

    def finish(self, turn: Turn) -> None:
        restate(self._round, turn)

    def cited(self, turn: Turn) -> tuple[str, list[Citation]]:
        findings = self._round.ledger.standing.values()
        places = [Citation(f.path, f.start_line, f.end_line, True) for f in findings]
        summary = self._round.report.summary if self._round.report else ""
        return "\n".join([summary, *(finding.body for finding in findings)]), places

    async def _save(self, turn: Turn, **seen: object) -> None:
        self._round = self._round.but(seen=self._round.seen.but(**seen))
        await self._preparation.services.history.save(turn, review=self._round.model_dump_json())


def with_answer(review: Round, turn: Turn) -> Round:
    if turn.codex_end and turn.codex_end.status == "completed" and turn.transcript.answers:
        return review.but(
            report=review.report or parse_report(turn.transcript.answers[-1][-1].text)
        )
    return review


def restate(review: Round, turn: Turn) -> None:
    turn.facts[ROUND] = review.model_dump_json()
    if text := review.as_text():
        turn.transcript.restate_answer(text)
    elif turn.codex_end and turn.codex_end.status == "completed":
        turn.warn("The answer is not in the form of a review, so it counts as none.")
