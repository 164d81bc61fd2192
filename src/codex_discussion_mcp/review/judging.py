"""Describes a review's rounds to the judge, the thread that sums up a discussion.

The judge reads JSON entries from two sides: "A" is the caller, and "B" is Codex. See
`discussion/judge.py`.
"""

from collections.abc import Iterator

from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.review.round import Outcome
from codex_discussion_mcp.review.rows import outcome_of
from codex_discussion_mcp.util.values import dump
from codex_discussion_mcp.util.wire import Json


def entries_of_round(turn: Turn) -> tuple[list[Json], list[Json]]:
    """Return the entries that go before the turn's messages, and those that go after them.

    The first list has the caller's dismissals, and the second has Codex's withdrawals and the
    results of proofs. Both are empty if the turn is not a review.
    """
    review = outcome_of(turn)
    if not review:
        return [], []
    rejected = {name: finding.reason for name, finding in review.ledger.dismissed.items()}
    before: list[Json] = []
    if rejected:
        before.append({"from": "A", "rejectedFindings": rejected})
    return before, list(_withdrawals_and_proofs(review))


def _withdrawals_and_proofs(review: Outcome) -> Iterator[Json]:
    withdrawn = review.ledger.withdrawn
    if withdrawn:
        yield {"from": "B", "withdrawnFindings": withdrawn}
    for name, finding in review.ledger.standing.items():
        if finding.proof and finding.replay:
            replay: Json = {"status": finding.replay.status}
            # The project's tests can read files that Codex may not, so their output is not sent.
            if not finding.broken_command:
                replay |= {"reason": finding.replay.reason, "output": finding.replay.output}
            yield {"from": "B", "proofOf": name, **dump(finding.proof), **replay}
