"""Completes a turn's result: at its end, or later from what a crash has left."""

from codex_discussion_mcp.discussion.turn.state import UNRECORDED, Turn

UNSENT_POSITION = {
    "waiting": "The position was not sent, so this answer is Codex's own. Reply to send it.",
    "sending": "The position may not have been sent. Read the discussion before you send it again.",
}


def finish_after_crash(turn: Turn) -> None:
    """Completes a turn whose server died before the end was stored."""
    details = turn.details
    # The server had work left in these, whatever Codex's own store says.
    if details.handlers_rows or details.has_copy or details.position_state or details.is_judge:
        turn.outcome = turn.outcome or UNRECORDED
    warn_of_unsent_position(turn)
    if details.has_copy and not details.handlers_rows:
        warn_of_missing_patch(turn)


def warn_of_unsent_position(turn: Turn) -> None:
    turn.warn(UNSENT_POSITION.get(turn.details.position_state or ""))


def warn_of_missing_patch(turn: Turn) -> None:
    if turn.details.patch is None:
        turn.warn("There is no patch, because the server could not take it.")
