"""Runs the project's own tests on a change. `suite_status.py` says what the runs come to."""

import asyncio
import os
import shlex
from collections.abc import Mapping
from dataclasses import replace

from codex_discussion_mcp.base import timing
from codex_discussion_mcp.base.ecosystems import TEST_PATH
from codex_discussion_mcp.domain.findings import Finding
from codex_discussion_mcp.domain.proofs import Proof, Recheck, Replay, SuiteResult
from codex_discussion_mcp.git.diffs import parse_diff
from codex_discussion_mcp.git.state import State, changed_names
from codex_discussion_mcp.proofs.fairness import count_switches
from codex_discussion_mcp.proofs.outputs import obstacles_in
from codex_discussion_mcp.proofs.replay import ProofService
from codex_discussion_mcp.proofs.runs import InconclusiveError, Run, is_named, wants_another_pair
from codex_discussion_mcp.proofs.silencing import EditedTests, homes_of
from codex_discussion_mcp.proofs.suite_status import (
    MAX_NAMES,
    SuiteRuns,
    decide_status,
    is_green,
    new_cases,
    why_no_evidence,
)


class Suite:
    """One test command, on the state that a service has."""

    def __init__(self, service: ProofService, command: str) -> None:
        self._service = service
        self._replayer = service.users_replayer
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
        runs, new = self._runs, self._service.state
        changed = await asyncio.to_thread(changed_names, old.files, new.files)
        texts = [await self._service.texts(changed, state) for state in (old, new)]
        runs.edits = EditedTests(runs.command, *texts)

        first = await self._run(new)
        runs.new.append(first)
        if first.ending in ("failed", "notStarted") or first.report.failed:
            await self._repeat_while_broken(new, runs.new, old, changed)
        elif first.passed and (first.report.skipped or not first.report.has_summary):
            await self._run_beside_a_pass(old)
        result = await asyncio.to_thread(decide_status, runs)
        if self._needs_the_old_tests(result):
            with_old_tests = await self._with_old_tests(old)
            runs.old_tests.append(await self._run(with_old_tests))
            if not is_green(runs.old_tests[0]):
                await self._repeat_while_broken(with_old_tests, runs.old_tests, old, changed)
            result = await asyncio.to_thread(decide_status, runs)
        if result.status in ("notRun", "alreadyFailing") and not runs.withheld:
            cause = await self._replayer.explain(runs.new[0], runs.command)
            reasons = dict.fromkeys(filter(None, [result.reason, cause]))
            result = replace(result, reason=" ".join(reasons) or None)
        return result

    async def _run_beside_a_pass(self, old: State) -> None:
        """The old side tells new skips from old ones, and an unknown runner from an early exit."""
        seconds = min(timing.TESTS, timing.REPLAY + 3 * self._runs.new[0].seconds)
        run = await self._replayer.run(old, self._runs.command, seconds=seconds)
        # The change may fix a hang, and that must not count against it.
        if run.ending not in ("timedOut", "exceeded"):
            self._runs.old.append(run)

    def _needs_the_old_tests(self, so_far: SuiteResult) -> bool:
        runs = self._runs
        if so_far.status == "broken":
            return False
        if runs.skip_more() and runs.edits.files():
            return True  # They tell a skip that the tests ask for from one that the code causes.
        may_hide_a_failure = so_far.status != "notRun" or runs.new[0].report.ran_no_test
        return may_hide_a_failure and runs.edits.need_a_run()

    async def _repeat_while_broken(
        self, state: State, on_state: list[Run], old: State, changed: list[str]
    ) -> None:
        """Alternates between the old side and `state`, which has had one run."""
        runs = self._runs
        if not runs.old:
            runs.old.append(await self._run(old))
        result = await asyncio.to_thread(decide_status, runs)
        if result.status == "broken":
            runs.withheld = self._withheld(result, changed)
        seconds = on_state[0].seconds + runs.old[0].seconds
        while result.status == "broken" and not runs.withheld:
            if not wants_another_pair(len(on_state), seconds):
                break
            on_state.append(await self._run(state))
            runs.old.append(await self._run(old))
            seconds += on_state[-1].seconds + runs.old[-1].seconds
            result = await asyncio.to_thread(decide_status, runs)

    def _withheld(self, broken: SuiteResult, changed: list[str]) -> str | None:
        """What the sandbox keeps from the tests, if their failure involves it."""
        replayer, edits = self._replayer, self._runs.edits
        hidden = [name for name in changed if replayer.access.hides_file(name)]
        in_the_change = "\n".join([broken.output, *(edits.new.get(n, "") for n in edits.files())])
        needed = [name for name in hidden if is_named(os.path.basename(name), in_the_change)]
        needed += [
            name
            for name in replayer.hidden_files(broken.output)
            if is_named(os.path.basename(name), broken.output)
        ]
        if needed:
            needed = list(dict.fromkeys(needed))
            flags = " ".join(f"--allow-read {shlex.quote(name)}" for name in needed)
            names = ", ".join(needed)
            return f"The failing tests need {names}, which the policy hides. Give {flags}."
        no_sockets = replayer.sandbox.no_sockets
        return " ".join(obstacles_in(broken.output, no_sockets, is_certain=True)) or None

    async def _with_old_tests(self, old: State) -> State:
        new, edits = self._service.state, self._runs.edits
        files = dict(new.files)
        for name in edits.files():
            files.pop(name, None)
            if name in old.files:
                files[name] = old.files[name]
        for name, text in edits.with_old_inline_tests().items():
            (new_id,) = await self._service.store.add([text.encode()])
            files[name] = f"{files[name][:6]} {new_id}"
        return replace(new, files=files)

    async def _run(self, state: State) -> Run:
        return await self._replayer.run(state, self._runs.command, seconds=timing.TESTS)

    # After the comparison

    async def as_replay(self, broken: SuiteResult) -> Replay:
        """What a later run needs, to tell a fixed test from one that is skipped or deleted."""
        sources = await self._test_sources() if broken.failed else {}
        homes = {name: homes_of(name, sources)[:5] for name in broken.failed}
        files = {file for each in homes.values() for file in each}
        # A test that is silenced already must come back as it was.
        texts = sources | dict(self._runs.edits.old) if broken.is_silenced else sources
        after = self._runs.old_tests if broken.is_silenced else self._runs.new
        before = self._runs.old
        cases = {name: new_cases(name, after, before)[:MAX_NAMES] for name in broken.failed}
        # If no case is new, the failures share a name, and the whole test must pass again.
        older = [new_cases(name, before, [])[:MAX_NAMES] for name in cases if cases[name]]
        report = before[0].report
        ran_before = bool(report.ran) or (is_green(before[0]) and not report.ran_no_test)
        declared = [name for name in broken.failed if homes_of(name, texts)]
        return Replay(
            status="proven",
            output=broken.output,
            before_change="passes" if ran_before else "notRun",
            skipped=after[0].report.skipped,
            declared_tests=declared,
            switches={file: count_switches(file, texts[file]) for file in files},
            new_cases=cases,
            older_cases=[case for each in older for case in each],
        )

    async def recheck(self, finding: Finding) -> Recheck:
        """Whether the tests of an earlier finding pass now. It reuses the comparison's run."""
        assert finding.replay, "it was proven"
        runs = self._runs
        try:
            if not runs.new:
                runs.new.append(await self._run(self._service.state))
        except InconclusiveError as error:
            return Recheck(status="inconclusive", reason=error.reason, output=error.output)
        run = runs.new[0]
        # A case that failed before the change does not keep the finding open.
        older = set(finding.replay.older_cases)
        failing = [
            name
            for name in finding.failing_tests
            if any(each.report.cases.get(name, set()) - older for each in runs.new)
        ]
        if failing or not (finding.failing_tests or all(map(is_green, runs.new))):
            if run.ending not in ("failed", "passed"):
                return Recheck(status="inconclusive", reason=run.how, output=run.output)
            return Recheck(status="stillFails", output=run.output_about(failing))
        reason = await self._how_silenced(finding.replay, run) or why_no_evidence(runs)
        return Recheck(
            status="inconclusive" if reason else "passes", reason=reason, output=run.output
        )

    async def _how_silenced(self, then: Replay, run: Run) -> str | None:
        sources = await self._test_sources(then.switches)
        gone = [name for name in then.declared_tests if not homes_of(name, sources)]
        if gone:
            return f"These tests are gone, which fixes nothing: {', '.join(gone[:5])}."
        has_more_switches = any(
            count_switches(file, sources.get(file, "")) > count
            for file, count in then.switches.items()
        )
        if has_more_switches or (then.skipped is not None and run.report.skipped > then.skipped):
            return "More tests are skipped than when these failed, which fixes nothing."
        return None

    async def _test_sources(self, also: Mapping[str, int] | None = None) -> dict[str, str]:
        names = [*filter(TEST_PATH.fullmatch, self._service.state.files), *self._runs.edits.new]
        return await self._service.texts([*names, *(also or ())])

    async def harm_of_fix(self, proof: Proof) -> str | None:
        """A caveat for a proof, if the tests that passed do not pass with its diffs."""
        test, fix, state = parse_diff(proof.test), parse_diff(proof.fix), self._service.state
        try:
            run = await self._replayer.run(
                state, self._runs.command, test, fix, seconds=timing.TESTS
            )
        except InconclusiveError as error:
            return f"The project's tests could not be run with this fix. {error.reason}"
        if is_green(run):
            return None
        return "The project's tests pass without this fix, and fail with it."
