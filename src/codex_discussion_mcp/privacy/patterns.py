"""Turns the policy's `deny_read` patterns into rules on absolute paths, and finds their matches.

A pattern works much as in `.gitignore`. In a repository at /repo, "data/*.csv" becomes a `Rule`
with the folder /repo/data and the glob ("*.csv",).
"""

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
    """Hides what matches `glob` below `folder`. With no glob, hides the path `folder` itself."""

    folder: Path
    glob: tuple[str, ...] = ()  # One item for each path component, such as ("**", "*.db").
    # Whether the glob itself goes into the sandbox's profile. Codex then expands it for every
    # command, which hides new matches too, but is slow in a large tree.
    is_watched: bool = False

    def covers(self, path: str) -> bool:
        """Return whether the rule hides this absolute path, or a folder above it.

        Case and Unicode normalisation are ignored, as some file systems ignore them.
        """
        path = folded(f"{path}/")
        prefix = self._folder_prefix
        if not (path.startswith(prefix) and self._longest_literal in path):
            return False
        if not self.glob:
            return True
        relative_path = path[len(prefix) : -1]
        return self._gitignore_spec.match_file(relative_path)

    def matches(self, path: str) -> bool:
        """Return whether the glob matches this path itself, and not only a folder above it."""
        name = path.rpartition("/")[2]
        if not self._name_pattern.match(folded(name)):
            return False
        return self.covers(path)

    @cached_property
    def _name_pattern(self) -> re.Pattern[str]:
        """The glob's last component, as a regular expression."""
        return re.compile(translate(folded(self.glob[-1])))

    @cached_property
    def _folder_prefix(self) -> str:
        """The folder's path, case-folded and with a trailing slash."""
        return folded(os.path.join(self.folder, ""))

    @cached_property
    def _longest_literal(self) -> str:
        """The glob's longest piece of plain text, such as ".sqlite" in "**/*.sqlite".

        Every match contains this text, so a substring test rules most paths out cheaply.
        """
        glob = folded("/".join(self.glob))
        literals = re.split(r"\[.*\]|[*?/\\]", glob)
        return max(literals, key=len)

    @cached_property
    def _gitignore_spec(self) -> "PathSpec[Any]":
        glob = folded("/".join(self.glob))
        glob = glob.replace("[[]", r"\[")  # Both forms stand for a literal "[".
        return PathSpec.from_lines("gitignore", [f"/{glob}"])  # The slash anchors it at `folder`.

    def split_to_avoid(self, hidden: set[Path]) -> Iterator["Rule"]:
        """Yield rules that together match what this one does, outside the `hidden` folders.

        Codex's sandbox fails to start if a glob matches a file in a folder that is already hidden.
        A glob that could reach such a folder is replaced by one rule for each other subfolder.
        """
        if self.folder in hidden or hidden & set(self.folder.parents):
            return
        first, *rest = self.glob
        if not rest or not any(folder.is_relative_to(self.folder) for folder in hidden):
            yield self
            return
        if first == "**":
            # "**" matches no folder at all, or a subfolder and then any further ones.
            yield from replace(self, glob=tuple(rest)).split_to_avoid(hidden)
            child_glob = self.glob
        else:
            child_glob = tuple(rest)
        for child in sorted(self.folder.iterdir()):
            if child.is_dir() and not child.is_symlink() and fnmatch(child.name, first):
                yield from Rule(child, child_glob, is_watched=True).split_to_avoid(hidden)

    def matches_recursively_in(self, folder: Path) -> bool:
        """Return whether this rule would match an entry in `folder`, if `*.x` meant `**/*.x`.

        Codex before 0.169.0 reads a glob in that way.
        """
        if len(self.glob) != 1 or not folder.is_relative_to(self.folder):
            return False
        return any(fnmatch(entry.name, self.glob[0]) for entry in walk(folder))


def expand(text: str) -> str:
    """Expand `$VARIABLE` and a leading `~`. A variable that is not set stays as it is."""
    return os.path.expanduser(os.path.expandvars(text))


def rules_of(pattern: str, bases: Iterable[Path]) -> Iterator[Rule]:
    """Yield the rules for one `deny_read` pattern.

    A relative pattern applies from each folder in `bases`. The first must be the repository's root.
    """
    expanded = expand(pattern)
    root, *other_bases = dict.fromkeys(bases)
    # "keys/**" becomes "keys", since hiding a folder hides everything in it.
    parts = Path(re.sub(r"(?<=.)(/\*\*)+/?$", "", expanded)).parts
    # If only a variable's value has characters such as "[", they are part of a plain name.
    has_wildcard = bool(WILDCARD.search(pattern) and any(map(WILDCARD.search, parts)))

    if expanded.startswith("/"):
        relative_parts = parts[1:]
        # A pattern such as "/*.log" would need a search from the top of the disk.
        starts_with_wildcard = relative_parts and WILDCARD.search(relative_parts[0])
        if not starts_with_wildcard:
            yield from _rules_from(Path("/"), relative_parts, has_wildcard)
        # As in .gitignore, "/name" also means the name at the repository's root. "~/name" does not.
        if pattern.startswith("/"):
            yield from _rules_from(root, relative_parts, has_wildcard)
        return

    name = expanded.rstrip("/")
    if "/" not in name and name not in (".", ".."):
        # As in .gitignore, a name with no slash matches at any depth.
        yield Rule(root, ("**", *parts), has_wildcard)
        if has_wildcard:
            return

    yield from _rules_from(root, parts, has_wildcard)
    if parts[:1] != ("**",):
        for base in other_bases:
            yield from _rules_from(base, parts, has_wildcard)


def matches(rules: Iterable[Rule]) -> dict[Rule, list[Path]]:
    """Return the existing paths that each rule matches. Rules with one folder share one walk."""
    paths_by_rule: dict[Rule, list[Path]] = {}
    for rule in rules:
        paths_by_rule[rule] = []
        if not rule.glob and rule.folder.exists():
            paths_by_rule[rule].append(rule.folder)

    glob_rules = [rule for rule in paths_by_rule if rule.glob]
    for folder in {rule.folder for rule in glob_rules}:
        folder_rules = tuple(rule for rule in glob_rules if rule.folder == folder)
        if any("**" in rule.glob for rule in folder_rules):
            max_depth = None
        else:
            max_depth = max(len(rule.glob) for rule in folder_rules)
        for listing in _walk_for(folder_rules).listings(max_depth=max_depth):
            for path in listing.selected:
                for rule in folder_rules:
                    if rule.matches(path):
                        paths_by_rule[rule].append(Path(path))
    return paths_by_rule


_walks: Recent[tuple[Rule, ...], CachedWalk] = Recent()


def _walk_for(rules: tuple[Rule, ...]) -> CachedWalk:
    """Return the cached walk that selects these rules' matches. All must have the same folder."""

    def matches_any_rule(entry: os.DirEntry[str]) -> bool:
        return any(rule.matches(entry.path) for rule in rules)

    cached_walk = _walks.get(rules)
    if not cached_walk:
        cached_walk = CachedWalk(rules[0].folder, matches_any_rule)
        _walks.put(rules, cached_walk)
    return cached_walk


def _rules_from(base: Path, parts: tuple[str, ...], has_wildcard: bool) -> Iterator[Rule]:
    """Yield the rules for a pattern's path components, relative to `base`.

    The components before the first wildcard become the rule's folder. Patterns ignore case and
    Unicode normalisation, but the sandbox needs exact paths. Each existing spelling of the folder,
    such as "Keys" and "keys", therefore gets its own rule.
    """
    glob_start = len(parts)
    if has_wildcard:
        for index, part in enumerate(parts):
            if WILDCARD.search(part):
                glob_start = index
                break
    folder = base.joinpath(*parts[:glob_start])
    existing_spellings = spellings(Path(os.path.normpath(folder)))
    for spelling in existing_spellings or [folder]:
        # The sandbox hides a path by mounting over it, which it cannot do to a symlink.
        real_folder = Path(os.path.realpath(spelling))
        yield Rule(real_folder, parts[glob_start:], is_watched=has_wildcard)
