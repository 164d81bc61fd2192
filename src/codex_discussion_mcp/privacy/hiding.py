"""Finds the paths to hide from Codex: secret files, credential stores and matches of `deny_read`.

The search runs before each turn, and before and after each of Codex's commands.
"""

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

MAX_HARD_LINK_CHECKS = 100  # How many entries of each hidden folder are checked for hard links.


@dataclass(frozen=True)
class Hidden:
    """The result of one search for the paths to hide."""

    paths: frozenset[Path]  # The real paths to hide. None lies inside another.
    linked: frozenset[tuple[int, int]]  # The device and inode of each hidden file with hard links.
    matched: dict[Rule, list[Path]]  # The paths that each `deny_read` rule matches.
    committed: frozenset[Path]  # Files that are named like secrets, but committed and not hidden.
    with_values: frozenset[Path]  # The files and folders to read secret values from, for masking.
    checkouts: tuple[Path, ...]  # The git checkouts in the folders that Codex works in.


@dataclass(frozen=True)
class HiddenFinder:
    """One project's policy, in a form with which the disk can be searched again and again."""

    project: Path
    root: Path
    folders: Sequence[Path]  # The further folders that the caller has named.
    # More folders to search, such as other worktrees, each with its maximum depth or None.
    related: Mapping[Path, int | None]
    rules: Sequence[Rule]  # From `deny_read`.
    allowed: set[Path]  # From `allow_read`.
    # Files that git encrypts according to a reviewed commit, whose .gitattributes may differ from
    # the one on disk.
    encrypted: Sequence[Path]
    codex_home: Path
    terminal: Mapping[str, str]  # The environment variables of the user's terminal.

    async def find(self) -> Hidden:
        """Search the disk, and return what has to be hidden at this moment."""
        matched: dict[Rule, list[Path]] = {}
        if self.rules:
            matched = await asyncio.to_thread(matches, self.rules)
        stores = resolved(credential_stores(self.codex_home, self.terminal))
        search = await self._search(stores)
        found = search.found

        secrets = self._without_allowed(resolved([*found.secrets, *self.encrypted]))
        denied = resolved(itertools.chain(*matched.values()))
        hidden = secrets | denied | self._without_allowed(stores)
        # A plain path is hidden even if it does not exist, since it may be created later.
        hidden |= {rule.folder for rule in self.rules if not rule.glob}
        # Codex's login file is hidden even if it does not exist, so that the profile always denies
        # at least one path. With no denial, a command that the user has allowed in Codex's rules
        # would run outside the sandbox (openai/codex#23943).
        hidden.add(Path(os.path.realpath(self.codex_home / "auth.json")))
        # This server's own data: its database, and the hooks' copies of uncommitted files.
        hidden.add(Path(os.path.realpath(store_folder(self.codex_home))))
        hidden |= resolved([hooks_folder()])
        identities, hard_links = await asyncio.to_thread(_find_hard_links, hidden, self.root)
        hidden |= hard_links - self.allowed

        working_folders = (self.root, *self.folders)
        denied_nearby = {path for path in denied if any(map(path.is_relative_to, working_folders))}
        return Hidden(
            paths=frozenset(with_aliases(hidden)),
            linked=frozenset(identities - set(map(identity, self.allowed))),
            matched=matched,
            committed=frozenset(found.committed),
            with_values=frozenset(secrets | denied_nearby | (found.committed - self.allowed)),
            checkouts=tuple(found.checkouts),
        )

    async def _search(self, stores: set[Path]) -> Search:
        """Search for secret files in all the folders, except inside the credential `stores`."""
        store_names = set(map(str, stores))

        def is_denied(folder: str) -> bool:
            return folder in store_names or any(rule.covers(folder) for rule in self.rules)

        search = Search(self.project, is_denied)
        await search.add(self.root)
        for folder in sorted(filter(os.path.isdir, [*self.folders, *self.allowed])):
            # The user may have allowed a credential store. A search would hide its files again.
            if stores.isdisjoint((folder, *folder.parents)):
                await search.add(folder)
        for folder, depth in self.related.items():
            await search.add_related(folder, depth)
        return search

    def _without_allowed(self, paths: set[Path]) -> set[Path]:
        remaining: set[Path] = set()
        for path in paths:
            remaining.update(_parts_not_allowed(path, self.allowed))
        return remaining


def with_aliases(paths: set[Path]) -> set[Path]:
    """Add the other paths to the same files, as through a bind mount, and drop nested paths."""
    if not paths:
        return set()
    all_paths = {*paths, *other_paths(paths)}
    return outermost({_nearest_utf8_path(path) for path in all_paths})


def resolved(paths: Iterable[Path]) -> set[Path]:
    """Return the real path of each path that exists. Hiding a symlink thus hides its target."""
    return {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}


def folders_above(paths: Iterable[Path]) -> set[Path]:
    """Return all ancestors of these paths."""
    folders: set[Path] = set()
    for path in paths:
        folders.update(path.parents)
    return folders


def _find_hard_links(hidden: set[Path], root: Path) -> tuple[set[tuple[int, int]], set[Path]]:
    """Return the device and inode of each hard-linked hidden file, and their paths below `root`."""
    files = list(hidden)
    for folder in filter(os.path.isdir, hidden):
        entries = itertools.islice(walk(folder, max_depth=2), MAX_HARD_LINK_CHECKS)
        files += [Path(entry.path) for entry in entries]
    identities = set()
    for file in files:
        device_and_inode = identity(file)  # None unless the file has hard links.
        if device_and_inode:
            identities.add(device_and_inode)
    if not identities:
        return set(), set()

    inodes = {inode for _, inode in identities}
    hard_links = set()
    for entry in walk(root, without_prompts()):
        if entry.inode() in inodes:  # This first test needs no system call.
            path = Path(entry.path)
            if identity(path) in identities:
                hard_links.add(path)
    return identities, hard_links


def _parts_not_allowed(path: Path, allowed: set[Path]) -> Iterator[Path]:
    """Yield what stays hidden of a path that is hidden by default, given the `allow_read` paths.

    Allowing ~/.aws/config leaves the other entries of ~/.aws hidden. Allowing a folder above the
    hidden path, such as ~, changes nothing.
    """
    if path in folders_above(allowed):
        # A symlink to the folder itself, or to one above it, would make the recursion endless.
        children = resolved(path.iterdir()) - {path, *path.parents}
        for child in children:
            yield from _parts_not_allowed(child, allowed)
    elif path not in allowed:
        yield path


def _nearest_utf8_path(path: Path) -> Path:
    """Return the path, or else the nearest folder above it that is UTF-8, as Codex requires."""
    return next(candidate for candidate in (path, *path.parents) if is_utf8(str(candidate)))
