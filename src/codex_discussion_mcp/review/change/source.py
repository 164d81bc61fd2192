"""Tells whether a working tree has the change that a round reviewed."""

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.layout import branch_at
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE, State
from codex_discussion_mcp.review.change.snapshot import Snapshot
from codex_discussion_mcp.review.round import ReviewedSource

MAX_FILES = 50
MAX_BRANCHES = 10


async def source_of(snapshot: Snapshot, changed: list[str]) -> ReviewedSource:
    branches = [branch_at(snapshot.access.root) or "HEAD"]
    if snapshot.new_name not in (WORKING_TREE, INDEX):
        words = ["for-each-ref", f"--count={MAX_BRANCHES}", f"--contains={snapshot.new_name}"]
        listed = await snapshot.git.text(*words, "--format=%(refname:short)")
        branches = listed.split()
    old_entries = {name: snapshot.old.files.get(name) for name in changed[:MAX_FILES]}
    return ReviewedSource(commit=snapshot.new.head, branches=branches, old_entries=old_entries)


async def why_absent(source: ReviewedSource, git: Git, now: State) -> str | None:
    """None if the working tree has the change, perhaps amended or rebased."""
    branch = branch_at(git.root) or "HEAD"
    if any(f"/{name}".endswith(f"/{branch}") for name in source.branches):
        return None  # On its own branch, undoing the whole change is a fix like any other.
    entries = source.old_entries.items()
    is_undone = bool(entries) and all(now.files.get(name) == entry for name, entry in entries)
    if source.commit and not is_undone:
        asked = await git.run("merge-base", "--is-ancestor", source.commit, "HEAD")
        if asked.status == 0:
            return None
    reviewed_on = ", ".join(source.branches[:3]) or source.commit
    return (
        f"The working tree, on {branch}, lacks the reviewed change, which was on {reviewed_on}. "
        "Check that out first."
    )
