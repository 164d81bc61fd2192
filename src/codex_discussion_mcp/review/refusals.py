"""The reviews that take no turn: there is nothing to send, or the caller meant another target."""

import re
import shlex
from pathlib import Path

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.review.change.snapshot import Snapshot, open_repository
from codex_discussion_mcp.review.evidence import SuiteResult
from codex_discussion_mcp.review.suite_outcome import NothingToSendError
from codex_discussion_mcp.review.target import NOTHING_TO_SEND, Target
from codex_discussion_mcp.review.unseen import Unseen
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.wire import one_line

MAX_LISTED_FILES = 10


async def refuse_a_revision(instructions: str, project: Path) -> None:
    """Taken as an instruction, `review origin/topic` would review the user's own draft."""
    if not re.fullmatch(r"[^\s-]\S{0,200}", instructions):
        return
    git, meant = await open_repository(project), None
    ends = re.split(r"\.\.\.?", instructions, maxsplit=1)
    if len(ends) == 2:
        if any(ends) and all([await git.commit(end or "HEAD") for end in ends]):
            meant = "range", instructions
    else:
        meant = await _target_for(git, instructions)
    if meant:
        raise invalid(
            f"{instructions!r} is a git revision, and not something to look for. You probably "
            f"mean `review --{meant[0]} {shlex.quote(meant[1])}`, which is the argument "
            f"`{meant[0]}` of the tool."
        )


async def _target_for(git: Git, typed: str) -> tuple[str, str] | None:
    name = typed if await git.commit(typed) else await git.remote_branch(typed)
    if not name:
        return None
    if not (await git.run("rev-parse", "--symbolic-full-name", name)).output or name == "HEAD":
        return "commit", name
    is_behind = (await git.run("merge-base", "--is-ancestor", name, "HEAD")).status == 0
    return ("base", name) if is_behind else ("range", f"HEAD..{name}")


def require_harmless(unseen: list[Unseen]) -> None:
    """Refuses a change of which nothing can be sent, unless its files need no review."""
    self_hidden = [each for each in unseen if each.is_hidden_by_change]
    if self_hidden:
        raise invalid(f"The change itself hides its files: {_listed(self_hidden)}.")
    blocking = [each for each in unseen if each.rules_out_clean]
    if blocking:
        raise invalid(f"None of the changed files can be sent: {_listed(blocking)}.")


async def nothing_to_review(
    unseen: list[Unseen], snapshot: Snapshot, target: Target, tests: SuiteResult | None = None
) -> NothingToSendError:
    """The answer for a change with no file to send. If its tests fail, it has another `kind`."""
    place = f"{target.title}, in {snapshot.access.project}"
    if unseen:
        message = f"{NOTHING_TO_SEND}: {_listed(unseen)}."
    else:
        message = await _no_changes(snapshot, target)
    if tests:
        message += f" {tests.as_line()} {one_line(tests.warning or '', 1500)}".rstrip()
    return NothingToSendError(f"{message} ({place})", tests)


def _listed(unseen: list[Unseen]) -> str:
    names = [f"{each.path} ({each.reason})" for each in unseen[:MAX_LISTED_FILES]]
    more = len(unseen) - len(names)
    return one_line(", ".join(names), 400) + (f" and {more:,} more" if more else "")


async def _no_changes(snapshot: Snapshot, target: Target) -> str:
    hint = "Name another target, such as --commit HEAD."
    if target.commit or target.range:
        message = f"{target.commit or target.range} has no changes to review"
    elif target.base:
        message = "There are no changes against that base to review"
        if await snapshot.git.commit(target.base) not in (None, snapshot.old_name):
            hint = f"That branch is ahead of HEAD. To review it, use --range HEAD..{target.base}."
    else:
        message = f"There are no {'staged' if target.staged else 'uncommitted'} changes to review"
        base = await _likely_base(snapshot.git)
        hint += f" For this branch's commits, use --base {base}." if base else ""
    within = " in these paths" if target.paths else ""
    return f"{message}{within}. {hint}"


async def _likely_base(git: Git) -> str | None:
    """The main branch, if HEAD has commits that it lacks."""
    remote = (await git.run("symbolic-ref", "--short", "refs/remotes/origin/HEAD")).output
    for name in filter(None, ["main", "master", remote.decode(errors="replace").strip()]):
        if (await git.run("rev-list", "-1", f"{name}..HEAD", "--")).output:
            return name
    return None
