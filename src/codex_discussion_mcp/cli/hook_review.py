"""The review behind a hook."""

import asyncio
import math
import os
from argparse import Namespace
from contextlib import suppress

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import Answer, FindingResult, ReviewResult, Waited
from codex_discussion_mcp.api.turns import ReviewExtras
from codex_discussion_mcp.api.waiting import Caller
from codex_discussion_mcp.base.ecosystems import GENERATED_FILE
from codex_discussion_mcp.base.errors import DiscussionError
from codex_discussion_mcp.base.paths import open_plainly
from codex_discussion_mcp.base.secret_names import is_named_like_a_secret
from codex_discussion_mcp.base.settings import Settings, refuse_home
from codex_discussion_mcp.base.wire import SNIFFED_BYTES, Json, is_binary, one_line
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.options import turn_options
from codex_discussion_mcp.domain.target import OwnWork, nothing_to_send
from codex_discussion_mcp.hooks.checkout import Checkout
from codex_discussion_mcp.hooks.events import Job
from codex_discussion_mcp.hooks.gate import Relay, RelayedFinding

GRACE_SECONDS = 10  # For a turn to end after its deadline.


def run_job(settings: Settings, arguments: Namespace, job: Job, deadline_ms: int) -> Relay:
    """Runs one review. Raises if no turn was taken."""
    refuse_home(job.folder, "Start your agent in the project's own folder.")
    given = turn_options(arguments) | job.plan | {"deadlineMs": deadline_ms, "wait": True}
    given |= {"cwd": str(job.folder), "task": job.task, "verify": bool(arguments.verify)}
    threshold, extras = arguments.fail_on, ReviewExtras(is_shared=True)
    if job.checkout:
        if not any(_may_be_sent(job.checkout, name) for name in job.old):
            raise nothing_to_send(job.old)
        given["runTests"] = bool(arguments.run_tests)
        given["prove"] = bool(
            arguments.prove or (threshold == "proven" and not arguments.run_tests)
        )
        extras = ReviewExtras(is_shared=True, own_work=OwnWork(job.checkout.store.folder, job.old))
    elif threshold == "proven":  # A plan has no proofs.
        threshold = "P1"
    given |= {"discussionId": job.gate.discussion_id, "dismiss": job.gate.dismissals}
    result, notes = _review_somehow(settings, given, extras)
    assert result.review, "the turn is a review"
    return Relay(
        discussion_id=result.discussion_id,
        findings=[_relayed(finding, threshold) for finding in result.review.findings],
        threshold={"P1": "P0 or P1", "P2": "P0 to P2", "P3": "P0 to P3"}.get(threshold, threshold),
        is_complete=result.review.has_all_files,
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


def _review_somehow(
    settings: Settings, given: Json, extras: ReviewExtras
) -> tuple[Answer, list[str]]:
    """Goes on without an earlier discussion that is lost, or tests that have no command."""
    try:
        return _review(settings, given, extras), []
    except DiscussionError as error:
        kind = error.details.get("kind")
        if kind == "noTestCommand":  # One entry serves all of the user's projects.
            result, notes = _review_somehow(settings, given | {"runTests": False}, extras)
            return result, [*notes, "Tests: notRun, as this project has no test_command."]
        if given["discussionId"] and (error.code == "DISCUSSION_NOT_FOUND" or kind == "recordLost"):
            anew: Json = {**given, "discussionId": None, "dismiss": []}
            result, notes = _review_somehow(settings, anew, extras)
            return result, [*notes, "The session's earlier findings are lost."]
        raise


def _review(settings: Settings, given: Json, extras: ReviewExtras) -> Answer:
    results: list[Answer] = []

    async def run(session: terminal.Terminal) -> int:
        caller = Caller(math.inf, takes_pages=False, takes_questions=False)
        async with asyncio.timeout(given["deadlineMs"] / 1000 + GRACE_SECONDS):
            waited = await session.api.review(requests.Review.parse(given), caller, extras)
        assert isinstance(waited, Waited), "it was begun with `wait`"
        results.extend(each for each in waited.results if isinstance(each, Answer))
        return 0

    try:
        terminal.run(settings, run)
    except TimeoutError:
        raise DiscussionError("DEADLINE_EXCEEDED", "The review ran out of time.") from None
    if not results:
        raise DiscussionError("CONNECTION_LOST", "The host stopped the review.")
    return results[0]


def _relayed(finding: FindingResult, threshold: str) -> RelayedFinding:
    evidence = [f"{finding.qualifiers}.", *finding.remarks]
    if finding.proof:
        evidence.append(f"Its command: {finding.proof.command}")
    headline = f"{finding.headline} ({finding.place})"
    blocks = finding.reaches(threshold)
    body = finding.body
    if finding.proof and not (finding.proof.test or finding.proof.fix):  # The project's own tests.
        body += f" Its output ends: {finding.proof.output[-1000:]}"
    return RelayedFinding(finding.id, headline, body, " ".join(evidence), blocks)


def _failure(result: Answer, review: ReviewResult) -> str | None:
    if result.status != "completed":
        return one_line(result.ending, 400)
    if not review.has_all_reviews:
        return one_line(" ".join(result.warnings) or result.answer, 400)
    return None


def _notes(result: Answer, review: ReviewResult) -> list[str]:
    notes, usage = [], result.usage
    if review.coverage:
        notes.append(f"Files: {review.coverage.seen:,} of {review.coverage.files:,}.")
        unseen = ", ".join(f"{each.path} ({each.reason})" for each in review.coverage.unseen)
        notes += [f"Not seen: {one_line(unseen, 200)}."] if unseen else []
    if review.tests:
        notes.append(one_line(f"{review.tests.line} {review.tests.reason or ''}", 300))
    if usage and usage.input_tokens is not None:
        notes.append(f"Tokens: {usage.input_tokens:,} in, {usage.output_tokens or 0:,} out.")
    return notes
