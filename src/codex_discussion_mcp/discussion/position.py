"""The caller's position: a second turn that follows the first by itself, as one piece of work."""

from dataclasses import replace

from codex_discussion_mcp.codex.values import Prompt
from codex_discussion_mcp.discussion import prompts
from codex_discussion_mcp.discussion.session import PreparedTurn
from codex_discussion_mcp.turn.facts import text_fact
from codex_discussion_mcp.turn.state import Turn

# Facts. The first turn has NEXT_TURN, with one of these two values until it is the second's id.
NEXT_TURN = text_fact("next turn")
FIRST_TURN = text_fact("first turn")
POSITION = text_fact("position")  # The caller's own words, without ours around them.
WAITING, SENDING = "waiting", "sending"
UNSENT = {
    WAITING: "The position was not sent, so this answer is Codex's own. Reply to send it.",
    SENDING: "The position may not have been sent. Read the discussion before you send it again.",
}


def awaiting_position(first: PreparedTurn) -> PreparedTurn:
    return replace(first, facts=first.facts.adding(NEXT_TURN, WAITING))


def position_turn(position: str, first: PreparedTurn, answered: Turn) -> PreparedTurn:
    """The second turn, with the first's model, schema and copy."""
    text = prompts.POSITION.format(position=position)
    prompt = Prompt(text, answer_schema=first.prompt.answer_schema, context=first.prompt.context)
    facts = first.facts.adding(FIRST_TURN, answered.id).adding(POSITION, position)
    return replace(first, prompt=prompt, title=None, warnings=(), facts=facts)


def next_turn_id(turn: Turn) -> str | None:
    """The turn in which an ended one's work goes on."""
    named = turn.facts.get(NEXT_TURN)
    return None if turn.is_running or named in UNSENT else named


def warn_if_unsent(turn: Turn) -> None:
    turn.warn(UNSENT.get(turn.facts.get(NEXT_TURN) or ""))
