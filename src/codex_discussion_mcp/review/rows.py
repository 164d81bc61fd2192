"""The two database rows that a review stores with each turn: the round, and its baseline.

A `Turn` carries these rows in `details.handler_rows`, by table, without knowing their classes.
"""

from dataclasses import dataclass, replace

from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.review.baseline import Baseline
from codex_discussion_mcp.review.round import Outcome, Round, decide_outcome
from codex_discussion_mcp.store.queries import Store
from codex_discussion_mcp.store.rows import Row
from codex_discussion_mcp.util.values import dump_json


@dataclass(frozen=True)
class ReviewRow(Row):
    """A turn's `Round`, which is stored as JSON."""

    table = "reviews"
    round: Round

    @property
    def size(self) -> int:
        return len(dump_json(self.round))


@dataclass(frozen=True)
class BaselineRow(Row):
    """A turn's `Baseline`. The row is deleted once no later round needs it."""

    table = "baselines"
    plan: str | None
    commit_id: str | None
    files: bytes
    pack: bytes


def round_of(turn: Turn) -> Round | None:
    """Return the turn's round, or None if the turn is not a review."""
    row = turn.details.handler_rows.get(ReviewRow.table)
    return row.round if isinstance(row, ReviewRow) else None


def outcome_of(turn: Turn) -> Outcome | None:
    """Return the outcome of the turn's round, or None if the turn is not a review."""
    review = round_of(turn)
    if not review:
        return None
    return decide_outcome(review, is_completed=turn.status == "completed")


def attach_round(turn: Turn, review: Round) -> None:
    """Attach the round to the turn. It reaches the store when the turn is next saved."""
    turn.details.handler_rows[ReviewRow.table] = ReviewRow(turn.id, review)


def stored_baseline(turn: Turn) -> Baseline | None:
    row = turn.details.handler_rows.get(BaselineRow.table)
    if not isinstance(row, BaselineRow):
        return None
    return Baseline(plan=row.plan, commit=row.commit_id, files=row.files, pack=row.pack)


def initial_rows(review: Round, baseline: Baseline | None) -> dict[str, Row]:
    """Return the rows of a round that is about to begin, by table.

    The turn has no id yet, so that column is empty. The session fills it in when the turn starts.
    """
    rows: list[Row] = [ReviewRow("", review)]
    if baseline:
        rows.append(BaselineRow("", baseline.plan, baseline.commit, baseline.files, baseline.pack))
    return {row.table: row for row in rows}


async def dismiss_stored(store: Store, thread_id: str, entries: list[str]) -> None:
    """Dismiss findings directly in the thread's latest stored round, without running a turn."""

    def dismissing(row: ReviewRow) -> ReviewRow:
        ledger = row.round.ledger.dismissing(entries)
        return replace(row, round=replace(row.round, ledger=ledger))

    await store.edit_latest(ReviewRow, thread_id, dismissing)
