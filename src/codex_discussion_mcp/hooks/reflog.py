"""Finds what git has brought into a checkout since a position, and what the agent has stashed.

There is no case for each git command. The reflog says which commits were made here, and those are
the agent's. Every other commit that HEAD has visited or built on is somebody else's.
"""

import re
from dataclasses import dataclass, field

from codex_discussion_mcp.git.command import Git
from codex_discussion_mcp.git.repository import read_stashes
from codex_discussion_mcp.util.conditions import together

MAX_ENTRIES = 1000
MAX_BRANCHES = 10
_POSITION_ENTRIES = 3  # One entry of the reflog may occur twice in a second.
_WRITES = re.compile(r"(commit|revert|am)\b")
_REWRITES = re.compile(
    r"cherry-pick|[^:]*\((pick|continue|squash|fixup|reword|edit|merge)\):|.*?: Merge made by"
)
_GITS_OWN = re.compile(r"checkout|pull|merge|rebase|reset|clone|fetch|cherry-pick|commit|Branch")
_UNFINISHED = ("MERGE_HEAD", "REBASE_HEAD", "CHERRY_PICK_HEAD")


@dataclass
class ReflogPosition:
    """Where one repository's history stood when its files were read."""

    head: str | None
    entries: list[str] = field(default_factory=list)  # The newest entries of HEAD's reflog.
    stashes: list[str] = field(default_factory=list)  # Each one's id, and those of its parents.
    stashed: list[str] = field(default_factory=list)  # The agent's unreviewed commits and stashes.


async def position_now(git: Git, head: str | None) -> ReflogPosition:
    entries, stashes = await together(_reflog(git, _POSITION_ENTRIES), read_stashes(git))
    return ReflogPosition(head, entries, [" ".join([s.commit, *s.parents]) for s in stashes])


async def position_at(git: Git, time: float) -> ReflogPosition:
    """The position that a checkout had then, or when it was made if that is later."""
    now = await position_now(git, await git.commit("HEAD"))
    entries = await _reflog(git, MAX_ENTRIES)
    earlier = [each for each in entries if int(re.findall(r"\{(\d+)", each)[0]) < int(time)]
    if not earlier and entries and not _WRITES.match(_action(entries[-1])):
        earlier = entries[-1:]
    if not entries:
        return now
    head = earlier[0].split()[0] if earlier else None
    return ReflogPosition(head, earlier[:_POSITION_ENTRIES], now.stashes)


@dataclass(frozen=True)
class ForeignChange:
    """Two commits, of which the difference is not the agent's work. None has no files."""

    before: str | None
    after: str | None
    is_certain: bool = True  # Otherwise it may not have been brought in.
    is_all_foreign: bool = False  # `after` has no unreviewed line of the agent's.
    is_agents: bool = False  # It is the agent's after all, whichever commit has its lines now.


@dataclass
class Movements:
    foreign: list[ForeignChange] = field(default_factory=list)
    own: list[str] = field(default_factory=list)  # The commits that were made here.
    # The agent's stashes, and its commits that HEAD lacks.
    stashed: list[str] = field(default_factory=list)
    is_doubtful: bool = False


async def movements(git: Git, then: ReflogPosition, now: ReflogPosition, since: float) -> Movements:
    """What has happened between two positions. The first was taken at the time `since`."""
    found = Movements()
    entries = await _entries_since(git, then) if now.entries != then.entries else []
    visited = [entry.split()[0] for entry in entries]
    written = [entry.split()[0] for entry in entries if _WRITES.match(_action(entry))]
    rewritten = [entry.split()[0] for entry in entries if _REWRITES.match(_action(entry))]
    for entry in entries:  # Another tool, such as jj, may have made the commits that it moves to.
        if not _GITS_OWN.match(_action(entry)):
            words = ["rev-list", f"--max-age={int(since)}", entry.split()[0], "--not", "--remotes"]
            written += await _lines(git, *words, *filter(None, [then.head]), "--")
    stash_ids = {stash.split()[0] for stash in then.stashes}
    written += [commit for commit in then.stashed if commit not in stash_ids]
    found.own = list(dict.fromkeys([*written, *rewritten]))

    parents = {}
    if found.own:
        listed = await _lines(git, "rev-list", "--no-walk", "--parents", *found.own, "--")
        parents = {line.split()[0]: line.split()[1:] for line in listed}
    built_on = [now.head, *(parent for each in parents.values() for parent in each)]
    built_on += await _lines(git, "rev-list", "--no-walk", "--ignore-missing", *_UNFINISHED, "--")
    for commit in dict.fromkeys(filter(None, [*built_on, *visited, then.head])):
        if commit not in found.own:
            # A branch that was only looked at has left nothing behind, unless it was rebased.
            is_certain = commit in built_on or bool(rewritten)
            found.foreign.append(await _change_to(git, commit, then, found.own, is_certain))
    for entry in entries:
        if _action(entry).startswith("cherry-pick"):
            commit = entry.split()[0]
            found.foreign.append(ForeignChange(next(iter(parents.get(commit, [])), None), commit))
    found.foreign += await _other_branches(git, then, found.own)
    _add_stashes(found, then, now)

    if found.own:
        elsewhere = await _lines(git, "rev-list", f"-{MAX_ENTRIES}", "--branches", "--not", "HEAD")
        for commit in filter(found.own.__contains__, elsewhere):
            found.stashed.append(commit)
            if commit not in then.stashed:  # It may have taken the user's draft away.
                found.foreign.append(ForeignChange(commit, next(iter(parents[commit]), None)))
    # A squashed merge on the server brings the agent's own lines back, in somebody else's commit.
    plain = [entry.split()[0] for entry in entries if _action(entry).startswith("commit:")]
    if plain:
        words = ["rev-list", *plain, "--not", "HEAD", "--branches", "--"]
        for commit in set(plain).intersection(await _lines(git, *words)):
            parent = next(iter(parents[commit]), None)
            found.foreign.append(ForeignChange(parent, commit, is_agents=True))
    has_no_reflog = now.head != then.head and not entries
    picked_by_hand = any(_action(entry).startswith("commit (cherry-pick)") for entry in entries)
    if has_no_reflog and now.head:  # In doubt they are reviewed, and the user is told.
        found.foreign = [each for each in found.foreign if each.after != now.head]
    found.is_doubtful = has_no_reflog or picked_by_hand
    if entries and not found.is_doubtful:
        found.is_doubtful = await _has_local_commits_since(git, then, found.own, since)
    return found


async def _change_to(
    git: Git, commit: str, then: ReflogPosition, own: list[str], is_certain: bool
) -> ForeignChange:
    """Somebody may have built on the agent's commit, which must stay the agent's."""
    shared = await _lines(git, "merge-base", commit, *own) if own else []
    if shared and shared[0] in own:
        return ForeignChange(shared[0], commit, is_certain)
    return ForeignChange(then.head, commit, is_certain, is_all_foreign=True)


async def _other_branches(git: Git, then: ReflogPosition, own: list[str]) -> list[ForeignChange]:
    """A squashed merge, or a file that is taken from a branch, leaves no trace in the reflog."""
    if not then.head:
        return []
    words = ["for-each-ref", f"--count={MAX_BRANCHES}", "--sort=-committerdate"]
    words += ["--format=%(objectname)", f"--no-merged={then.head}"]
    words += [f"--no-contains={commit}" for commit in own[:50]]
    tips = set(await _lines(git, *words, "refs/heads", "refs/remotes"))
    bases = await together(*(_lines(git, "merge-base", then.head, tip) for tip in tips))
    pairs = zip(bases, tips, strict=True)
    return [ForeignChange(base[0], tip, False, is_all_foreign=True) for base, tip in pairs if base]


def _add_stashes(found: Movements, then: ReflogPosition, now: ReflogPosition) -> None:
    """A stash's first parent is its base, and a third one has the untracked files."""
    for stash in dict.fromkeys([*then.stashes, *now.stashes]):
        commit, base, *others = stash.split()
        untracked = others[1] if len(others) > 1 else None
        is_there = stash in now.stashes
        if stash in then.stashes and commit not in then.stashed:  # The user's: popped, applied?
            found.foreign.append(ForeignChange(base, commit, not is_there))
            found.foreign.append(ForeignChange(None, untracked, not is_there))
        elif is_there:
            found.stashed.append(commit)
            if stash not in then.stashes:  # It may have taken the user's draft away.
                found.foreign += [ForeignChange(commit, base), ForeignChange(untracked, None)]


async def _has_local_commits_since(
    git: Git, then: ReflogPosition, own: list[str], since: float
) -> bool:
    """Such commits were made in another worktree: by the agent, or by another session."""
    excluded = ["--remotes", *filter(None, [then.head, await git.commit("FETCH_HEAD")])]
    words = ["rev-list", f"--max-age={int(since) + 1}", "HEAD", "--not", *excluded, "--"]
    return not set(await _lines(git, *words)) <= set(own)


async def _entries_since(git: Git, then: ReflogPosition) -> list[str]:
    entries = await _reflog(git, MAX_ENTRIES)
    for count, entry in enumerate(entries):
        if then.entries and entries[count : count + len(then.entries)] == then.entries:
            return entries[:count]
        if not then.entries and entry.split()[0] == then.head:
            return entries[:count]
    return [] if then.entries else entries


async def _reflog(git: Git, count: int) -> list[str]:
    """Newest first, each as its commit, its time and what was done."""
    return await _lines(git, "log", "-g", f"-{count}", "--date=unix", "--format=%H %gd %gs", "--")


def _action(entry: str) -> str:
    return "".join(entry.split(" ", 2)[2:])


async def _lines(git: Git, *words: str) -> list[str]:
    """Git's lines. There are none where it fails, as with no commit or no stash."""
    done = await git.run(*words)
    text = done.output.decode(errors="replace") if done.status == 0 else ""
    return [line for line in text.split("\n") if line]
