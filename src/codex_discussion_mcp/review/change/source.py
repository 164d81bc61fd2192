"""Tells whether the working tree has the change that a round reviewed.

A recheck runs a finding's proof on the working tree. On a branch that lacks the change, the proof
would pass although nothing was fixed.
"""

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.layout import branch_at
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE, State
from codex_discussion_mcp.review.change.snapshot import Snapshot
from codex_discussion_mcp.review.round import ReviewedSource

MAX_FILES = 50
MAX_BRANCHES = 10


async def source_of(snapshot: Snapshot, changed: list[str]) -> ReviewedSource:
    """Record where in git the change is, for a later call of `why_absent`."""
    branches = [branch_at(snapshot.access.root) or "HEAD"]
    if snapshot.new_name not in (WORKING_TREE, INDEX):
        words = ["for-each-ref", f"--count={MAX_BRANCHES}", f"--contains={snapshot.new_name}"]
        listed = await snapshot.git.text(*words, "--format=%(refname:short)")
        branches = listed.split()
    old_entries = {name: snapshot.old.files.get(name) for name in changed[:MAX_FILES]}
    return ReviewedSource(commit=snapshot.new.head, branches=branches, old_entries=old_entries)


async def why_absent(source: ReviewedSource, git: Git, now: State) -> str | None:
    """Return a message if the working tree lacks the reviewed change, or else None.

    `now` has the working tree's files. The change may have been amended or rebased on its branch.
    """
    branch = branch_at(git.root) or "HEAD"
    # The local branch "topic" also matches a reviewed "origin/topic".
    if any(f"/{name}".endswith(f"/{branch}") for name in source.branches):
        return None  # On the change's own branch, even undoing all of it counts as a fix.
    # On another branch, HEAD must contain the commit, and the files must not be the old ones.
    entries = source.old_entries.items()
    is_undone = bool(entries) and all(now.files.get(name) == entry for name, entry in entries)
    if source.commit and not is_undone:
        ancestry = await git.run("merge-base", "--is-ancestor", source.commit, "HEAD")
        if ancestry.status == 0:
            return None
    reviewed_on = ", ".join(source.branches[:3]) or source.commit
    return (
        f"The working tree, on {branch}, lacks the reviewed change, which was on {reviewed_on}. "
        "Check out that branch or commit first."
    )
