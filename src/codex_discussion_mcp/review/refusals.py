"""Builds the errors for a review that ends before Codex is asked.

Either the change has no file to send, or the caller probably meant another target.
"""

import re
import shlex
from pathlib import Path

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.review.change.snapshot import Snapshot, open_repository
from codex_discussion_mcp.review.evidence import SuiteResult
from codex_discussion_mcp.review.suite_outcome import NothingToSendError
from codex_discussion_mcp.review.target import NOTHING_TO_SEND, Target
from codex_discussion_mcp.review.unseen import REASONS_IN_WORDS, Unseen
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.wire import one_line

MAX_LISTED_FILES = 10


async def raise_if_git_revision(instructions: str, project: Path) -> None:
    """Raise INVALID_ARGUMENT if the instructions are only the name of a git revision or range.

    `review origin/topic` looks like a request to review that branch. Without this check, the name
    would be taken as instructions, and the user's uncommitted changes would be sent in its place.
    """
    # Only a single word can be a revision. Git would read one that starts with "-" as an option.
    if not re.fullmatch(r"[^\s-]\S{0,200}", instructions):
        return
    git = await open_repository(project)
    suggestion = None
    ends = re.split(r"\.\.\.?", instructions, maxsplit=1)  # Splits "A..B" and "A...B".
    if len(ends) != 2:
        suggestion = await _suggest_target(git, instructions)
    elif any(ends):
        commits = [await git.commit(end or "HEAD") for end in ends]
        if all(commits):
            suggestion = "range", instructions
    if suggestion:
        option, value = suggestion
        raise invalid(
            f"{instructions!r} is a git revision, but was given as instructions. You probably "
            f"mean `review --{option} {shlex.quote(value)}` (in the MCP tool, the argument "
            f"`{option}`)."
        )


async def _suggest_target(git: Git, word: str) -> tuple[str, str] | None:
    """Return the option and value that review the revision `word`, or None if it is no revision."""
    name = word if await git.commit(word) else await git.remote_branch(word)
    if not name:
        return None
    ref = await git.run("rev-parse", "--symbolic-full-name", name)
    if not ref.output or name == "HEAD":  # Git prints nothing for a name such as abc123 or HEAD~2.
        return "commit", name
    ancestry = await git.run("merge-base", "--is-ancestor", name, "HEAD")
    if ancestry.status == 0:
        return "base", name
    return "range", f"HEAD..{name}"


def raise_if_unreviewable(unseen: list[Unseen]) -> None:
    """Raise INVALID_ARGUMENT if any of these files needs a review, although it cannot be sent.

    A lock file or an image needs no review. A file that is too large or unreadable does, and so
    does one that the change itself hides.
    """
    self_hidden = [file for file in unseen if file.is_hidden_by_change]
    if self_hidden:
        raise invalid(
            "The change itself hides its files from Codex, for example with a new deny rule. "
            f"Review them yourself: {_listed(self_hidden)}."
        )
    blocking = [file for file in unseen if file.rules_out_clean]
    if blocking:
        raise invalid(
            "None of the changed files can be sent to Codex. "
            f"Review these yourself: {_listed(blocking)}."
        )


async def nothing_to_review(
    unseen: list[Unseen], snapshot: Snapshot, target: Target, tests: SuiteResult | None = None
) -> NothingToSendError:
    """Return the error for a change that has no file to send, with the tests' result if any."""
    place = f"{target.title}, in {snapshot.access.project}"
    if unseen:
        message = f"{NOTHING_TO_SEND}: {_listed(unseen)}."
    else:
        message = await _no_changes_message(snapshot, target)
    if tests:
        warning = one_line(tests.warning or "", 1500)
        message += f" {tests.as_line()} {warning}".rstrip()
    return NothingToSendError(f"{message} ({place})", tests)


def _listed(unseen: list[Unseen]) -> str:
    """Return a short list for a message, such as "a.png (binary), b.js (generated) and 3 more"."""
    names = [f"{file.path} ({REASONS_IN_WORDS[file.reason]})" for file in unseen[:MAX_LISTED_FILES]]
    text = one_line(", ".join(names), 400)
    more = len(unseen) - len(names)
    if more:
        text += f" and {more:,} more"
    return text


async def _no_changes_message(snapshot: Snapshot, target: Target) -> str:
    """Return the message for an empty diff, with a hint at a target that may have been meant."""
    hint = "Name another target, such as --commit HEAD."
    if target.commit or target.range:
        message = f"{target.commit or target.range} has no changes to review"
    elif target.base:
        message = "There are no changes against that base to review"
        # The old side is the merge base, so it differs from the branch if that has newer commits.
        base_commit = await snapshot.git.commit(target.base)
        if base_commit is not None and base_commit != snapshot.old_name:
            hint = f"That branch is ahead of HEAD. To review it, use --range HEAD..{target.base}."
    else:
        kind = "staged" if target.staged else "uncommitted"
        message = f"There are no {kind} changes to review"
        base = await _likely_base(snapshot.git)
        if base:
            hint += f" For this branch's commits, use --base {base}."
    within = " in these paths" if target.paths else ""
    return f"{message}{within}. {hint}"


async def _likely_base(git: Git) -> str | None:
    """Return the name of the main branch, if HEAD has commits that the branch lacks."""
    remote_head = await git.run("symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    remote_default = remote_head.output.decode(errors="replace").strip()
    names = ["main", "master"]
    if remote_default:
        names.append(remote_default)
    for name in names:
        newer_commits = await git.run("rev-list", "-1", f"{name}..HEAD", "--")
        if newer_commits.output:
            return name
    return None
