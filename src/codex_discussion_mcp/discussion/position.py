"""Prepares the two turns of a request that comes with a position.

A position is the caller's own view of the question. The first turn asks the question without it, so
that Codex answers independently. The server then sends the position as a second turn.
"""

from dataclasses import replace

from codex_discussion_mcp.codex.values import Prompt
from codex_discussion_mcp.discussion import prompts
from codex_discussion_mcp.discussion.session import PreparedTurn
from codex_discussion_mcp.discussion.turn.state import Turn


def awaiting_position(first: PreparedTurn) -> PreparedTurn:
    """Return the first turn, marked to show that a position will follow it."""
    return replace(first, details=replace(first.details, position_state="waiting"))


def position_turn(position: str, first: PreparedTurn, answered: Turn) -> PreparedTurn:
    """Return the second turn, which has the first's model, answer schema and scratch copy.

    `first` is the first turn as it was prepared, and `answered` is that turn after it ran.
    """
    text = prompts.POSITION.format(position=position)
    prompt = Prompt(text, answer_schema=first.prompt.answer_schema, context=first.prompt.context)
    details = replace(first.details, first_turn_id=answered.id, position=position)
    details.readings = answered.details.readings
    return replace(first, prompt=prompt, title=None, warnings=(), details=details)
