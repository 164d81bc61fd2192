"""Reruns a review's proofs on the current working tree, to see which findings are fixed.

A proof is a command, with a test, that failed because of a finding's defect. No model takes part.
"""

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
    """Rerun the command of each proven finding that is still open in the latest review round."""

    async def look_up(codex: Codex) -> tuple[Outcome, ReadAccess, Codex]:
        thread = await codex.thread(discussion_id)
        review = await _latest_round(services.history.newest_first(codex, thread))
        has_open_findings = bool(review.ledger.standing)
        if not has_open_findings and review.verdict != "clean":
            raise invalid("This discussion's review did not complete. Review again first.")
        project = existing_project(thread.cwd)
        inherited = await services.history.inheritance(codex, thread.id)
        folders = [Path(folder) for folder in inherited.folders]
        access = await services.checker.access_now(codex, project, inherited.pinned, folders)
        await services.checker.require_scratch(codex, access)
        return review, access, codex

    review, access, codex = await services.pool.query(look_up)
    open_findings = review.ledger.by_urgency
    # Each finding with a proof gets an outcome. The loop below replaces those of the proven ones.
    outcomes = {name: _NEVER_PROVEN for name, finding in open_findings.items() if finding.proof}
    proven = {name: finding for name, finding in open_findings.items() if finding.is_proven}
    if proven:
        async with own_folder() as folder:
            opener = SandboxOpener(access, services.checker.launch, codex)
            reader = await open_reader(access, folder)
            sandbox = await opener.for_the_model(reader)
            replayer = SandboxReplayer(await opener.for_replays(sandbox))
            state = sandbox.copies.disk  # The working tree as it is now.

            # On a branch that lacks the reviewed change, a proof could pass without any fix.
            why_change_is_absent = None
            if review.round.source:
                git = await Git.at(access.root)
                why_change_is_absent = await why_absent(review.round.source, git, state)

            for name, finding in proven.items():
                assert finding.proof and finding.replay  # noqa: PT018
                if why_change_is_absent:
                    outcomes[name] = Recheck(status="inconclusive", reason=why_change_is_absent)
                elif finding.broken_command:  # The finding is that the project's own tests fail.
                    suite = Suite(replayer.for_users_tests(), state, finding.broken_command)
                    outcomes[name] = await suite.recheck(finding)
                else:
                    prover = Prover(replayer, state)
                    outcomes[name] = await prover.recheck(finding.proof, finding.replay)
    return RecheckResult(
        discussion_id=discussion_id,
        findings=[Rechecked(id=name, **vars(outcome)) for name, outcome in outcomes.items()],
        without_proof=[name for name in open_findings if name not in outcomes],
    )


async def _latest_round(newest_first: AsyncIterator[Turn]) -> Outcome:
    async for turn in newest_first:
        outcome = outcome_of(turn)
        if outcome:
            return outcome
    raise invalid("This discussion has no review. Start one with prove: true (--prove).")


def fit_recheck(result: RecheckResult, budget: Budget) -> RecheckResult:
    """Cut a recheck's result down to the budget.

    Findings that pass are the first to be left out. An output that is too long loses its start.
    """
    if budget.fits(result):
        return result

    # Reserve room for the keys. An empty `without_proof` would be left out of the JSON.
    totals = {"findings": len(result.findings), "withoutProof": len(result.without_proof)}
    budget.spend(replace(result, findings=[], without_proof=[""], omitted=totals))
    without_proof = budget.share(4).take(result.without_proof)
    budget.spend(without_proof)

    # Keep as many findings as fit without their outputs, which then share the room that is left.
    passes_last = sorted(result.findings, key=lambda finding: finding.status == "passes")
    fitting = budget.take(replace(finding, output="") for finding in passes_last)
    kept = passes_last[: len(fitting)]
    share = budget.share(len(kept) or 1)
    findings = [replace(finding, output=share.suffix(finding.output)) for finding in kept]

    # Subtracting counters drops the counts that reach zero.
    omitted = Counter(totals) - Counter(findings=len(kept), withoutProof=len(without_proof))
    return replace(result, findings=findings, without_proof=without_proof, omitted=dict(omitted))
