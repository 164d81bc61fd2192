"""Works out which of a repository's blobs are versions of hidden files.

Codex's git prints a stub in place of each, and the masker learns the secret values in them.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.git.command import SUBMODULE_MODE, Git, literal
from codex_discussion_mcp.git.history import find_blobs
from codex_discussion_mcp.git.repository import Change, Repository, changes
from codex_discussion_mcp.git.store import (
    Files,
    object_id,
    object_sizes,
    read_blobs,
    read_index,
    read_tree,
)
from codex_discussion_mcp.privacy.file_values import max_read_bytes, values_in
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.util.recent import Recent
from codex_discussion_mcp.util.secret_names import is_secret_path

STUB = b"[This file's content is hidden by the user's policy.]\n"
MAX_BATCH_BYTES = 32 * 2**20
MAX_NAMES_IN_A_COMMAND = 200


@dataclass(frozen=True)
class GitSecrets:
    replacements: dict[str, bytes]  # By the id of a blob.
    unreadable: list[str]  # The files of the index and of HEAD that commands cannot read on disk.
    in_head: Files  # Those of them that HEAD has.
    values: frozenset[str]  # The secret values in the replaced blobs.


_kept: Recent[Path, tuple[object, GitSecrets]] = Recent()


async def secrets_in(repository: Repository, access: ReadAccess) -> GitSecrets:
    """The result is kept for as long as the repository and the policy stay as they are."""
    root = repository.git.root
    known = _kept.get(root)
    if not known or known[0] != (repository, access):
        known = (repository, access), await _find(repository, access)
        _kept.put(root, known)
    return known[1]


async def _find(repository: Repository, access: ReadAccess) -> GitSecrets:
    git = repository.git

    def is_hidden(name: str) -> bool:
        return access.hides_version(f"{git.root}/{name}")

    # The history's cache must not depend on HEAD, so it has every file with a secret's name.
    def may_be_hidden(name: str) -> bool:
        return is_secret_path(name) or access.hides_name(f"{git.root}/{name}")

    candidates = await find_blobs(repository, may_be_hidden, _criteria(access, git.root))
    names = {blob: name for blob, name in candidates.items() if is_hidden(name)}
    for change in [*repository.staged, *await _stashed(repository)]:
        if change.new and not change.new.startswith(SUBMODULE_MODE) and is_hidden(change.name):
            names[object_id(change.new)] = change.name

    stubbed = set(names)
    if stubbed:  # A secret may be a copy of its template, or an empty file.
        committed = await read_tree(git, repository.base)
        staged = {each.name: each.new for each in repository.staged if each.new}
        in_head = await asyncio.to_thread(
            lambda: {object_id(entry) for name, entry in committed.items() if not is_hidden(name)}
        )
        stubbed -= in_head | {object_id(e) for name, e in staged.items() if not is_hidden(name)}

    # Earlier versions of a committed `.env` are not hidden, but they have secrets just the same.
    for blob, name in candidates.items():
        if git.root / name in access.committed and git.root / name not in access.allowed:
            names[blob] = name
    values = await _values_in(git, names)
    unreadable, head_entries = await _unreadable_files(repository, access)
    return GitSecrets(dict.fromkeys(stubbed, STUB), unreadable, head_entries, values)


async def _values_in(git: Git, names: dict[str, str]) -> frozenset[str]:
    """The secret values in these blobs. `names` has the path of each, by its id."""
    sizes = await object_sizes(git, names)
    small = {blob: size for blob, size in sizes.items() if size <= max_read_bytes(names[blob])}
    values: set[str] = set()
    for batch in _batches(small):
        for content in await read_blobs(git, batch):
            values |= await asyncio.to_thread(values_in, content)
    return frozenset(values)


def _criteria(access: ReadAccess, root: Path) -> str:
    """All that decides which paths the policy hides here, beyond their names."""
    rules = [r for r in access.rules if r.folder.is_relative_to(root) or r.folder in root.parents]
    paths = []
    for path in sorted(map(str, access.hidden)):
        is_explained = is_secret_path(path) or any(rule.covers(path) for rule in rules)
        if path.startswith(f"{root}/") and not is_explained:
            paths.append(path)
    return repr(([(rule.folder, rule.glob) for rule in rules], paths))


async def _stashed(repository: Repository) -> list[Change]:
    """What each stash, its index and its untracked files have that its base lacks."""
    comparisons = ""
    for stash in repository.stashes:
        base, *others = stash.parents or [""]
        comparisons += "".join(f"{commit} {base}\n" for commit in (stash.commit, *others[:1]))
        comparisons += "".join(f"{commit}\n" for commit in others[1:])
    if not comparisons:
        return []
    words = ["--stdin", "-r", "--root", "--no-commit-id"]
    return await changes(repository.git, "diff-tree", *words, stdin=comparisons.encode())


def _batches(sizes: dict[str, int]) -> Iterator[list[str]]:
    batch, total = list[str](), 0
    for blob, size in sizes.items():
        if total + size > MAX_BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(blob)
        total += size
    if batch:
        yield batch


async def _unreadable_files(repository: Repository, access: ReadAccess) -> tuple[list[str], Files]:
    """Git would fail on these files, so the private index tells it not to open them."""
    git = repository.git
    denied = access.hidden
    inside = [literal(path.relative_to(git.root)) for path in denied if git.root in path.parents]
    index: Files = {}
    if access.rules or len(inside) > MAX_NAMES_IN_A_COMMAND:
        index = await read_index(git)
    elif inside:
        index = await read_index(git, *inside)

    def select() -> tuple[list[str], Files]:
        head: dict[str, str | None] = {**index, **{c.name: c.old for c in repository.staged}}
        names = [name for name in head if access.hides_name(f"{git.root}/{name}")]
        return names, {name: entry for name in names if (entry := head[name])}

    return await asyncio.to_thread(select)
