"""A request, as the order for a turn."""

import re
import time
from dataclasses import replace

from codex_discussion_mcp.api.requests import Reply, Review, Start
from codex_discussion_mcp.codex.requests import Prompt
from codex_discussion_mcp.discussion.request import TurnRequest
from codex_discussion_mcp.review.briefing import ReviewOrder
from codex_discussion_mcp.review.target import Target
from codex_discussion_mcp.turn.selection import Choice


def order_of(request: Start | Reply | Review) -> TurnRequest:
    deadline = request.deadline_ms and time.monotonic() + request.deadline_ms / 1000
    order = TurnRequest(Prompt(""), Choice(request.model, request.effort), deadline)
    if isinstance(request, Review):
        target = Target.model_validate(request, from_attributes=True)
        dismiss = re.findall(r"[^\s,]+", " ".join(request.dismiss).upper())
        review = ReviewOrder(target, dismiss, request.prove)
        return replace(order, title=request.title, review=review, scratch=request.prove)
    prompt = Prompt(request.message, request.images, request.answer_schema)
    order = replace(order, prompt=prompt, files=request.files, scratch=request.scratch)
    if isinstance(request, Reply):
        return replace(order, steer=request.steer)
    return replace(order, title=request.title)
