"""What one round reviews, in the terms that every kind of subject shares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from codex_discussion_mcp.review.brief import Change
from codex_discussion_mcp.review.coverage import Unseen
from codex_discussion_mcp.review.diffs import FileDiff
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.parts import Part, split
from codex_discussion_mcp.review.snapshot import Snapshot

MAX_SOURCE_LINES = 8


@dataclass(kw_only=True)
class Subject(ABC):
    """Its paths are from the project's folder, as in results."""

    rubric: str
    guidance: list[str]  # What the model must know about the material.
    pieces: list[FileDiff]  # The material.
    digest: str  # Of the whole state under review.
    baseline: str  # For a further round, in the subject's own form.
    snapshot: Snapshot | None = None  # What a copy can be made from.
    change: Change | None = None
    commit_messages: list[str] = field(default_factory=list)
    unseen: list[Unseen] = field(default_factory=list)
    since: list[FileDiff] | None = None  # From the last completed round to now, if that is known.
    warnings: list[str] = field(default_factory=list)

    def parts(self) -> list[Part]:
        return split(self.pieces)

    @abstractmethod
    async def locate(self, finding: Finding) -> Finding:
        """The finding with its path made plain, its lines' text, and whether they changed."""

    def may_have_fixed(self, finding: Finding) -> bool:
        """Whether there is ground for taking a finding that is no longer reported as fixed."""
        return self.since != [] and finding.state not in (None, self.digest)


def source_lines(text: str, finding: Finding) -> dict[int, str]:
    lines = text.removesuffix("\n").split("\n")
    numbers = range(max(finding.start_line, 1), min(finding.end_line, len(lines)) + 1)
    return {number: lines[number - 1].rstrip()[:200] for number in numbers[:MAX_SOURCE_LINES]}
