"""A pattern of the policy as rules on absolute paths, and the walk that finds their matches."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch, translate
from functools import cached_property
from pathlib import Path
from typing import Any

from pathspec import PathSpec

from codex_discussion_mcp.util.paths import folded, spellings
from codex_discussion_mcp.util.system import system

MAX_ENTRIES = 1_000_000


@dataclass
class Walk:
    folder: Path
    enters: Callable[[str], bool] = lambda _: True
    max_depth: int | None = None
    max_entries: int | None = MAX_ENTRIES
    is_whole: bool = True

    def __iter__(self) -> Iterator[os.DirEntry[str]]:
        queue, seen = deque([(str(self.folder), 1)]), 0
        while queue:
            if self.max_entries and seen > self.max_entries:
                self.is_whole = False
                return
            folder, depth = queue.popleft()
            entries = []
            with suppress(OSError), os.scandir(folder) as listing:
                entries = list(listing)
            seen += len(entries)
            yield from entries
            if depth != self.max_depth:
                folders = (e for e in entries if e.is_dir(follow_symlinks=False))
                queue.extend(
                    (e.path, depth + 1) for e in folders if e.name != ".git" and self.enters(e.path)
                )


def prompting_folders() -> set[str]:
    """The folders that make macOS ask the user for permission when they are opened."""
    return {str(Path.home().resolve() / name) for name in system().prompting_folders}


def without_prompts() -> Callable[[str], bool]:
    """For a `Walk` that stays out of those folders."""
    closed = prompting_folders()
    return lambda folder: folder not in closed


WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Rule:
    """Hides what matches `glob` below `folder`, or with no glob the folder or file itself."""

    folder: Path
    glob: tuple[str, ...] = ()
    is_watched: bool = False  # Codex expands it for every command, which is slow in a large tree.

    def covers(self, path: str) -> bool:
        """Whether it hides this absolute path. It folds names, as some file systems do."""
        path, prefix = folded(f"{path}/"), self._prefix
        if not (path.startswith(prefix) and self._literal in path):
            return False
        return not self.glob or self._spec.match_file(path[len(prefix) : -1])

    @cached_property
    def _prefix(self) -> str:
        return folded(os.path.join(self.folder, ""))

    @cached_property
    def _literal(self) -> str:
        """A text that every match has, which rules most paths out cheaply."""
        return max(re.split(r"\[.*\]|[*?/\\]", folded("/".join(self.glob))), key=len)

    @cached_property
    def _spec(self) -> "PathSpec[Any]":
        glob = folded("/".join(self.glob)).replace("[[]", r"\[")
        return PathSpec.from_lines("gitignore", [f"/{glob}"])

    def around(self, hidden: set[Path]) -> Iterator["Rule"]:
        """The same rule, in pieces that stay out of these hidden folders.

        The sandbox fails to start if a wildcard finds a file in a folder that is hidden already.
        """
        if self.folder in hidden or hidden & set(self.folder.parents):
            return
        first, *rest = self.glob
        if not rest or not any(folder.is_relative_to(self.folder) for folder in hidden):
            yield self
            return
        if first == "**":
            yield from replace(self, glob=tuple(rest)).around(hidden)
        for child in sorted(self.folder.iterdir()):
            if child.is_dir() and not child.is_symlink() and fnmatch(child.name, first):
                glob = self.glob if first == "**" else tuple(rest)
                yield from Rule(child, glob, is_watched=True).around(hidden)

    def strays_into(self, folder: Path) -> bool:
        """Whether a Codex that takes `a/*.x` for `a/**/*.x` finds a file in there."""
        return (
            len(self.glob) == 1
            and folder.is_relative_to(self.folder)
            and any(fnmatch(entry.name, self.glob[0]) for entry in Walk(folder))
        )


def expand(text: str) -> str:
    return os.path.expanduser(os.path.expandvars(text))


def rules_of(pattern: str, bases: Iterable[Path]) -> Iterator[Rule]:
    """A pattern's rules. A relative one holds from each of `bases`, of which the root is first."""
    expanded = expand(pattern)
    root, *others = dict.fromkeys(bases)
    parts = Path(re.sub(r"(?<=.)(/\*\*)+/?$", "", expanded)).parts
    is_watched = bool(WILDCARD.search(pattern) and any(map(WILDCARD.search, parts)))
    if expanded.startswith("/"):
        if not (parts[1:] and WILDCARD.search(parts[1])):  # Nobody can search the whole disk.
            yield from _rules(Path("/"), parts[1:], is_watched)
        if pattern.startswith("/"):
            yield from _rules(root, parts[1:], is_watched)
        return
    if "/" not in expanded.rstrip("/") and expanded.rstrip("/") not in (".", ".."):
        yield Rule(root, ("**", *parts), is_watched)
        if is_watched:
            return
    for base in [root] if parts[:1] == ("**",) else [root, *others]:
        yield from _rules(base, parts, is_watched)


def matches(rules: Iterable[Rule]) -> dict[Rule, list[Path]]:
    """What each rule hides now. One walk serves all the rules of a folder."""
    found = {r: [r.folder] if not r.glob and r.folder.exists() else [] for r in rules}
    for folder in {rule.folder for rule in found if rule.glob}:
        here = [rule for rule in found if rule.glob and rule.folder == folder]
        names = {rule: re.compile(translate(folded(rule.glob[-1]))) for rule in here}
        is_deep = any("**" in rule.glob for rule in here)
        depth = None if is_deep else max(len(rule.glob) for rule in here)
        for entry in Walk(folder, max_depth=depth, max_entries=None):
            for rule, name in names.items():
                if name.match(folded(entry.name)) and rule.covers(entry.path):
                    found[rule].append(Path(entry.path))
    return found


def _rules(base: Path, parts: tuple[str, ...], is_watched: bool) -> Iterator[Rule]:
    """One for each spelling of the fixed part that is on disk, as the sandbox takes only that."""
    wild = (i for i, part in enumerate(parts) if is_watched and WILDCARD.search(part))
    fixed = next(wild, len(parts))
    folder = base.joinpath(*parts[:fixed])
    for each in spellings(Path(os.path.normpath(folder))) or [folder]:
        # Resolved, because the sandbox cannot mount over a link.
        yield Rule(Path(os.path.realpath(each)), parts[fixed:], is_watched)
