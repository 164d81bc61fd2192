"""The review behind a hook."""

import asyncio
import math
import os
import time
from contextlib import suppress
from dataclasses import replace

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.entry import Api, open_api
from codex_discussion_mcp.api.results import Answer, FindingResult, ReviewResult, Waited
from codex_discussion_mcp.api.turns import ReviewExtras
from codex_discussion_mcp.api.waiting import Caller
from codex_discussion_mcp.codex.home import codex_home
from codex_discussion_mcp.hooks.checkout import Checkout
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.gate import Job, Relay, RelayedFinding
from codex_discussion_mcp.masking.masker import MASKED_WARNING
from codex_discussion_mcp.review.rows import dismiss_stored
from codex_discussion_mcp.review.target import OwnWork, nothing_to_send
from codex_discussion_mcp.store.database import Database, StoreError
from codex_discussion_mcp.store.queries import Store
from codex_discussion_mcp.util.conditions import on_stop_signal
from codex_discussion_mcp.util.ecosystems import GENERATED_FILE
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import open_plainly
from codex_discussion_mcp.util.secret_names import is_named_like_a_secret
from codex_discussion_mcp.util.settings import Settings, refuse_home
from codex_discussion_mcp.util.wire import SNIFFED_BYTES, Json, is_binary, one_line

GRACE_SECONDS = 10  # For a turn to end after its deadline.
_LOST = "The session's earlier findings are lost."


async def run_job(settings: Settings, options: HookOptions, job: Job, deadline: float) -> Relay:
    """Runs one review. Raises if no turn was taken."""
    refuse_home(job.folder, "Start your agent in the project's own folder.")
    left_ms = max(round((deadline - time.monotonic()) * 1000), 1)
    given = job.plan | {"model": options.model, "effort": options.effort, "deadlineMs": left_ms}
    given |= {"cwd": str(job.folder), "task": job.task, "verify": options.verify, "wait": True}
    threshold, extras = options.fail_on, ReviewExtras(is_shared=True)
    if job.checkout:
        if not options.runs_tests and not any(_may_be_sent(job.checkout, name) for name in job.old):
            raise nothing_to_send(job.old)
        given |= {"runTests": options.runs_tests, "testCommand": options.test_command}
        given["prove"] = options.prove or (threshold == "proven" and not options.runs_tests)
        state = job.checkout.state
        new = {name: state.files.get(name) for name in job.old}
        own_work = OwnWork(
            job.checkout.store.folder, job.old, new, state.read_at, job.old_for_tests
        )
        extras = replace(extras, own_work=own_work)
    elif threshold == "proven":  # A plan has no proofs.
        threshold = "P1"
    extras = replace(extras, dismiss=job.gate.dismissals)
    # Only the rounds for one prompt share a thread, so that a request does not grow all day.
    if job.gate.sent_back and job.gate.can_go_on:
        given["discussionId"] = job.gate.discussion_id
    else:
        extras = replace(extras, findings_from=job.gate.discussion_id)
    async with open_api(settings, keeps_spare=False) as api:
        reviewing = asyncio.ensure_future(_review_somehow(api, given, extras))
        on_stop_signal(reviewing.cancel)
        await asyncio.wait([reviewing])
    if reviewing.cancelled():
        raise DiscussionError("CONNECTION_LOST", "The host stopped the review.")
    result, notes = reviewing.result()
    assert result.review, "the turn is a review"
    return Relay(
        discussion_id=result.discussion_id,
        findings=[_relayed(finding, threshold) for finding in result.review.findings],
        has_lost_findings=_LOST in notes,
        is_complete=result.review.has_all_files,
        tests=result.review.tests_outcome,
        failure=_failure(result, result.review),
        notes=[*_notes(result, result.review), *notes],
    )


def _may_be_sent(checkout: Checkout, name: str) -> bool:
    """A look that needs no Codex. The review itself decides about those that pass it."""
    is_new_secret = name in checkout.state.untracked and is_named_like_a_secret(
        os.path.basename(name)
    )
    if is_new_secret or GENERATED_FILE.fullmatch(os.path.basename(name)):
        return False
    with suppress(OSError), open(checkout.root / name, "rb", opener=open_plainly) as file:
        return not is_binary(file.read(SNIFFED_BYTES))
    return True


async def _review_somehow(api: Api, given: Json, extras: ReviewExtras) -> tuple[Answer, list[str]]:
    """Goes on without an earlier discussion that is lost, or tests that have no command."""
    try:
        return await _review(api, given, extras), []
    except DiscussionError as error:
        kind = error.details.get("kind")
        if kind == "noTestCommand":  # One entry serves all of the user's projects.
            result, notes = await _review_somehow(api, given | {"runTests": False}, extras)
            return result, [*notes, "Tests: notRun, as this project has no test_command."]
        has_earlier = given.get("discussionId") or extras.findings_from
        if has_earlier and (error.code == "DISCUSSION_NOT_FOUND" or kind == "recordLost"):
            anew: Json = {**given, "discussionId": None}
            result, notes = await _review_somehow(
                api, anew, replace(extras, findings_from=None, dismiss=())
            )
            return result, [*notes, _LOST]
        raise


async def _review(api: Api, given: Json, extras: ReviewExtras) -> Answer:
    caller = Caller(math.inf, takes_pages=False, takes_questions=False)
    try:
        async with asyncio.timeout(given["deadlineMs"] / 1000 + GRACE_SECONDS):
            waited = await api.review(requests.Review.parse(given), caller, extras)
    except TimeoutError:
        raise DiscussionError("DEADLINE_EXCEEDED", "The review ran out of time.") from None
    assert isinstance(waited, Waited), "it was begun with `wait`"
    (result,) = waited.results
    if not isinstance(result, Answer):
        raise DiscussionError("CONNECTION_LOST", "The review did not end.")
    return result


def _relayed(finding: FindingResult, threshold: str) -> RelayedFinding:
    evidence = [f"{finding.qualifiers}.", *finding.remarks]
    if finding.proof:
        evidence.append(f"Its command: {finding.proof.command}")
    body = finding.body
    if finding.proof and finding.is_about_tests:
        body += f"\n{finding.proof.output}"
    return RelayedFinding(
        id=finding.id,
        label=f"{finding.id} [P{finding.priority}]",
        title=f"{finding.title} ({finding.place})",
        body=body,
        evidence=" ".join(evidence),
        blocks=finding.reaches(threshold),
        path=finding.path,
        lines=list(finding.source.values()),
    )


async def store_dismissals(discussion_id: str, entries: list[str]) -> None:
    # If this fails, the next round still gets them from the session's memory.
    with suppress(StoreError, DiscussionError):
        await dismiss_stored(Store(Database(codex_home)), discussion_id, entries)


def _failure(result: Answer, review: ReviewResult) -> str | None:
    if result.status != "completed":
        return one_line(result.ending, 400)
    if not review.has_all_reviews:
        return one_line(" ".join(result.warnings) or result.answer, 400)
    return None


def _notes(result: Answer, review: ReviewResult) -> list[str]:
    notes = [each for each in result.warnings if each.startswith(MASKED_WARNING)]
    usage = result.usage
    if review.coverage:
        notes.append(f"Files: {review.coverage.seen:,} of {review.coverage.files:,}.")
        unseen = ", ".join(f"{each.path} ({each.reason})" for each in review.coverage.unseen)
        notes += [f"Not seen: {one_line(unseen, 200)}."] if unseen else []
    if review.tests:
        failing = ", ".join(review.tests.failed)
        notes.append(review.tests.line)
        if review.tests.reason:
            notes.append(one_line(review.tests.reason, 1000))
        elif failing:
            notes.append(f"These tests fail: {one_line(failing, 300)}.")
    if usage and usage.input_tokens is not None:
        notes.append(f"Tokens: {usage.input_tokens:,} in, {usage.output_tokens or 0:,} out.")
    return notes
