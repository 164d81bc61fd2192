"""Adds the final outcome and warnings to a turn whose work was left unfinished."""

from codex_discussion_mcp.discussion.turn.state import UNRECORDED, Turn

# The warning for a turn that ended before the caller's position was sent, by `PositionState`.
UNSENT_POSITION = {
    "waiting": "The position was not sent, so this answer is Codex's own. Reply to send it.",
    "sending": "The position may not have been sent. Read the discussion before you send it again.",
}


def finish_after_crash(turn: Turn) -> None:
    """Complete the result of a turn whose server died before it stored the turn's end."""
    details = turn.details
    is_review = bool(details.handler_rows)  # Only a review's handler stores rows of its own.
    # In these kinds of turn the server has work to do after Codex has answered. Such a turn is
    # unfinished even if Codex stored it as completed.
    if is_review or details.has_copy or details.position_state or details.is_judge:
        turn.outcome = turn.outcome or UNRECORDED
    warn_of_unsent_position(turn)
    if details.has_copy and not is_review:
        warn_of_missing_patch(turn)


def warn_of_unsent_position(turn: Turn) -> None:
    """Add a warning if the caller's position should have followed this turn, and may not have."""
    turn.warn(UNSENT_POSITION.get(turn.details.position_state or ""))


def warn_of_missing_patch(turn: Turn) -> None:
    if turn.details.patch is None:
        turn.warn("There is no patch, because the server could not collect Codex's edits.")
