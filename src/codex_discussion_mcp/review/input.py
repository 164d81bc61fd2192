"""The input of a round: the change or the plan that it reviews.

This module has the base class, and the input for a plan. The input for a git change is in
`change/input.py`.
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
    """A change or a plan, ready to be sent to the reviewers.

    File paths are relative to the project's folder, as they are in a review's result.
    """

    rubric: str  # The instructions that tell the model what counts as a finding.
    guidance: list[str]  # Further paragraphs that tell the model how to read `diffs`.
    diffs: list[FileDiff]  # The text to review. A plan is one entry, with its lines numbered.
    digest: str  # A digest of the plan, or of all files on the new side of the change.
    baseline: Baseline  # What a later round will compare its own input with.
    snapshot: Snapshot | None = None  # Both sides of a change. None for a plan.
    change: ChangeOutline | None = None
    commit_messages: list[str] = field(default_factory=list)
    unseen: list[Unseen] = field(default_factory=list)  # The changed files that are not sent.
    # What has changed since the last round in which every reviewer finished. None if not known.
    since: list[FileDiff] | None = None
    warnings: list[str] = field(default_factory=list)
    language: str | None = None  # The language that the settings ask the model to answer in.
    room: int | None = None  # The most bytes of diff that fit one thread. None if not known.
    # Identifies what the diff starts from, so that a later round can tell if it starts there too.
    # None if the old side is no plain commit, as during a merge.
    old_side: str | None = None
    source: ReviewedSource | None = None

    def parts(self) -> list[Part]:
        """Split the input into parts that one thread each can review."""
        return split(self.diffs, self.room)

    @abstractmethod
    async def locate(self, finding: Finding) -> Finding:
        """Return the finding with its path normalised, and `source` and `in_diff` filled in."""

    def as_material(self, diffs: Iterable[FileDiff]) -> str:
        """Return the diffs as the text that is sent to the model."""
        return "".join(diff.text or "" for diff in diffs)

    async def has_place(self, path: str, line: int) -> bool:
        """Whether the reviewed version of a file has this line, whatever is on disk."""
        return False

    def version_of(self, path: str) -> str:
        """Return a string that changes whenever the file at `path` does."""
        return self.digest

    def shows(self, finding: Finding) -> bool:
        """Whether the reviewers can see the finding's file, and so tell if it has been fixed."""
        return True


def source_lines(lines: list[str], finding: Finding) -> dict[int, str]:
    """Return the first few of a file's `lines` that the finding cites, by line number."""
    first = max(finding.start_line, 1)
    last = min(finding.end_line, len(lines))
    numbers = range(first, last + 1)[:MAX_SOURCE_LINES]
    return {number: lines[number - 1].rstrip()[:200] for number in numbers}


PLAN_PATH = "plan"  # The path of a finding if the plan was given as text and not as a file.
MAX_PLAN_CHARACTERS = 200_000


@dataclass(kw_only=True)
class PlanInput(ReviewInput):
    """A plan to review. All findings point at the plan's own lines."""

    project: Path

    def parts(self) -> list[Part]:
        return [self.diffs]  # A plan is never split, since its steps depend on one another.

    async def locate(self, finding: Finding) -> Finding:
        plan_path = self.diffs[0].name
        cited_path = relative(finding.path, self.project)
        if cited_path not in (plan_path, PLAN_PATH) and os.path.isfile(self.project / cited_path):
            # The model cites a file of the project. Move that place into the body, or its line
            # numbers would be read as lines of the plan.
            finding = replace(
                finding, body=f"{finding.body} ({finding.place})", start_line=0, end_line=0
            )
        plan = self.baseline.plan or ""
        return replace(
            finding,
            path=plan_path,
            in_diff=True,
            source=source_lines(plan.split("\n"), finding),
            file_version=self.digest,
        )


def plan_input(
    target: Target, text: str | None, access: ReadAccess, baseline: str | None
) -> PlanInput:
    """Return the input for a plan, which is read from the target's file or else given as `text`.

    `baseline` is the plan's text in the last round in which every reviewer finished.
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
    since: list[FileDiff] | None = None
    if baseline and baseline == text:
        since = []
    elif baseline:
        diff = difflib.unified_diff(baseline.split("\n"), lines, "before", "now", lineterm="")
        since = [FileDiff(name, "".join(f"{line}\n" for line in diff))]
    numbered_text = "".join(f"{number}: {line}\n" for number, line in enumerate(lines, 1))
    return PlanInput(
        project=access.project,
        rubric=prompts.PLAN_RUBRIC,
        guidance=[prompts.THE_PLAN],
        diffs=[FileDiff(name, numbered_text)],
        digest=short_digest(text.encode(errors="replace")),
        baseline=Baseline(plan=text),
        since=since,
        old_side="a plan",
        language=ReviewSettings.of(access, access.policy.lines).language,
    )
