"""An order, checked in full while nothing has been sent."""

from dataclasses import dataclass

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.requests import Prompt, ReviewTarget
from codex_discussion_mcp.discussion.attachments import with_checked_images
from codex_discussion_mcp.discussion.orders import Order
from codex_discussion_mcp.discussion.setup import Setup
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.review.target import checked_target
from codex_discussion_mcp.turn.selection import Choice, Selection


@dataclass(frozen=True)
class Plan:
    prompt: Prompt
    selection: Selection
    deadline: float | None
    review: ReviewTarget | None


async def make_plan(codex: Codex, order: Order, setup: Setup, previous: Choice | None) -> Plan:
    choice = order.choice
    if order.review and not (choice.model or previous):
        choice = Choice(setup.catalog.review_model, choice.effort)
    selection = setup.catalog.select(choice, previous)
    review = order.review and await checked_target(codex, setup.reach.project, order.review)
    return Plan(checked_prompt(order, setup, selection), selection, order.deadline, review)


def checked_prompt(order: Order, setup: Setup, selection: Selection) -> Prompt:
    if order.prompt.images and not setup.catalog.takes_images(selection):
        raise invalid(f"images: {selection.model} takes none. Choose another model.")
    return with_checked_images(order.prompt, setup.reach)
