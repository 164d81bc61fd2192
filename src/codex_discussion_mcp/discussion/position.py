"""The caller's position: a second turn that follows the first by itself, as one piece of work."""

from dataclasses import replace

from codex_discussion_mcp.codex.values import Prompt
from codex_discussion_mcp.discussion import prompts
from codex_discussion_mcp.discussion.session import PreparedTurn
from codex_discussion_mcp.discussion.turn.state import Turn


def awaiting_position(first: PreparedTurn) -> PreparedTurn:
    return replace(first, details=replace(first.details, position_state="waiting"))


def position_turn(position: str, first: PreparedTurn, answered: Turn) -> PreparedTurn:
    """The second turn, with the first's model, schema and copy."""
    text = prompts.POSITION.format(position=position)
    prompt = Prompt(text, answer_schema=first.prompt.answer_schema, context=first.prompt.context)
    details = replace(first.details, first_turn_id=answered.id, position=position)
    details.readings = answered.details.readings
    return replace(first, prompt=prompt, title=None, warnings=(), details=details)
