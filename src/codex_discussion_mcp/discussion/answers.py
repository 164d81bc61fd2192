"""The results of a wait: each turn's outcome, with the answers sharing one page."""

from dataclasses import dataclass

from codex_discussion_mcp.discussion.evidence import gather_evidence
from codex_discussion_mcp.discussion.loader import Loader
from codex_discussion_mcp.discussion.paging import CURSOR_BYTES, Budget, Pager
from codex_discussion_mcp.discussion.turn import Turn
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.wire import Json, encode

_LISTS = ("questions", "brokenCitations", "filesRead")


@dataclass(frozen=True)
class Outcome:
    """`result` is whole, however long. `turn` is set if it has an answer."""

    result: Json
    turn: Turn | None = None


async def outcome_of(turn: Turn, loader: Loader) -> Outcome:
    if turn.is_running:
        return Outcome(turn.summary())
    transcript = turn.transcript
    optional = {
        "questions": [message.text for message in transcript.of_kind("question")],
        "usage": turn.usage.as_json(),
        "earlierAnswers": len(transcript.of_kind("answer")[:-1]),  # From before a steer.
    }
    result = turn.summary() | {
        "answer": transcript.answer.text if transcript.answer else "",
        **{key: value for key, value in optional.items() if value},
        "evidence": await gather_evidence(turn, loader.denials(turn.thread.cwd)),
    }
    return Outcome(result, turn)


def fit(outcomes: list[Outcome], envelope: Json, pager: Pager) -> Json:
    """Smallest first, each with an equal share of what is left, so short answers come whole."""
    results = [outcome.result for outcome in outcomes]
    page = {"results": results, **envelope}
    budget = Budget(pager.page_bytes)
    if budget.fits(page):
        return page
    frames = [_frame(outcome) for outcome in outcomes]
    budget.spend(page | {"results": frames})
    if not budget.fits(""):
        raise DiscussionError(
            "INVALID_ARGUMENT",
            f"{len(outcomes)} results do not fit in --page-bytes {pager.page_bytes}. Nothing is "
            "lost: wait for fewer discussions at once, or use discussion_read.",
        )
    order = sorted(range(len(results)), key=lambda index: len(encode(results[index])))
    for done, index in enumerate(order):
        if turn := outcomes[index].turn:
            share = budget.share(len(order) - done)
            results[index] = _cut(results[index], turn, share, pager)
        budget.refund(frames[index])
        budget.spend(results[index])
    return page


def _frame(outcome: Outcome) -> Json:
    """The most that a result can take without its answer and the entries of its lists."""
    if not outcome.turn:
        return outcome.result
    emptied = _cut_lists(outcome.result, Budget(0))
    return emptied | {"answer": "", "nextCursor": "." * CURSOR_BYTES}


def _cut(result: Json, turn: Turn, share: Budget, pager: Pager) -> Json:
    result = _cut_lists(result, share)
    if (whole := turn.transcript.answer) and (text := share.prefix(whole.text)) != whole.text:
        result |= {"answer": text, "nextCursor": pager.cursor(turn, whole, len(text))}
    return result


def _cut_lists(result: Json, share: Budget) -> Json:
    result = result | {"evidence": dict(result["evidence"])}
    for name in _LISTS:
        holder = result if name in result else result["evidence"]
        if entries := holder.get(name):
            holder[name] = share.share(3).take(entries)
            share.spend(holder[name])
            if omitted := len(entries) - len(holder[name]):
                result["omitted"] = result.get("omitted", {}) | {name: omitted}
    return result
