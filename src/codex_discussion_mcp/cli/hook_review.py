"""The review behind a hook."""

import asyncio
import math

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import Answer, FindingResult, Waited
from codex_discussion_mcp.api.waiting import Caller
from codex_discussion_mcp.base.errors import DiscussionError
from codex_discussion_mcp.base.settings import Settings
from codex_discussion_mcp.base.wire import Json
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.hooks.events import Outcome

GRACE_SECONDS = 10  # For a turn to end after its deadline.


def review(settings: Settings, given: Json) -> Outcome | None:
    """None if there is nothing to review. Raises if there was no review."""
    results: list[Answer] = []

    async def run(session: terminal.Terminal) -> int:
        request = requests.Review.parse(given | {"wait": True})
        caller = Caller(math.inf, takes_pages=False, takes_questions=False)
        async with asyncio.timeout(given["deadlineMs"] / 1000 + GRACE_SECONDS):
            waited = await session.api.review(request, caller, is_shared=True)
        assert isinstance(waited, Waited), "it was begun with `wait`"
        results.extend(each for each in waited.results if isinstance(each, Answer))
        return 0

    try:
        terminal.run(settings, run)
    except TimeoutError:
        raise DiscussionError("DEADLINE_EXCEEDED", "The review ran out of time.") from None
    except DiscussionError as error:
        if error.details.get("kind") == "nothingToReview":
            return None
        raise
    if not results:
        raise DiscussionError("CONNECTION_LOST", "The host stopped the review.")
    (result,) = results
    if not result.review or result.review.verdict == "notReviewed":
        cause = " ".join(result.warnings) if result.status == "completed" else result.ending
        raise DiscussionError("INFERENCE_ERROR", cause or result.answer)
    findings = result.review.findings
    urgent = {f.id: _text(f) for f in findings if f.priority <= 1 and not f.is_refuted}
    return Outcome(
        result.discussion_id, urgent, len(findings) - len(urgent), result.review.is_whole
    )


def _text(finding: FindingResult) -> str:
    return f"{finding.headline} ({finding.place}). {finding.body}"
