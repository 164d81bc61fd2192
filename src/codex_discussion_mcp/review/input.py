"""What one round reviews: what all inputs have in common, and a plan as an input.

`change/input.py` has the other kind of input, a git change.
"""

import difflib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from codex_discussion_mcp.discussion.attachments import read_text
from codex_discussion_mcp.discussion.citations import relative
from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.baseline import Baseline
from codex_discussion_mcp.review.change.settings import ReviewSettings
from codex_discussion_mcp.review.change.snapshot import Snapshot
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.metadata import ChangeOutline
from codex_discussion_mcp.review.parts import Part, split
from codex_discussion_mcp.review.round import ReviewedSource
from codex_discussion_mcp.review.target import Target
from codex_discussion_mcp.review.unseen import Unseen
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.files import short_digest

MAX_SOURCE_LINES = 8


@dataclass(kw_only=True)
class ReviewInput(ABC):
    """A change or a plan, ready to be sent. Its paths are from the project, as in results."""

    rubric: str
    guidance: list[str]  # What the model must know about the material.
    diffs: list[FileDiff]  # The material.
    digest: str  # Of the whole state under review.
    baseline: Baseline  # For a further round.
    snapshot: Snapshot | None = None  # What a copy can be made from.
    change: ChangeOutline | None = None
    commit_messages: list[str] = field(default_factory=list)
    unseen: list[Unseen] = field(default_factory=list)
    since: list[FileDiff] | None = None  # From the last completed round to now, if that is known.
    warnings: list[str] = field(default_factory=list)
    language: str | None = None
    room: int | None = None  # The most bytes of diff that fit one thread.
    old_side: str | None = None  # Names it, if another round can have the very same.
    source: ReviewedSource | None = None

    def parts(self) -> list[Part]:
        return split(self.diffs, self.room)

    @abstractmethod
    async def locate(self, finding: Finding) -> Finding:
        """The finding with its path made plain, its lines' text, and whether they changed."""

    def as_material(self, diffs: Iterable[FileDiff]) -> str:
        """These diffs as the model gets them."""
        return "".join(diff.text or "" for diff in diffs)

    async def has_place(self, path: str, line: int) -> bool:
        """Whether the reviewed state has a line that the disk lacks."""
        return False

    def version_of(self, path: str) -> str:
        """Changes whenever this file does."""
        return self.digest

    def shows(self, finding: Finding) -> bool:
        """Whether a reviewer can see if this finding still holds."""
        return True


def source_lines(lines: list[str], finding: Finding) -> dict[int, str]:
    numbers = range(max(finding.start_line, 1), min(finding.end_line, len(lines)) + 1)
    return {number: lines[number - 1].rstrip()[:200] for number in numbers[:MAX_SOURCE_LINES]}


PLAN_PATH = "plan"  # The path of findings in a plan that came as text.
MAX_PLAN_CHARACTERS = 200_000


@dataclass(kw_only=True)
class PlanInput(ReviewInput):
    project: Path

    def parts(self) -> list[Part]:
        return [self.diffs]  # Its steps depend on one another.

    async def locate(self, finding: Finding) -> Finding:
        name, named = self.diffs[0].name, relative(finding.path, self.project)
        if named not in (name, PLAN_PATH) and os.path.isfile(self.project / named):
            # Those are lines of the code, which the plan's must not be taken for.
            finding = replace(
                finding, body=f"{finding.body} ({finding.place})", start_line=0, end_line=0
            )
        return replace(
            finding,
            path=name,
            in_diff=True,
            source=source_lines((self.baseline.plan or "").split("\n"), finding),
            file_version=self.digest,
        )


def plan_input(
    target: Target, text: str | None, access: ReadAccess, baseline: str | None
) -> PlanInput:
    """Prepares a plan from its text, or from its file.

    `baseline` is the plan as the last completed round had it.
    """
    name = PLAN_PATH
    if target.plan_file:
        text = read_text("planFile", target.plan_file, access, MAX_PLAN_CHARACTERS)
        name = relative(os.path.expanduser(target.plan_file), access.project)
    if text is None:
        raise invalid("The server no longer has this plan. Give it again.")
    if not text.strip() or len(text) > MAX_PLAN_CHARACTERS:
        raise invalid(f"The plan must have 1 to {MAX_PLAN_CHARACTERS:,} characters.")
    lines = [line.rstrip() for line in text.removeprefix("\ufeff").rstrip().split("\n")]
    text = "\n".join(lines)
    since = None
    if baseline:
        diff = difflib.unified_diff(baseline.split("\n"), lines, "before", "now", lineterm="")
        since = [] if baseline == text else [FileDiff(name, "".join(f"{line}\n" for line in diff))]
    return PlanInput(
        project=access.project,
        rubric=prompts.PLAN_RUBRIC,
        guidance=[prompts.THE_PLAN],
        diffs=[
            FileDiff(name, "".join(f"{number}: {line}\n" for number, line in enumerate(lines, 1)))
        ],
        digest=short_digest(text.encode(errors="replace")),
        baseline=Baseline(plan=text),
        since=since,
        old_side="a plan",
        language=ReviewSettings.of(access, access.policy.lines).language,
    )
