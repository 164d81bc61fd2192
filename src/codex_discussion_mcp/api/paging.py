"""Keeps each result within the size that a host takes.

`Budget` counts the room. `Pager` cuts a turn's text into pages with cursors, and `fit` makes the
results of one wait share a page. Whatever is cut can be read on from a cursor.
"""

import bisect
import copy
import hmac
import itertools
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from codex_discussion_mcp.api.results import (
    Answer,
    Chunk,
    Failure,
    ModelResult,
    Models,
    Result,
    Summary,
    TurnPage,
    Waited,
)
from codex_discussion_mcp.api.views import review_result
from codex_discussion_mcp.codex.events import Item
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.discussion.turn.transcript import Message
from codex_discussion_mcp.review.rows import outcome_of
from codex_discussion_mcp.store.queries import JudgesTurn
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.wire import encode

T = TypeVar("T")
S = TypeVar("S", bound=Summary)

RESULT_CHARACTERS = 64_000
CURSOR_ROOM = "." * 48
_CONCLUDE_AGAIN = "It went on after it was judged: conclude again before you say what was agreed."
_READ_THE_CONCLUSION = "It was judged: read conclusionId before you say what was agreed."


def _encode(value: object) -> bytes:
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(_encode, value))
    return encode(value.as_json() if isinstance(value, Result) else value)


class Budget:
    """Counts the room that is left in one result, in bytes and in characters of JSON."""

    def __init__(self, page_bytes: int, characters: int = RESULT_CHARACTERS) -> None:
        self._bytes = page_bytes
        self._characters = characters

    def fits(self, value: object) -> bool:
        encoded = _encode(value)
        return len(encoded) <= self._bytes and len(encoded.decode()) <= self._characters

    def spend(self, value: object, times: int = 1) -> None:
        encoded = _encode(value) + b","
        self._bytes -= len(encoded) * times
        self._characters -= len(encoded.decode()) * times

    def refund(self, value: object) -> None:
        self.spend(value, times=-1)

    def share(self, parts: float) -> "Budget":
        return Budget(int(self._bytes // parts), int(self._characters // parts))

    def take(self, values: Iterable[T]) -> list[T]:
        """Spend on the first of `values`, for as long as they fit."""
        taken = []
        for value in itertools.takewhile(self.fits, values):
            self.spend(value)
            taken.append(value)
        return taken

    def prefix(self, text: str) -> str:
        """As much of `text` as fits."""
        text = text[:RESULT_CHARACTERS]
        if self.fits(text):
            return text
        too_long = bisect.bisect(range(len(text)), False, key=lambda n: not self.fits(text[:n]))
        return text[: max(too_long - 1, 0)]


def patch_document(turn: Turn) -> Message | None:
    return _document(turn, "patch", turn.details.patch)


def review_document(turn: Turn) -> Message | None:
    """The whole of `review`, as JSON."""
    found = outcome_of(turn)
    return (
        _document(turn, "review", encode(review_result(found, turn).as_json()).decode())
        if found
        else None
    )


def documents(turn: Turn) -> Iterator[Message]:
    answer = turn.transcript.answer
    if answer:
        yield answer
    for document in (patch_document, review_document):
        found = document(turn)
        if found:
            yield found


def _document(turn: Turn, name: str, text: str | None) -> Message | None:
    return Message(Item(f"{turn.id}:{name}", "answer", text), complete=True) if text else None


CHUNK_CHARACTERS = 8_000


class Pager:
    """Makes pages and their cursors, which are signed: no other process or turn takes them."""

    def __init__(self, page_bytes: int) -> None:
        self.page_bytes = page_bytes
        self._key = secrets.token_bytes(16)

    def at_most(self, max_bytes: int | None) -> "Pager":
        """The same cursors, in pages that are no larger."""
        smaller = copy.copy(self)
        smaller.page_bytes = min(self.page_bytes, max_bytes or self.page_bytes)
        return smaller

    def read(
        self, turn: Turn, cursor: str | None, limit: int, judge: JudgesTurn | None = None
    ) -> TurnPage:
        patch = patch_document(turn)
        patch_cursor = self.cursor(turn, patch, 0) if patch else None
        builder = _PageBuilder(turn, self.page_bytes, limit, judge, patch_cursor)
        return builder.page(self._fill(builder, turn, cursor, turn.transcript.messages))

    async def read_all(
        self,
        latest: Turn,
        turns: AsyncIterator[Turn],
        cursor: str | None,
        limit: int,
        judge: JudgesTurn | None,
    ) -> TurnPage:
        """A page of several turns. `turns` begin at the one that `cursor` names."""
        builder = _PageBuilder(latest, self.page_bytes, limit, judge)
        within = cursor and cursor.partition("/")[2]
        async for turn in turns:
            messages = turn.transcript.messages
            if turn.status not in ("completed", "inProgress"):  # The summary is only the latest's.
                ending = Item(f"{turn.id}:end", "note", Summary.of(turn).ending)
                messages.append(Message(ending, complete=True))
            rest = self._fill(builder, turn, within, messages)
            if rest:
                return builder.page(f"{turn.id}/{rest}")
            within = None
        if within:
            raise _unknown_cursor()
        return builder.page(None)

    def cursor(self, turn: Turn, message: Message, offset: int) -> str:
        signature = hmac.digest(self._key, encode([turn.thread.id, turn.id, message.id]), "sha256")
        return f"{signature[:8].hex()}.{offset}"

    def _fill(
        self, builder: "_PageBuilder", turn: Turn, cursor: str | None, messages: list[Message]
    ) -> str | None:
        """Adds messages to the page. Returns the cursor of what did not fit."""
        messages, start = self._locate(turn, cursor, messages) if cursor else (messages, 0)
        for message in messages:
            for offset in range(start, len(message.text), CHUNK_CHARACTERS):
                end = builder.add(turn, message, offset)
                if end is not None:
                    return self.cursor(turn, message, end)
            start = 0
        return None

    def _locate(self, turn: Turn, cursor: str, listed: list[Message]) -> tuple[list[Message], int]:
        """The messages from the cursor on, and the offset in the first."""
        digits = cursor.rpartition(".")[2]
        offset = int(digits) if digits.isdecimal() else -1
        for messages in itertools.chain([listed], ([each] for each in documents(turn))):
            for index, message in enumerate(messages):
                if self.cursor(turn, message, offset) == cursor and 0 <= offset < len(message.text):
                    return messages[index:], offset
        raise _unknown_cursor()


class _PageBuilder:
    """A page while it is being filled."""

    def __init__(
        self,
        summarised: Turn,
        page_bytes: int,
        limit: int,
        judge: JudgesTurn | None,
        patch_cursor: str | None = None,
    ) -> None:
        page = TurnPage.of(summarised, messages=[], next_cursor=None, patch_cursor=patch_cursor)
        if judge:
            page = replace(
                page,
                conclusion_id=judge.thread_id,
                conclusion_outdated=judge.is_outdated,
                next=_CONCLUDE_AGAIN if judge.is_outdated else _READ_THE_CONCLUSION,
            )
        self._page = with_short_warnings(page, Budget(page_bytes // 3))
        self._limit = limit
        self._budget = Budget(page_bytes)
        self._budget.spend(replace(self._page, next_cursor=f"{summarised.id}/{CURSOR_ROOM}"))

    def add(self, turn: Turn, message: Message, offset: int) -> int | None:
        """Adds one chunk. If it does not fit whole, gives the offset at which it was cut."""
        chunks, whole = self._page.messages, message.text[offset : offset + CHUNK_CHARACTERS]
        self._budget.spend(chunk_of(turn, message, "", offset))
        text = self._budget.prefix(whole) if len(chunks) < self._limit else ""
        if not chunks:
            text = text or whole[0]  # Every page must move on.
        if text:
            self._budget.spend(text)
            chunks.append(chunk_of(turn, message, text, offset))
        return None if text == whole else offset + len(text)

    def page(self, cursor: str | None) -> TurnPage:
        return replace(self._page, next_cursor=cursor)


def _unknown_cursor() -> DiscussionError:
    return DiscussionError(
        "INVALID_CURSOR",
        "This cursor is from another server process, discussion or turn, or Codex has withdrawn "
        "its message. Give the turnId or allTurns that came with it, or read without it.",
    )


def chunk_of(turn: Turn, message: Message, text: str, offset: int = 0) -> Chunk:
    return Chunk(
        id=message.id,
        turn_id=turn.id,
        role=message.role,
        text=text,
        text_offset=offset,
        complete=message.complete,
    )


def fit(page: Waited, turns: dict[str, Turn], pager: Pager) -> Waited:
    """Cuts the results to one page. The smallest get their equal share first, and come whole."""
    budget = Budget(pager.page_bytes)
    page = replace(page, results=list(map(_with_short_patch, page.results)))
    if budget.fits(page):
        return page
    results = [
        _with_short_questions(each, budget.share(4 * len(page.results))) for each in page.results
    ]
    answers = {n: result for n, result in enumerate(results) if isinstance(result, Answer)}
    frames = {n: _frame(answer) for n, answer in answers.items()}
    budget.spend(replace(page, results=[frames.get(n, result) for n, result in enumerate(results)]))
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
    return replace(page, results=results)


def _with_short_patch(result: Summary | Failure) -> Summary | Failure:
    """Cuts a patch that cannot fit before it is encoded. What is left is still too long."""
    if isinstance(result, Answer) and result.patch:
        return replace(result, patch=result.patch[:RESULT_CHARACTERS])
    return result


def _with_short_questions(result: Summary | Failure, share: Budget) -> Summary | Failure:
    """A running turn keeps its latest question. `discussion_read` has them all."""
    if type(result) is not Summary:
        return result
    if not share.fits(result.questions):
        result = replace(result, questions=[share.prefix(text) for text in result.questions[-1:]])
    return with_short_warnings(result, share)


def with_short_warnings(summary: S, share: Budget) -> S:
    kept = share.take(summary.warnings)
    left_out = len(summary.warnings) - len(kept)
    if not left_out:
        return summary
    return replace(
        summary, warnings=[*kept, f"{left_out} more did not fit. `show` prints them all."]
    )


def fit_models(catalog: Models, budget: Budget) -> Models:
    """Leaves out the descriptions of efforts, then those of models, then all but some names."""

    def bare(model: ModelResult) -> ModelResult:
        efforts = [replace(each, description="") for each in model.supported_reasoning_efforts]
        return replace(model, supported_reasoning_efforts=efforts)

    models = list(map(bare, catalog.models))
    for each in (catalog, replace(catalog, models=models)):
        if budget.fits(each):
            return each
    budget.spend(replace(catalog, models=[], other_models=[""], omitted={"models": len(models)}))
    models.sort(key=lambda model: not model.is_default)
    names = [model.model for model in models]
    reserved = budget.share(2).take(names)
    budget.spend(reserved)
    kept = budget.take(replace(model, description="") for model in models)
    budget.refund(reserved)
    others = budget.take(names[len(kept) :])
    omitted = Counter(models=len(models) - len(kept) - len(others))
    return replace(catalog, models=kept, other_models=others, omitted=dict(+omitted))


def _frame(result: Answer) -> Answer:
    """The most that a result can take without its texts and the entries of its lists."""
    emptied = _cut_lists(result, Budget(0))
    # A list that is empty would lose its key.
    questions, warnings = [""][: len(result.questions)], [""][: len(result.warnings)]
    if result.patch:
        emptied = replace(emptied, patch="", patch_cursor=CURSOR_ROOM)
    return replace(
        emptied, answer="", next_cursor=CURSOR_ROOM, questions=questions, warnings=warnings
    )


def _cut(result: Answer, turn: Turn, share: Budget, pager: Pager) -> Answer:
    result = _cut_lists(result, share)
    if result.review and result.review.cursor and (document := review_document(turn)):
        result = replace(
            result, review=replace(result.review, cursor=pager.cursor(turn, document, 0))
        )
    patch = patch_document(turn)
    if patch:
        room = copy.copy(share)
        room.spend(share.share(2).prefix(result.answer))
        text = room.prefix(patch.text)
        if text != patch.text:
            result = replace(result, patch=text, patch_cursor=pager.cursor(turn, patch, len(text)))
        share.spend(text)
    whole = turn.transcript.answer
    if whole and (text := share.prefix(whole.text)) != whole.text:
        return replace(result, answer=text, next_cursor=pager.cursor(turn, whole, len(text)))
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
    review = result.review
    if review:
        review = replace(review, findings=cut("findings", review.findings, 1.25))
        tests = review.tests
        if tests:
            room = share.share(8)
            command, reason = room.prefix(tests.command), room.prefix(tests.reason or "")
            output = room.prefix(tests.output[::-1])[::-1]  # Its end says the most.
            share.spend([command, reason, output])
            reason_or_none = reason if tests.reason else None
            tests = replace(tests, command=command, output=output, reason=reason_or_none)
            failed, rewritten = cut("failed", tests.failed), cut("rewritten", tests.rewritten)
            review = replace(review, tests=replace(tests, failed=failed, rewritten=rewritten))
        coverage = review.coverage
        if coverage:
            review = replace(
                review, coverage=replace(coverage, unseen=cut("unseen", coverage.unseen))
            )
        proofs = review.other_proofs
        review = replace(
            review,
            other_proofs=dict(zip(proofs, cut("otherProofs", list(proofs.values())), strict=False)),
            withdrawn=cut("withdrawn", review.withdrawn),
            resolved=cut("resolved", review.resolved),
            dismissed=cut("dismissed", review.dismissed),
        )
        result = replace(
            result,
            review=review if review == result.review else replace(review, cursor=CURSOR_ROOM),
        )
    conclusion = result.conclusion
    if conclusion:  # The answer repeats it, and goes on at its cursor.
        points = cut("points", conclusion.points)
        advice = "".join(cut("recommendation", [conclusion.recommendation]))
        result = replace(
            result, conclusion=replace(conclusion, points=points, recommendation=advice)
        )
    whole = result.independent_answer
    if whole:  # It is read on by its own turn's id.
        text = share.share(2).prefix(whole)
        share.spend(text)
        omitted["independentAnswer"] = len(whole) - len(text)
        result = replace(result, independent_answer=text)
    questions = cut("questions", result.questions)
    evidence = replace(
        result.evidence,
        broken_citations=cut("brokenCitations", result.evidence.broken_citations),
        files_read=cut("filesRead", result.evidence.files_read),
        commands=result.evidence.commands and cut("commands", result.evidence.commands[::-1])[::-1],
    )
    return replace(
        result, warnings=warnings, questions=questions, evidence=evidence, omitted=dict(+omitted)
    )
