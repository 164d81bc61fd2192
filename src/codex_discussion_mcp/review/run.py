"""Runs one round: its threads, its replays and its checks. Each result is recorded as it comes."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import partial

from codex_discussion_mcp.base.conditions import together
from codex_discussion_mcp.base.errors import DiscussionError
from codex_discussion_mcp.codex.events import ToolCalled
from codex_discussion_mcp.codex.values import Prompt
from codex_discussion_mcp.discussion.helpers import Helpers, ThreadAnswer, no_tools
from codex_discussion_mcp.discussion.opening import Preparation
from codex_discussion_mcp.discussion.session import AnswerTool, PreparedTurn, Session
from codex_discussion_mcp.proofs.capture import TOOLS, Capture
from codex_discussion_mcp.proofs.values import Captured
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.message import MAX_CHECKS, Assignment, check_in, check_prompt
from codex_discussion_mcp.review.parts import Part
from codex_discussion_mcp.review.proving import Prover
from codex_discussion_mcp.review.report import Report, parse_report
from codex_discussion_mcp.review.round import ROUND, Round
from codex_discussion_mcp.review.subject import Subject
from codex_discussion_mcp.turn.state import Turn

MAX_TOLD_CHARACTERS = 200_000


class RoundRunner:
    """The one writer of a running round."""

    _turn: Turn
    _helpers: Helpers
    _session: Session

    def __init__(
        self,
        review: Round,
        subject: Subject,
        parts: list[Part],
        work: list[tuple[Assignment, Prompt]],
        preparation: Preparation,
    ) -> None:
        """The first of `work` is that of the discussion's own thread."""
        self.round = review
        self._work = work
        self._preparation = preparation
        self._prover = Prover(subject.snapshot, preparation, self._keep_proof)
        self._own_capture: Capture | None = None
        self._subject = subject
        self._parts = parts
        self._reported: list[str] = []
        self._finished_parts: set[int] = set()
        self._checked: set[str] = set()  # Earlier findings that a thread has looked at again.
        self._withdrawn: dict[str, str] = {}
        self._fresh_proofs: set[str] = set()

    async def own_turn(self, draft: PreparedTurn) -> PreparedTurn:
        """Completes the turn of the discussion's own thread."""
        # The tools come also without `prove`, which a further round may ask for.
        draft = replace(
            draft, prompt=self._work[0][1], tools=TOOLS if self._subject.snapshot else ()
        )
        if self.round.options.prove:
            enter = self._preparation.cleanup.enter_async_context
            draft, self._own_capture = await enter(self._prover.with_copy(draft))
        return draft

    async def answer_tool(self, call: ToolCalled) -> str | None:
        return await self._prover.answer_tool(self._own_capture, call)

    async def run(
        self, session: Session, turn: Turn, codex_turn: Callable[[], Awaitable[None]]
    ) -> None:
        self._session, self._turn = session, turn
        self._helpers = Helpers(session, turn, self._preparation.services.max_threads)

        async def own_thread() -> None:
            await self._take(
                self._work[0][0], await self._helpers.own(codex_turn), self._own_capture
            )

        async with self._prover.watching_disk():
            await together(own_thread(), *(self._helper(*each) for each in self._work[1:]))
        if not self.round.is_reviewed:
            return
        await self._replay_proofs()
        await self._settle()
        if self.round.options.verify:
            await self._verify()
        if self.round.threads > 1:
            await self._tell_own_thread()

    async def _keep_proof(self, captured: Captured) -> str:
        self._fresh_proofs.add(name := f"proof-{(number := self.round.proofs_made + 1)}")
        await self._save(proofs_made=number, captured=self.round.captured | {name: captured})
        return name

    # Finding

    async def _helper(self, assignment: Assignment, prompt: Prompt) -> None:
        capture = None

        @asynccontextmanager
        async def preparing() -> AsyncIterator[tuple[PreparedTurn, AnswerTool]]:
            nonlocal capture
            draft = PreparedTurn(prompt, assignment.selection, self._session.setup)
            async with AsyncExitStack() as stack:
                if self.round.options.prove:
                    with_copy = self._prover.with_copy(replace(draft, tools=TOOLS))
                    draft, capture = await stack.enter_async_context(with_copy)
                self._count_thread()
                yield draft, partial(self._prover.answer_tool, capture)

        reply = await self._helpers.ask(preparing())
        await self._take(assignment, reply, capture)

    async def _take(
        self, assignment: Assignment, reply: ThreadAnswer, capture: Capture | None
    ) -> None:
        report = await asyncio.to_thread(parse_report, reply.text)
        if report:
            await self._enter(assignment, report, capture)
        if not (report and report.reviewed) and (assignment.parts > 1 or self.round.options.panel):
            share = (
                f"part {assignment.number + 1} of {assignment.parts}"
                if assignment.parts > 1
                else "it"
            )
            cause = reply.failure or (report.summary if report else "Its answer was no review.")
            self._turn.warn(f"{assignment.selection.model} did not review {share}. {cause}")
        unfinished = (part for n, part in enumerate(self._parts) if n not in self._finished_parts)
        await self._save(
            has_answer=self.round.has_answer or assignment.is_own,
            pending=list(dict.fromkeys(piece.name for part in unfinished for piece in part)),
        )

    async def _enter(self, assignment: Assignment, report: Report, capture: Capture | None) -> None:
        found_by = [assignment.selection.model] if self.round.options.panel else []
        findings = [(await self._subject.locate(f)).but(found_by=found_by) for f in report.findings]
        review, reported = self.round.entering(
            findings, capture.names if capture else [], self._reported
        )
        self._reported += [name for name in reported if name not in self._reported]
        summaries = dict.fromkeys([*(review.summary or "").split("\n\n"), report.summary])
        self.round = review.but(
            summary="\n\n".join(filter(None, summaries)),
            is_reviewed=review.is_reviewed or report.reviewed,
        )
        if report.reviewed:
            self._finished_parts.add(assignment.number)
            self._checked.update(assignment.standing)
            self._withdrawn |= {
                n: r for n, r in report.withdrawn.items() if n in assignment.standing
            }

    # After all have ended

    async def _replay_proofs(self) -> None:
        """Runs the proofs that came as diffs, and those that were proven in earlier rounds."""
        for name, finding in self.round.ledger.by_urgency.items():
            is_new = self.round.options.prove and not finding.replay
            is_old = finding.is_held and finding.proof_name not in self._fresh_proofs
            if finding.proof and (is_new or is_old):
                self._turn.show_activity("proving", f"Replaying {name}")
                replay = await self._prover.replay(finding)
                await self._save(
                    ledger=self.round.ledger.changing(name, replay=replay, may_be_proven=False)
                )

    async def _settle(self) -> None:
        """Notes which of the findings that no thread reported again are to leave."""
        ledger, subject, pending = self.round.ledger, self._subject, set(self.round.pending)
        left_out = {
            name: finding
            for name, finding in ledger.standing.items()
            if name in self._checked and name not in self._reported
            if not (finding.is_held or finding.path in pending)
        }
        withdrawing = {name: why for name, why in self._withdrawn.items() if name in left_out}
        fixed = (name for name, finding in left_out.items() if subject.may_have_fixed(finding))
        for name, finding in left_out.items():
            if finding.state is None:  # It is not known, so a change counts from here on.
                ledger = ledger.changing(name, state=subject.digest)
        resolving = [name for name in fixed if name not in withdrawing]
        await self._save(ledger=ledger, resolving=resolving, withdrawing=withdrawing)

    async def _verify(self) -> None:
        standing = self.round.but(is_completed=True).result.by_urgency
        wanted = [
            name for name, finding in standing.items() if not (finding.is_held or finding.check)
        ]
        if left_out := wanted[MAX_CHECKS:]:
            self._turn.warn(
                f"Only {MAX_CHECKS} findings are checked. Left out: {', '.join(left_out)}"
            )
        self._turn.show_activity("thinking", "Checking the findings")
        await together(*map(self._check, wanted[:MAX_CHECKS]))

    async def _check(self, name: str) -> None:
        setup, finding = self._session.setup, self.round.ledger.standing[name]
        prompt = check_prompt(
            self._subject, self._parts, finding, enforces_schema=setup.config.is_openais_own
        )
        assert self._turn.selection, "the turn runs here"
        prepared = PreparedTurn(prompt, self._turn.selection, setup)
        reply = await self._helpers.ask(nullcontext((prepared, no_tools)))
        if reply.was_started:
            self._count_thread()
        await self._save(ledger=self.round.ledger.changing(name, check=check_in(reply)))

    async def _tell_own_thread(self) -> None:
        findings = (self.round.but(is_completed=True).as_text() or "")[:MAX_TOLD_CHARACTERS]
        try:
            text = prompts.ALL_FINDINGS.format(findings=findings)
            await self._session.child.codex.add_message(self._turn.thread.id, "user", text)
        except DiscussionError as error:
            self._turn.warn(f"A reply will not know the other threads' findings. {error}")

    def _count_thread(self) -> None:
        self.round = self.round.but(threads=self.round.threads + 1)

    async def _save(self, **changes: object) -> None:
        self.round = self.round.but(**changes)
        await self._preparation.services.history.save(
            self._turn, **{ROUND: self.round.model_dump_json()}
        )
