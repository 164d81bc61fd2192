"""Has Codex carry out the state machine's `StartReview` action, and returns a `ReviewOutcome`."""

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
from codex_discussion_mcp.hooks.messages import StartReview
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

GRACE_SECONDS = 10  # How long after its deadline a review may take to stop by itself.
_FINDINGS_LOST = "The record of the last review is gone, so its findings were not checked again."
_OUT_OF_TIME = (
    "The review ran out of time. To allow more, install the hook with a higher --timeout."
)


class HookReview:
    """One review of `work` in the checkout at `folder`, or of the plan if `work` is None."""

    def __init__(self, options: HookOptions, review: StartReview, folder: Path, work: Work | None):
        self._options = options
        self._review = review
        self._folder = folder
        self._work = work
        self._lacks_test_command = False
        self._has_lost_findings = False

    async def run(self, settings: Settings, deadline: float) -> ReviewOutcome:
        """Run the review until `deadline`, a value of `time.monotonic()`, and return its outcome.

        Raise DiscussionError if the review cannot start, is stopped by the host, or does not end.
        Any other failure of Codex's gives an outcome with the coverage "failed".
        """
        refuse_home(self._folder, "Start your agent in the project's own folder.")
        if self._has_nothing_to_do():
            return self._nothing_to_send(tests=None)
        # A hook exits soon, so a spare Codex process for later calls would be of no use.
        async with open_api(settings, keeps_spare=False) as api:
            reviewing = asyncio.ensure_future(self._review_with_fallbacks(api, deadline))
            on_stop_signal(reviewing.cancel)
            await asyncio.wait([reviewing])
        if reviewing.cancelled():
            raise DiscussionError(
                "CONNECTION_LOST", "The hook got a signal to stop during the review."
            )
        try:
            return self._outcome_of(reviewing.result())
        except NothingToSendError as error:
            return self._nothing_to_send(error.tests)

    def _has_nothing_to_do(self) -> bool:
        """Return whether there is no plan, no file for Codex and no run of the tests."""
        if not self._work or self._options.runs_tests:
            return False
        return not any(self._may_be_sent(name, entry) for name, entry in self._work.old.items())

    def _may_be_sent(self, name: str, old_entry: str | None) -> bool:
        """Return False for a new file that is named like a secret, or a generated or binary file.

        This quick check avoids starting Codex for nothing. The review may leave out further files.
        """
        is_new_secret = not old_entry and is_secret_path(name)
        if is_new_secret or GENERATED_FILE.fullmatch(os.path.basename(name)):
            return False
        with suppress(OSError), open(self._folder / name, "rb", opener=open_plainly) as file:
            return not is_binary(file.read(SNIFFED_BYTES))
        return True

    async def _review_with_fallbacks(self, api: Api, deadline: float) -> Answer:
        """Request the review. Retry without the tests or the earlier findings if they are missing.

        A missing test command is no error, since one installed hook serves all of the user's
        projects, and only some of them may name a command.
        """
        while True:
            try:
                return await _request_review(api, self._arguments(deadline), self._extras())
            except DiscussionError as error:
                kind = error.details.get("kind")
                is_discussion_lost = error.code == "DISCUSSION_NOT_FOUND" or kind == "recordLost"
                if kind == "noTestCommand" and not self._lacks_test_command:
                    self._lacks_test_command = True
                elif is_discussion_lost and self._review.earlier_discussion:
                    self._has_lost_findings = True
                    self._review = replace(self._review, earlier_discussion=None, dismissals=())
                else:
                    raise

    def _arguments(self, deadline: float) -> Json:
        """Return the review's arguments, as the tool `discussion_review` takes them."""
        options = self._options
        review = self._review
        milliseconds_left = round((deadline - time.monotonic()) * 1000)
        arguments = review.plan | {
            "cwd": str(self._folder),
            "discussionId": review.earlier_discussion if review.goes_on else None,
            "model": options.model,
            "effort": options.effort,
            "deadlineMs": max(milliseconds_left, 1),
            "task": review.task,
            "verify": options.verify,
            "wait": True,
        }
        if self._work:
            arguments["runTests"] = options.runs_tests and not self._lacks_test_command
            arguments["testCommand"] = options.test_command
            # With `--fail-on proven`, only a proof or broken tests can send the agent back.
            needs_proofs = options.fail_on == "proven" and not options.runs_tests
            arguments["prove"] = options.prove or needs_proofs
        return arguments

    def _extras(self) -> ReviewExtras:
        """Return the review's settings for which the tool `discussion_review` has no argument."""
        review = self._review
        work = self._work
        own_work = None
        if work:
            own_work = OwnWork(
                work.store_folder, work.old, work.new, work.read_at, work.before_session
            )
        return ReviewExtras(
            is_shared=True,  # Other processes, such as the next hook, may continue the discussion.
            own_work=own_work,
            findings_from=None if review.goes_on else review.earlier_discussion,
            dismiss=review.dismissals,
            ids_after=review.ids_after,
        )

    def _nothing_to_send(self, tests: SuiteResult | None) -> ReviewOutcome:
        """Return the outcome of a review that had no file for Codex. The tests may have run."""
        names = list(self._work.old) if self._work else []
        cause = f"{NOTHING_TO_SEND}: {one_line(', '.join(names), 200)}."
        return ReviewOutcome("nothingToSend", cause, self._tests_outcome(tests))

    def _outcome_of(self, answer: Answer) -> ReviewOutcome:
        review = answer.review
        assert review, "the turn is a review"
        coverage: Coverage = "whole" if review.has_all_files else "part"
        cause = ""
        if not review.has_all_reviews:
            coverage = "failed"
            cause = _cause_of_failure(answer)
        tests = self._tests_outcome(review.tests)
        # If the agent removed a test on purpose and dismissed the finding about that, the review
        # counts the tests as passed, although the run has another status.
        if tests and review.tests and review.tests_outcome is SuiteOutcome.PASS:
            tests = replace(tests, status="passes")
        tokens = 0
        if answer.usage:
            tokens = (answer.usage.input_tokens or 0) + (answer.usage.output_tokens or 0)
        return ReviewOutcome(
            coverage=coverage,
            cause=cause,
            tests=tests,
            discussion_id=answer.discussion_id,
            findings=[self._relayed_finding(finding) for finding in review.findings],
            resolved=review.resolved,
            last_number=_highest_finding_number(review),
            tokens=tokens,
            notes=self._notes(answer, review),
        )

    def _tests_outcome(self, tests: SuiteResult | TestsResult | None) -> TestsOutcome | None:
        if not tests:
            return TestsOutcome("noCommand") if self._lacks_test_command else None
        reason = tests.reason or ""
        return TestsOutcome(tests.status, tests.command, reason, tests.failed, tests.output)

    def _relayed_finding(self, finding: FindingResult) -> RelayedFinding:
        evidence = [f"{finding.qualifiers}.", *finding.remarks]
        body = finding.body
        if finding.proof:
            evidence.append(f"Its command: {finding.proof.command}")
        if finding.proof and finding.is_about_tests:
            body += f"\n{finding.proof.output}"
        threshold = self._options.fail_on
        # A finding about a plan cannot be proven, so the default threshold applies to it.
        if threshold == "proven" and not self._work:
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
            # The agent keeps working only during a detached review.
            is_stale=self._options.detached and self._is_stale(finding),
        )

    def _is_stale(self, finding: FindingResult) -> bool:
        """Return whether a finding's lines have changed while Codex was reviewing them."""
        if not self._work:
            return False
        try:
            with open(self._folder / finding.path, "rb", opener=open_plainly) as file:
                if os.fstat(file.fileno()).st_ctime_ns < self._work.read_at:
                    return False
                text = file_text(file.read())
        except OSError:
            # The file has probably been deleted, which is a change if the reviewed work had it.
            return bool(self._work.new.get(finding.path))
        quoted_lines = finding.source.values()
        if not quoted_lines:  # The file has changed, and the finding has no lines to look for.
            return True
        return any(line not in text for line in quoted_lines)

    def _notes(self, answer: Answer, review: ReviewResult) -> list[str]:
        """Return sentences for the user about masked secrets, unseen files and lost findings."""
        notes = [warning for warning in answer.warnings if warning.startswith(MASKED_WARNING)]
        coverage = review.coverage
        if coverage:
            notes.append(f"Files sent to Codex: {coverage.seen:,} of {coverage.files:,}.")
        if coverage and coverage.unseen:
            names = [f"{file.path} ({REASONS_IN_WORDS[file.reason]})" for file in coverage.unseen]
            notes.append(f"Not sent to Codex: {one_line(', '.join(names), 400)}.")
        if self._has_lost_findings:
            notes.append(_FINDINGS_LOST)
        return notes


async def _request_review(api: Api, arguments: Json, extras: ReviewExtras) -> Answer:
    """Start a review, and return its whole answer. Raise DiscussionError if it does not end."""
    caller = Caller(max_wait=math.inf, takes_pages=False, takes_questions=False)
    try:
        async with asyncio.timeout(arguments["deadlineMs"] / 1000 + GRACE_SECONDS):
            waited = await api.review(requests.Review.parse(arguments), caller, extras)
    except TimeoutError:
        raise DiscussionError("DEADLINE_EXCEEDED", _OUT_OF_TIME) from None
    assert isinstance(waited, Waited), "it was begun with `wait`"
    (result,) = waited.results
    if not isinstance(result, Answer):
        raise DiscussionError("CONNECTION_LOST", "The review gave no final answer.")
    return result


def _highest_finding_number(review: ReviewResult) -> int:
    """Return the highest number in the ids of open and closed findings, such as 7 for F7, or 0."""
    ids = [finding.id for finding in review.findings]
    ids += review.resolved
    ids += review.dismissed
    ids += [withdrawal.id for withdrawal in review.withdrawn]
    return max((int(finding_id[1:]) for finding_id in ids), default=0)


def _cause_of_failure(answer: Answer) -> str:
    if answer.error and answer.error.code == "DEADLINE_EXCEEDED":
        return _OUT_OF_TIME
    if answer.error:
        return one_line(answer.error.message, 400)
    return one_line(" ".join(answer.warnings) or answer.answer or "The review was stopped.", 400)


async def store_dismissals(discussion_id: str, entries: Sequence[str]) -> None:
    """Mark findings of a stored review as dismissed, without starting Codex.

    A failure is ignored, since the next review also gets the dismissals from the session's state.
    """
    with suppress(StoreError, DiscussionError):
        await dismiss_stored(Store(Database(codex_home)), discussion_id, list(entries))
