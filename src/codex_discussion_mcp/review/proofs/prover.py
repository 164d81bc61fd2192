"""Decides a proof's status from its runs: it must fail and pass, in alternation."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from codex_discussion_mcp.git.diffs import FileDiff, parse_diff
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.review.evidence import BeforeChange, Proof, Recheck, Replay
from codex_discussion_mcp.review.proofs.fairness import Diffs
from codex_discussion_mcp.review.proofs.flakiness import FLAKY, FlakinessHistory
from codex_discussion_mcp.review.runs.hints import is_named
from codex_discussion_mcp.review.runs.interface import Replayer, explain_failure, sources_of_tests
from codex_discussion_mcp.review.runs.outputs import error_types, lacks_a_name
from codex_discussion_mcp.review.runs.own_tests import how_silenced, with_own_tests
from codex_discussion_mcp.review.runs.run import (
    NO_TEST_RAN,
    InconclusiveError,
    Run,
    wants_another_pair,
)
from codex_discussion_mcp.util import timing

MAX_OWN_TESTS = 20
WITHOUT_FIX, WITH_FIX, BEFORE_CHANGE = "Without the fix", "With the fix", "Before this change"
_DECLARES_A_TEST = re.compile(r"\b(def|fn|func|void|function) +\w+|\b(it|test)\(")

Runs = dict[str, Run]
"""The latest run of each kind, by its label."""


@dataclass(frozen=True)
class Prover:
    """Proves findings on one state, and rechecks those that were proven before."""

    replayer: Replayer
    state: State
    old: State | None = None  # The other side of the change.
    flakiness: FlakinessHistory = field(default_factory=FlakinessHistory)

    async def run(self, proof: Proof) -> Run:
        """Runs the command with the proof's diffs. Raises InconclusiveError if it is flaky."""
        test, fix = parse_diff(proof.test), parse_diff(proof.fix)
        output = ""
        if not self.flakiness.is_flaky(proof.command):
            run = await self.replayer.run(self.state, proof.command, test, fix)
            self.flakiness.note_run(proof, passed=run.passed)
            output = run.printed
        if self.flakiness.is_flaky(proof.command):
            raise InconclusiveError(FLAKY, output)
        return run

    async def prove(self, proof: Proof, without_fix: Run | None = None) -> tuple[Replay, Runs]:
        """`without_fix` is a run of this command and test, if there has been one."""
        runs = {WITHOUT_FIX: without_fix} if without_fix else {}
        try:
            return await self._decide(proof, runs), runs
        except InconclusiveError as error:
            output = error.output or (runs[WITHOUT_FIX].output if runs else "")
            caveats = self._stale_builds(proof) if WITH_FIX in runs else []
            replay = Replay(status="inconclusive", reason=error.reason, output=output)
            return replace(replay, caveats=caveats), runs

    async def _decide(self, proof: Proof, runs: Runs) -> Replay:
        unfixed = replace(proof, fix="")
        before = runs[WITHOUT_FIX] = runs.get(WITHOUT_FIX) or await self.run(unfixed)
        if before.passed and before.printout.ran_no_test:
            raise InconclusiveError(" ".join(await self._why_no_test_ran(proof, before)))
        if before.passed:
            caveats = await self.doubts_about_a_pass(proof, before)
            return Replay(status="notReproduced", output=before.output, caveats=caveats)
        test, fix = parse_diff(proof.test), parse_diff(proof.fix)
        if not fix:
            cause = "" if before.ending == "failed" else f" {before.how}"
            raise InconclusiveError(f"The command fails, but there is no fix to try.{cause}")
        originals = await self.replayer.texts(
            self.state, [name for file in (*test, *fix) for name in file.names]
        )
        diffs = Diffs(proof.command, test, fix, originals)
        refusal = diffs.refusal()
        if refusal:
            raise InconclusiveError(refusal)

        after = runs[WITH_FIX] = await self.run(proof)
        if not after.passed:
            self.flakiness.note_unproven(proof)
            cause = await explain_failure(
                self.replayer, self.state, after, proof.command, proof.test
            )
            cure = "Run fewer tests." if after.ending == "timedOut" else ""
            reason = " ".join(filter(None, ["The command fails with the fix too.", cause, cure]))
            raise InconclusiveError(reason, after.printed)
        if before.ending == "timedOut" and before.seconds - after.seconds < timing.REPLAY / 2:
            raise InconclusiveError("The command takes nearly all its time. Run fewer tests.")
        if after.printout.ran_no_test:
            raise InconclusiveError(f"With the fix: {NO_TEST_RAN}", after.printed)
        pairs, seconds = 1, before.seconds + after.seconds
        while wants_another_pair(pairs, seconds, self.flakiness.pairs_for(proof)):
            seconds += (await self.run(unfixed)).seconds + (await self.run(proof)).seconds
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
        return with_own_tests(
            replay, own_tests, await sources_of_tests(self.replayer, self.state, applied=test)
        )

    async def doubts_about_a_pass(self, proof: Proof, run: Run) -> list[str]:
        """Why a run without the fix may have passed although the defect is real."""
        text, doubts = f"{proof.command}\n{proof.test}", self._stale_builds(proof)
        if run.printout.ran_no_test:
            return [*doubts, *await self._why_no_test_ran(proof, run)]
        if any(is_named(Path(name).name, text) for name in self.replayer.hints.hidden_files(text)):
            doubts += self.replayer.hints.withheld(text)
        return doubts

    async def _why_no_test_ran(self, proof: Proof, run: Run) -> list[str]:
        """A test that skips itself prints no cause, so its source may name what it lacks."""
        sources = await sources_of_tests(self.replayer, self.state)
        text = "\n".join([run.printed, proof.command, proof.test, *sources.values()])
        return [NO_TEST_RAN, *await asyncio.to_thread(self.replayer.hints.withheld, text)]

    def _stale_builds(self, proof: Proof) -> list[str]:
        fixed = [file.name for file in parse_diff(proof.fix)]
        warning = self.replayer.hints.stale_builds(self.state, fixed)
        return [warning] if warning else []

    async def _before_change(self, diffs: Diffs, runs: Runs) -> BeforeChange:
        if not self.old:
            return "notRun"
        try:
            run = await self.replayer.run(self.old, diffs.command, diffs.test)
        except InconclusiveError:
            return "notRun"
        runs[BEFORE_CHANGE], now = run, runs[WITHOUT_FIX]
        if run.passed:
            return "notRun" if run.printout.ran_no_test else "passes"
        fixed = [file.name for file in diffs.fix if not file.is_new]
        lacks_the_file = bool(fixed) and self.old.files.keys().isdisjoint(fixed)
        lacks_the_code = lacks_a_name(run.printed) and not lacks_a_name(now.printed)
        return (
            "fails"
            if _fail_alike(run, now) and not (lacks_the_file or lacks_the_code)
            else "notRun"
        )

    async def recheck(self, proof: Proof, proven: Replay) -> Recheck:
        """Runs a proven proof's command on this state, with the user's version of its test."""
        test = parse_diff(proof.test)
        present = await self.replayer.texts(self.state, [file.name for file in test])
        missing = [
            f for f in test if not _is_adopted(f, present.get(f.name), proven.test_only_lines)
        ]
        fix = parse_diff(proof.fix)

        async def again() -> Run:
            return await self.replayer.run(self.state, proof.command, missing, earlier_fix=fix)

        try:
            run = await again()
            if run.passed:
                await self._require_own_tests(run, proven, test, missing)
                if not (await again()).passed:
                    raise InconclusiveError("The command is flaky: it passed, and then failed.")
            elif run.ending not in ("failed", proven.ending):
                raise InconclusiveError(self.replayer.hints.explain(run), run.printed)
        except InconclusiveError as error:
            return Recheck(status="inconclusive", reason=error.reason, output=error.output)
        return Recheck(status="passes" if run.passed else "stillFails", output=run.output)

    async def _require_own_tests(
        self, run: Run, proven: Replay, test: list[FileDiff], applied: list[FileDiff]
    ) -> None:
        """Raises if a pass comes from skipping or deleting the proof's own test."""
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
    def manner(run: Run) -> object:
        return run.ending, run.status, set(run.printout.failed), error_types(run.output)

    return manner(one) == manner(other)


def _doubts_about_runs(before: Run, after: Run) -> Iterator[str]:
    if before.ending != "failed":
        yield f"Without the fix, the command did not fail as a test does. {before.how}"
    elif lacks_a_name(before.printed):
        yield "The test failed on a missing name, so it may show only that the fix adds that name."
    if after.printout.skipped > before.printout.skipped:
        yield "More tests are skipped with the fix than without it."


def _is_adopted(test: FileDiff, text: str | None, test_only_lines: dict[str, list[str]]) -> bool:
    """Whether the user's file has this part of the test, though perhaps edited."""
    if text is None or test.is_new:
        return text is not None
    own, lines = test_only_lines.get(test.name, []), {line.strip() for line in text.split("\n")}
    declarations = [line for line in own if _DECLARES_A_TEST.search(line)]
    if declarations and lines.issuperset(declarations):
        return True
    return 2 * len(lines.intersection(own)) > len(set(own))
