"""An order, checked in full while nothing has been sent."""

from collections.abc import Sequence
from dataclasses import dataclass

from codex_discussion_mcp.codex.requests import Prompt
from codex_discussion_mcp.codex.values import Mode
from codex_discussion_mcp.discussion.attachments import with_attachments
from codex_discussion_mcp.discussion.request import TurnRequest
from codex_discussion_mcp.discussion.setup import Setup
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.review.briefing import brief_for
from codex_discussion_mcp.review.findings import Brief
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.turn.selection import Choice, Selection


@dataclass(frozen=True)
class Plan:
    prompt: Prompt
    selection: Selection
    deadline: float | None
    title: str | None
    brief: Brief | None = None
    warnings: Sequence[str] = ()


async def make_plan(
    order: TurnRequest, setup: Setup, previous: Choice | None, last_round: Round | None
) -> Plan:
    choice = order.choice
    if order.review and not (choice.model or previous):
        choice = Choice(setup.catalog.review_model, choice.effort)
    selection = setup.catalog.select(choice, previous)
    if not order.review:
        return Plan(checked_prompt(order, setup, selection), selection, order.deadline, order.title)
    if not (setup.runs_commands or setup.mode is Mode.TOOLS):
        raise invalid("Codex reads no file in this discussion. Begin the review in a new one.")
    is_own = setup.config.is_openais_own  # Some gateways refuse a schema.
    briefing = await brief_for(order.review, last_round, setup.access, enforces_schema=is_own)
    return Plan(
        briefing.prompt, selection, order.deadline, order.title, briefing.brief, briefing.warnings
    )


def checked_prompt(order: TurnRequest, setup: Setup, selection: Selection) -> Prompt:
    if order.prompt.images and not setup.catalog.takes_images(selection):
        raise invalid(f"images: {selection.model} takes none. Choose another model.")
    return with_attachments(order.prompt, order.files, setup.access)
