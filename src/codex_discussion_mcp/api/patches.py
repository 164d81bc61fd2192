"""Finds the diff that `patch` prints: a proof's, or a scratch turn's."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from codex_discussion_mcp.api.results import ProofResult
from codex_discussion_mcp.api.reviews import review_result
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.review.round import round_of
from codex_discussion_mcp.scratch.turn import PATCH
from codex_discussion_mcp.turn.state import Turn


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
        if PATCH in turn.facts and not (finding or part):
            return _not_empty(turn.facts[PATCH], "That turn changed nothing", turn.warnings)
        proofs = _proofs_in(turn)
        if not finding and len(proofs) > 1:
            raise invalid(f"Name one of the findings that have a proof: {', '.join(proofs)}.")
        if proof := proofs.get(finding.upper()) if finding else next(iter(proofs.values()), None):
            text = {"test": proof.test, "fix": proof.fix, None: proof.test + proof.fix}[part]
            doubts = [] if proof.status == "proven" else [f"This proof is {proof.status}."]
            return _not_empty(text, f"That proof has no {part or 'diff'}", doubts)
    wanted = f"proof for {finding}" if finding else "proof or patch"
    raise invalid(f"This discussion has no {wanted}{' in that turn' if turn_id else ''}.")


def _proofs_in(turn: Turn) -> dict[str, ProofResult]:
    if not (found := round_of(turn)):
        return {}
    review = review_result(found)
    others = {name.upper(): proof for name, proof in review.other_proofs.items()}
    return {each.id: each.proof for each in review.findings if each.proof} | others


def _not_empty(text: str, complaint: str, warnings: list[str]) -> FoundPatch:
    if not text:
        raise invalid(f"{complaint}, so there is nothing to apply.")
    return FoundPatch(text, warnings)
