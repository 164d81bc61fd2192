"""What the judge of a discussion is told about a round, beside its messages."""

from collections.abc import Iterator

from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.review.round import Outcome
from codex_discussion_mcp.review.rows import outcome_of
from codex_discussion_mcp.util.values import dump
from codex_discussion_mcp.util.wire import Json


def entries_of_round(turn: Turn) -> tuple[list[Json], list[Json]]:
    """The caller's dismissals, which came before the round, and what the server saw in it."""
    review = outcome_of(turn)
    if not review:
        return [], []
    rejected = {name: finding.reason for name, finding in review.ledger.dismissed.items()}
    before: list[Json] = [{"from": "A", "rejectedFindings": rejected}] if rejected else []
    return before, list(_measurements(review))


def _measurements(review: Outcome) -> Iterator[Json]:
    withdrawn = review.ledger.withdrawn
    if withdrawn:
        yield {"from": "B", "withdrawnFindings": withdrawn}
    for name, finding in review.ledger.standing.items():
        if finding.proof and finding.replay:
            replay: Json = {"status": finding.replay.status}
            # The user's own tests see more than Codex may, so what they print stays here.
            if not finding.broken_command:
                replay |= {"reason": finding.replay.reason, "output": finding.replay.output}
            yield {"from": "B", "proofOf": name, **dump(finding.proof), **replay}
