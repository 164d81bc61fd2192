"""Turns a target into exact commits and files. "Git failed" is never "there is nothing"."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.errors import DiscussionError, invalid
from codex_discussion_mcp.git.command import (
    DIFF_FLAGS,
    SUBMODULE_MODE,
    Git,
    git_failed,
    literal,
)
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.git.state import INDEX, WORKING_TREE
from codex_discussion_mcp.review.sides import Sides
from codex_discussion_mcp.review.target import Change, Target, diff_sides
from codex_discussion_mcp.wire import one_line

MAX_LISTED_FILES = 300
MAX_HASHED_BYTES = 2**20


@dataclass(frozen=True)
class Entry:
    letter: str
    blobs: tuple[str, ...] = ()  # The old and the new, where git has them.


@dataclass
class Resolved:
    change: Change
    diff_command: list[str]
    warnings: list[str] = field(default_factory=list)


async def resolve(target: Target, access: ReadAccess, *, may_be_empty: bool) -> Resolved:
    if not root_of(access.project):
        raise invalid(f"{str(access.project)!r} is not a git repository. Set cwd to one.")
    return await _Resolver(await Git.at(access.root), access, target).resolve(may_be_empty)


class _Resolver:
    def __init__(self, git: Git, access: ReadAccess, target: Target) -> None:
        self._git = git
        self._access = access
        self._target = target
        self._paths = [self._in_repository(path) for path in target.paths]
        self._warnings: list[str] = []

    async def resolve(self, may_be_empty: bool) -> Resolved:
        await self._git.output("rev-parse", "--git-dir")  # Refuses another user's repository.
        old, new = await Sides(self._git, self._target, self._warnings).find()
        found = {n: e for n, e in (await self._entries(old, new)).items() if self._is_wanted(n)}
        hidden = {name for name in found if self._access.hides_name(f"{self._access.root}/{name}")}
        tracked_hidden = sorted(name for name in hidden if found[name].letter != "?")
        entries = {name: found[name] for name in sorted(found.keys() - hidden)}
        if not entries and not may_be_empty:
            raise self._why_nothing(tracked_hidden)
        await self._require_content(entries)
        self._warn(entries, tracked_hidden)
        listed = list(entries.items())[:MAX_LISTED_FILES]
        change = Change(
            old=old,
            new=new,
            root=os.path.relpath(self._access.root, self._access.project),
            file_count=len(entries),
            files={self._shown(n): f"{e.letter} {self._digest(n, e, new)}" for n, e in listed},
        )
        settings = self._git.without_filters().items()
        command = [
            *("git", *(word for key, value in settings for word in ("-c", f"{key}={value}"))),
            *("diff", "--no-ext-diff", "--no-textconv", *diff_sides(old, new), "--"),
            *(literal(path, ",top") for path in self._paths),
            *(literal(name, ",top,exclude") for name in tracked_hidden[:MAX_LISTED_FILES]),
        ]
        return Resolved(change, command, self._warnings)

    # The files

    async def _entries(self, old: str, new: str) -> dict[str, Entry]:
        if new != WORKING_TREE:
            return await self._compare(old, new)
        # `diff` would also list what was merely touched, and `status` knows only HEAD.
        entries = await self._compare(old, INDEX)
        edited = await _edits(self._git)
        if twice := [name for name in edited if name in entries and entries[name].letter != "U"]:
            await self._drop_undone(twice, old, entries, edited)
        return entries | {
            name: Entry(entries[name].letter, entries[name].blobs[:1]) if name in entries else entry
            for name, entry in edited.items()
        }

    async def _compare(self, old: str, new: str) -> dict[str, Entry]:
        words = await self._git.paths(
            "diff", *DIFF_FLAGS, "--raw", "--no-abbrev", "-z", *diff_sides(old, new), "--"
        )
        entries = {}
        for facts, name in zip(words[::2], words[1::2], strict=True):
            *modes, before, after, letter = facts[1:].split()
            entries[name] = Entry(letter, () if SUBMODULE_MODE in modes else (before, after))
            if SUBMODULE_MODE in modes and self._is_wanted(name):
                self._warnings.append(
                    f"The submodule {name} moved. Its commits are not in the diff."
                )
        return entries

    async def _drop_undone(
        self, names: list[str], old: str, entries: dict[str, Entry], edited: dict[str, Entry]
    ) -> None:
        """An edit may have undone a change, which leaves nothing in the diff."""
        if len(names) > MAX_LISTED_FILES:
            return
        with suppress(DiscussionError):  # They stay, and `_require_content` gives the reason.
            words = ["diff", *DIFF_FLAGS, "--numstat", "-z", old, "--", *map(literal, names)]
            differing = {line.split("\t", 2)[2] for line in await self._git.paths(*words)}
            for name in set(names) - differing:
                del entries[name], edited[name]

    async def _require_content(self, entries: dict[str, Entry]) -> None:
        """Codex has no network with which to fetch what a partial clone lacks."""
        listed = list(entries.values())[:MAX_LISTED_FILES]
        blobs = "".join(f"{blob}\n" for entry in listed for blob in entry.blobs if blob.strip("0"))
        done = await self._git.run("cat-file", "--batch-check", stdin=blobs.encode())
        if done.status != 0 or b" missing" in done.output:
            said = one_line((done.errors or done.output).decode(errors="replace"), 200)
            raise git_failed(
                f"This clone lacks the content of changed files ({said}). In a partial clone, run "
                "the same `git diff` once by hand, which fetches it. Otherwise run `git fsck`."
            )

    def _in_repository(self, typed: str) -> str:
        path = Path(os.path.normpath(self._access.project / os.path.expanduser(typed)))
        if not path.is_relative_to(self._access.root):
            path = Path(os.path.realpath(path.parent), path.name)
        if "\0" in typed or not path.is_relative_to(self._access.root):
            raise invalid(f"paths: {one_line(typed, 200)!r} is outside the repository.")
        return "" if path == self._access.root else str(path.relative_to(self._access.root))

    def _is_wanted(self, name: str) -> bool:
        return not self._paths or any(not p or f"{name}/".startswith(f"{p}/") for p in self._paths)

    def _shown(self, name: str) -> str:
        path = os.path.relpath(self._access.root / name, self._access.project)
        return path.encode(errors="replace").decode()

    def _digest(self, name: str, entry: Entry, new: str) -> str:
        """Tells a later round whether the file has changed since."""
        if new != WORKING_TREE:
            return entry.blobs[-1][:8] if entry.blobs else ""
        path = self._access.root / name
        with suppress(OSError):
            status = path.lstat()
            is_small = (
                path.is_file() and not path.is_symlink() and status.st_size < MAX_HASHED_BYTES
            )
            content = path.read_bytes() if is_small else str(status.st_mtime_ns).encode()
            return hashlib.sha256(content).hexdigest()[:8]
        return ""

    # What the caller is told

    def _warn(self, entries: dict[str, Entry], hidden: list[str]) -> None:
        if len(entries) > MAX_LISTED_FILES:
            self._warnings.append(
                f"{len(entries):,} changed files are too many for one review. Codex got the names "
                f"of {MAX_LISTED_FILES}. Review it in parts, with paths."
            )
        if hidden:
            self._warnings.append(f"The policy hides changed files: {', '.join(hidden[:20])}")
        if any(entry.letter == "U" for entry in entries.values()):
            self._warnings.append("A merge or a rebase is unfinished: some files have conflicts.")

    def _why_nothing(self, hidden: list[str]) -> DiscussionError:
        if hidden:
            return invalid(
                f"The policy hides every changed file: {one_line(', '.join(hidden), 300)}."
            )
        for path, typed in zip(self._paths, self._target.paths, strict=True):
            if not os.path.lexists(self._access.root / path):
                return invalid(f"paths: there is no {typed!r}. Give files or folders, not globs.")
        target = self._target
        if target.commit or target.range:
            message = f"{target.commit or target.range} has no changes to review"
        elif target.base:
            message = "There are no changes against that base to review"
        else:
            message = (
                f"There are no {'staged' if target.staged else 'uncommitted'} changes to review"
            )
        within = " in these paths" * bool(self._paths)
        return DiscussionError(
            "INVALID_ARGUMENT", f"{message}{within}. Name another target.", kind="nothingToReview"
        )


async def _edits(git: Git, *, with_staged: bool = False) -> dict[str, Entry]:
    """From the index to the working tree, with untracked files and what lies in submodules."""
    flags = ["--porcelain", "-z", "--untracked-files=all", "--no-renames"]
    lines = await git.paths("status", *flags, "--ignore-submodules=dirty")
    edits = {x[3:]: Entry(x[:2].strip()[-1]) for x in lines if with_staged or x[1] != " "}
    for name in await git.submodules():
        inner = await _edits(await Git.at(git.root / name), with_staged=True)
        edits |= {f"{name}/{inside}": entry for inside, entry in inner.items()}
    return edits
