"""Runs decide a proof. Here a stand-in for the sandbox says how each run ends."""

import random
from dataclasses import replace

import pytest

from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.review.evidence import Proof, Replay
from codex_discussion_mcp.review.proofs.prover import Prover
from codex_discussion_mcp.review.runs.run import InconclusiveError, Run
from codex_discussion_mcp.util import timing
from reviews import diff
from scripted_runs import ScriptedReplayer


def replayer_that(passes, seconds=1):
    """`passes` is told whether the run has the fix."""

    def program(files):
        return Run("passed" if passes("lib.sh" in files) else "failed", "", "", seconds)

    return ScriptedReplayer({"sh test.sh": program})


def with_comment(number=0):
    return Proof(command="sh test.sh", fix=diff("lib.sh", None, f"# try {number}"))


async def test_it_fails_and_passes_five_times_in_alternation():
    replayer = replayer_that(lambda has_fix: has_fix)
    replay, _ = await Prover(replayer, State()).prove(with_comment())
    assert replay.status == "proven"
    assert replay.caveats == []
    assert replayer.log == ["without", "with"] * 5


@pytest.mark.parametrize(("seconds", "pairs"), [(3, 3), (31, 2)])
async def test_slow_runs_get_fewer_pairs_but_never_only_one(seconds, pairs):
    replayer = replayer_that(lambda has_fix: has_fix, seconds)
    replay, _ = await Prover(replayer, State()).prove(with_comment())
    assert replay.status == "proven"
    assert replayer.log == ["without", "with"] * pairs


@pytest.mark.parametrize("endings", ["FPP", "FPFF", "FPFPP"])
async def test_a_command_that_was_flaky_once_stays_so(endings):
    luck = iter(endings + "FP" * 9)
    prover = Prover(replayer_that(lambda _: next(luck) == "P"), State())
    for number in range(3):
        replay, _ = await prover.prove(with_comment(number))
        assert replay.status == "inconclusive"
        assert "flaky" in replay.reason


async def proven_within(tries, seed):
    """A coin decides each run, and the model tries another comment each time."""
    coin = random.Random(seed)
    prover, run = Prover(replayer_that(lambda _: coin.random() < 0.5), State()), None
    for number in range(tries):
        try:
            if not run or run.passed:
                run = await prover.run(replace(with_comment(), fix=""))
        except InconclusiveError:
            return False
        replay, _ = await prover.prove(with_comment(number), run)
        if replay.status == "proven":
            return True
    return False


@pytest.mark.slow
async def test_trying_again_buys_next_to_nothing():
    """Ten runs fall right by luck once in 1,024."""
    once, often = [
        sum([await proven_within(tries, seed) for seed in range(2000)]) for tries in (1, 20)
    ]
    assert once <= often < 10


async def test_one_lucky_pass_does_not_resolve_a_proven_finding():
    luck = iter([True, False])
    replayer = replayer_that(lambda _: next(luck))
    again = await Prover(replayer, State()).recheck(with_comment(), Replay(status="proven"))
    assert again.status == "inconclusive"
    assert "flaky" in again.reason


async def test_a_timeout_is_no_failure_if_the_fix_is_nearly_as_slow():
    def slow(files):
        return Run.of("", 0, timing.REPLAY - 1) if files else Run.of("", None, timing.REPLAY)

    prover = Prover(ScriptedReplayer({"sh test.sh": slow}), State())
    replay, _ = await prover.prove(with_comment())
    assert replay.status == "inconclusive"
    assert "nearly all its time" in replay.reason
