"""A pattern of the policy as rules on absolute paths, and the walk that finds their matches."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatch, translate
from functools import cached_property
from pathlib import Path
from typing import Any

from pathspec import PathSpec

from codex_discussion_mcp.privacy.walks import CachedWalk, walk
from codex_discussion_mcp.util.paths import folded, spellings
from codex_discussion_mcp.util.recent import Recent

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

    def matches(self, path: str) -> bool:
        """Whether the glob names this path itself, and not only a folder above it."""
        return bool(self._name.match(folded(path.rpartition("/")[2]))) and self.covers(path)

    @cached_property
    def _name(self) -> re.Pattern[str]:
        return re.compile(translate(folded(self.glob[-1])))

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
            and any(fnmatch(entry.name, self.glob[0]) for entry in walk(folder))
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
        here = tuple(rule for rule in found if rule.glob and rule.folder == folder)
        is_deep = any("**" in rule.glob for rule in here)
        depth = None if is_deep else max(len(rule.glob) for rule in here)
        for listing in _walk_for(here).listings(max_depth=depth):
            for path, rule in itertools.product(listing.selected, here):
                if rule.matches(path):
                    found[rule].append(Path(path))
    return found


_walks: Recent[tuple[Rule, ...], CachedWalk] = Recent()


def _walk_for(rules: tuple[Rule, ...]) -> CachedWalk:
    """The walk that selects what these rules match. They all have the same folder."""
    known = _walks.get(rules)
    if not known:
        known = CachedWalk(rules[0].folder, lambda e: any(rule.matches(e.path) for rule in rules))
        _walks.put(rules, known)
    return known


def _rules(base: Path, parts: tuple[str, ...], is_watched: bool) -> Iterator[Rule]:
    """One for each spelling of the fixed part that is on disk, as the sandbox takes only that."""
    wild = (i for i, part in enumerate(parts) if is_watched and WILDCARD.search(part))
    fixed = next(wild, len(parts))
    folder = base.joinpath(*parts[:fixed])
    for each in spellings(Path(os.path.normpath(folder))) or [folder]:
        # Resolved, because the sandbox cannot mount over a link.
        yield Rule(Path(os.path.realpath(each)), parts[fixed:], is_watched)
