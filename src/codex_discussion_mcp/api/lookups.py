"""Looks things up for a caller: models, a discussion as a whole, and stored patches."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from codex_discussion_mcp.api import requests, results
from codex_discussion_mcp.api.listing import described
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


async def whole_discussion(services: Services, discussion_id: str) -> results.Whole:
    async def fetch(codex: Codex) -> results.Whole:
        thread = await codex.thread(discussion_id)
        turns = [whole_turn(turn) async for turn in services.history.oldest_first(codex, thread)]
        about = results.Entry.of(thread, turns[-1].status if turns else None)
        return results.Whole(about=await described(services, codex, thread, about), turns=turns)

    whole = await services.pool.query(fetch)
    return replace(whole, conclusion=await _latest_conclusion(services, whole.about.discussion_id))


async def follow_turn(
    services: Services, discussion_id: str, turn_id: str
) -> AsyncIterator[results.WholeTurn]:
    """The turn again and again, until its work has ended. It only reads, so it blocks nothing."""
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
    review = None if turn.is_running else outcome_of(turn)
    kind = None
    if turn.details.position_state:
        kind = "independent"
    elif turn.details.first_turn_id:
        kind = "position"
    messages = turn.transcript.messages
    if turn.is_running and (round_of(turn) or turn.details.is_judge):
        # That is JSON so far, which the server words when the turn ends.
        messages = [m for m in messages if m.kind not in ("answer", "partial", "unlabelled")]
    dismissed = review.ledger.dismissed if review else {}
    return results.WholeTurn.of(
        turn,
        messages=[chunk_of(turn, message, turn.text_of(message)) for message in messages],
        kind=kind,
        patch=turn.details.patch,
        review=review_result(review, turn) if review else None,
        dismissals=[
            results.Dismissal(id=name, title=each.title, reason=each.reason)
            for name, each in dismissed.items()
        ],
        broken_citations=_broken_citations(turn),
        usage=usage_of(turn),
    )


def _broken_citations(turn: Turn) -> list[str]:
    checked = turn.details.citations
    return checked.broken if checked else []


async def _latest_conclusion(services: Services, discussion_id: str) -> results.Judged | None:
    for stored in await services.history.conclusions_of(discussion_id):
        with suppress(DiscussionError):  # The judge's thread has been deleted.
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
    text: str
    warnings: list[str]


async def find_patch(
    newest_first: AsyncIterator[Turn], finding: str | None, part: str | None, turn_id: str | None
) -> FoundPatch:
    """The newest that fits. `part` is "test" or "fix", and None gives both."""
    async for turn in newest_first:
        if turn_id not in (None, turn.id):
            continue
        patch = turn.details.patch
        if patch is not None and not (finding or part):
            return _not_empty(patch, "That turn changed nothing", turn.warnings)
        proofs = _proofs_in(turn)
        if not finding and len(proofs) > 1:
            raise invalid(f"Name one of the findings that have a proof: {', '.join(proofs)}.")
        proof = proofs.get(finding.upper()) if finding else next(iter(proofs.values()), None)
        if proof:
            text = {"test": proof.test, "fix": proof.fix, None: proof.test + proof.fix}[part]
            doubts = [] if proof.status == "proven" else [f"This proof is {proof.status}."]
            return _not_empty(text, f"That proof has no {part or 'diff'}", doubts)
    wanted = f"proof for {finding}" if finding else "proof or patch"
    raise invalid(f"This discussion has no {wanted}{' in that turn' if turn_id else ''}.")


def _proofs_in(turn: Turn) -> dict[str, ProofResult]:
    found = outcome_of(turn)
    if not found:
        return {}
    review = review_result(found, turn)
    others = {name.upper(): proof for name, proof in review.other_proofs.items()}
    return {each.id: each.proof for each in review.findings if each.proof} | others


def _not_empty(text: str, complaint: str, warnings: list[str]) -> FoundPatch:
    if not text:
        raise invalid(f"{complaint}, so there is nothing to apply.")
    return FoundPatch(text, warnings)
