"""Uses git's reflog to tell the agent's commits and stashes from changes that git brought in.

One rule covers all git commands. The reflog says which commits were made in this checkout during
the agent's work, and those are the agent's. Every other commit that HEAD has pointed to, or that
one of the agent's commits has as a parent, is somebody else's.

A reflog entry is a line such as "1a2b3c... HEAD@{1700000000} commit: Fix the parser". Its third
part, which says what moved HEAD, is called its action here.
"""

import re
from dataclasses import dataclass, field

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.layout import git_folders
from codex_discussion_mcp.git.repository import read_stashes
from codex_discussion_mcp.util.conditions import together

MAX_ENTRIES = 1000  # The most reflog entries, or commits of other branches, that are read.
MAX_BRANCHES = 10  # How many of other people's branches are searched for changes.
MAX_COMMITS_IN_A_COMMAND = 50
# How many reflog entries identify a position. One is not enough: times are in whole seconds, so the
# same entry can occur twice.
_POSITION_ENTRIES = 3
# Matches an action that makes a commit with new content, such as "commit (amend): Fix the parser".
_WRITES = re.compile(r"(commit|revert|am)\b")
# Matches an action that makes a commit out of existing ones, such as "cherry-pick: Fix the parser",
# "rebase (pick): Fix the parser" or "pull: Merge made by the 'ort' strategy."
_REWRITES = re.compile(
    r"cherry-pick|[^:]*\((pick|continue|squash|fixup|reword|edit|merge)\):|.*?: Merge made by"
)
# Matches an action of git's usual commands, such as "reset: moving to HEAD~", and not one that
# another tool wrote, such as "export from jj".
_GITS_OWN = re.compile(r"checkout|pull|merge|rebase|reset|clone|fetch|cherry-pick|commit|Branch")
# The refs that name the incoming commit while a merge, a rebase or a cherry-pick is unfinished.
_UNFINISHED = ("MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD")


@dataclass
class ReflogPosition:
    """Where one repository's history stood when its files were read."""

    head: str | None  # None if the repository had no commit.
    entries: list[str] = field(default_factory=list)  # The newest entries of HEAD's reflog.
    # All stashes, each as its commit's id and its parents' ids, with spaces between them.
    stashes: list[str] = field(default_factory=list)
    # The ids of the agent's unreviewed stashes, and of its commits on other branches.
    stashed: list[str] = field(default_factory=list)


async def position_now(git: Git, head: str | None) -> ReflogPosition:
    entries, stashes = await together(_read_reflog(git, _POSITION_ENTRIES), read_stashes(git))
    stash_lines = [" ".join([stash.commit, *stash.parents]) for stash in stashes]
    return ReflogPosition(head, entries, stash_lines)


async def position_at(git: Git, time: float) -> ReflogPosition:
    """Return a checkout's position at a Unix time, or at its creation if that was later.

    The stashes are the current ones. With no reflog, the whole position is the current one.
    """
    now = await position_now(git, await git.commit("HEAD"))
    entries = await _read_reflog(git, MAX_ENTRIES)
    if not entries:
        return now
    earlier = [entry for entry in entries if _time_of(entry) < int(time)]
    # A clone or a new worktree starts at its oldest entry. If that entry made a commit, then the
    # repository started empty.
    if not earlier and not _WRITES.match(_action_of(entries[-1])):
        earlier = entries[-1:]
    head = _commit_of(earlier[0]) if earlier else None
    return ReflogPosition(head, earlier[:_POSITION_ENTRIES], now.stashes)


@dataclass(frozen=True)
class ForeignChange:
    """Two commits whose difference is not the agent's work. None stands for a tree of no files."""

    before: str | None
    after: str | None
    is_certain: bool = True  # If false, the change may never have reached the working tree.
    is_all_foreign: bool = False  # The commit `after` has no unreviewed line of the agent's.
    # If true, this change is an exception to the others: the agent wrote its lines, even if
    # somebody else's commit has them too.
    is_agents: bool = False


@dataclass
class Movements:
    """What has happened in a repository's history between two positions."""

    foreign: list[ForeignChange] = field(default_factory=list)
    own: list[str] = field(default_factory=list)  # The ids of the agent's commits.
    # The ids of the agent's stashes, and of its commits that are only on other branches.
    stashed: list[str] = field(default_factory=list)
    is_doubtful: bool = False  # Git cannot tell who made some of the new commits.


async def movements(git: Git, then: ReflogPosition, now: ReflogPosition, since: float) -> Movements:
    """Return what has happened between two positions. `since` is the Unix time of the first."""
    entries = []
    if now.entries != then.entries:
        entries = await _entries_since(git, then)
    written = await _written_commits(git, entries, then, since)
    rewritten = [_commit_of(entry) for entry in entries if _REWRITES.match(_action_of(entry))]
    moves = Movements(own=list(dict.fromkeys([*written, *rewritten])))
    parents = await _read_parents(git, moves.own)

    built_on = [now.head]
    for commit_parents in parents.values():
        built_on += commit_parents
    built_on += await _incoming_commits(git)
    visited = [_commit_of(entry) for entry in entries]
    for commit in dict.fromkeys([*built_on, *visited, then.head]):
        if commit and commit not in moves.own:
            # A branch that HEAD only visited has left nothing in the files, unless its commits
            # were then rebased or picked.
            is_certain = commit in built_on or bool(rewritten)
            moves.foreign.append(await _change_to(git, commit, then, moves.own, is_certain))
    # A cherry-pick makes its commit here, but the lines come from an existing commit.
    for commit in _commits_with_action(entries, "cherry-pick"):
        moves.foreign.append(ForeignChange(_first(parents.get(commit, [])), commit))
    moves.foreign += await _changes_on_other_branches(git, then, moves.own)
    _add_stashes(moves, then, now)
    await _add_own_commits_on_other_branches(git, moves, then, parents)
    moves.foreign += await _abandoned_own_commits(git, entries, parents)

    has_no_reflog = now.head != then.head and not entries
    if has_no_reflog and now.head:
        # Nothing says who made the new commits, so they are reviewed, and the user is told.
        moves.foreign = [change for change in moves.foreign if change.after != now.head]
    # Git logs this action for a cherry-pick that was committed separately, as after a conflict.
    picked_by_hand = _commits_with_action(entries, "commit (cherry-pick)")
    if has_no_reflog or picked_by_hand:
        moves.is_doubtful = True
    elif entries:
        moves.is_doubtful = await _has_commits_from_other_worktrees(git, then, moves.own, since)
    return moves


async def _written_commits(
    git: Git, entries: list[str], then: ReflogPosition, since: float
) -> list[str]:
    """Return the agent's commits that have new content, unlike those of a rebase or a merge."""
    written = [_commit_of(entry) for entry in entries if _WRITES.match(_action_of(entry))]
    # Another tool, such as jj, makes commits with no reflog entry and then moves HEAD to them. The
    # recent commits that HEAD gained in such a move, and that no remote has, are the agent's.
    for entry in entries:
        if not _GITS_OWN.match(_action_of(entry)):
            words = ["rev-list", f"--max-age={int(since)}", _commit_of(entry), "--not", "--remotes"]
            if then.head:
                words.append(then.head)
            written += await _git_lines(git, *words, "--")
    # The commits that the agent left on another branch earlier are still unreviewed.
    stash_ids = {stash.split()[0] for stash in then.stashes}
    written += [commit for commit in then.stashed if commit not in stash_ids]
    return written


async def _read_parents(git: Git, commits: list[str]) -> dict[str, list[str]]:
    if not commits:
        return {}
    parents = {}
    for line in await _git_lines(git, "rev-list", "--no-walk", "--parents", *commits, "--"):
        commit, *commit_parents = line.split()
        parents[commit] = commit_parents
    return parents


async def _change_to(
    git: Git, commit: str, then: ReflogPosition, own: list[str], is_certain: bool
) -> ForeignChange:
    """Return the change that somebody else's `commit` brings, compared with the earlier HEAD.

    If that person built on one of the agent's commits, the change starts at the agent's commit
    instead, so that the agent's lines are still reviewed.
    """
    if own:
        merge_base = _first(await _git_lines(git, "merge-base", commit, *own))
        if merge_base in own:
            return ForeignChange(merge_base, commit, is_certain)
    return ForeignChange(then.head, commit, is_certain, is_all_foreign=True)


async def _changes_on_other_branches(
    git: Git, then: ReflogPosition, own: list[str]
) -> list[ForeignChange]:
    """Return an uncertain change for each of the latest unmerged branches of other people.

    `git merge --squash` and `git checkout BRANCH -- FILE` bring in a branch's lines, and leave no
    entry in the reflog.
    """
    if not then.head:
        return []
    words = ["for-each-ref", f"--count={MAX_BRANCHES}", "--sort=-committerdate"]
    words += ["--format=%(objectname)", f"--no-merged={then.head}"]
    words += [f"--no-contains={commit}" for commit in own[:MAX_COMMITS_IN_A_COMMAND]]
    tips = set(await _git_lines(git, *words, "refs/heads", "refs/remotes"))
    merge_bases = await together(*(_git_lines(git, "merge-base", then.head, tip) for tip in tips))
    changes = []
    for bases, tip in zip(merge_bases, tips, strict=True):
        if bases:
            changes.append(ForeignChange(bases[0], tip, is_certain=False, is_all_foreign=True))
    return changes


def _add_stashes(moves: Movements, then: ReflogPosition, now: ReflogPosition) -> None:
    """Add the agent's stashes to `moves`, and the changes that using any stash may have made."""
    for stash in dict.fromkeys([*then.stashes, *now.stashes]):
        # A stash's parents are the commit that it was made on, the index, and, if the stash has
        # untracked files, a commit with those.
        commit, base, *other_parents = stash.split()
        untracked = other_parents[1] if len(other_parents) > 1 else None
        still_exists = stash in now.stashes
        is_users = stash in then.stashes and commit not in then.stashed
        if is_users:
            # A stash that is gone was probably popped. One that remains may have been applied.
            moves.foreign.append(ForeignChange(base, commit, is_certain=not still_exists))
            moves.foreign.append(ForeignChange(None, untracked, is_certain=not still_exists))
        elif still_exists:
            moves.stashed.append(commit)
            if stash not in then.stashes:
                # Stashing also removes the user's uncommitted edits from the files. That must not
                # be reviewed as a deletion by the agent.
                moves.foreign += [ForeignChange(commit, base), ForeignChange(untracked, None)]


async def _add_own_commits_on_other_branches(
    git: Git, moves: Movements, then: ReflogPosition, parents: dict[str, list[str]]
) -> None:
    """Add the agent's commits that another branch has, and HEAD lacks, to `moves` like stashes."""
    if not moves.own:
        return
    words = ["rev-list", f"-{MAX_ENTRIES}", "--branches", "--not", "HEAD"]
    for commit in await _git_lines(git, *words):
        if commit not in moves.own:
            continue
        moves.stashed.append(commit)
        if commit not in then.stashed:
            # The commit may include the user's uncommitted edits, which left the files when the
            # agent switched branches. That must not be reviewed as a deletion by the agent.
            moves.foreign.append(ForeignChange(commit, _first(parents[commit])))


async def _abandoned_own_commits(
    git: Git, entries: list[str], parents: dict[str, list[str]]
) -> list[ForeignChange]:
    """Return a change marked `is_agents` for each of the agent's commits that no branch has.

    If a pull request is squashed on the server, the agent's lines come back in somebody else's
    commit. Without these changes, those lines would not be reviewed.
    """
    commits = _commits_with_action(entries, "commit:")
    if not commits:
        return []
    unreachable = await _git_lines(git, "rev-list", *commits, "--not", "HEAD", "--branches", "--")
    return [
        ForeignChange(_first(parents[commit]), commit, is_agents=True)
        for commit in set(commits).intersection(unreachable)
    ]


async def _has_commits_from_other_worktrees(
    git: Git, then: ReflogPosition, own: list[str], since: float
) -> bool:
    """Return whether HEAD has gained recent commits that were neither made here nor fetched.

    Such commits were made in another worktree, either by the agent or by another session.
    """
    excluded = ["--remotes"]
    if then.head:
        excluded.append(then.head)
    fetched = await git.commit("FETCH_HEAD")
    if fetched:
        excluded.append(fetched)
    # Git's times are whole seconds. Adding one leaves out the commits from just before `since`.
    words = ["rev-list", f"--max-age={int(since) + 1}", "HEAD", "--not", *excluded, "--"]
    recent_commits = await _git_lines(git, *words)
    return not set(recent_commits).issubset(own)


async def _entries_since(git: Git, then: ReflogPosition) -> list[str]:
    """Return the reflog's entries after a position, or none if the reflog has lost the position."""
    entries = await _read_reflog(git, MAX_ENTRIES)
    if then.entries:
        for index in range(len(entries)):
            if entries[index : index + len(then.entries)] == then.entries:
                return entries[:index]
        return []
    # The reflog was empty at the position, so only its HEAD can identify it.
    for index, entry in enumerate(entries):
        if _commit_of(entry) == then.head:
            return entries[:index]
    return entries


async def _read_reflog(git: Git, count: int) -> list[str]:
    """Return the latest `count` entries of HEAD's reflog, newest first."""
    words = ["log", "-g", f"-{count}", "--date=unix", "--format=%H %gd %gs", "--"]
    return await _git_lines(git, *words)


def _commit_of(entry: str) -> str:
    return entry.split()[0]


def _time_of(entry: str) -> int:
    """Return a reflog entry's Unix time, which is the number in "HEAD@{1700000000}"."""
    return int(re.findall(r"\{(\d+)", entry)[0])


def _action_of(entry: str) -> str:
    """Return what follows a reflog entry's commit and time, such as "commit: Fix the parser"."""
    parts = entry.split(" ", 2)
    return parts[2] if len(parts) > 2 else ""


def _commits_with_action(entries: list[str], prefix: str) -> list[str]:
    return [_commit_of(entry) for entry in entries if _action_of(entry).startswith(prefix)]


def _first(commits: list[str]) -> str | None:
    return commits[0] if commits else None


async def _git_lines(git: Git, *words: str) -> list[str]:
    """Run git, and return its non-empty lines. Return none if git fails, as with no commit yet."""
    done = await git.run(*words)
    if done.status != 0:
        return []
    text = done.output.decode(errors="replace")
    return [line for line in text.split("\n") if line]


async def _incoming_commits(git: Git) -> list[str]:
    """Return the commits that an unfinished merge, rebase or cherry-pick is bringing in."""
    # Each of these refs is a file, except in a repository that keeps its refs in a reftable.
    for git_folder in git_folders(git.root)[:1]:
        if not any((git_folder / name).exists() for name in (*_UNFINISHED, "reftable")):
            return []
    return await _git_lines(git, "rev-list", "--no-walk", "--ignore-missing", *_UNFINISHED, "--")
