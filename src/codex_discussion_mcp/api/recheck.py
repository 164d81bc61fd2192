"""Replays a review's proofs on the working tree as it is now. No model takes part."""

from collections import Counter

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.api.budget import Budget
from codex_discussion_mcp.api.results import Recheck, Rechecked
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.version import Version
from codex_discussion_mcp.discussion.opening import existing_project
from codex_discussion_mcp.discussion.services import Services
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.git.state import WORKING_TREE
from codex_discussion_mcp.proofs.service import open_service
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.review.turn import last_round
from codex_discussion_mcp.tempfolders import own_folder


async def recheck(services: Services, discussion_id: str) -> Recheck:
    async def look_up(codex: Codex) -> tuple[Round, ReadAccess, Version]:
        thread = await codex.thread(discussion_id)
        if not (review := await last_round(services.history.newest_first(codex, thread))):
            raise invalid("This discussion has no review. Begin one with prove: true.")
        if not (review.ledger.standing or review.verdict(is_completed=True) == "clean"):
            raise invalid("This discussion's review did not complete. Review again first.")
        project = existing_project(thread.cwd)
        access = await services.checker.access(codex, await codex.config(project), project)
        await services.checker.require_scratch(codex, access)
        return review, access, codex.version

    review, access, version = await services.pool.query(look_up)
    standing, findings = review.ledger.standing, []
    if proofs := {name: finding.proof for name, finding in standing.items() if finding.proof}:
        async with own_folder() as folder:
            service = await open_service(
                access, WORKING_TREE, folder, services.checker.launch, version
            )
            for name, proof in proofs.items():
                findings.append(Rechecked(id=name, **dict(await service.recheck(proof))))
    unproven = [name for name in standing if name not in proofs]
    return Recheck(discussion_id=discussion_id, findings=findings, without_proof=unproven)


def fitted(result: Recheck, budget: Budget) -> Recheck:
    """Cuts a recheck to one page. Passes are left out first, and outputs keep their ends."""
    if budget.fits(result):
        return result
    counts = {"findings": len(result.findings), "withoutProof": len(result.without_proof)}
    budget.spend(result.but(findings=[], without_proof=[""], omitted=counts))
    without_proof = budget.share(4).take(result.without_proof)
    budget.spend(without_proof)
    ordered = sorted(result.findings, key=lambda each: each.status == "passes")
    kept = ordered[: len(budget.take(each.but(output="") for each in ordered))]
    share = budget.share(len(kept) or 1)
    omitted = Counter(counts) - Counter(findings=len(kept), withoutProof=len(without_proof))
    return result.but(
        findings=[each.but(output=share.prefix(each.output[::-1])[::-1]) for each in kept],
        without_proof=without_proof,
        omitted=dict(omitted),
    )
