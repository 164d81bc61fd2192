"""The owner of a review's turn: it prepares the round, runs it, and settles its findings."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.events import ToolCalled
from codex_discussion_mcp.codex.values import Mode
from codex_discussion_mcp.discussion.owner import Preparation, TurnOwner
from codex_discussion_mcp.discussion.session import PreparedTurn, Session
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.evidence.citations import Citation
from codex_discussion_mcp.proofs.capture import TOOLS, Capture
from codex_discussion_mcp.proofs.values import Captured
from codex_discussion_mcp.review.change import ChangeSubject, change_subject
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.message import review_prompt
from codex_discussion_mcp.review.proving import Prover
from codex_discussion_mcp.review.report import Report
from codex_discussion_mcp.review.restore import finish_round, report_in
from codex_discussion_mcp.review.round import BASELINE, ROUND, Round, round_of
from codex_discussion_mcp.review.rules import setup_for
from codex_discussion_mcp.review.snapshot import take_snapshot
from codex_discussion_mcp.review.target import Options, ReviewRequest
from codex_discussion_mcp.tempfolders import own_folder
from codex_discussion_mcp.turn.state import Turn


class ReviewTurn(TurnOwner):
    needs_own_session = True
    _preparation: Preparation
    _subject: ChangeSubject
    _prover: Prover
    _round: Round
    _turn: Turn
    _capture: Capture | None = None

    def __init__(self, request: ReviewRequest) -> None:
        self._request = request
        self.needs_copy = bool(request.options.prove)

    def default_model(self, config: Config) -> str | None:
        return config.review_model

    async def prepare(self, draft: PreparedTurn, preparation: Preparation) -> PreparedTurn:
        request, setup, self._preparation = self._request, draft.setup, preparation
        if not (setup.runs_commands or setup.mode is Mode.TOOLS):
            raise invalid("Codex reads no file in this discussion. Begin the review in a new one.")
        earlier, baseline = await _earlier_round(preparation)
        target = request.target.after(earlier.target) if earlier else request.target
        options = request.options.after(earlier.options if earlier else Options())
        before = earlier.result if earlier else Ledger()
        ledger = before.dismissing(request.dismiss)

        codex, checker = preparation.codex, preparation.services.checker
        folder = await preparation.cleanup.enter_async_context(own_folder())
        apply_policy = partial(checker.access, codex, setup.config, setup.access.project)
        snapshot = await take_snapshot(target, setup.access, apply_policy, folder)
        setup, warnings = await setup_for(snapshot, setup, codex)
        # A fix may have left no diff, and the findings must still be settled.
        subject = self._subject = await change_subject(
            snapshot,
            target,
            baseline,
            checks_paths=bool(request.target.paths),
            may_be_empty=bool(before.standing),
        )
        if earlier and earlier.file_digests and await subject.differs_from(earlier.file_digests):
            ledger = ledger.but(standing={n: f.but(state="") for n, f in ledger.standing.items()})
        renamed = {piece.old_name: piece.name for piece in subject.since or [] if piece.old_name}
        self._round = Round(
            target=target,
            options=options,
            ledger=ledger.renaming(renamed),
            has_tools=earlier.has_tools if earlier else preparation.is_new_thread,
            proofs_made=earlier.proofs_made if earlier else 0,
            state=subject.digest,
            file_count=len(subject.pieces) + len(subject.unseen),
            unseen=subject.unseen,
            pending=[piece.name for piece in subject.pieces],
        )
        is_own = setup.config.is_openais_own  # Some gateways refuse a schema.
        draft = replace(
            draft,
            setup=setup,
            prompt=review_prompt(
                subject, self._round, is_further=bool(earlier), enforces_schema=is_own
            ),
            title=draft.title or (target.title if preparation.is_new_thread else None),
            warnings=[*subject.warnings, *warnings, *draft.warnings],
            tools=TOOLS,  # Also without `prove`, which a further round may ask for.
            facts={ROUND: self._round.model_dump_json(), BASELINE: subject.baseline},
        )
        self._prover = Prover(snapshot, preparation, self._keep_proof)
        if options.prove:
            draft, self._capture = await preparation.cleanup.enter_async_context(
                self._prover.with_copy(draft)
            )
        return draft

    async def answer_tool(self, call: ToolCalled) -> str | None:
        return await self._prover.answer_tool(self._capture, call)

    async def run(
        self, session: Session, turn: Turn, codex_turn: Callable[[], Awaitable[None]]
    ) -> None:
        self._turn = turn
        async with self._prover.watching_disk():
            await codex_turn()
        report = await asyncio.to_thread(report_in, turn)
        if not report:
            await self._save(turn, has_answer=True)
            return
        reported = await self._enter(report, turn)
        if report.reviewed:
            await self._replay_proofs(turn)
            await self._settle(turn, reported, report.withdrawn)

    def finish(self, turn: Turn) -> None:
        self._round = finish_round(self._round, turn)

    def cited(self, turn: Turn) -> tuple[str, list[Citation]]:
        findings = self._round.result.standing.values()
        places = [
            Citation(f.path, f.start_line, f.end_line, True) for f in findings if f.start_line
        ]
        return "\n".join([self._round.summary or "", *(each.body for each in findings)]), places

    async def _enter(self, report: Report, turn: Turn) -> list[str]:
        """Adds a report's findings to the ledger, and returns their ids."""
        findings = [await self._subject.locate(each) for each in report.findings]
        self._round, reported = self._round.entering(
            findings, self._capture.names if self._capture else []
        )
        await self._save(
            turn,
            has_answer=True,
            summary=report.summary,
            is_reviewed=report.reviewed,
            pending=[] if report.reviewed else self._round.pending,
        )
        return reported

    async def _replay_proofs(self, turn: Turn) -> None:
        """Runs the proofs that came as diffs, and those that were proven in earlier rounds."""
        fresh = self._capture.names if self._capture else []
        for name, finding in self._round.ledger.by_urgency.items():
            is_new = self._round.options.prove and not finding.replay
            is_old = finding.is_held and finding.proof_name not in fresh
            if finding.proof and (is_new or is_old):
                turn.show_activity("proving", f"Replaying {name}")
                replay = await self._prover.replay(finding)
                ledger = self._round.ledger.changing(name, replay=replay, may_be_proven=False)
                await self._save(turn, ledger=ledger)

    async def _settle(self, turn: Turn, reported: list[str], withdrawn: dict[str, str]) -> None:
        standing = self._round.ledger.standing
        free = {n: f for n, f in standing.items() if n not in reported and not f.is_held}
        withdrawing = {name: reason for name, reason in withdrawn.items() if name in free}
        fixed = (name for name, finding in free.items() if self._subject.may_have_fixed(finding))
        resolving = [name for name in fixed if name not in withdrawing]
        # One whose state is not known counts from this state on.
        ledger = self._round.ledger
        for name in free.keys() - {*resolving, *withdrawing}:
            if free[name].state is None:
                ledger = ledger.changing(name, state=self._subject.digest)
        await self._save(turn, ledger=ledger, resolving=resolving, withdrawing=withdrawing)

    async def _keep_proof(self, captured: Captured) -> str:
        name = f"proof-{(number := self._round.proofs_made + 1)}"
        await self._save(
            self._turn, proofs_made=number, captured=self._round.captured | {name: captured}
        )
        return name

    async def _save(self, turn: Turn, **changes: object) -> None:
        self._round = self._round.but(**changes)
        await self._preparation.services.history.save(
            turn, **{ROUND: self._round.model_dump_json()}
        )


async def _earlier_round(preparation: Preparation) -> tuple[Round | None, str | None]:
    """The latest round, and the baseline of the latest that was completed."""
    latest = None
    async for turn in preparation.earlier_turns():
        if found := round_of(turn):
            latest = latest or found
            if found.is_completed and found.is_reviewed:
                return latest, turn.facts.get(BASELINE)
    return latest, None
