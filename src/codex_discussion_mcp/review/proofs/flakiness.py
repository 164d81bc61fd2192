"""Remembers how commands have ended in one review, so that trying again buys nothing. No I/O."""

from collections.abc import Iterable

from codex_discussion_mcp.review.evidence import Proof
from codex_discussion_mcp.review.runs.run import MAX_PAIRS, MIN_PAIRS

FLAKY = (
    "The command is flaky: it has both passed and failed on the same files, so it proves nothing "
    "in this review. Write a test that does not depend on chance, with a command of its own."
)


class FlakinessHistory:
    def __init__(self, flaky: Iterable[str] = ()) -> None:
        self.flaky = set(flaky)
        self._passed: dict[tuple[str, str, str], bool] = {}
        self._unproven: list[Proof] = []

    def note_run(self, run: Proof, *, passed: bool) -> None:
        """`run` has the diffs that were applied."""
        command = _plain(run.command)
        if self._passed.setdefault((command, run.test, run.fix), passed) != passed:
            self.flaky.add(command)

    def note_unproven(self, proof: Proof) -> None:
        self._unproven.append(proof)

    def is_flaky(self, command: str) -> bool:
        return _plain(command) in self.flaky

    def pairs_for(self, proof: Proof) -> int:
        """The fewest pairs of runs. Each earlier try was a chance for luck, and adds one."""
        tries = sum(
            _plain(each.command) == _plain(proof.command) or each.test == proof.test != ""
            for each in self._unproven
        )
        return min(MIN_PAIRS + tries, MAX_PAIRS)


def _plain(command: str) -> str:
    return " ".join(command.split())
