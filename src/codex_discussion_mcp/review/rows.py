"""What a round stores with its turn: the round itself, and the state that it saw."""

from dataclasses import dataclass, replace

from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.review.baseline import Baseline
from codex_discussion_mcp.review.round import Outcome, Round, decide_outcome
from codex_discussion_mcp.store.queries import Store
from codex_discussion_mcp.store.rows import Row
from codex_discussion_mcp.util.values import dump_json


@dataclass(frozen=True)
class ReviewRow(Row):
    table = "reviews"
    round: Round

    @property
    def size(self) -> int:
        return len(dump_json(self.round))


@dataclass(frozen=True)
class BaselineRow(Row):
    table = "baselines"
    plan: str | None
    commit_id: str | None
    files: bytes
    pack: bytes


def round_of(turn: Turn) -> Round | None:
    row = turn.details.handlers_rows.get(ReviewRow.table)
    return row.round if isinstance(row, ReviewRow) else None


def outcome_of(turn: Turn) -> Outcome | None:
    review = round_of(turn)
    return decide_outcome(review, is_completed=turn.status == "completed") if review else None


def keep_round(turn: Turn, review: Round) -> None:
    turn.details.handlers_rows[ReviewRow.table] = ReviewRow(turn.id, review)


def kept_baseline(turn: Turn) -> Baseline | None:
    row = turn.details.handlers_rows.get(BaselineRow.table)
    if not isinstance(row, BaselineRow):
        return None
    return Baseline(plan=row.plan, commit=row.commit_id, files=row.files, pack=row.pack)


def first_rows(review: Round, baseline: Baseline | None) -> dict[str, Row]:
    """The rows of a round that is about to begin. The session gives them their turn's id."""
    rows: list[Row] = [ReviewRow("", review)]
    if baseline:
        rows.append(BaselineRow("", baseline.plan, baseline.commit, baseline.files, baseline.pack))
    return {row.table: row for row in rows}


async def dismiss_stored(store: Store, thread_id: str, entries: list[str]) -> None:
    """Dismisses findings of the thread's latest round."""

    def dismissing(row: ReviewRow) -> ReviewRow:
        ledger = row.round.ledger.dismissing(entries)
        return replace(row, round=replace(row.round, ledger=ledger))

    await store.edit_latest(ReviewRow, thread_id, dismissing)
