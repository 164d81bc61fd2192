"""One round of a review, as the record holds it. No I/O."""

import textwrap
from collections.abc import AsyncIterator, Collection, Iterator
from typing import Literal

from codex_discussion_mcp.base.errors import invalid
from codex_discussion_mcp.base.values import Value
from codex_discussion_mcp.proofs.values import Captured, Replay
from codex_discussion_mcp.review.coverage import Unseen
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.target import Options, Target
from codex_discussion_mcp.turn.state import Turn

# The names of a turn's facts
ROUND = "round"
BASELINE = "baseline"

Verdict = Literal["findings", "clean", "notReviewed"]
UNKNOWN = Replay(status="inconclusive", reason="Unknown: the server has no replay of it.")


class Round(Value):
    """Stored in users' records: a field may be added, with a default, but never changed.

    While the round runs its ledger only grows. What is to leave it is noted apart, and counts
    only if the turn completes. So a round that is cut short at any point loses no finding.
    """

    target: Target
    options: Options
    ledger: Ledger
    has_tools: bool = False  # Codex takes tools only when a thread begins.
    proofs_made: int = 0  # In all rounds, so that no name is used twice.
    captured: dict[str, Captured] = {}  # This round's proofs that no finding has claimed.
    state: str | None = None  # The digest of what is reviewed.
    file_count: int | None = None  # None if what was sent is not known.
    unseen: list[Unseen] = []
    pending: list[str] = []  # Files that were sent, and have no finished review yet.
    threads: int = 1  # That were started.
    has_answer: bool = False  # Codex's answer has been entered, readable or not.
    summary: str | None = None  # None unless an answer was a review.
    is_reviewed: bool = False
    resolving: list[str] = []
    withdrawing: dict[str, str] = {}
    is_rebuilt: bool = False  # From Codex's thread alone, because its record is missing.
    lacks_helpers: bool = False  # Their findings were lost with the record.
    is_completed: bool = False
    # For rounds of earlier releases, which have no baseline
    is_prose: bool = False
    file_digests: dict[str, str] | None = None

    @property
    def result(self) -> Ledger:
        if not self.is_completed:
            return self.ledger
        return self.ledger.settling(self.resolving, self.withdrawing)

    @property
    def not_covered(self) -> list[Unseen]:
        return [*(Unseen(path=path, reason="failed") for path in self.pending), *self.unseen]

    @property
    def is_whole(self) -> bool:
        """Whether all that counts was reviewed, so that finding nothing would be a pass."""
        return not (self.is_rebuilt or any(each.rules_out_clean for each in self.not_covered))

    @property
    def verdict(self) -> Verdict:
        if not (self.is_completed and self.is_reviewed):
            return "notReviewed"
        if self.result.standing:
            return "findings"
        return "clean" if self.is_whole else "notReviewed"

    def entering(
        self, findings: list[Finding], own_proofs: Collection[str], by_others: Collection[str] = ()
    ) -> tuple["Round", list[str]]:
        """Adds reported findings, each with the proof that it names among `own_proofs`."""
        captured, entered = dict(self.captured), []
        for finding in findings:
            name = finding.proof_name if finding.proof_name in own_proofs else None
            if taken := captured.pop(name or "", None):
                finding = finding.but(proof=taken.proof, replay=taken.replay)
            elif not self.options.prove:
                finding = finding.but(proof=None, may_be_proven=False)
            entered.append(finding.but(state=self.state))
        ledger, reported = self.ledger.adding(entered, by_others)
        return self.but(ledger=ledger, captured=captured), reported

    def as_text(self) -> str | None:
        """The round as the turn's answer. None leaves an answer that is no review as it is."""
        if self.summary is None:
            return None
        blocks = [self.summary.strip()]
        if not self.is_reviewed:
            blocks.insert(0, "There was no review.")
        elif not self.is_whole and not self.is_rebuilt:
            blocks.insert(0, "Part of the change was not reviewed. The warnings name it.")
        for name, finding in self.result.by_urgency.items():
            details = textwrap.indent("\n".join(_details(name, finding)), "  ")
            blocks.append(f"- [P{finding.priority}] {finding.title} — {finding.place}\n{details}")
        return "\n\n".join(filter(None, blocks)) or "No findings."


def _details(name: str, finding: Finding) -> Iterator[str]:
    yield finding.body.strip()
    outside = "" if finding.in_diff else ", outside the diff"
    yield f"({name}, confidence {finding.confidence:g}{outside})"
    for wording in finding.also_reported_as:
        yield f"Also reported as: {wording.title}. {wording.body}"
    if finding.found_by:
        yield f"Found by: {', '.join(finding.found_by)}."
    if finding.check and not finding.is_proven:
        yield f"Check: {finding.check.status}. {finding.check.reason}"
    if finding.proof or finding.may_be_proven:
        replay = finding.replay or UNKNOWN
        yield f"Proof: {replay.status}. {replay.reason or ''}".strip()


def round_of(turn: Turn) -> Round | None:
    """The round of a review's turn."""
    if ROUND not in turn.facts:
        return None
    return Round.model_validate_json(turn.facts[ROUND]).but(is_completed=turn.status == "completed")


async def latest_round(newest_first: AsyncIterator[Turn]) -> tuple[Turn, Round]:
    async for turn in newest_first:
        if found := round_of(turn):
            return turn, found
    raise invalid("This discussion has no review. Begin one with prove: true.")
