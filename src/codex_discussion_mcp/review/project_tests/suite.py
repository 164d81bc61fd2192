"""Runs the project's own tests on a change. `status.py` says what the runs come to."""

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
    """One test command on one state. `replayer` is the one for the user's own tests."""

    def __init__(self, replayer: Replayer, state: State, command: str) -> None:
        self._replayer = replayer
        self._state = state
        self._runs = SuiteRuns(command)

    async def compare(self, old: State) -> SuiteResult:
        """Whatever would block the change is repeated. A pass is not."""
        try:
            return await self._compare(old)
        except InconclusiveError as error:
            command = self._runs.command
            return SuiteResult(
                command=command, status="notRun", output=error.output, reason=error.reason
            )

    async def _compare(self, old: State) -> SuiteResult:
        runs, new = self._runs, self._state
        changed = await asyncio.to_thread(changed_names, old.files, new.files)
        texts = [await self._replayer.texts(state, changed) for state in (old, new)]
        runs.edits = EditedTests(runs.command, *texts)

        first = await self._run(new)
        runs.new.append(first)
        if first.is_green and (first.printout.skipped or not first.printout.has_summary):
            await self._run_old_side_for_skips(old)
        elif not (first.is_green or first.was_stopped):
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
        """Adds to the reason how the runs may differ from one in the user's terminal."""
        if result.status == "broken":
            return result
        hints = [self._replayer.hints.stale_builds(self._state)]
        if result.status != "passes":
            run, command = self._runs.new[0], self._runs.command
            hints.append(await explain_failure(self._replayer, self._state, run, command))
        # The reason comes last, since it may end with a command to copy.
        sentences = dict.fromkeys(filter(None, [*hints, result.reason]))
        return replace(result, reason=" ".join(sentences) or None)

    async def _run_old_side_for_skips(self, old: State) -> None:
        """The old side tells new skips from old ones, and an unknown runner from an early exit."""
        seconds = min(timing.TESTS, timing.REPLAY + 3 * self._runs.new[0].seconds)
        # The change may fix a hang, so an old side with no result does not count against it.
        with suppress(InconclusiveError):
            run = await self._replayer.run(old, self._runs.command, seconds=seconds)
            if not run.was_stopped:
                self._runs.old.append(run)

    def _needs_the_old_tests(self, so_far: SuiteResult) -> bool:
        runs = self._runs
        if so_far.status == "broken":
            return False
        now = runs.new[0].printout
        if runs.old and now.skipped > runs.old[0].printout.skipped and runs.edits.files():
            # The old tests show whether the edited tests or the new code caused the skip.
            return True
        may_hide_a_failure = so_far.status != "notRun" or now.ran_no_test
        return may_hide_a_failure and runs.edits.need_a_run()

    async def _repeat_while_broken(self, state: State, on_state: list[Run], old: State) -> None:
        """Alternates between the old side and `state`, which has had one run."""
        runs = self._runs
        if not runs.old:
            runs.old.append(await self._run(old))
        result = await self._status()
        if result.status == "broken":
            tests = "\n".join(runs.edits.new.get(name, "") for name in runs.edits.files())
            excuse = self._replayer.hints.excuse_for(result.output, tests)
            if excuse:
                raise InconclusiveError(excuse, result.output)
        seconds = on_state[0].seconds + runs.old[0].seconds
        while result.status == "broken" and wants_another_pair(len(on_state), seconds):
            on_state.append(await self._run(state))
            runs.old.append(await self._run(old))
            seconds += on_state[-1].seconds + runs.old[-1].seconds
            result = await self._status()

    async def _with_old_tests(self, old: State) -> State:
        new, edits = self._state, self._runs.edits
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
        """What a later run needs, to tell a fixed test from one that is skipped or deleted."""
        edits, before = self._runs.edits, self._runs.old
        after = self._runs.old_tests if broken.is_silenced else self._runs.new
        sources = (
            await sources_of_tests(self._replayer, self._state, edits.new) if broken.failed else {}
        )
        silenced_lines = {}
        if broken.is_silenced:  # A test that is silenced already must come back as it was.
            sources |= edits.old
        if broken.is_silenced and not broken.failed:
            silenced_lines = {name: edits.removed_lines(name) for name in edits.existing_files()}
        cases = {name: new_cases(name, after, before)[:MAX_NAMES] for name in broken.failed}
        # If no case is new, the failures share a name, and the whole test must pass again.
        older = [new_cases(name, before, [])[:MAX_NAMES] for name in cases if cases[name]]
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
            older_cases=[case for each in older for case in each],
        )
        return await asyncio.to_thread(with_own_tests, replay, broken.failed, sources)

    async def recheck(self, finding: Finding) -> Recheck:
        """Whether the tests of an earlier finding pass now. It reuses the comparison's runs."""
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
        older = set(finding.replay.older_cases)
        failing = [
            name
            for name in finding.failing_tests
            if any(each.printout.cases.get(name, set()) - older for each in runs.new)
        ]
        is_red = not all(each.is_green for each in runs.new)
        if failing or (is_red and not finding.failing_tests):
            return Recheck(status="stillFails", output=run.output_about(failing))
        sources = await sources_of_tests(self._replayer, self._state, finding.replay.silenced_lines)
        reason = how_silenced(finding.replay, run.printout, sources)
        if run.printout.ran_no_test:
            reason = NO_TEST_RAN
        # After a comparison, the round's own status keeps a red run from passing.
        elif is_red and (run.may_have_left_tests_unrun or not runs.old):
            reason = "Its tests are not named as failing, but the command still fails."
        return Recheck(
            status="inconclusive" if reason else "passes", reason=reason, output=run.output
        )

    async def harm_of_fix(self, proof: Proof) -> str | None:
        """A caveat for a proof, if the tests that passed do not pass with its diffs."""
        test, fix, state = parse_diff(proof.test), parse_diff(proof.fix), self._state
        try:
            run = await self._replayer.run(
                state, self._runs.command, test, fix, seconds=timing.TESTS
            )
        except InconclusiveError as error:
            return f"The project's tests could not be run with this fix. {error.reason}"
        if run.is_green:
            return None
        return "The project's tests pass without this fix, and fail with it."
