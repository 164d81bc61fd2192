"""A review's findings from round to round. No I/O.

Each round's message carries the ledger as it stood before. So a round's result follows from its
own turn, in any process, and the ids never change.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, StrictBool, ValidationError

from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.proofs.values import Proof
from codex_discussion_mcp.review.target import Change, Target

Verdict = Literal["findings", "clean", "notReviewed"]
_FENCED = re.compile(r"(`{3,}+)\w*+(.*)\1", re.DOTALL)
_BRIEF = re.compile(r"<review>.*\n<brief>\n(.*)\n</brief>\n</review>", re.DOTALL)


class Finding(Value):
    id: str | None = None
    title: str
    body: str
    priority: Annotated[int, Field(ge=0, le=3)]
    confidence: Annotated[float, Field(ge=0, le=1)]
    path: str
    start_line: int
    end_line: int
    proof: Proof | None = None

    @property
    def place(self) -> str:
        return f"{self.path}:{self.start_line}-{self.end_line}"

    @property
    def gist(self) -> tuple[str, str]:
        return self.path, self.title.casefold()


class Report(Value):
    """What Codex answers."""

    reviewed: StrictBool
    summary: str = ""
    findings: list[Finding]


class Ledger(Value):
    standing: dict[str, Finding] = {}
    dismissed: dict[str, Finding] = {}
    proven: list[str] = []  # Those of the standing whose proof the server has seen to hold.
    issued: int = 0  # How many ids.

    @property
    def resolved(self) -> list[str]:
        ids = (f"F{number}" for number in range(1, self.issued + 1))
        return [each for each in ids if each not in self.standing and each not in self.dismissed]

    def dismissing(self, ids: list[str]) -> "Ledger":
        """Dismissing one that no longer stands changes nothing."""
        gone = {k: v.but(proof=None, body="") for k, v in self.standing.items() if k in ids}
        return self.but(
            standing={k: v for k, v in self.standing.items() if k not in gone},
            dismissed=self.dismissed | gone,
            proven=[each for each in self.proven if each not in gone],
        )


class Brief(Value):
    """Stored in users' threads: a field may be added, with a default, but never changed."""

    target: Target
    change: Change
    changed_since_last_round: list[str] | None = None
    ledger: Ledger = Ledger()
    prove: bool = False

    @classmethod
    def within(cls, text: str) -> "Brief | None":
        with suppress(ValidationError):
            if found := _BRIEF.fullmatch(text):
                return cls.model_validate_json(found[1])
        return None


def parse_report(answer: str) -> Report | None:
    fenced = _FENCED.fullmatch(answer.strip())
    with suppress(ValidationError):
        return Report.model_validate_json(fenced[2] if fenced else answer)
    return None


def updated(brief: Brief, findings: list[Finding], project: Path) -> Ledger:
    """The ledger as Codex would have it. A dismissed finding stays out, under any id."""
    before, standing, issued = brief.ledger, dict[str, Finding](), brief.ledger.issued
    known = {old.gist: name for name, old in (before.standing | before.dismissed).items()}
    for finding in (_tidy(each, brief.change, project) for each in findings):
        name = (finding.id or "").strip().upper()
        if name not in before.standing and name not in before.dismissed:
            name = known.get(finding.gist, "")
        if name in before.dismissed:
            continue
        if not name or name in standing:
            name = f"F{(issued := issued + 1)}"
        earlier = before.standing[name].proof if name in before.standing else None
        offered = finding.proof if brief.prove and name not in before.proven else None
        standing[name] = finding.but(id=name, proof=offered or earlier)
    return before.but(standing=standing, issued=issued)


def _tidy(finding: Finding, change: Change, project: Path) -> Finding:
    path = os.path.relpath(project / finding.path.replace("\0", ""), project)
    from_root = os.path.relpath(project / change.root / path, project)  # As a diff names it.
    return finding.but(
        title=" ".join(finding.title.split()),
        path=from_root if path not in change.files and from_root in change.files else path,
        end_line=max(finding.start_line, finding.end_line),
    )
