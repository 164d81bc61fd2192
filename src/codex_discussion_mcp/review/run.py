"""Runs one round of a review: its reviewers, the project's tests, the proofs and the checks.

Each result is saved as soon as it is known, so that a crash or a cancel loses as little as
possible. `turn.py` prepares the round, and `round.py` decides its verdict.
"""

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
from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.evidence import Captured
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.input import ReviewInput
from codex_discussion_mcp.review.message import (
    MAX_CHECKS,
    Assignment,
    check_prompt,
    parse_check,
    review_prompt,
)
from codex_discussion_mcp.review.project_tests.finding import with_tests
from codex_discussion_mcp.review.proofs.capture import TOOLS, Capture
from codex_discussion_mcp.review.proofs.flakiness import FLAKY, FlakinessHistory
from codex_discussion_mcp.review.report import Report, parse_report
from codex_discussion_mcp.review.round import Reviewer, Round, decide_outcome
from codex_discussion_mcp.review.rows import attach_round
from codex_discussion_mcp.review.workbench import OpenSandboxes, Workbench
from codex_discussion_mcp.util.conditions import together
from codex_discussion_mcp.util.ecosystems import TEST_PATH
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.files import short_digest

MAX_TOLD_CHARACTERS = 200_000  # The limit on the list of findings that the own thread is told.
# When a thread's context is full, Codex compacts it into a summary. That keeps at least the newest
# 20,000 tokens of the user's messages, at 4 bytes a token. This limit is a little lower.
KEPT_BY_COMPACTION_BYTES = 76_000


class RoundLog:
    """Holds the latest `Round` while it runs, and writes its updates to the store."""

    turn: Turn  # Set when the turn has begun.

    def __init__(self, review: Round, history: History) -> None:
        self.round = review
        self.proof_names: list[str] = []  # The proofs that were made in this round.
        self.flakiness = FlakinessHistory(review.flaky)
        self._history = history

    async def save(self, review: Round) -> None:
        self.round = replace(review, flaky=sorted(self.flakiness.flaky))
        attach_round(self.turn, self.round)
        await self._history.save(self.turn)

    async def update_finding(self, finding: Finding) -> None:
        await self.save(replace(self.round, ledger=self.round.ledger.updating(finding)))

    async def keep_proof(self, captured: Captured) -> str:
        """Save a proof that the model has made, and return its new name, such as "proof-1"."""
        number = self.round.proofs_made + 1
        name = f"proof-{number}"
        self.proof_names.append(name)
        all_captured = self.round.captured | {name: captured}
        await self.save(replace(self.round, proofs_made=number, captured=all_captured))
        return name

    def count_thread(self) -> None:
        """Count a thread that is starting. The count reaches the store with the next `save`."""
        self.round = replace(self.round, threads=self.round.threads + 1)


class RoundRunner:
    """Runs the reviewers and the tests, replays the proofs, and then has the findings checked.

    Call `prepare_own_turn` before the turn starts, and `run` once it has.
    """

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
        """`work` has the assignment and the message for each of `review.reviewers`, in order."""
        self.log = RoundLog(review, context.services.history)
        self.review_input = review_input
        self._work = work
        self._context = context
        self._options = review.options
        self._bench = Workbench(
            review_input.snapshot,
            lambda snapshot: open_sandboxes(snapshot, context),
            self.log.flakiness,
        )
        self._own_capture: Capture | None = None  # Answers the own thread's calls of proof tools.
        self._proven_before = {
            name for name, finding in review.ledger.standing.items() if finding.is_proven
        }

    @property
    def _own_assignment(self) -> Assignment:
        assignment, _ = self._work[0]
        return assignment

    async def prepare_own_turn(self, draft: PreparedTurn) -> PreparedTurn:
        """Return the own thread's turn with its message, its tools and any scratch copy."""
        # Codex accepts tools only when a thread starts. The proof tools are therefore given even
        # without `prove`, in case a later round asks for proofs.
        tools = TOOLS if self.review_input.snapshot else ()
        _, prompt = self._work[0]
        draft = replace(draft, prompt=prompt, tools=tools)
        self._settings = draft.settings
        if self.log.round.asks_for_proofs(is_own_thread=True):
            with_copy = self._bench.with_copy(draft, self.log.keep_proof)
            draft, self._own_capture = await self._context.cleanup.enter_async_context(with_copy)
        return draft

    async def answer_tool(self, call: ToolCalled) -> str | None:
        return await self._bench.answer_tool(self._own_capture, call)

    async def run(self, turn: Turn, threads: Threads) -> None:
        self._threads = threads
        self.log.turn = turn
        try:
            await self._run_round(turn)
        finally:
            # Break the reference cycle with `threads`, which would keep the snapshot in memory.
            del self._threads

    async def _run_round(self, turn: Turn) -> None:
        async def own_thread() -> None:
            answer = await self._threads.own()
            await self._record_answer(0, answer, self._own_capture)

        async def reviewers() -> None:
            async with self._bench.watching_disk():
                helpers = [self._run_helper(number) for number in range(1, len(self._work))]
                await together(own_thread(), *helpers)
            if self.log.round.tests and self.log.round.tests.is_pending:
                turn.show_activity("proving", "Running the project's tests")

        await together(reviewers(), self._run_tests())
        if not self.log.round.has_a_review:
            return
        await self._ask_about_rewritten_tests()
        if self._options.prove and not self.log.round.has_tools:
            await self._prove_in_a_helper()
        await self._replay_earlier_proofs()
        await self._revoke_flaky_proofs()
        await self._run_tests_with_fixes()
        if self._options.verify:
            await self._check_findings()
        tests = self.log.round.tests
        if self.log.round.threads > 1 or (tests and tests.status == "broken"):
            await self._tell_own_thread()

    # The reviewers and the project's tests

    async def _run_helper(self, number: int) -> None:
        """Run the reviewer at this index in a helper thread, and record its answer."""
        assignment, prompt = self._work[number]
        answer, capture = await self._ask_helper(assignment.selection, prompt)
        await self._record_answer(number, answer, capture)

    async def _prove_in_a_helper(self) -> None:
        """Have a helper prove the findings of an own thread that lacks the proof tools.

        Codex accepts tools only when a thread starts, so a thread that began as a plain discussion
        cannot get them.
        """
        review = self.log.round
        own = self._own_assignment
        standing = review.ledger.standing
        unproven = [name for name in review.reviewers[0].reported if not standing[name].is_proven]
        if not unproven:
            return
        assignment = replace(own, standing=unproven, is_own=False, knows=None, only_proves=True)
        prompt = review_prompt(self.review_input, review, assignment, self._settings)
        answer, capture = await self._ask_helper(assignment.selection, prompt)
        report = await asyncio.to_thread(parse_report, answer.text)
        if not (report and report.reviewed):
            cause = answer.failure or "Codex gave no report."
            self.log.turn.warn(f"No proofs were made. {cause}")
            return
        self._work.append((assignment, prompt))
        reviewers = [*review.reviewers, Reviewer()]
        self.log.round = replace(self.log.round, reviewers=reviewers)
        await self._record_answer(len(reviewers) - 1, answer, capture)

    async def _ask_helper(
        self, selection: Selection, prompt: Prompt, *, is_check: bool = False
    ) -> tuple[ThreadAnswer, Capture | None]:
        """Run a helper thread. Return its answer, and the `Capture` with its proofs if it has one.

        If the review asks for proofs, every helper gets a scratch copy. A helper that only checks
        a finding can run code there, but cannot make proofs.
        """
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
                # A helper inherits the own thread's tools. Add the proof tools if that has none.
                if capture and not self.log.round.has_tools:
                    draft = replace(draft, tools=TOOLS)
                self.log.count_thread()
                yield draft, partial(self._bench.answer_tool, capture)

        answer = await self._threads.ask(preparing())
        return answer, capture

    async def _record_answer(
        self, number: int, answer: ThreadAnswer, capture: Capture | None
    ) -> None:
        """Parse the answer of the reviewer at this index, and save the round with its findings."""
        assignment, prompt = self._work[number]
        report = await asyncio.to_thread(parse_report, answer.text)
        if report:
            found_by = [assignment.selection.model] if self._options.panel else []
            findings = []
            for finding in report.findings:
                located = await self.review_input.locate(finding)
                findings.append(replace(located, found_by=found_by))
            report = replace(report, findings=findings)
        lost_diff = self._lost_diff(assignment, prompt, answer)
        self._warn_if_unfinished(assignment, answer, report, lost_diff=lost_diff)
        own_proofs = capture.names if capture else []
        review = self.log.round.with_report(
            number,
            report,
            own_proofs,
            was_compacted=lost_diff,
            lacked_commands=answer.lacked_commands,
        )
        await self.log.save(review)

    def _lost_diff(self, assignment: Assignment, prompt: Prompt, answer: ThreadAnswer) -> bool:
        """Whether a compaction may have removed some of the diff from the thread's context."""
        transcript = self.log.turn.transcript
        if assignment.knows:
            # Most of the diff is in an earlier message, which any compaction may have dropped.
            return transcript.has_compaction
        texts = [prompt.text, *prompt.attached]
        if assignment.is_own:
            # Messages that the caller sent during the turn are newer, so Codex keeps them first.
            texts += [message.text for message in transcript.of_kind("user")[1:]]
        size = len("".join(texts).encode(errors="replace"))
        return answer.was_compacted and size > KEPT_BY_COMPACTION_BYTES

    def _warn_if_unfinished(
        self,
        assignment: Assignment,
        answer: ThreadAnswer,
        report: Report | None,
        *,
        lost_diff: bool,
    ) -> None:
        model = assignment.selection.model
        turn = self.log.turn
        share = "its input"
        if assignment.parts > 1:
            share = f"part {assignment.number + 1} of {assignment.parts}"
        if report and report.reviewed:
            if lost_diff:
                turn.warn(
                    f"{model} may not have seen all of {share}: its context filled up, and Codex "
                    "compacted the thread. Review again, or review fewer files with `paths`."
                )
        elif len(self._work) > 1:  # With a single thread, the turn's own result shows the failure.
            if answer.failure:
                cause = answer.failure
            elif report:
                cause = report.summary
            else:
                cause = "Codex's answer could not be read as a review."
            turn.warn(f"{model} did not review {share}. {cause}")

    async def _run_tests(self) -> None:
        """Run the project's tests if the caller asked for them, and save the result."""
        if not self.log.round.tests:
            return
        tests, replay = await self._bench.run_tests(self.log.round.tests.command)
        earlier = self.log.round.ledger.about_tests(tests.command)
        if earlier and earlier.is_proven:
            earlier = replace(earlier, replay=await self._bench.replay(earlier))
        changed = [diff.name for diff in self.review_input.diffs]
        await self.log.save(with_tests(self.log.round, tests, replay, earlier, changed))

    async def _ask_about_rewritten_tests(self) -> None:
        """Have a helper judge the tests that the change edits and whose old versions fail.

        Such an edit may follow an intended change of behaviour, or it may hide a defect. Codex is
        asked only once for each version of the test files.
        """
        review = self.log.round
        rewritten = review.tests.rewritten if review.tests else []
        test_diffs = [diff for diff in self.review_input.diffs if TEST_PATH.fullmatch(diff.name)]
        file_versions = [self.review_input.version_of(diff.name) for diff in test_diffs]
        version = short_digest(ascii([rewritten, file_versions]))
        if not rewritten or version == review.judged_rewrites:
            return
        assignment = self._first_assignment_with(test_diffs)
        assignment = replace(assignment, standing=[], is_own=False, knows=None, rewritten=rewritten)
        prompt = review_prompt(self.review_input, review, assignment, self._settings)
        self._work.append((assignment, prompt))
        reviewers = [*review.reviewers, Reviewer(part=assignment.number)]
        await self.log.save(replace(review, reviewers=reviewers))
        await self._run_helper(len(reviewers) - 1)
        if self.log.round.reviewers[-1].ending == "reviewed":
            await self.log.save(replace(self.log.round, judged_rewrites=version))

    def _first_assignment_with(self, diffs: list[FileDiff]) -> Assignment:
        """Return the first assignment whose part has one of the diffs, or else the own thread's."""
        for assignment, _ in self._work:
            if any(diff in diffs for diff in assignment.part):
                return assignment
        return self._own_assignment

    # The steps after all reviewers have ended

    async def _replay_earlier_proofs(self) -> None:
        """Rerun the proofs of earlier rounds. A proven finding stands until its command passes."""
        tests = self.log.round.tests
        for name, finding in self.log.round.ledger.by_urgency.items():
            has_just_run = tests and finding.broken_command == tests.command
            is_new = finding.proof_name in self.log.proof_names
            if finding.is_proven and not (has_just_run or is_new):
                self.log.turn.show_activity("proving", f"Replaying {name}")
                replay = await self._bench.replay(finding)
                await self.log.update_finding(replace(finding, replay=replay))

    async def _revoke_flaky_proofs(self) -> None:
        """Mark a proof as inconclusive if its command has turned out to be flaky.

        A flaky command can be `proven` by chance, before a later run exposes it.
        """
        for finding in self.log.round.ledger.standing.values():
            is_flaky = finding.proof and self.log.flakiness.is_flaky(finding.proof.command)
            if is_flaky and finding.replay and not finding.broken_command:
                replay = replace(finding.replay, status="inconclusive", reason=FLAKY)
                await self.log.update_finding(replace(finding, replay=replay))

    async def _run_tests_with_fixes(self) -> None:
        """Add a caveat to each newly proven finding whose fix makes the project's tests fail."""
        tests = self.log.round.tests
        if not (tests and tests.status == "passes"):
            return
        for name, finding in self.log.round.ledger.by_urgency.items():
            proof = finding.proof
            replay = finding.replay
            if proof and replay and finding.is_proven and name not in self._proven_before:
                self.log.turn.show_activity("proving", f"Running the tests with the fix of {name}")
                caveat = await self._bench.caveat_if_fix_breaks_tests(tests.command, proof)
                if caveat:
                    replay = replace(replay, caveats=[*replay.caveats, caveat])
                    await self.log.update_finding(replace(finding, replay=replay))

    async def _check_findings(self) -> None:
        """Get a second opinion on the most urgent findings that are neither proven nor checked."""
        standing = decide_outcome(self.log.round, is_completed=True).ledger.by_urgency
        unchecked = [
            name for name, finding in standing.items() if not (finding.is_proven or finding.check)
        ]
        if len(unchecked) > MAX_CHECKS:
            left_out = ", ".join(unchecked[MAX_CHECKS:])
            self.log.turn.warn(
                f"`verify` checks only the {MAX_CHECKS} most urgent findings. Left out: {left_out}"
            )
        self.log.turn.show_activity("thinking", "Checking the findings")
        async with self._bench.watching_disk():
            checks = [self._check_finding(name) for name in unchecked[:MAX_CHECKS]]
            await together(*checks)

    async def _check_finding(self, name: str) -> None:
        review = self.log.round
        finding = review.ledger.standing[name]
        parts = [assignment.part for assignment, _ in self._work]
        prompt = check_prompt(self.review_input, review.target, parts, finding, self._settings)
        answer, _ = await self._ask_helper(self._own_assignment.selection, prompt, is_check=True)
        await self.log.update_finding(replace(finding, check=parse_check(answer)))

    async def _tell_own_thread(self) -> None:
        """Add all findings to the own thread, so that the caller can discuss any of them there."""
        findings = decide_outcome(self.log.round, is_completed=True).as_text() or ""
        text = prompts.ALL_FINDINGS.format(findings=findings[:MAX_TOLD_CHARACTERS])
        try:
            await self._threads.tell(text)
        except DiscussionError as error:
            self.log.turn.warn(
                "Codex could not be told the full list of findings, so quote any that you ask "
                f"about in a reply. {error}"
            )
