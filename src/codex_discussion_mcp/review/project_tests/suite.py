"""Makes the runs of the project's own tests that a change needs. `status.py` interprets them."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from codex_discussion_mcp.git.diffs import parse_diff
from codex_discussion_mcp.git.state import State, changed_names
from codex_discussion_mcp.review.evidence import Proof, Recheck, Replay, SuiteResult
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.project_tests.silencing import EditedTests
from codex_discussion_mcp.review.project_tests.status import (
    MAX_NAMES,
    SuiteRuns,
    decide_status,
    new_cases,
)
from codex_discussion_mcp.review.runs.interface import Replayer, explain_failure, sources_of_tests
from codex_discussion_mcp.review.runs.own_tests import how_silenced, with_own_tests
from codex_discussion_mcp.review.runs.run import (
    NO_TEST_RAN,
    InconclusiveError,
    Run,
    wants_another_pair,
)
from codex_discussion_mcp.util import timing


class Suite:
    """Runs one test command on the reviewed state, and keeps the runs for later questions.

    `replayer` must come from `Replayer.for_users_tests`.
    """

    def __init__(self, replayer: Replayer, state: State, command: str) -> None:
        self._replayer = replayer
        self._state = state
        self._runs = SuiteRuns(command)

    async def compare(self, old: State) -> SuiteResult:
        """Run the tests, and return how they do compared with `old`, the files before the change.

        A new failure is repeated to rule out flakiness. A pass is accepted after one run.
        """
        try:
            return await self._compare(old)
        except InconclusiveError as error:
            command = self._runs.command
            return SuiteResult(
                command=command, status="notRun", output=error.output, reason=error.reason
            )

    async def _compare(self, old: State) -> SuiteResult:
        runs = self._runs
        new = self._state
        changed = await asyncio.to_thread(changed_names, old.files, new.files)
        old_texts = await self._replayer.texts(old, changed)
        new_texts = await self._replayer.texts(new, changed)
        runs.edits = EditedTests(runs.command, old_texts, new_texts)

        first = await self._run(new)
        runs.new.append(first)
        if first.is_green:
            if first.printout.skipped or not first.printout.has_summary:
                await self._run_old_side_for_skips(old)
        elif not first.was_stopped:
            await self._repeat_while_broken(new, runs.new, old)
        result = await self._status()

        if self._needs_the_old_tests(result):
            with_old_tests = await self._with_old_tests(old)
            runs.old_tests.append(await self._run(with_old_tests))
            if not runs.old_tests[0].is_green:
                await self._repeat_while_broken(with_old_tests, runs.old_tests, old)
            result = await self._status()
        return await self._with_hints(result)

    async def _status(self) -> SuiteResult:
        return await asyncio.to_thread(decide_status, self._runs)

    async def _with_hints(self, result: SuiteResult) -> SuiteResult:
        """Add hints to the result's reason on how the sandbox may have affected the runs."""
        if result.status == "broken":
            return result
        parts = [self._replayer.hints.stale_builds(self._state)]
        if result.status != "passes":
            run = self._runs.new[0]
            command = self._runs.command
            parts.append(await explain_failure(self._replayer, self._state, run, command))
        # The reason comes last, since it may end with a command to copy.
        parts.append(result.reason)
        unique_parts = dict.fromkeys(part for part in parts if part)
        return replace(result, reason=" ".join(unique_parts) or None)

    async def _run_old_side_for_skips(self, old: State) -> None:
        """Run the tests without the change, to check a green run that has skips or no summary.

        The old run shows whether the skips are new. It also shows whether a summary is missing
        because the runner is unknown, or because the new code makes the runner exit early.
        """
        seconds = min(timing.TESTS, timing.REPLAY + 3 * self._runs.new[0].seconds)
        # The change may fix a hang, so an old side with no result does not count against it.
        with suppress(InconclusiveError):
            run = await self._replayer.run(old, self._runs.command, seconds=seconds)
            if not run.was_stopped:
                self._runs.old.append(run)

    def _needs_the_old_tests(self, so_far: SuiteResult) -> bool:
        """Return whether the tests from before the change must be run on the new code."""
        runs = self._runs
        if so_far.status == "broken":
            return False
        now = runs.new[0].printout
        skips_more = bool(runs.old) and now.skipped > runs.old[0].printout.skipped
        if skips_more and runs.edits.files():
            # The old tests show whether the edited tests or the new code caused the skip.
            return True
        may_hide_a_failure = so_far.status != "notRun" or now.ran_no_test
        return may_hide_a_failure and runs.edits.need_a_run()

    async def _repeat_while_broken(self, state: State, state_runs: list[Run], old: State) -> None:
        """Run the tests on `state` and on `old` in turn, until a failure is confirmed or refuted.

        `state_runs` has the one failing run on `state` so far, and further runs are appended to it.
        Raise InconclusiveError if the sandbox may have caused the failure.
        """
        runs = self._runs
        if not runs.old:
            runs.old.append(await self._run(old))
        result = await self._status()
        if result.status == "broken":
            tests = "\n".join(runs.edits.new.get(name, "") for name in runs.edits.files())
            excuse = self._replayer.hints.excuse_for(result.output, tests)
            if excuse:
                raise InconclusiveError(excuse, result.output)
        seconds = state_runs[0].seconds + runs.old[0].seconds
        while result.status == "broken" and wants_another_pair(len(state_runs), seconds):
            state_runs.append(await self._run(state))
            runs.old.append(await self._run(old))
            seconds += state_runs[-1].seconds + runs.old[-1].seconds
            result = await self._status()

    async def _with_old_tests(self, old: State) -> State:
        """Return a state with the new code, and the tests and test settings of `old`."""
        new = self._state
        edits = self._runs.edits
        files = dict(new.files)
        for name in edits.files():
            files.pop(name, None)
            if name in old.files:
                files[name] = old.files[name]
        swapped = replace(new, files=files)
        return await self._replayer.with_texts(swapped, edits.with_old_inline_tests())

    async def _run(self, state: State) -> Run:
        return await self._replayer.run(state, self._runs.command, seconds=timing.TESTS)

    # After the comparison

    async def as_replay(self, broken: SuiteResult) -> Replay:
        """Return the evidence for a "broken" result of `compare`, to store with its finding.

        A recheck uses the evidence to tell a fixed test from one that was skipped or deleted.
        """
        edits = self._runs.edits
        before = self._runs.old
        after = self._runs.old_tests if broken.is_silenced else self._runs.new

        sources: dict[str, str] = {}
        if broken.failed:
            sources = await sources_of_tests(self._replayer, self._state, edits.new)
        silenced_lines = {}
        if broken.is_silenced:
            # Record the tests as they were before the change, so a recheck requires them back.
            sources |= edits.old
            if not broken.failed:
                silenced_lines = {
                    name: edits.removed_lines(name) for name in edits.existing_files()
                }

        cases = {name: new_cases(name, after, before)[:MAX_NAMES] for name in broken.failed}
        older_cases: list[str] = []
        for name in cases:
            # A recheck ignores the cases that failed before the change. If no case is new, the new
            # failure has the same id as an old one, so none can be ignored.
            if cases[name]:
                failing_in_every_old_run = new_cases(name, before, [])
                older_cases += failing_in_every_old_run[:MAX_NAMES]

        printout = before[0].printout
        ran_before = bool(printout.ran) or (before[0].is_green and not printout.ran_no_test)
        replay = Replay(
            status="proven",
            output=broken.output,
            before_change="passes" if ran_before else "notRun",
            skipped=after[0].printout.skipped,
            ran=after[0].printout.ran,
            silenced_lines=silenced_lines,
            new_cases=cases,
            older_cases=older_cases,
        )
        return await asyncio.to_thread(with_own_tests, replay, broken.failed, sources)

    async def recheck(self, finding: Finding) -> Recheck:
        """Check whether an earlier finding's tests pass on this state, reusing any runs so far."""
        assert finding.replay, "it was proven"
        runs = self._runs
        try:
            if not runs.new:
                runs.new.append(await self._run(self._state))
        except InconclusiveError as error:
            return Recheck(status="inconclusive", reason=error.reason, output=error.output)
        run = runs.new[0]
        if run.ending not in ("failed", "passed"):
            return Recheck(status="inconclusive", reason=run.how, output=run.output)
        # A case that failed before the change does not keep the finding open.
        older_cases = set(finding.replay.older_cases)
        failing = []
        for name in finding.failing_tests:
            if any(attempt.printout.cases.get(name, set()) - older_cases for attempt in runs.new):
                failing.append(name)
        is_red = not all(attempt.is_green for attempt in runs.new)
        if failing or (is_red and not finding.failing_tests):
            return Recheck(status="stillFails", output=run.output_about(failing))
        sources = await sources_of_tests(self._replayer, self._state, finding.replay.silenced_lines)
        reason = how_silenced(finding.replay, run.printout, sources)
        if run.printout.ran_no_test:
            reason = NO_TEST_RAN
        elif is_red and (run.may_have_left_tests_unrun or not runs.old):
            # A red run can resolve the finding only after `compare`, which fills `runs.old`. The
            # result of `compare` then reports the other failures, so the round still cannot pass.
            reason = (
                "The test command still fails, although its output no longer names this "
                "finding's tests. Fix the other failures, or review again."
            )
        if reason:
            return Recheck(status="inconclusive", reason=reason, output=run.output)
        return Recheck(status="passes", output=run.output)

    async def caveat_if_fix_breaks_tests(self, proof: Proof) -> str | None:
        """Run the tests with a proof's diffs applied. Return a caveat unless they still pass."""
        test = parse_diff(proof.test)
        fix = parse_diff(proof.fix)
        try:
            run = await self._replayer.run(
                self._state, self._runs.command, test, fix, seconds=timing.TESTS
            )
        except InconclusiveError as error:
            return f"The project's tests could not be run with this fix. {error.reason}"
        if run.is_green:
            return None
        return "The project's tests pass without this fix, and fail with it."
