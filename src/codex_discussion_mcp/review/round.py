"""One round's result: Codex's report, together with what the server saw for itself. No I/O."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.proofs.values import Replay
from codex_discussion_mcp.review.findings import Brief, Finding, Ledger, Report, Verdict, updated

UNKNOWN = Replay(status="inconclusive", reason="Unknown: it was not replayed in this round.")


class Observations(Value):
    """By the finding's id."""

    in_diff: dict[str, bool] = {}
    replays: dict[str, Replay] = {}


class Round(Value):
    brief: Brief
    project: Path
    report: Report | None = None  # None unless Codex completed its turn with one.
    seen: Observations = Observations()

    @property
    def ledger(self) -> Ledger:
        before = self.brief.ledger
        if not (self.report and self.report.reviewed):
            return before
        after = updated(self.brief, self.report.findings, self.project)
        # What was proven stands until the server has seen its command pass.
        held = [name for name in before.proven if self.replay(name).status != "notReproduced"]
        standing = {name: before.standing[name] for name in held} | after.standing
        proven = [n for n in standing if n in held or self.replay(n).status == "proven"]
        order = sorted(standing, key=lambda name: (standing[name].priority, int(name[1:])))
        return after.but(standing={name: standing[name] for name in order}, proven=proven)

    def verdict(self, is_completed: bool) -> Verdict:
        if not (is_completed and self.report and self.report.reviewed):
            return "notReviewed"
        return "findings" if self.ledger.standing else "clean"

    def replay(self, name: str) -> Replay:
        return self.seen.replays.get(name, UNKNOWN)

    def is_in_diff(self, name: str, finding: Finding) -> bool:
        return self.seen.in_diff.get(name, finding.path in self.brief.change.files)

    def as_text(self) -> str | None:
        if not self.report:
            return None
        blocks = [self.report.summary.strip()]
        if not self.report.reviewed:
            blocks.insert(0, "Codex did not review the change.")
        for name, finding in self.ledger.standing.items():
            details = textwrap.indent("\n".join(self._details(name, finding)), "  ")
            blocks.append(f"- [P{finding.priority}] {finding.title} — {finding.place}\n{details}")
        return "\n\n".join(filter(None, blocks)) or "No findings."

    def _details(self, name: str, finding: Finding) -> Iterator[str]:
        yield finding.body.strip()
        outside = ", outside the diff" * (not self.is_in_diff(name, finding))
        yield f"({name}, confidence {finding.confidence:g}{outside})"
        if proof := finding.proof:
            replay = self.replay(name)
            yield f"Proof: {replay.status}. {replay.reason or ''}".strip()
            parts = {"command": proof.command, "test": proof.test, "fix": proof.fix}
            for label, text in (parts | {"output": replay.output}).items():
                if text:
                    yield f"{label}:\n{textwrap.indent(text.rstrip(), '  ', lambda _: True)}"
