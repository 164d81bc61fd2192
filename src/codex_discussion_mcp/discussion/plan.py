"""An order, checked in full while nothing has been sent."""

from dataclasses import dataclass

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.requests import Prompt, ReviewTarget
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.attachments import with_checked_images
from codex_discussion_mcp.discussion.orders import Order
from codex_discussion_mcp.discussion.setup import Setup
from codex_discussion_mcp.review.target import checked_target
from codex_discussion_mcp.turn.selection import Choice, Selection


@dataclass(frozen=True)
class Plan:
    prompt: Prompt
    selection: Selection
    review: ReviewTarget | None


async def make_plan(codex: Codex, order: Order, setup: Setup, saved: Thread | None) -> Plan:
    selection = setup.catalog.select(order.choice, Choice.saved_in(saved) if saved else None)
    review = order.review and await checked_target(codex, setup.reach.project, order.review)
    return Plan(with_checked_images(order.prompt, setup.reach), selection, review)
