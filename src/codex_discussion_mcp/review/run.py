"""Runs one round: its threads, its replays and its checks. Each result is recorded as it comes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial

from codex_discussion_mcp.codex.events import ToolCalled
from codex_discussion_mcp.codex.values import Prompt
from codex_discussion_mcp.discussion.handler import TurnContext
from codex_discussion_mcp.discussion.helpers import ThreadAnswer, Threads
from codex_discussion_mcp.discussion.history.finder import History
from codex_discussion_mcp.discussion.session import AnswerTool, PreparedTurn
from codex_discussion_mcp.discussion.thread_settings import ThreadSettings
from codex_discussion_mcp.discussion.turn.selection import Selection
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.evidence import Captured
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.input import ReviewInput
from codex_discussion_mcp.review.message import (
    MAX_CHECKS,
    Assignment,
    check_in,
    check_prompt,
    review_prompt,
)
from codex_discussion_mcp.review.project_tests.finding import with_tests
from codex_discussion_mcp.review.proofs.capture import TOOLS, Capture
from codex_discussion_mcp.review.proofs.flakiness import FLAKY, FlakinessHistory
from codex_discussion_mcp.review.report import Report, parse_report
from codex_discussion_mcp.review.round import Reviewer, Round, decide_outcome
from codex_discussion_mcp.review.rows import keep_round
from codex_discussion_mcp.review.workbench import OpenSandboxes, Workbench
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.ecosystems import TEST_PATH
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.files import short_digest

MAX_TOLD_CHARACTERS = 200_000
# A compaction keeps the newest 20,000 tokens of the user's text, and Codex counts 4 bytes a token.
KEPT_BY_COMPACTION_BYTES = 76_000


class RoundLog:
    """The present state of a running round. Every change goes to the store at once."""

    turn: Turn  # Set when the turn has begun.

    def __init__(self, review: Round, history: History) -> None:
        self.round = review
        self.proof_names: list[str] = []  # Of those that were made in this round.
        self.flakiness = FlakinessHistory(review.flaky)
        self._history = history

    async def save(self, review: Round) -> None:
        self.round = replace(review, flaky=sorted(self.flakiness.flaky))
        keep_round(self.turn, self.round)
        await self._history.save(self.turn)

    async def update_finding(self, finding: Finding) -> None:
        await self.save(replace(self.round, ledger=self.round.ledger.updating(finding)))

    async def keep_proof(self, captured: Captured) -> str:
        number = self.round.proofs_made + 1
        name = f"proof-{number}"
        self.proof_names.append(name)
        all_captured = self.round.captured | {name: captured}
        await self.save(replace(self.round, proofs_made=number, captured=all_captured))
        return name

    def count_thread(self) -> None:
        self.round = replace(self.round, threads=self.round.threads + 1)


class RoundRunner:
    """Runs the reviewers and the tests, then replays the proofs, then has the findings checked."""

    _threads: Threads
    _settings: ThreadSettings

    def __init__(
        self,
        review: Round,
        review_input: ReviewInput,
        work: list[tuple[Assignment, Prompt]],
        context: TurnContext,
        open_sandboxes: OpenSandboxes,
    ) -> None:
        """`work` has an entry for each of the round's reviewers."""
        self.log = RoundLog(review, context.services.history)
        self.review_input = review_input
        self._work = work
        self._context = context
        self._options = review.options
        self._bench = Workbench(
            review_input.snapshot, lambda each: open_sandboxes(each, context), self.log.flakiness
        )
        self._own_capture: Capture | None = None
        self._proven_before = {
            name for name, each in review.ledger.standing.items() if each.is_proven
        }

    async def own_turn(self, draft: PreparedTurn) -> PreparedTurn:
        """Completes the turn of the discussion's own thread."""
        # The tools come also without `prove`, which a further round may ask for.
        tools = TOOLS if self.review_input.snapshot else ()
        draft = replace(draft, prompt=self._work[0][1], tools=tools)
        self._settings = draft.settings
        if self.log.round.asks_for_proofs(is_own_thread=True):
            enter = self._context.cleanup.enter_async_context
            draft, self._own_capture = await enter(
                self._bench.with_copy(draft, self.log.keep_proof)
            )
        return draft

    async def answer_tool(self, call: ToolCalled) -> str | None:
        return await self._bench.answer_tool(self._own_capture, call)

    async def run(self, turn: Turn, threads: Threads) -> None:
        self._threads = threads
        self.log.turn = turn
        try:
            await self._run_round(turn)
        finally:
            # The threads refer back to this runner, which would keep its snapshot in memory.
            del self._threads

    async def _run_round(self, turn: Turn) -> None:
        async def own_thread() -> None:
            await self._take(0, await self._threads.own(), self._own_capture)

        async def reviewers() -> None:
            async with self._bench.watching_disk():
                await together(own_thread(), *map(self._helper, range(1, len(self._work))))
            if self.log.round.tests and self.log.round.tests.is_pending:
                turn.show_activity("proving", "Running the project's tests")

        await together(reviewers(), self._run_tests())
        if not self.log.round.has_a_review:
            return
        await self._ask_about_rewritten_tests()
        if self._options.prove and not self.log.round.has_tools:
            await self._prove_in_a_helper()
        await self._replay_earlier_proofs()
        await self._take_back_flaky_proofs()
        await self._run_tests_with_fixes()
        if self._options.verify:
            await self._verify()
        tests = self.log.round.tests
        if self.log.round.threads > 1 or (tests and tests.status == "broken"):
            await self._tell_own_thread()

    # Finding

    async def _helper(self, number: int) -> None:
        assignment, prompt = self._work[number]
        answer, capture = await self._ask_helper(assignment.selection, prompt)
        await self._take(number, answer, capture)

    async def _prove_in_a_helper(self) -> None:
        """Codex takes tools only when a thread begins, so one that began as no review has none."""
        review, own = self.log.round, self._work[0][0]
        standing = review.ledger.standing
        unproven = [name for name in review.reviewers[0].reported if not standing[name].is_proven]
        if not unproven:
            return
        assignment = replace(own, standing=unproven, is_own=False, knows=None, only_proves=True)
        prompt = review_prompt(self.review_input, review, assignment, self._settings)
        answer, capture = await self._ask_helper(assignment.selection, prompt)
        report = await asyncio.to_thread(parse_report, answer.text)
        if not (report and report.reviewed):
            self.log.turn.warn(f"No proofs were made. {answer.failure or 'Codex gave no report.'}")
            return
        self._work.append((assignment, prompt))
        reviewers = [*review.reviewers, Reviewer()]
        self.log.round = replace(self.log.round, reviewers=reviewers)
        await self._take(len(reviewers) - 1, answer, capture)

    async def _ask_helper(
        self, selection: Selection, prompt: Prompt, *, is_check: bool = False
    ) -> tuple[ThreadAnswer, Capture | None]:
        """Runs a helper thread. With `prove` it has a copy, and a finder also has the tools."""
        capture = None

        @asynccontextmanager
        async def preparing() -> AsyncIterator[tuple[PreparedTurn, AnswerTool]]:
            nonlocal capture
            draft = PreparedTurn(prompt, selection, self._settings)
            async with AsyncExitStack() as stack:
                if self._options.prove:
                    purpose = prompts.COPY_FOR_A_CHECK if is_check else ""
                    with_copy = self._bench.with_copy(draft, self.log.keep_proof, purpose)
                    draft, own_capture = await stack.enter_async_context(with_copy)
                    if not is_check:
                        capture = own_capture
                if capture and not self.log.round.has_tools:
                    draft = replace(draft, tools=TOOLS)
                self.log.count_thread()
                yield draft, partial(self._bench.answer_tool, capture)

        answer = await self._threads.ask(preparing())
        return answer, capture

    async def _take(self, number: int, answer: ThreadAnswer, capture: Capture | None) -> None:
        """Enters a reviewer's answer in the round."""
        assignment, prompt = self._work[number]
        report = await asyncio.to_thread(parse_report, answer.text)
        if report:
            found_by = [assignment.selection.model] if self._options.panel else []
            located = [await self.review_input.locate(finding) for finding in report.findings]
            report = replace(
                report, findings=[replace(each, found_by=found_by) for each in located]
            )
        was_cut = self._was_cut(assignment, prompt, answer)
        self._warn_if_unfinished(assignment, answer, report, was_cut=was_cut)
        own_proofs = capture.names if capture else []
        review = self.log.round.with_report(
            number,
            report,
            own_proofs,
            was_compacted=was_cut,
            lacked_commands=answer.lacked_commands,
        )
        await self.log.save(review)

    def _was_cut(self, assignment: Assignment, prompt: Prompt, answer: ThreadAnswer) -> bool:
        """Whether a compaction has taken some of the diff out of the thread's view."""
        transcript = self.log.turn.transcript
        if assignment.knows:  # Most of its diff is in an earlier message.
            return transcript.has_compaction
        texts = [prompt.text, *prompt.attached]
        if assignment.is_own:  # Steers are newer, and so are kept first.
            texts += [steer.text for steer in transcript.of_kind("user")[1:]]
        size = len("".join(texts).encode(errors="replace"))
        return answer.was_compacted and size > KEPT_BY_COMPACTION_BYTES

    def _warn_if_unfinished(
        self, assignment: Assignment, answer: ThreadAnswer, report: Report | None, *, was_cut: bool
    ) -> None:
        model, turn = assignment.selection.model, self.log.turn
        share = "it"
        if assignment.parts > 1:
            share = f"part {assignment.number + 1} of {assignment.parts}"
        if report and report.reviewed:
            if was_cut:
                turn.warn(
                    f"{model} did not have all of {share} in view: Codex compacted the thread, "
                    "which cuts the diff. Review again, or review less at once with paths."
                )
        elif len(self._work) > 1:  # With one thread, the turn's own ending says it.
            cause = answer.failure or (report.summary if report else "Its answer was no review.")
            turn.warn(f"{model} did not review {share}. {cause}")

    async def _run_tests(self) -> None:
        if not self.log.round.tests:
            return
        tests, replay = await self._bench.run_tests(self.log.round.tests.command)
        earlier = self.log.round.ledger.about_tests(tests.command)
        if earlier and earlier.is_proven:
            earlier = replace(earlier, replay=await self._bench.replay(earlier))
        changed = [diff.name for diff in self.review_input.diffs]
        await self.log.save(with_tests(self.log.round, tests, replay, earlier, changed))

    async def _ask_about_rewritten_tests(self) -> None:
        """Honest changes rewrite tests too, so Codex judges. It is asked once for each version."""
        review = self.log.round
        rewritten = review.tests.rewritten if review.tests else []
        in_tests = [diff for diff in self.review_input.diffs if TEST_PATH.fullmatch(diff.name)]
        version = ascii([rewritten, [self.review_input.version_of(d.name) for d in in_tests]])
        version = short_digest(version)
        if not rewritten or version == review.judged_rewrites:
            return
        having_tests = [each for each, _ in self._work if any(d in in_tests for d in each.part)]
        assignment = (having_tests or [self._work[0][0]])[0]
        assignment = replace(assignment, standing=[], is_own=False, knows=None, rewritten=rewritten)
        prompt = review_prompt(self.review_input, review, assignment, self._settings)
        self._work.append((assignment, prompt))
        reviewers = [*review.reviewers, Reviewer(part=assignment.number)]
        await self.log.save(replace(review, reviewers=reviewers))
        await self._helper(len(reviewers) - 1)
        if self.log.round.reviewers[-1].ending == "reviewed":
            await self.log.save(replace(self.log.round, judged_rewrites=version))

    # After all have ended

    async def _replay_earlier_proofs(self) -> None:
        """A finding that an earlier round proved stands until its command passes."""
        tests = self.log.round.tests
        for name, finding in self.log.round.ledger.by_urgency.items():
            has_just_run = tests and finding.broken_command == tests.command
            is_new = finding.proof_name in self.log.proof_names
            if finding.is_proven and not (has_just_run or is_new):
                self.log.turn.show_activity("proving", f"Replaying {name}")
                replay = await self._bench.replay(finding)
                await self.log.update_finding(replace(finding, replay=replay))

    async def _take_back_flaky_proofs(self) -> None:
        """A command may show itself flaky only after luck has made it `proven`."""
        for finding in self.log.round.ledger.standing.values():
            is_flaky = finding.proof and self.log.flakiness.is_flaky(finding.proof.command)
            if is_flaky and finding.replay and not finding.broken_command:
                replay = replace(finding.replay, status="inconclusive", reason=FLAKY)
                await self.log.update_finding(replace(finding, replay=replay))

    async def _run_tests_with_fixes(self) -> None:
        tests = self.log.round.tests
        if not (tests and tests.status == "passes"):
            return
        for name, finding in self.log.round.ledger.by_urgency.items():
            proof, replay = finding.proof, finding.replay
            if proof and replay and finding.is_proven and name not in self._proven_before:
                self.log.turn.show_activity("proving", f"Running the tests with the fix of {name}")
                harm = await self._bench.harm_of_fix(tests.command, proof)
                if harm:
                    replay = replace(replay, caveats=[*replay.caveats, harm])
                    await self.log.update_finding(replace(finding, replay=replay))

    async def _verify(self) -> None:
        standing = decide_outcome(self.log.round, is_completed=True).ledger.by_urgency
        wanted = [name for name, each in standing.items() if not (each.is_proven or each.check)]
        if len(wanted) > MAX_CHECKS:
            left_out = ", ".join(wanted[MAX_CHECKS:])
            self.log.turn.warn(f"Only {MAX_CHECKS} findings are checked. Left out: {left_out}")
        self.log.turn.show_activity("thinking", "Checking the findings")
        async with self._bench.watching_disk():
            await together(*map(self._check, wanted[:MAX_CHECKS]))

    async def _check(self, name: str) -> None:
        settings, finding = self._settings, self.log.round.ledger.standing[name]
        parts = [assignment.part for assignment, _ in self._work]
        prompt = check_prompt(self.review_input, self.log.round.target, parts, finding, settings)
        answer, _ = await self._ask_helper(self._work[0][0].selection, prompt, is_check=True)
        await self.log.update_finding(replace(finding, check=check_in(answer)))

    async def _tell_own_thread(self) -> None:
        findings = decide_outcome(self.log.round, is_completed=True).as_text() or ""
        text = prompts.ALL_FINDINGS.format(findings=findings[:MAX_TOLD_CHARACTERS])
        try:
            await self._threads.tell(text)
        except DiscussionError as error:
            self.log.turn.warn(f"A reply will not know the other threads' findings. {error}")
