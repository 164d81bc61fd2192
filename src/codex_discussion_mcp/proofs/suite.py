"""Runs the project's own tests on a change, and tells whether the change broke them."""

from codex_discussion_mcp.base import timing
from codex_discussion_mcp.domain.proofs import Proof, SuiteResult
from codex_discussion_mcp.git.diffs import parse_diff
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.proofs.outputs import ran_no_test
from codex_discussion_mcp.proofs.replay import NO_TEST_RAN, ProofService
from codex_discussion_mcp.proofs.runners import failing_tests
from codex_discussion_mcp.proofs.runs import InconclusiveError, Run

PASSING_OUTPUT_CHARACTERS = 400


async def run_suite(service: ProofService, command: str) -> SuiteResult:
    """Tests that pass run once. A failure is tried on the old side, and then once more."""
    replayer = service.replayer.for_users_tests()
    assert service.old, "only a change has tests"

    async def run(state: State, side: str = "") -> Run:
        done = await replayer.run(state, command, seconds=timing.TESTS)
        if done.ending in ("timedOut", "exceeded"):
            raise InconclusiveError(side + done.how, done.printed)
        return done

    try:
        first = await run(service.state)
        if first.passed:
            output = first.printed[-PASSING_OUTPUT_CHARACTERS:]
            reason = NO_TEST_RAN if ran_no_test(first.printed) else None
            return SuiteResult(command=command, status="passes", output=output, reason=reason)
        old = await run(service.old, "The tests fail, and the old side gave no result. ")
        if not old.passed:
            cause = await replayer.explain(first, command)
            if first.ending == old.ending == "notStarted":  # A mistyped command, most often.
                raise InconclusiveError(cause, first.printed)
            return SuiteResult(
                command=command, status="alreadyFailing", output=first.output, reason=cause or None
            )
        if (await run(service.state)).passed:
            raise InconclusiveError("They are flaky: they failed, and then passed.", first.printed)
    except InconclusiveError as error:
        return SuiteResult(
            command=command, status="notRun", output=error.output, reason=error.reason
        )
    failed = failing_tests(first.printed)
    return SuiteResult(command=command, status="broken", output=first.output, failed=failed)


async def harm_of_fix(service: ProofService, command: str, proof: Proof) -> str | None:
    """A caveat for a proof, if the tests that passed do not pass with its diffs."""
    test, fix = parse_diff(proof.test), parse_diff(proof.fix)
    replayer = service.replayer.for_users_tests()
    try:
        run = await replayer.run(service.state, command, test, fix, seconds=timing.TESTS)
    except InconclusiveError as error:
        return f"The project's tests could not be run with this fix. {error.reason}"
    if run.passed:
        return None
    return "The project's tests pass without this fix, and fail with it."
