"""Replays a review's proofs on the working tree as it is now. No model takes part."""

from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.api.paging import Budget
from codex_discussion_mcp.api.results import Rechecked, RecheckResult
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.discussion.loading import existing_project
from codex_discussion_mcp.discussion.request import Services
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review.change.source import why_absent
from codex_discussion_mcp.review.evidence import Recheck
from codex_discussion_mcp.review.project_tests.suite import Suite
from codex_discussion_mcp.review.proofs.prover import Prover
from codex_discussion_mcp.review.round import Outcome
from codex_discussion_mcp.review.rows import outcome_of
from codex_discussion_mcp.review.runs.replayer import SandboxReplayer
from codex_discussion_mcp.sandbox.copies import open_reader
from codex_discussion_mcp.sandbox.opening import SandboxOpener
from codex_discussion_mcp.supervisor.tempfolders import own_folder
from codex_discussion_mcp.util.errors import invalid

_NEVER_PROVEN = Recheck(
    status="inconclusive",
    reason="This finding was never proven, so its command cannot show a fix. Review again.",
)


async def recheck(services: Services, discussion_id: str) -> RecheckResult:
    async def look_up(codex: Codex) -> tuple[Outcome, ReadAccess, Codex]:
        thread = await codex.thread(discussion_id)
        review = await _latest_round(services.history.newest_first(codex, thread))
        if not (review.ledger.standing or review.verdict == "clean"):
            raise invalid("This discussion's review did not complete. Review again first.")
        project = existing_project(thread.cwd)
        inherited = await services.history.inheritance(codex, thread.id)
        folders = [Path(folder) for folder in inherited.folders]
        access = await services.checker.access_now(codex, project, inherited.pinned, folders)
        await services.checker.require_scratch(codex, access)
        return review, access, codex

    review, access, codex = await services.pool.query(look_up)
    standing = review.ledger.by_urgency
    outcomes = {n: _NEVER_PROVEN for n, f in standing.items() if f.proof}
    proven = {name: finding for name, finding in standing.items() if finding.is_proven}
    if proven:
        async with own_folder() as folder:
            opener = SandboxOpener(access, services.checker.launch, codex)
            sandbox = await opener.for_the_model(await open_reader(access, folder))
            replayer = SandboxReplayer(await opener.for_replays(sandbox))
            state = sandbox.copies.disk
            source = review.round.source
            absent = source and await why_absent(source, await Git.at(access.root), state)
            for name, finding in proven.items():
                assert finding.proof and finding.replay  # noqa: PT018
                if absent:
                    outcomes[name] = Recheck(status="inconclusive", reason=absent)
                elif finding.broken_command:
                    suite = Suite(replayer.for_users_tests(), state, finding.broken_command)
                    outcomes[name] = await suite.recheck(finding)
                else:
                    outcomes[name] = await Prover(replayer, state).recheck(
                        finding.proof, finding.replay
                    )
    return RecheckResult(
        discussion_id=discussion_id,
        findings=[Rechecked(id=name, **vars(outcome)) for name, outcome in outcomes.items()],
        without_proof=[name for name in standing if name not in outcomes],
    )


async def _latest_round(newest_first: AsyncIterator[Turn]) -> Outcome:
    async for turn in newest_first:
        outcome = outcome_of(turn)
        if outcome:
            return outcome
    raise invalid("This discussion has no review. Begin one with prove: true.")


def fitted(result: RecheckResult, budget: Budget) -> RecheckResult:
    """Cuts a recheck to one page. Passes are left out first, and outputs keep their ends."""
    if budget.fits(result):
        return result
    counts = {"findings": len(result.findings), "withoutProof": len(result.without_proof)}
    budget.spend(replace(result, findings=[], without_proof=[""], omitted=counts))
    without_proof = budget.share(4).take(result.without_proof)
    budget.spend(without_proof)
    ordered = sorted(result.findings, key=lambda each: each.status == "passes")
    kept = ordered[: len(budget.take(replace(each, output="") for each in ordered))]
    share = budget.share(len(kept) or 1)
    omitted = Counter(counts) - Counter(findings=len(kept), withoutProof=len(without_proof))
    return replace(
        result,
        findings=[replace(each, output=share.prefix(each.output[::-1])[::-1]) for each in kept],
        without_proof=without_proof,
        omitted=dict(omitted),
    )
