"""Detects flaky commands within one review. No I/O.

Without this history, the model could resubmit a flaky test until it happened to fail and pass in
the right order.
"""

from collections.abc import Iterable

from codex_discussion_mcp.review.evidence import Proof
from codex_discussion_mcp.review.runs.run import MAX_PAIRS, MIN_PAIRS

FLAKY = (
    "The command is flaky: it has both passed and failed on the same files, so it proves nothing "
    "in this review. Write a test that does not depend on chance, with a command of its own."
)


class FlakinessHistory:
    """Records each run's result. A command is flaky once it passes and fails on the same files."""

    def __init__(self, flaky: Iterable[str] = ()) -> None:
        self.flaky = set(flaky)
        # Whether the first run passed, by command, test diff and fix diff.
        self._passed: dict[tuple[str, str, str], bool] = {}
        self._unproven: list[Proof] = []

    def note_run(self, proof: Proof, *, passed: bool) -> None:
        """Record the result of a run. `proof` must have only the diffs that the run applied."""
        command = _normalised(proof.command)
        first_passed = self._passed.setdefault((command, proof.test, proof.fix), passed)
        if passed != first_passed:
            self.flaky.add(command)

    def note_unproven(self, proof: Proof) -> None:
        """Record a proof whose command failed even with the fix."""
        self._unproven.append(proof)

    def is_flaky(self, command: str) -> bool:
        return _normalised(command) in self.flaky

    def pairs_for(self, proof: Proof) -> int:
        """Return the fewest pairs of runs, without and with the fix, that this proof needs.

        Each failed attempt with the same command or test was a chance to be lucky, so adds a pair.
        """
        pairs = MIN_PAIRS
        for earlier in self._unproven:
            has_same_command = _normalised(earlier.command) == _normalised(proof.command)
            has_same_test = proof.test != "" and earlier.test == proof.test
            if has_same_command or has_same_test:
                pairs += 1
        return min(pairs, MAX_PAIRS)


def _normalised(command: str) -> str:
    return " ".join(command.split())
