"""Works out which paths are hidden now. This runs before each turn, and around each command."""

import asyncio
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.privacy.patterns import Rule, matches
from codex_discussion_mcp.privacy.search import Search
from codex_discussion_mcp.privacy.secrets import credential_stores
from codex_discussion_mcp.privacy.walks import walk, without_prompts
from codex_discussion_mcp.util.paths import (
    hooks_folder,
    identity,
    other_paths,
    outermost,
    store_folder,
)
from codex_discussion_mcp.util.wire import is_utf8

MAX_LOOKS_FOR_LINKS = 100  # In each hidden folder.


@dataclass(frozen=True)
class Hidden:
    """What is hidden at one moment."""

    paths: frozenset[Path]  # Resolved, and none inside another.
    linked: frozenset[tuple[int, int]]  # The hidden files that have hard links.
    matched: dict[Rule, list[Path]]  # What each of the user's rules hides.
    committed: frozenset[Path]  # Named like secrets, but in HEAD, and so not hidden.
    with_values: frozenset[Path]  # The project's files and folders whose values are masked.
    checkouts: tuple[Path, ...]  # The repositories in all that Codex can read.


@dataclass(frozen=True)
class HiddenFinder:
    """What a policy comes to in one project. The policy is fixed, but the disk is not."""

    project: Path
    root: Path
    folders: Sequence[Path]  # Those that the caller has named.
    related: Mapping[Path, int | None]  # Further folders to search, each with its depth.
    rules: Sequence[Rule]
    allowed: set[Path]
    encrypted: Sequence[Path]  # By the attributes of a reviewed state, which may not be on disk.
    codex_home: Path
    terminal: Mapping[str, str]  # The variables of the user's terminal.

    async def find(self) -> Hidden:
        matched = await asyncio.to_thread(matches, self.rules) if self.rules else {}
        stores = resolved(credential_stores(self.codex_home, self.terminal))
        search = await self._search(stores)
        found = search.found

        secrets = self._without_allowed(resolved([*found.secrets, *self.encrypted]))
        denied = resolved(itertools.chain(*matched.values()))
        hidden = secrets | denied | self._without_allowed(stores)
        hidden |= {rule.folder for rule in self.rules if not rule.glob}  # It may appear later.
        # Always, even if it is missing: without a denial, a saved rule lets a command out.
        hidden.add(Path(os.path.realpath(self.codex_home / "auth.json")))
        hidden.add(Path(os.path.realpath(store_folder(self.codex_home))))
        hidden |= resolved([hooks_folder()])
        linked, links = await asyncio.to_thread(_hard_links, hidden, self.root)

        near = (self.root, *self.folders)
        denied_nearby = {path for path in denied if any(map(path.is_relative_to, near))}
        return Hidden(
            paths=frozenset(under_every_name(hidden | (links - self.allowed))),
            linked=frozenset(linked - set(map(identity, self.allowed))),
            matched=matched,
            committed=frozenset(found.committed),
            with_values=frozenset(secrets | denied_nearby | (found.committed - self.allowed)),
            checkouts=tuple(found.checkouts),
        )

    async def _search(self, stores: set[Path]) -> Search:
        store_names = set(map(str, stores))

        def is_denied(folder: str) -> bool:
            return folder in store_names or any(rule.covers(folder) for rule in self.rules)

        search = Search(self.project, is_denied)
        await search.add(self.root)
        for folder in sorted(filter(os.path.isdir, [*self.folders, *self.allowed])):
            if stores.isdisjoint((folder, *folder.parents)):  # Or the user has freed that store.
                await search.add(folder)
        for folder, depth in self.related.items():
            await search.add_related(folder, depth)
        return search

    def _without_allowed(self, paths: set[Path]) -> set[Path]:
        return {part for path in paths for part in _all_but(path, self.allowed)}


def under_every_name(paths: set[Path]) -> set[Path]:
    if not paths:
        return set()
    return outermost(set(map(_nameable, {*paths, *other_paths(paths)})))


def resolved(paths: Iterable[Path]) -> set[Path]:
    """The real paths of those that exist, so that a matching link hides its target."""
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}


def folders_above(paths: Iterable[Path]) -> set[Path]:
    return {folder for path in paths for folder in path.parents}


def _hard_links(hidden: set[Path], root: Path) -> tuple[set[tuple[int, int]], set[Path]]:
    """The hidden files that have hard links, and those links in the project."""
    files = list(hidden)
    for folder in filter(os.path.isdir, hidden):
        inside = itertools.islice(walk(folder, max_depth=2), MAX_LOOKS_FOR_LINKS)
        files += [Path(entry.path) for entry in inside]
    linked = set(filter(None, map(identity, files)))
    if not linked:
        return set(), set()
    inodes = {inode for _, inode in linked}
    alike = (Path(e.path) for e in walk(root, without_prompts()) if e.inode() in inodes)
    return linked, {path for path in alike if identity(path) in linked}


def _all_but(path: Path, allowed: set[Path]) -> Iterator[Path]:
    """What stays hidden of a built-in secret. Only its own name, or one inside it, frees any."""
    if path in folders_above(allowed):
        for child in resolved(path.iterdir()) - {path, *path.parents}:
            yield from _all_but(child, allowed)
    elif path not in allowed:
        yield path


def _nameable(path: Path) -> Path:
    """The path, or the nearest folder above it whose name is UTF-8, as Codex requires."""
    return next(each for each in (path, *path.parents) if is_utf8(str(each)))
