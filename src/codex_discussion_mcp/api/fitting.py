"""Makes the results of a wait share one page."""

import copy
from collections import Counter
from typing import TypeVar

from codex_discussion_mcp.api.budget import CURSOR_ROOM, RESULT_CHARACTERS, Budget
from codex_discussion_mcp.api.documents import patch_document, review_document
from codex_discussion_mcp.api.paging import Pager
from codex_discussion_mcp.api.results import Answer, Failure, Summary, Waited
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.turn.state import Turn
from codex_discussion_mcp.wire import encode

T = TypeVar("T")


def fit(page: Waited, turns: dict[str, Turn], pager: Pager) -> Waited:
    """Cuts the results to one page. The smallest get their equal share first, and come whole."""
    budget = Budget(pager.page_bytes)
    page = page.but(results=list(map(_with_short_patch, page.results)))
    if budget.fits(page):
        return page
    results = [
        _with_short_questions(each, budget.share(4 * len(page.results))) for each in page.results
    ]
    answers = {n: result for n, result in enumerate(results) if isinstance(result, Answer)}
    frames = {n: _frame(answer) for n, answer in answers.items()}
    budget.spend(page.but(results=[frames.get(n, result) for n, result in enumerate(results)]))
    if not budget.fits(""):
        raise invalid(
            f"{len(results)} results do not fit in --page-bytes {pager.page_bytes}. Nothing is "
            "lost: wait for fewer discussions at once, or use discussion_read.",
        )
    order = sorted(answers, key=lambda n: len(encode(answers[n].as_json())))
    for done, n in enumerate(order):
        share = budget.share(len(order) - done)
        results[n] = _cut(answers[n], turns[answers[n].turn_id], share, pager)
        budget.refund(frames[n])
        budget.spend(results[n])
    return page.but(results=results)


def _with_short_patch(result: Summary | Failure) -> Summary | Failure:
    """Cuts a patch that cannot fit before it is encoded. What is left is still too long."""
    if isinstance(result, Answer) and result.patch:
        return result.but(patch=result.patch[:RESULT_CHARACTERS])
    return result


def _with_short_questions(result: Summary | Failure, share: Budget) -> Summary | Failure:
    """A running turn keeps its latest question. `discussion_read` has them all."""
    if type(result) is Summary and not share.fits(result.questions):
        return result.but(questions=[share.prefix(text) for text in result.questions[-1:]])
    return result


def _frame(result: Answer) -> Answer:
    """The most that a result can take without its texts and the entries of its lists."""
    emptied = _cut_lists(result, Budget(0))
    # A list that is empty would lose its key.
    questions, warnings = [""][: len(result.questions)], [""][: len(result.warnings)]
    if result.patch:
        emptied = emptied.but(patch="", patch_cursor=CURSOR_ROOM)
    return emptied.but(answer="", next_cursor=CURSOR_ROOM, questions=questions, warnings=warnings)


def _cut(result: Answer, turn: Turn, share: Budget, pager: Pager) -> Answer:
    result = _cut_lists(result, share)
    if result.review and result.review.cursor and (document := review_document(turn)):
        result = result.but(review=result.review.but(cursor=pager.cursor(turn, document, 0)))
    if patch := patch_document(turn):
        room = copy.copy(share)
        room.spend(share.share(2).prefix(result.answer))
        if (text := room.prefix(patch.text)) != patch.text:
            result = result.but(patch=text, patch_cursor=pager.cursor(turn, patch, len(text)))
        share.spend(text)
    if (whole := turn.transcript.answer) and (text := share.prefix(whole.text)) != whole.text:
        return result.but(answer=text, next_cursor=pager.cursor(turn, whole, len(text)))
    return result


def _cut_lists(result: Answer, share: Budget) -> Answer:
    omitted: Counter[str] = Counter()

    def cut(name: str, entries: list[T], parts: float = 3) -> list[T]:
        kept = share.share(parts).take(entries)
        if kept:
            share.spend(kept)
        omitted[name] = len(entries) - len(kept)
        return kept

    warnings = cut("warnings", result.warnings)
    if review := result.review:
        review = review.but(findings=cut("findings", review.findings, 1.25))
        if coverage := review.coverage:
            review = review.but(coverage=coverage.but(unseen=cut("unseen", coverage.unseen)))
        proofs = review.other_proofs
        review = review.but(
            other_proofs=dict(zip(proofs, cut("otherProofs", list(proofs.values())), strict=False)),
            withdrawn=cut("withdrawn", review.withdrawn),
            resolved=cut("resolved", review.resolved),
            dismissed=cut("dismissed", review.dismissed),
        )
        result = result.but(
            review=review if review == result.review else review.but(cursor=CURSOR_ROOM)
        )
    if conclusion := result.conclusion:  # The answer repeats it, and goes on at its cursor.
        points = cut("points", conclusion.points)
        advice = "".join(cut("recommendation", [conclusion.recommendation]))
        result = result.but(conclusion=conclusion.but(points=points, recommendation=advice))
    if whole := result.independent_answer:  # It is read on by its own turn's id.
        share.spend(text := share.share(2).prefix(whole))
        omitted["independentAnswer"] = len(whole) - len(text)
        result = result.but(independent_answer=text)
    questions = cut("questions", result.questions)
    evidence = result.evidence.but(
        broken_citations=cut("brokenCitations", result.evidence.broken_citations),
        files_read=cut("filesRead", result.evidence.files_read),
        commands=result.evidence.commands and cut("commands", result.evidence.commands[::-1])[::-1],
    )
    return result.but(
        warnings=warnings, questions=questions, evidence=evidence, omitted=dict(+omitted)
    )
