"""Decides a proof's status from its runs: it must fail and pass, in alternation."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from codex_discussion_mcp.codex.launch import Launch, Version
from codex_discussion_mcp.git.diffs import FileDiff, parse_diff
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.git.store import ObjectStore, object_id
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review.evidence import BeforeChange, Proof, Recheck, Replay
from codex_discussion_mcp.review.project_tests.silencing import (
    how_silenced,
    may_declare_tests,
    with_own_tests,
)
from codex_discussion_mcp.review.proofs.fairness import Diffs, files_run_by
from codex_discussion_mcp.review.proofs.flakiness import FLAKY, FlakinessHistory
from codex_discussion_mcp.review.runs.outputs import error_types, lacks_a_name
from codex_discussion_mcp.review.runs.replayer import (
    NO_TEST_RAN,
    InconclusiveError,
    Replayer,
    Run,
    is_named,
    wants_another_pair,
)
from codex_discussion_mcp.sandbox.codex import CodexSandbox
from codex_discussion_mcp.sandbox.copies import open_reader
from codex_discussion_mcp.sandbox.protocol import best_sandbox
from codex_discussion_mcp.util import timing
from codex_discussion_mcp.util.wire import file_text

MAX_OWN_TESTS = 20
MAX_READ_BYTES = 4 * 2**20
MAX_READ_BYTES_IN_ALL = 64 * 2**20
WITHOUT_FIX, WITH_FIX, BEFORE_CHANGE = "Without the fix", "With the fix", "Before this change"
_DECLARES_A_TEST = re.compile(r"\b(def|fn|func|void|function) +\w+|\b(it|test)\(")

Runs = dict[str, Run]
"""The latest run of each kind, by its label."""


@dataclass(frozen=True)
class ProofService:
    replayer: Replayer
    store: ObjectStore
    state: State
    old: State | None = None  # The other side of the change.
    flakiness: FlakinessHistory = field(default_factory=FlakinessHistory)

    @cached_property
    def users_replayer(self) -> Replayer:
        """For the user's own test command. It is kept, and with it its frozen copy."""
        return self.replayer.for_users_tests()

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
        originals = await self.texts(name for file in (*test, *fix) for name in file.names)
        diffs = Diffs(proof.command, test, fix, originals)
        refusal = diffs.refusal()
        if refusal:
            raise InconclusiveError(refusal)

        after = runs[WITH_FIX] = await self.run(proof)
        if not after.passed:
            self.flakiness.note_unproven(proof)
            cause = await self.explain(after, proof.command, proof.test)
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
        return with_own_tests(replay, own_tests, await self.test_sources(with_diffs=test))

    async def doubts_about_a_pass(self, proof: Proof, run: Run) -> list[str]:
        """Why a run without the fix may have passed although the defect is real."""
        text, doubts = f"{proof.command}\n{proof.test}", self._stale_builds(proof)
        if run.printout.ran_no_test:
            return [*doubts, *await self._why_no_test_ran(proof, run)]
        if any(is_named(Path(name).name, text) for name in self.replayer.hidden_files(text)):
            doubts += self.replayer.withheld(text)
        return doubts

    async def _why_no_test_ran(self, proof: Proof, run: Run) -> list[str]:
        """A test that skips itself prints no cause, so its source may name what it lacks."""
        sources = await self.test_sources()
        text = "\n".join([run.printed, proof.command, proof.test, *sources.values()])
        return [NO_TEST_RAN, *await asyncio.to_thread(self.replayer.withheld, text)]

    def _stale_builds(self, proof: Proof) -> list[str]:
        fixed = [file.name for file in parse_diff(proof.fix)]
        warning = self.replayer.stale_builds(self.state, fixed)
        return [warning] if warning else []

    async def explain(self, run: Run, command: str, test: str = "") -> str:
        """What the sandbox may have kept from a failing command, or from a script that it runs."""
        scripts = await self.texts(files_run_by(command))
        return self.replayer.explain(run, "\n".join([command, test, *scripts.values()]))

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
        present = await self.texts(file.name for file in test)
        missing = [
            f for f in test if not _is_adopted(f, present.get(f.name), proven.test_only_lines)
        ]
        fixed = [file.name for file in parse_diff(proof.fix)]
        replayer = replace(self.replayer, changed=[*self.replayer.changed, *fixed])

        async def again() -> Run:
            return await replayer.run(self.state, proof.command, missing, may_have_test=True)

        try:
            run = await again()
            if run.passed:
                await self._require_own_tests(run, proven, test, missing)
                if not (await again()).passed:
                    raise InconclusiveError("The command is flaky: it passed, and then failed.")
            elif run.ending not in ("failed", proven.ending):
                raise InconclusiveError(replayer.explain(run), run.printed)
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
            sources = await self.test_sources([file.name for file in test], applied)
        reason = how_silenced(proven, run.printout, sources)
        if reason:
            raise InconclusiveError(reason, run.printed)

    async def test_sources(
        self, also: Iterable[str] = (), with_diffs: Sequence[FileDiff] = ()
    ) -> dict[str, str]:
        """The text of each file that may declare a test, with the lines that these diffs add."""
        sources = await self.texts([*filter(may_declare_tests, self.state.files), *also])
        for file in with_diffs:
            added = [line[1:] for hunk in file.hunks for line in hunk.lines if line[:1] == "+"]
            sources[file.name] = "\n".join([sources.get(file.name, ""), *added])
        return sources

    async def texts(self, names: Iterable[str], state: State | None = None) -> dict[str, str]:
        """The text that each of these files has in a state, where it exists."""
        state, access = state or self.state, self.replayer.access
        texts = dict.fromkeys(sorted(set(names) & state.files.keys()), "")
        stored = [name for name in texts if not (name in state.unstored or access.hides_file(name))]
        sizes = await self.store.sizes(object_id(state.files[name]) for name in stored)
        wanted, room = [], MAX_READ_BYTES_IN_ALL
        for name in stored:
            size = sizes.get(object_id(state.files[name]), room + 1)
            if size <= min(room, MAX_READ_BYTES):
                wanted.append(name)
                room -= size
        contents = await self.store.contents([state.files[name] for name in wanted])
        return texts | dict(zip(wanted, map(file_text, contents), strict=True))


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


async def service_on_disk(
    access: ReadAccess, folder: Path, launch: Launch, version: Version, programs: Sequence[Path]
) -> ProofService:
    """A service on the working tree as it is now. It works in `folder`."""
    sandbox = await CodexSandbox.open(access, await open_reader(access, folder), launch, version)
    replayer = Replayer(await best_sandbox(sandbox, programs))
    return ProofService(replayer, sandbox.copies.store, sandbox.copies.disk)
