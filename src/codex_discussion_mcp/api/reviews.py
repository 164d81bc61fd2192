"""A review's round as a result."""

from codex_discussion_mcp.api import results
from codex_discussion_mcp.proofs.values import Proof
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.round import UNKNOWN, Round
from codex_discussion_mcp.wire import one_line


def review_result(review: Round) -> results.ReviewResult:
    ledger = review.result
    return results.ReviewResult(
        verdict=review.verdict,
        summary=one_line(review.summary or "", 500),
        findings=[_finding(name, finding) for name, finding in ledger.by_urgency.items()],
        resolved=ledger.resolved,
        dismissed=list(ledger.dismissed),
        withdrawn=[results.Withdrawal(id=n, reason=r) for n, r in ledger.withdrawn.items()],
        other_proofs={
            name: results.ProofResult.model_validate(dict(each.proof) | dict(each.replay))
            for name, each in review.captured.items()
            if each.replay.status == "proven"
        },
        threads=review.threads,
        coverage=_coverage(review),
        is_whole=review.is_whole,
    )


def _finding(name: str, finding: Finding) -> results.FindingResult:
    proof = None
    if finding.proof or finding.may_be_proven:
        given = dict(finding.proof or Proof(command=""))
        proof = given | dict(finding.replay or UNKNOWN) | {"may_be_proven": finding.may_be_proven}
    check = None if finding.is_proven else finding.check  # No opinion overrules a replay.
    return results.FindingResult.model_validate(
        dict(finding) | {"id": name, "proof": proof, "check": check}
    )


def _coverage(review: Round) -> results.Coverage | None:
    if review.file_count is None:
        return None
    unseen = [
        results.UnseenResult(path=each.path, reason=each.reason) for each in review.not_covered
    ]
    return results.Coverage(
        files=review.file_count, seen=review.file_count - len(unseen), unseen=unseen
    )
