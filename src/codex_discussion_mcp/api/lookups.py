"""Read-only lookups: the model catalog, a whole discussion, and stored patches."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from codex_discussion_mcp.api import requests, results
from codex_discussion_mcp.api.listing import with_stored_details
from codex_discussion_mcp.api.paging import chunk_of
from codex_discussion_mcp.api.results import ProofResult
from codex_discussion_mcp.api.views import conclusion_result, limit_results, review_result, usage_of
from codex_discussion_mcp.api.waiting import POLL_SECONDS
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.discussion.request import Services
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.review.rows import outcome_of, round_of
from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.values import dump, parse


async def list_models(
    services: Services, project: Path | None, request: requests.ListModels
) -> results.Models:
    async def fetch(codex: Codex) -> results.Models:
        catalog = await services.checker.catalog(codex, project)
        models = catalog.models(include_hidden=request.include_hidden)
        main_limit, other_limits = limit_results(await codex.rate_limits_if_quick())
        return results.Models(
            models=[parse(results.ModelResult, dump(model)) for model in models],
            retrieved_at=datetime.now(UTC).isoformat(timespec="seconds"),
            access_verified=False,
            rate_limits=main_limit,
            other_rate_limits=other_limits,
        )

    return await services.pool.query(fetch)


async def whole_discussion(services: Services, discussion_id: str) -> results.WholeDiscussion:
    """Return every turn of a discussion and its latest conclusion, without paging."""

    async def fetch(codex: Codex) -> results.WholeDiscussion:
        thread = await codex.thread(discussion_id)
        turns = [whole_turn(turn) async for turn in services.history.oldest_first(codex, thread)]
        status = turns[-1].status if turns else None
        about = await with_stored_details(services, codex, thread, results.Entry.of(thread, status))
        return results.WholeDiscussion(about=about, turns=turns)

    whole = await services.pool.query(fetch)
    conclusion = await _latest_conclusion(services, whole.about.discussion_id)
    return replace(whole, conclusion=conclusion)


async def follow_turn(
    services: Services, discussion_id: str, turn_id: str
) -> AsyncIterator[results.WholeTurn]:
    """Poll a turn and yield its current state, until it ends. Then follow any follow-up turn.

    A turn has a follow-up if the caller gave a `position`. Polling only reads, so it does not block
    the process that runs the turn.
    """
    turn = await services.history.find(discussion_id, turn_id)
    while True:
        yield whole_turn(turn)
        if turn.is_running:
            await asyncio.sleep(POLL_SECONDS)
            turn = await services.history.refresh(turn)
        elif turn.next_turn_id:
            turn = await services.history.find(discussion_id, turn.next_turn_id)
        else:
            return


def whole_turn(turn: Turn) -> results.WholeTurn:
    """Return a turn with all of its messages uncut, for the terminal."""
    outcome = None if turn.is_running else outcome_of(turn)
    kind = None
    if turn.details.position_state:
        kind = "independent"
    elif turn.details.first_turn_id:
        kind = "position"

    messages = turn.transcript.messages
    if turn.is_running and (round_of(turn) or turn.details.is_judge):
        # A reviewer or a judge answers in JSON, which becomes prose only when the turn ends.
        answer_kinds = ("answer", "partial", "unlabelled")
        messages = [message for message in messages if message.kind not in answer_kinds]

    review = None
    dismissals = []
    if outcome:
        review = review_result(outcome, turn)
        for name, finding in outcome.ledger.dismissed.items():
            dismissal = results.Dismissal(id=name, title=finding.title, reason=finding.reason)
            dismissals.append(dismissal)

    return results.WholeTurn.of(
        turn,
        messages=[chunk_of(turn, message, turn.text_of(message)) for message in messages],
        kind=kind,
        patch=turn.details.patch,
        review=review,
        dismissals=dismissals,
        broken_citations=_broken_citations(turn),
        usage=usage_of(turn),
    )


def _broken_citations(turn: Turn) -> list[str]:
    checked = turn.details.citations
    return checked.broken if checked else []


async def _latest_conclusion(services: Services, discussion_id: str) -> results.Judged | None:
    for stored in await services.history.conclusions_of(discussion_id):
        with suppress(DiscussionError):  # Skip a judge whose thread has been deleted.
            turn = await services.history.find(stored.thread_id, stored.turn_id)
            conclusion = turn.details.conclusion
            if conclusion:
                judge = results.Summary.of(turn)
                return results.Judged(
                    **vars(conclusion_result(conclusion)),
                    discussion_id=judge.discussion_id,
                    outdated=stored.is_outdated,
                    model=judge.model,
                    effort=judge.effort,
                    broken_citations=_broken_citations(turn),
                    text=conclusion.as_text(),
                )
    return None


@dataclass(frozen=True)
class FoundPatch:
    """A diff that the user can apply, with the warnings to show beside it."""

    text: str
    warnings: list[str]


async def find_patch(
    newest_first: AsyncIterator[Turn], finding: str | None, part: str | None, turn_id: str | None
) -> FoundPatch:
    """Return the newest matching diff: Codex's edits in a scratch copy, or a finding's proof.

    `finding` names a finding or a proof. `part` selects the proof's "test" or "fix", and None
    selects both. `turn_id` limits the search to one turn. Raise INVALID_ARGUMENT if nothing
    matches, if the diff is empty, or if there are several proofs and none is named.
    """
    async for turn in newest_first:
        if turn_id not in (None, turn.id):
            continue
        patch = turn.details.patch
        if patch is not None and not finding and not part:
            return _nonempty_patch(patch, "That turn changed nothing", turn.warnings)

        proofs = _proofs_in(turn)
        if finding:
            proof = proofs.get(finding.upper())
        elif len(proofs) > 1:
            raise invalid(f"Name one of the findings that have a proof: {', '.join(proofs)}.")
        else:
            proof = next(iter(proofs.values()), None)
        if proof:
            diff_by_part = {"test": proof.test, "fix": proof.fix, None: proof.test + proof.fix}
            warnings = []
            if proof.status != "proven":
                warnings.append(f"This proof is {proof.status}, so check it before you apply it.")
            why_empty = f"That proof has no {part or 'diff'}"
            return _nonempty_patch(diff_by_part[part], why_empty, warnings)

    wanted = f"proof for {finding}" if finding else "proof or patch"
    where = " in that turn" if turn_id else ""
    raise invalid(f"This discussion has no {wanted}{where}.")


def _proofs_in(turn: Turn) -> dict[str, ProofResult]:
    """Return a review turn's proofs, by the finding's id or else by the proof's upper-case name."""
    outcome = outcome_of(turn)
    if not outcome:
        return {}
    review = review_result(outcome, turn)
    proofs = {finding.id: finding.proof for finding in review.findings if finding.proof}
    for name, proof in review.other_proofs.items():
        proofs[name.upper()] = proof
    return proofs


def _nonempty_patch(text: str, why_empty: str, warnings: list[str]) -> FoundPatch:
    if not text:
        raise invalid(f"{why_empty}, so there is nothing to apply.")
    return FoundPatch(text, warnings)
