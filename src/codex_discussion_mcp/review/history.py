"""Lets the `History` of the `discussion` package load reviews without importing their classes."""

from dataclasses import replace

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.review.endings import finish_round
from codex_discussion_mcp.review.old_threads import import_review
from codex_discussion_mcp.review.rows import BaselineRow, ReviewRow, round_of


class ReviewHistory:
    """Implements `HandlersHistory` of `discussion/history/finder.py` for reviews."""

    row_kinds = (ReviewRow, BaselineRow)

    def finish_after_crash(self, turn: Turn) -> None:
        review = round_of(turn)
        if review:
            finish_round(replace(review, provenance="unfinished"), turn)

    async def import_turn(self, codex: Codex, turn: Turn) -> None:
        await import_review(codex, turn)
