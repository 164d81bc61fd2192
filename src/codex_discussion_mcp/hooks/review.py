"""Carries out a `Review`, and reports it as the state machine's `ReviewOutcome`."""

import asyncio
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.entry import Api, open_api
from codex_discussion_mcp.api.results import (
    Answer,
    FindingResult,
    ReviewResult,
    TestsResult,
    Waited,
)
from codex_discussion_mcp.api.turns import ReviewExtras
from codex_discussion_mcp.api.waiting import Caller
from codex_discussion_mcp.codex.home import codex_home
from codex_discussion_mcp.hooks.checkpoint import Work
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.messages import Review
from codex_discussion_mcp.hooks.outcome import Coverage, RelayedFinding, ReviewOutcome, TestsOutcome
from codex_discussion_mcp.masking.masker import MASKED_WARNING
from codex_discussion_mcp.review.evidence import SuiteResult
from codex_discussion_mcp.review.rows import dismiss_stored
from codex_discussion_mcp.review.suite_outcome import NothingToSendError, SuiteOutcome
from codex_discussion_mcp.review.target import NOTHING_TO_SEND, OwnWork
from codex_discussion_mcp.review.unseen import REASONS_IN_WORDS
from codex_discussion_mcp.store.database import Database, StoreError
from codex_discussion_mcp.store.queries import Store
from codex_discussion_mcp.util.conditions import on_stop_signal
from codex_discussion_mcp.util.ecosystems import GENERATED_FILE
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import open_plainly
from codex_discussion_mcp.util.secret_names import is_secret_path
from codex_discussion_mcp.util.settings import Settings, refuse_home
from codex_discussion_mcp.util.wire import SNIFFED_BYTES, Json, file_text, is_binary, one_line

GRACE_SECONDS = 10  # For a turn to end after its deadline.
_LOST = "The session's earlier findings are lost."


class HookReview:
    """One review of a checkout's `work`, or else of the plan."""

    def __init__(self, options: HookOptions, review: Review, folder: Path, work: Work | None):
        self._options = options
        self._review = review
        self._folder = folder
        self._work = work
        self._lacks_test_command = False
        self._has_lost_findings = False

    async def run(self, settings: Settings, deadline: float) -> ReviewOutcome:
        """Raises if the review fails before Codex takes a turn."""
        refuse_home(self._folder, "Start your agent in the project's own folder.")
        work = self._work
        if work and not (self._options.runs_tests or any(map(self._may_be_sent, work.old))):
            return self._without_a_turn(None)
        async with open_api(settings, keeps_spare=False) as api:
            reviewing = asyncio.ensure_future(self._review_with_fallbacks(api, deadline))
            on_stop_signal(reviewing.cancel)
            await asyncio.wait([reviewing])
        if reviewing.cancelled():
            raise DiscussionError("CONNECTION_LOST", "The host stopped the review.")
        try:
            return self._outcome_of(reviewing.result())
        except NothingToSendError as error:
            return self._without_a_turn(error.tests)

    def _may_be_sent(self, name: str) -> bool:
        """A look that needs no Codex. The review itself decides about the files that pass it."""
        is_new_secret = bool(self._work and not self._work.old[name]) and is_secret_path(name)
        if is_new_secret or GENERATED_FILE.fullmatch(os.path.basename(name)):
            return False
        with suppress(OSError), open(self._folder / name, "rb", opener=open_plainly) as file:
            return not is_binary(file.read(SNIFFED_BYTES))
        return True

    async def _review_with_fallbacks(self, api: Api, deadline: float) -> Answer:
        """Goes on without an earlier discussion that is lost, or tests that have no command."""
        while True:
            try:
                return await _answer_to(api, self._arguments(deadline), self._extras())
            except DiscussionError as error:
                kind = error.details.get("kind")
                is_lost = error.code == "DISCUSSION_NOT_FOUND" or kind == "recordLost"
                # One entry serves all of the user's projects.
                if kind == "noTestCommand" and not self._lacks_test_command:
                    self._lacks_test_command = True
                elif is_lost and self._review.earlier_discussion:
                    self._has_lost_findings = True
                    self._review = replace(self._review, earlier_discussion=None, dismissals=())
                else:
                    raise

    def _arguments(self, deadline: float) -> Json:
        options, review = self._options, self._review
        arguments = review.plan | {
            "cwd": str(self._folder),
            "discussionId": review.earlier_discussion if review.goes_on else None,
            "model": options.model,
            "effort": options.effort,
            "deadlineMs": max(round((deadline - time.monotonic()) * 1000), 1),
            "task": review.task,
            "verify": options.verify,
            "wait": True,
        }
        if self._work:
            arguments["runTests"] = options.runs_tests and not self._lacks_test_command
            arguments["testCommand"] = options.test_command
            needs_proofs = options.fail_on == "proven" and not options.runs_tests
            arguments["prove"] = options.prove or needs_proofs
        return arguments

    def _extras(self) -> ReviewExtras:
        review, work = self._review, self._work
        own_work = None
        if work:
            own_work = OwnWork(
                work.store_folder, work.old, work.new, work.read_at, work.before_session
            )
        return ReviewExtras(
            is_shared=True,
            own_work=own_work,
            findings_from=None if review.goes_on else review.earlier_discussion,
            dismiss=review.dismissals,
            ids_after=review.ids_after,
        )

    def _without_a_turn(self, tests: SuiteResult | None) -> ReviewOutcome:
        names = one_line(", ".join(self._work.old if self._work else ()), 200)
        return ReviewOutcome("nothingToSend", f"{NOTHING_TO_SEND}: {names}.", self._tests(tests))

    def _outcome_of(self, answer: Answer) -> ReviewOutcome:
        review = answer.review
        assert review, "the turn is a review"
        coverage: Coverage = "whole" if review.has_all_files else "part"
        if not review.has_all_reviews:
            coverage = "failed"
        tests = self._tests(review.tests)
        if tests and review.tests and review.tests_outcome is SuiteOutcome.PASS:
            tests = replace(tests, status="passes")  # A test that was removed may be dismissed.
        ids = [finding.id for finding in review.findings] + review.resolved + review.dismissed
        ids += [withdrawal.id for withdrawal in review.withdrawn]
        usage = answer.usage
        return ReviewOutcome(
            coverage=coverage,
            cause=_cause_of_failure(answer) if coverage == "failed" else "",
            tests=tests,
            discussion_id=answer.discussion_id,
            findings=[self._relayed(finding) for finding in review.findings],
            resolved=review.resolved,
            last_number=max((int(name[1:]) for name in ids), default=0),
            tokens=(usage.input_tokens or 0) + (usage.output_tokens or 0) if usage else 0,
            notes=self._notes(answer, review),
        )

    def _tests(self, tests: SuiteResult | TestsResult | None) -> TestsOutcome | None:
        if not tests:
            return TestsOutcome("noCommand") if self._lacks_test_command else None
        reason = tests.reason or ""
        return TestsOutcome(tests.status, tests.command, reason, tests.failed, tests.output)

    def _relayed(self, finding: FindingResult) -> RelayedFinding:
        evidence = [f"{finding.qualifiers}.", *finding.remarks]
        body = finding.body
        if finding.proof:
            evidence.append(f"Its command: {finding.proof.command}")
        if finding.proof and finding.is_about_tests:
            body += f"\n{finding.proof.output}"
        threshold = self._options.fail_on
        if threshold == "proven" and not self._work:  # A plan has no proofs.
            threshold = "P1"
        return RelayedFinding(
            id=finding.id,
            priority=finding.priority,
            title=f"{finding.title} ({finding.place})",
            path=finding.path,
            body=body,
            evidence=" ".join(evidence),
            is_serious=finding.reaches(threshold),
            is_about_tests=finding.is_about_tests,
            is_stale=self._options.detached and self._is_stale(finding),
        )

    def _is_stale(self, finding: FindingResult) -> bool:
        """Whether a finding's lines have changed while Codex was reviewing them."""
        if not self._work:
            return False
        try:
            with open(self._folder / finding.path, "rb", opener=open_plainly) as file:
                if os.fstat(file.fileno()).st_ctime_ns < self._work.read_at:
                    return False
                text = file_text(file.read())
        except OSError:
            return bool(self._work.new.get(finding.path))
        lines = finding.source.values()
        return not (lines and all(line in text for line in lines))

    def _notes(self, answer: Answer, review: ReviewResult) -> list[str]:
        notes = [each for each in answer.warnings if each.startswith(MASKED_WARNING)]
        coverage = review.coverage
        if coverage:
            notes.append(f"Files: {coverage.seen:,} of {coverage.files:,}.")
        if coverage and coverage.unseen:
            names = [f"{each.path} ({REASONS_IN_WORDS[each.reason]})" for each in coverage.unseen]
            notes.append(f"Not seen: {one_line(', '.join(names), 400)}.")
        if self._has_lost_findings:
            notes.append(_LOST)
        return notes


async def _answer_to(api: Api, arguments: Json, extras: ReviewExtras) -> Answer:
    caller = Caller(math.inf, takes_pages=False, takes_questions=False)
    try:
        async with asyncio.timeout(arguments["deadlineMs"] / 1000 + GRACE_SECONDS):
            waited = await api.review(requests.Review.parse(arguments), caller, extras)
    except TimeoutError:
        raise DiscussionError("DEADLINE_EXCEEDED", "The review ran out of time.") from None
    assert isinstance(waited, Waited), "it was begun with `wait`"
    (result,) = waited.results
    if not isinstance(result, Answer):
        raise DiscussionError("CONNECTION_LOST", "The review did not end.")
    return result


def _cause_of_failure(answer: Answer) -> str:
    if answer.error and answer.error.code == "DEADLINE_EXCEEDED":
        return "The review ran out of time."
    if answer.error:
        return one_line(answer.error.message, 400)
    return one_line(" ".join(answer.warnings) or answer.answer or "It was stopped.", 400)


async def store_dismissals(discussion_id: str, entries: Sequence[str]) -> None:
    # If this fails, the next round still gets them from the session's state.
    with suppress(StoreError, DiscussionError):
        await dismiss_stored(Store(Database(codex_home)), discussion_id, list(entries))
