"""Keeps each result within the size that the host accepts.

`Budget` tracks the room left in a result. `Pager` cuts a turn's messages into pages, and `fit`
makes the results of one wait share a page. Text that is cut gets a cursor, from which
`discussion_read` continues.
"""

import bisect
import copy
import hmac
import itertools
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from codex_discussion_mcp.api.results import (
    Answer,
    Chunk,
    Evidence,
    Failure,
    ModelResult,
    Models,
    Result,
    ReviewResult,
    Summary,
    TestsResult,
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

RESULT_CHARACTERS = 64_000  # The most characters of JSON in a result, whatever its size in bytes.
CHUNK_CHARACTERS = 8_000
CURSOR_ROOM = "." * 48  # A placeholder that reserves room for a cursor while a result is measured.
_CONCLUDE_AGAIN = (
    "This discussion went on after its conclusion: conclude again before you say what was agreed."
)
_READ_THE_CONCLUSION = (
    "This discussion has a conclusion: read conclusionId before you say what was agreed."
)


def _encode(value: object) -> bytes:
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(_encode, value))
    return encode(value.as_json() if isinstance(value, Result) else value)


class Budget:
    """Tracks the room that is left in one result, in both bytes and characters of JSON."""

    def __init__(self, page_bytes: int, characters: int = RESULT_CHARACTERS) -> None:
        self._bytes = page_bytes
        self._characters = characters

    def fits(self, value: object) -> bool:
        encoded = _encode(value)
        return len(encoded) <= self._bytes and len(encoded.decode()) <= self._characters

    def spend(self, value: object, times: int = 1) -> None:
        """Subtract the size of `value` and a comma, whether or not it fits."""
        encoded = _encode(value) + b","
        self._bytes -= len(encoded) * times
        self._characters -= len(encoded.decode()) * times

    def refund(self, value: object) -> None:
        """Undo `spend(value)`."""
        self.spend(value, times=-1)

    def share(self, parts: float) -> "Budget":
        """Return a separate budget with 1/`parts` of the room. Spending it does not affect this."""
        return Budget(int(self._bytes // parts), int(self._characters // parts))

    def take(self, values: Iterable[T]) -> list[T]:
        """Return the values up to the first that does not fit, and spend their size."""
        taken = []
        for value in itertools.takewhile(self.fits, values):
            self.spend(value)
            taken.append(value)
        return taken

    def prefix(self, text: str) -> str:
        """Return the longest start of `text` that fits. Nothing is spent."""
        text = text[:RESULT_CHARACTERS]
        if self.fits(text):
            return text

        def is_too_long(length: int) -> bool:
            return not self.fits(text[:length])

        # JSON escapes make the characters differ in size, so find the length by binary search.
        first_too_long = bisect.bisect(range(len(text)), False, key=is_too_long)
        return text[: max(first_too_long - 1, 0)]

    def suffix(self, text: str) -> str:
        """Return the longest end of `text` that fits. Nothing is spent."""
        return self.prefix(text[::-1])[::-1]


def patch_document(turn: Turn) -> Message | None:
    """Return the turn's patch as a message, so that a cursor can point into it."""
    return _document(turn, "patch", turn.details.patch)


def review_document(turn: Turn) -> Message | None:
    """Return the turn's whole review as a message of JSON, so that a cursor can point into it."""
    outcome = outcome_of(turn)
    if not outcome:
        return None
    review = review_result(outcome, turn)
    return _document(turn, "review", encode(review.as_json()).decode())


def documents(turn: Turn) -> Iterator[Message]:
    """Yield the texts outside the list of messages that a cursor can point into.

    These are the answer, whose parts may have been joined, the patch and the review.
    """
    answer = turn.transcript.answer
    if answer:
        yield answer
    patch = patch_document(turn)
    if patch:
        yield patch
    review = review_document(turn)
    if review:
        yield review


def _document(turn: Turn, name: str, text: str | None) -> Message | None:
    if not text:
        return None
    return Message(Item(f"{turn.id}:{name}", "answer", text), complete=True)


class Pager:
    """Cuts a turn's messages into pages, and makes the cursors that lead from page to page.

    A cursor is "SIGNATURE.OFFSET". The signature identifies a message of one turn, and uses a
    random key, so a cursor from another turn or server process is rejected. When a whole
    discussion is read, a cursor is "TURN_ID/SIGNATURE.OFFSET".
    """

    def __init__(self, page_bytes: int) -> None:
        self.page_bytes = page_bytes
        self._key = secrets.token_bytes(16)

    def at_most(self, max_bytes: int | None) -> "Pager":
        """Return a pager that accepts the same cursors, with pages of at most `max_bytes`."""
        smaller = copy.copy(self)
        smaller.page_bytes = min(self.page_bytes, max_bytes or self.page_bytes)
        return smaller

    def read(
        self, turn: Turn, cursor: str | None, limit: int, judge: JudgesTurn | None = None
    ) -> TurnPage:
        """Return a page of one turn's messages, from `cursor` on, with at most `limit` chunks.

        `judge` is the latest turn that concluded this discussion, if there is one.
        """
        patch = patch_document(turn)
        patch_cursor = self.cursor(turn, patch, 0) if patch else None
        builder = _PageBuilder(turn, self.page_bytes, limit, judge, patch_cursor)
        next_cursor = self._fill(builder, turn, cursor, turn.transcript.messages)
        return builder.page(next_cursor)

    async def read_all(
        self,
        latest: Turn,
        turns: AsyncIterator[Turn],
        cursor: str | None,
        limit: int,
        judge: JudgesTurn | None,
    ) -> TurnPage:
        """Return a page of messages from several turns, under the summary of the `latest` turn.

        `turns` must be oldest first, and begin with the turn that `cursor` names.
        """
        builder = _PageBuilder(latest, self.page_bytes, limit, judge)
        cursor_in_turn = cursor.partition("/")[2] if cursor else None
        async for turn in turns:
            messages = turn.transcript.messages
            if turn.status not in ("completed", "inProgress"):
                # The page has only the latest turn's status, so add a note on how this one ended.
                ending = Item(f"{turn.id}:end", "note", Summary.of(turn).ending)
                messages.append(Message(ending, complete=True))
            next_cursor = self._fill(builder, turn, cursor_in_turn, messages)
            if next_cursor:
                return builder.page(f"{turn.id}/{next_cursor}")
            cursor_in_turn = None
        if cursor_in_turn:  # There were no turns, so the cursor's turn does not exist.
            raise _unknown_cursor()
        return builder.page(None)

    def cursor(self, turn: Turn, message: Message, offset: int) -> str:
        """Return the cursor that points at `offset` in a message's text."""
        signature = hmac.digest(self._key, encode([turn.thread.id, turn.id, message.id]), "sha256")
        return f"{signature[:8].hex()}.{offset}"

    def _fill(
        self, builder: "_PageBuilder", turn: Turn, cursor: str | None, messages: list[Message]
    ) -> str | None:
        """Add messages to the page, from `cursor` on. Return a cursor to the rest, or None."""
        start = 0
        if cursor:
            messages, start = self._locate(turn, cursor, messages)
        for message in messages:
            for offset in range(start, len(message.text), CHUNK_CHARACTERS):
                end = builder.add(turn, message, offset)
                if end is not None:
                    return self.cursor(turn, message, end)
            start = 0
        return None

    def _locate(
        self, turn: Turn, cursor: str, messages: list[Message]
    ) -> tuple[list[Message], int]:
        """Return the messages from the cursor on, and the cursor's offset in the first of them.

        A cursor into one of the turn's `documents` gives that document alone. Raise INVALID_CURSOR
        if the cursor points at nothing.
        """
        digits = cursor.rpartition(".")[2]
        offset = int(digits) if digits.isdecimal() else -1

        def has_the_cursor(message: Message) -> bool:
            return self.cursor(turn, message, offset) == cursor and 0 <= offset < len(message.text)

        for index, message in enumerate(messages):
            if has_the_cursor(message):
                return messages[index:], offset
        for document in documents(turn):
            if has_the_cursor(document):
                return [document], offset
        raise _unknown_cursor()


class _PageBuilder:
    """Collects chunks for one page, until the page's size or its limit of chunks is reached."""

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
        """Add the chunk of a message that starts at `offset`, or as much of it as fits.

        Return None if all of it was added, or else the offset at which the next page must start.
        """
        chunks = self._page.messages
        whole = message.text[offset : offset + CHUNK_CHARACTERS]
        self._budget.spend(chunk_of(turn, message, "", offset))  # The fields other than the text.
        text = self._budget.prefix(whole) if len(chunks) < self._limit else ""
        if not chunks and not text:
            text = whole[0]  # An empty page would make the caller read the same cursor for ever.
        if text:
            self._budget.spend(text)
            chunks.append(chunk_of(turn, message, text, offset))
        if text == whole:
            return None
        return offset + len(text)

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
    """Cut the results of a wait so that together they fit one page. `turns` is keyed by id.

    Each answer may use an equal share of the room that is left. The smallest go first, so that
    what they do not need goes to the larger ones. Raise INVALID_ARGUMENT if the results do not fit
    even without their texts.
    """
    budget = Budget(pager.page_bytes)
    page = replace(page, results=[_with_short_patch(result) for result in page.results])
    if budget.fits(page):
        return page

    results = []
    for result in page.results:
        share = budget.share(4 * len(page.results))
        results.append(_with_short_questions(result, share))

    # Reserve room for everything that cannot be cut.
    answers = {index: result for index, result in enumerate(results) if isinstance(result, Answer)}
    skeletons = {index: _skeleton(answer) for index, answer in answers.items()}
    smallest_results = [skeletons.get(index, result) for index, result in enumerate(results)]
    budget.spend(replace(page, results=smallest_results))
    if not budget.fits(""):
        raise invalid(
            f"{len(results)} results do not fit in --page-bytes {pager.page_bytes}. Nothing is "
            "lost: wait for fewer discussions at once, or use discussion_read.",
        )

    smallest_first = sorted(answers, key=lambda index: len(encode(answers[index].as_json())))
    for done, index in enumerate(smallest_first):
        answer = answers[index]
        share = budget.share(len(smallest_first) - done)
        results[index] = _cut_answer(answer, turns[answer.turn_id], share, pager)
        budget.refund(skeletons[index])
        budget.spend(results[index])
    return replace(page, results=results)


def _with_short_patch(result: Summary | Failure) -> Summary | Failure:
    """Shorten a huge patch, so that measuring the result does not encode all of it.

    The shortened patch is still too long for a page, so `_cut_answer` gives it a cursor later.
    """
    if isinstance(result, Answer) and result.patch:
        return replace(result, patch=result.patch[:RESULT_CHARACTERS])
    return result


def _with_short_questions(result: Summary | Failure, share: Budget) -> Summary | Failure:
    """Cut a running turn's questions and warnings to `share`. Leave other results as they are.

    If the questions do not fit, only the latest is kept. `discussion_read` has them all.
    """
    if type(result) is not Summary:  # An ended turn's result is a subclass of Summary.
        return result
    if not share.fits(result.questions):
        result = replace(result, questions=[share.prefix(text) for text in result.questions[-1:]])
    return with_short_warnings(result, share)


def with_short_warnings(summary: S, share: Budget) -> S:
    """Return the summary with the warnings that fit `share`, and a count of any others."""
    kept = share.take(summary.warnings)
    left_out = len(summary.warnings) - len(kept)
    if not left_out:
        return summary
    return replace(
        summary, warnings=[*kept, f"{left_out} more did not fit. `show` prints them all."]
    )


def fit_models(catalog: Models, budget: Budget) -> Models:
    """Cut the catalog of models down to the budget.

    The efforts' descriptions are dropped first, and then the models' descriptions. If that is not
    enough, the last models are listed by name only, or merely counted.
    """
    if budget.fits(catalog):
        return catalog
    models = [_without_effort_descriptions(model) for model in catalog.models]
    shorter = replace(catalog, models=models)
    if budget.fits(shorter):
        return shorter

    # Reserve room for the keys. An empty `other_models` would be left out of the JSON.
    budget.spend(replace(catalog, models=[], other_models=[""], omitted={"models": len(models)}))
    models.sort(key=lambda model: not model.is_default)  # The default model comes first.
    names = [model.model for model in models]

    # Hold back up to half of the room for names, while the models with details are chosen.
    reserved = budget.share(2).take(names)
    budget.spend(reserved)
    kept = budget.take(replace(model, description="") for model in models)
    budget.refund(reserved)

    other_names = budget.take(names[len(kept) :])
    left_out = len(models) - len(kept) - len(other_names)
    omitted = {"models": left_out} if left_out else {}
    return replace(catalog, models=kept, other_models=other_names, omitted=omitted)


def _without_effort_descriptions(model: ModelResult) -> ModelResult:
    efforts = [replace(effort, description="") for effort in model.supported_reasoning_efforts]
    return replace(model, supported_reasoning_efforts=efforts)


def _skeleton(result: Answer) -> Answer:
    """Return a result with empty texts and lists, to measure the room that its keys need."""
    emptied = _cut_details(result, Budget(0))
    # An empty list is left out of the JSON, so a placeholder keeps the key.
    questions = [""] if result.questions else []
    warnings = [""] if result.warnings else []
    if result.patch:
        emptied = replace(emptied, patch="", patch_cursor=CURSOR_ROOM)
    return replace(
        emptied, answer="", next_cursor=CURSOR_ROOM, questions=questions, warnings=warnings
    )


def _cut_answer(result: Answer, turn: Turn, share: Budget, pager: Pager) -> Answer:
    """Cut a result to `share`, and add cursors to the rest of its review, patch and answer."""
    result = _cut_details(result, share)

    if result.review and result.review.cursor:  # Replace the placeholder with a real cursor.
        document = review_document(turn)
        if document:
            review = replace(result.review, cursor=pager.cursor(turn, document, 0))
            result = replace(result, review=review)

    patch = patch_document(turn)
    if patch:
        # The patch must leave up to half of the room for the answer.
        patch_room = copy.copy(share)
        patch_room.spend(share.share(2).prefix(result.answer))
        text = patch_room.prefix(patch.text)
        if text != patch.text:
            result = replace(result, patch=text, patch_cursor=pager.cursor(turn, patch, len(text)))
        share.spend(text)

    answer = turn.transcript.answer
    if answer:
        text = share.prefix(answer.text)
        if text != answer.text:
            result = replace(result, answer=text, next_cursor=pager.cursor(turn, answer, len(text)))
    return result


class _ListCutter:
    """Cuts lists to fit one budget, and counts by name what it leaves out."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.omitted: dict[str, int] = {}

    def cut(self, name: str, entries: list[T], parts: float = 3) -> list[T]:
        """Return the first entries that fit in 1/`parts` of the room, and spend their size."""
        kept = self.budget.share(parts).take(entries)
        if kept:
            self.budget.spend(kept)
        if len(kept) < len(entries):
            self.omitted[name] = len(entries) - len(kept)
        return kept


def _cut_details(result: Answer, share: Budget) -> Answer:
    """Cut everything in a result but its answer and patch, and spend the size of what is kept.

    Each part takes a fraction of the room that is left, so the earlier parts have priority.
    """
    cutter = _ListCutter(share)
    warnings = cutter.cut("warnings", result.warnings)
    if result.review:
        result = replace(result, review=_cut_review(result.review, cutter))

    conclusion = result.conclusion
    if conclusion:
        # The conclusion needs no cursor, because the answer's text repeats it.
        points = cutter.cut("points", conclusion.points)
        # The recommendation is kept whole or not at all.
        recommendation = "".join(cutter.cut("recommendation", [conclusion.recommendation]))
        conclusion = replace(conclusion, points=points, recommendation=recommendation)
        result = replace(result, conclusion=conclusion)

    independent = result.independent_answer
    if independent:
        # This answer needs no cursor, because the caller can read it by `independent_turn_id`.
        text = share.share(2).prefix(independent)
        share.spend(text)
        if text != independent:
            cutter.omitted["independentAnswer"] = len(independent) - len(text)
        result = replace(result, independent_answer=text)

    questions = cutter.cut("questions", result.questions)
    evidence = _cut_evidence(result.evidence, cutter)
    return replace(
        result, warnings=warnings, questions=questions, evidence=evidence, omitted=cutter.omitted
    )


def _cut_review(whole: ReviewResult, cutter: _ListCutter) -> ReviewResult:
    """Cut a review's lists. If anything is lost, the review gets a placeholder for a cursor."""
    findings = cutter.cut("findings", whole.findings, 1.25)  # Up to 80% of the room.
    review = replace(whole, findings=findings)
    if review.tests:
        review = replace(review, tests=_cut_tests(review.tests, cutter))
    if review.coverage:
        unseen = cutter.cut("unseen", review.coverage.unseen)
        review = replace(review, coverage=replace(review.coverage, unseen=unseen))
    kept_proofs = cutter.cut("otherProofs", list(review.other_proofs.values()))
    review = replace(
        review,
        other_proofs=dict(zip(review.other_proofs, kept_proofs, strict=False)),
        withdrawn=cutter.cut("withdrawn", review.withdrawn),
        resolved=cutter.cut("resolved", review.resolved),
        dismissed=cutter.cut("dismissed", review.dismissed),
    )
    if review == whole:
        return review
    return replace(review, cursor=CURSOR_ROOM)


def _cut_tests(tests: TestsResult, cutter: _ListCutter) -> TestsResult:
    room = cutter.budget.share(8)
    command = room.prefix(tests.command)
    reason = room.prefix(tests.reason or "")
    output = room.suffix(tests.output)  # The end of a test run's output says the most.
    cutter.budget.spend([command, reason, output])
    return replace(
        tests,
        command=command,
        output=output,
        reason=reason if tests.reason else None,
        failed=cutter.cut("failed", tests.failed),
        rewritten=cutter.cut("rewritten", tests.rewritten),
    )


def _cut_evidence(evidence: Evidence, cutter: _ListCutter) -> Evidence:
    broken_citations = cutter.cut("brokenCitations", evidence.broken_citations)
    files_read = cutter.cut("filesRead", evidence.files_read)
    commands = evidence.commands
    if commands:
        newest_first = cutter.cut("commands", commands[::-1])  # Keep the latest commands.
        commands = newest_first[::-1]
    return replace(
        evidence, broken_citations=broken_citations, files_read=files_read, commands=commands
    )
