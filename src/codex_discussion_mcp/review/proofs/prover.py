"""Decides a proof's status by running its command.

The command must fail without the fix and pass with it. The two runs are repeated in alternation,
so that a flaky test is unlikely to be taken for a proof.
"""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from codex_discussion_mcp.git.diffs import FileDiff, parse_diff
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.review.evidence import BeforeChange, Proof, Recheck, Replay
from codex_discussion_mcp.review.proofs.fairness import Diffs
from codex_discussion_mcp.review.proofs.flakiness import FLAKY, FlakinessHistory
from codex_discussion_mcp.review.runs.interface import Replayer, explain_failure, sources_of_tests
from codex_discussion_mcp.review.runs.outputs import error_types, reports_missing_name
from codex_discussion_mcp.review.runs.own_tests import how_silenced, with_own_tests
from codex_discussion_mcp.review.runs.run import (
    NO_TEST_RAN,
    InconclusiveError,
    Run,
    wants_another_pair,
)
from codex_discussion_mcp.util import timing

MAX_OWN_TESTS = 20  # The most of a proof's failing tests that are recorded for a later recheck.

# The labels of the three kinds of run. The model sees them above each run's output.
WITHOUT_FIX = "Without the fix"
WITH_FIX = "With the fix"
BEFORE_CHANGE = "Before this change"

# A line that may declare a test, such as "def test_last", "fn last" or "it(".
_DECLARES_A_TEST = re.compile(r"\b(def|fn|func|void|function) +\w+|\b(it|test)\(")

Runs = dict[str, Run]
"""The latest run of each kind, by its label."""


@dataclass(frozen=True)
class Prover:
    """Proves findings on one state of the project's files, and rechecks earlier proofs on it."""

    replayer: Replayer
    state: State
    old: State | None = None  # The files before the change under review.
    flakiness: FlakinessHistory = field(default_factory=FlakinessHistory)

    async def run(self, proof: Proof) -> Run:
        """Run the command once with the proof's diffs. Raise InconclusiveError if it is flaky."""
        test = parse_diff(proof.test)
        fix = parse_diff(proof.fix)
        if self.flakiness.is_flaky(proof.command):
            raise InconclusiveError(FLAKY)
        run = await self.replayer.run(self.state, proof.command, test, fix)
        self.flakiness.note_run(proof, passed=run.passed)
        if self.flakiness.is_flaky(proof.command):
            raise InconclusiveError(FLAKY, run.printed)
        return run

    async def prove(self, proof: Proof, without_fix: Run | None = None) -> tuple[Replay, Runs]:
        """Decide a proof's status. Return it as a `Replay`, with the runs to show to the model.

        `without_fix` is an earlier run of the same command and test, which saves making that run.
        """
        runs: Runs = {}
        if without_fix:
            runs[WITHOUT_FIX] = without_fix
        try:
            return await self._decide(proof, runs), runs
        except InconclusiveError as error:
            output = error.output
            if not output and runs:
                output = runs[WITHOUT_FIX].output
            caveats = self._stale_builds(proof) if WITH_FIX in runs else []
            replay = Replay(status="inconclusive", reason=error.reason, output=output)
            return replace(replay, caveats=caveats), runs

    async def _decide(self, proof: Proof, runs: Runs) -> Replay:
        """Return a "proven" or "notReproduced" replay, or raise InconclusiveError.

        The runs are added to `runs` as they are made, so the caller has them in either case.
        """
        # The command must fail without the fix.
        unfixed = replace(proof, fix="")
        if WITHOUT_FIX not in runs:
            runs[WITHOUT_FIX] = await self.run(unfixed)
        before = runs[WITHOUT_FIX]
        if before.passed and before.printout.ran_no_test:
            raise InconclusiveError(" ".join(await self._why_no_test_ran(proof, before)))
        if before.passed:
            caveats = await self.doubts_about_a_pass(proof, before)
            return Replay(status="notReproduced", output=before.output, caveats=caveats)

        # There must be a fix, and it must leave the test alone.
        test = parse_diff(proof.test)
        fix = parse_diff(proof.fix)
        if not fix:
            cause = "" if before.ending == "failed" else f" {before.how}"
            raise InconclusiveError(f"The command fails, but there is no fix to try.{cause}")
        edited: list[str] = []
        for file in (*test, *fix):
            edited += file.names
        originals = await self.replayer.texts(self.state, edited)
        diffs = Diffs(proof.command, test, fix, originals)
        refusal = diffs.refusal()
        if refusal:
            raise InconclusiveError(refusal)

        # The command must pass with the fix.
        after = await self.run(proof)
        runs[WITH_FIX] = after
        if not after.passed:
            self.flakiness.note_unproven(proof)
            raise InconclusiveError(await self._why_the_fix_failed(proof, after), after.printed)
        # A timeout shows a hang only if the fix is much faster. The command may just be slow.
        if before.ending == "timedOut" and before.seconds - after.seconds < timing.REPLAY / 2:
            raise InconclusiveError("The command takes nearly all its time. Run fewer tests.")
        if after.printout.ran_no_test:
            raise InconclusiveError(f"With the fix: {NO_TEST_RAN}", after.printed)

        # Both results must repeat. `run` raises as soon as one differs from the first time.
        pairs = 1
        seconds = before.seconds + after.seconds
        while wants_another_pair(pairs, seconds, self.flakiness.pairs_for(proof)):
            failing = await self.run(unfixed)
            passing = await self.run(proof)
            seconds += failing.seconds + passing.seconds
            pairs += 1

        caveats = [*diffs.caveats(), *_doubts_about_runs(before, after)]
        replay = Replay(
            status="proven",
            output=before.output,
            before_change=await self._before_change(diffs, runs),
            caveats=caveats,
            ending=before.ending,
            test_only_lines=diffs.lines_only_in_test(),
            skipped=after.printout.skipped,
            ran=after.printout.ran,
        )
        own_tests = list(before.printout.failed)[:MAX_OWN_TESTS]
        if not own_tests:
            return replay
        sources = await sources_of_tests(self.replayer, self.state, applied=test)
        return with_own_tests(replay, own_tests, sources)

    async def _why_the_fix_failed(self, proof: Proof, run: Run) -> str:
        """Return the reason to report when the command fails even with the fix."""
        sentences = ["The command fails with the fix too."]
        cause = await explain_failure(self.replayer, self.state, run, proof.command, proof.test)
        if cause:
            sentences.append(cause)
        if run.ending == "timedOut":
            sentences.append("Run fewer tests.")
        return " ".join(sentences)

    async def doubts_about_a_pass(self, proof: Proof, run: Run) -> list[str]:
        """Return the reasons why a run without the fix may pass even if the defect is real."""
        doubts = self._stale_builds(proof)
        if run.printout.ran_no_test:
            return doubts + await self._why_no_test_ran(proof, run)
        text = f"{proof.command}\n{proof.test}"
        if self.replayer.hints.hidden_files(text):
            doubts += self.replayer.hints.withheld(text)
        return doubts

    async def _why_no_test_ran(self, proof: Proof, run: Run) -> list[str]:
        """Return a sentence that no test ran, followed by hints on what the sandbox withheld.

        A test that skips itself prints no cause, so the tests' sources are searched too.
        """
        sources = await sources_of_tests(self.replayer, self.state)
        text = "\n".join([run.printed, proof.command, proof.test, *sources.values()])
        hints = await asyncio.to_thread(self.replayer.hints.withheld, text)
        return [NO_TEST_RAN, *hints]

    def _stale_builds(self, proof: Proof) -> list[str]:
        """Return a warning, in a list, if the command may load a build that lacks the fix."""
        fixed = [file.name for file in parse_diff(proof.fix)]
        warning = self.replayer.hints.stale_builds(self.state, fixed)
        return [warning] if warning else []

    async def _before_change(self, diffs: Diffs, runs: Runs) -> BeforeChange:
        """Run the test on the files before the change, to see if the change caused the defect.

        Return "notRun" if the run says nothing about that, as when the tested code is new.
        """
        if not self.old:
            return "notRun"
        try:
            old_run = await self.replayer.run(self.old, diffs.command, diffs.test)
        except InconclusiveError:
            return "notRun"
        runs[BEFORE_CHANGE] = old_run
        if old_run.passed:
            return "notRun" if old_run.printout.ran_no_test else "passes"

        # A failure counts only if the faulty code existed then, and failed in the same way.
        new_run = runs[WITHOUT_FIX]
        fixed_files = [file.name for file in diffs.fix if not file.is_new]
        if fixed_files and self.old.files.keys().isdisjoint(fixed_files):
            return "notRun"
        if reports_missing_name(old_run.printed) and not reports_missing_name(new_run.printed):
            return "notRun"
        return "fails" if _fail_alike(old_run, new_run) else "notRun"

    async def recheck(self, proof: Proof, proven: Replay) -> Recheck:
        """Run an earlier proof's command on this state, to see whether the defect is fixed.

        `proven` is the replay that proved it. The proof's fix is not applied. Its test is applied
        only to the files where the user has not added that test already.
        """
        test = parse_diff(proof.test)
        current_texts = await self.replayer.texts(self.state, [file.name for file in test])
        missing = []
        for file in test:
            if not _is_adopted(file, current_texts.get(file.name), proven.test_only_lines):
                missing.append(file)
        fix = parse_diff(proof.fix)

        async def run_command() -> Run:
            return await self.replayer.run(self.state, proof.command, missing, earlier_fix=fix)

        try:
            run = await run_command()
            if run.passed:
                await self._require_own_tests(run, proven, test, missing)
                second_run = await run_command()
                if not second_run.passed:
                    raise InconclusiveError("The command is flaky: it passed, and then failed.")
            elif run.ending not in ("failed", proven.ending):
                # An ending such as a timeout shows the defect only if the proof ended that way too.
                raise InconclusiveError(self.replayer.hints.explain(run), run.printed)
        except InconclusiveError as error:
            return Recheck(status="inconclusive", reason=error.reason, output=error.output)
        if run.passed:
            return Recheck(status="passes", output=run.output)
        return Recheck(status="stillFails", output=run.output)

    async def _require_own_tests(
        self, run: Run, proven: Replay, test: list[FileDiff], applied: list[FileDiff]
    ) -> None:
        """Raise InconclusiveError if the run passed because the proof's test is skipped or gone."""
        if run.printout.ran_no_test:
            raise InconclusiveError(NO_TEST_RAN, run.printed)
        sources = {}
        if proven.declared_tests:
            sources = await sources_of_tests(
                self.replayer, self.state, [file.name for file in test], applied
            )
        reason = how_silenced(proven, run.printout, sources)
        if reason:
            raise InconclusiveError(reason, run.printed)


def _fail_alike(one: Run, other: Run) -> bool:
    """Return whether two runs ended alike, with the same failing tests and exception types."""

    def symptoms(run: Run) -> object:
        return run.ending, run.status, set(run.printout.failed), error_types(run.output)

    return symptoms(one) == symptoms(other)


def _doubts_about_runs(before: Run, after: Run) -> Iterator[str]:
    """Yield the caveats that follow from the runs without (`before`) and with (`after`) the fix."""
    if before.ending != "failed":
        yield f"Without the fix, the command did not fail as a test does. {before.how}"
    elif reports_missing_name(before.printed):
        yield "The test failed on a missing name, so it may show only that the fix adds that name."
    if after.printout.skipped > before.printout.skipped:
        yield "More tests are skipped with the fix than without it."


def _is_adopted(test: FileDiff, text: str | None, test_only_lines: dict[str, list[str]]) -> bool:
    """Return whether the user's file already contains this diff of the test, perhaps edited.

    `text` is the file's current text, or None if there is no such file. An existing file must have
    all of the test's declarations, or more than half of the lines that the test added.
    """
    if text is None:
        return False
    if test.is_new:
        return True
    test_lines = test_only_lines.get(test.name, [])
    file_lines = {line.strip() for line in text.split("\n")}
    declarations = [line for line in test_lines if _DECLARES_A_TEST.search(line)]
    if declarations and file_lines.issuperset(declarations):
        return True
    shared_lines = file_lines.intersection(test_lines)
    return len(shared_lines) > len(set(test_lines)) / 2
