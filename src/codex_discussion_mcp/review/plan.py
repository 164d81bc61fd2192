"""A plan as the subject of a review. Findings point at its lines."""

import difflib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.discussion.attachments import read_text
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.evidence.checker import relative
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.diffs import FileDiff
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.parts import Part
from codex_discussion_mcp.review.subject import Subject, source_lines
from codex_discussion_mcp.review.target import Target

NAME = "plan"  # The path of findings in a plan that came as text.
MAX_CHARACTERS = 200_000


@dataclass(kw_only=True)
class PlanSubject(Subject):
    project: Path

    def parts(self) -> list[Part]:
        return [self.pieces]  # Its steps depend on one another.

    async def locate(self, finding: Finding) -> Finding:
        name, named = self.pieces[0].name, relative(finding.path, self.project)
        if named not in (name, NAME) and os.path.isfile(self.project / named):
            # Those are lines of the code, which the plan's must not be taken for.
            finding = finding.but(
                body=f"{finding.body} ({finding.place})", start_line=0, end_line=0
            )
        return finding.but(path=name, in_diff=True, source=source_lines(self.baseline, finding))


def plan_subject(
    target: Target, text: str | None, access: ReadAccess, baseline: str | None
) -> PlanSubject:
    """`baseline` is the plan as the last completed round had it."""
    name = NAME
    if target.plan_file:
        text = read_text("planFile", target.plan_file, access, MAX_CHARACTERS)
        name = relative(os.path.expanduser(target.plan_file), access.project)
    if text is None:
        raise invalid("The server no longer has this plan. Give it again.")
    if not text.strip() or len(text) > MAX_CHARACTERS:
        raise invalid(f"The plan must have 1 to {MAX_CHARACTERS:,} characters.")
    lines = [line.rstrip() for line in text.removeprefix("\ufeff").rstrip().split("\n")]
    text = "\n".join(lines)
    since = None
    if baseline:
        diff = difflib.unified_diff(baseline.split("\n"), lines, "before", "now", lineterm="")
        since = [] if baseline == text else [FileDiff(name, "".join(f"{line}\n" for line in diff))]
    return PlanSubject(
        project=access.project,
        rubric=prompts.PLAN_RUBRIC,
        guidance=[prompts.THE_PLAN],
        pieces=[
            FileDiff(name, "".join(f"{number}: {line}\n" for number, line in enumerate(lines, 1)))
        ],
        digest=hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24],
        baseline=text,
        since=since,
    )
