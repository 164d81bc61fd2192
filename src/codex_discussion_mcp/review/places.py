"""Looks at the lines that findings name, in the state that was reviewed."""

import os
import re
from contextlib import suppress

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.access.reading import MAX_SCAN_BYTES, guarded, open_regular
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.git.command import DIFF_FLAGS, Git, literal
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.target import Change, diff_sides

MAX_SOURCE_LINES = 8
_HUNK = re.compile(rb"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


async def in_diff(
    findings: dict[str, Finding], change: Change, access: ReadAccess
) -> dict[str, bool]:
    """Whether each touches a changed line. One that cannot be judged is left out."""
    verdicts, hunks = {}, dict[str, list[tuple[int, int]]]()
    with suppress(DiscussionError):
        git = await Git.at(access.root)
        for name, finding in findings.items():
            if finding.path not in hunks:
                hunks[finding.path] = await _changed_lines(git, change, access, finding.path)
            if spans := hunks[finding.path]:  # An untracked file has none.
                start, end = finding.start_line, finding.end_line
                verdicts[name] = any(first <= end and start <= last for first, last in spans)
    return verdicts


async def source_lines(finding: Finding, change: Change, access: ReadAccess) -> dict[int, str]:
    with suppress(DiscussionError, OSError, ValueError):
        path = guarded(access, finding.path)
        if change.new == WORKING_TREE:
            with open_regular(path) as file:
                data = file.read(MAX_SCAN_BYTES)
        else:
            name = f"{':0' if change.new == INDEX else change.new}:{path.relative_to(access.root)}"
            data = await Git(access.root).output("cat-file", "blob", name)
        lines = dict(enumerate(data.decode(errors="replace").removesuffix("\n").split("\n"), 1))
        wanted = range(finding.start_line, finding.end_line + 1)[:MAX_SOURCE_LINES]
        return {number: lines[number].rstrip()[:200] for number in wanted if number in lines}
    return {}


async def _changed_lines(
    git: Git, change: Change, access: ReadAccess, path: str
) -> list[tuple[int, int]]:
    name = os.path.relpath(access.project / path, access.root)
    if name.startswith("../") or access.hides(access.root / name):
        return []
    words = [
        "diff",
        *DIFF_FLAGS,
        "-U0",
        "--inter-hunk-context=0",
        *diff_sides(change.old, change.new),
    ]
    diff = await git.output(*words, "--", literal(name))
    spans = [(int(start), int(count or 1)) for start, count in _HUNK.findall(diff)]
    # A deletion lies between two lines, and touches both.
    return [(start, start + count - 1 if count else start + 1) for start, count in spans]
