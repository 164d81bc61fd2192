"""Works out which of a repository's blobs git must not print, and what it prints instead.

A hidden file's versions get a stub. A staged or stashed version with an uncommitted key is masked.
"""

import asyncio
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.git.command import SUBMODULE_MODE, Git, literal
from codex_discussion_mcp.git.history import find_blobs
from codex_discussion_mcp.git.repository import MAX_KEPT, Change, Repository, changes
from codex_discussion_mcp.git.state import MAX_STORED_BYTES
from codex_discussion_mcp.git.store import (
    Files,
    object_id,
    object_sizes,
    read_blobs,
    read_index,
    read_tree,
)
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.util.ecosystems import IN_DEPENDENCY_FOLDER
from codex_discussion_mcp.util.keys import keys_in, mask_keys
from codex_discussion_mcp.util.secret_names import is_secret_path
from codex_discussion_mcp.util.wire import file_text

STUB = b"[This file's content is hidden by the user's policy.]\n"
MAX_BATCH_BYTES = 32 * 2**20
MAX_NAMES_IN_A_COMMAND = 200


@dataclass(frozen=True)
class GitSecrets:
    replacements: dict[str, bytes]  # By the id of a blob.
    unreadable: list[str]  # The files of the index and of HEAD that commands cannot read on disk.
    in_head: Files  # Those of them that HEAD has.


_kept: dict[Path, tuple[object, GitSecrets]] = {}


async def secrets_in(repository: Repository, access: ReadAccess) -> GitSecrets:
    """The result is kept for as long as the repository and the policy stay as they are."""
    root = repository.git.root
    known = _kept.pop(root, None)
    if not known or known[0] != (repository, access):
        known = (repository, access), await _find(repository, access)
    _kept[root] = known
    if len(_kept) > MAX_KEPT:
        del _kept[next(iter(_kept))]
    return known[1]


def with_keys_masked(content: bytes) -> bytes:
    return mask_keys(file_text(content, "backslashreplace"))[0].encode()


async def _find(repository: Repository, access: ReadAccess) -> GitSecrets:
    git = repository.git

    def is_hidden(name: str) -> bool:
        return access.hides_version(f"{git.root}/{name}")

    # The history's cache must not depend on HEAD, so it has every file with a secret's name.
    def may_be_hidden(name: str) -> bool:
        return is_secret_path(name) or access.hides_name(f"{git.root}/{name}")

    candidates = await find_blobs(repository, may_be_hidden, _criteria(access, git.root))
    stubbed = {blob for blob, name in candidates.items() if is_hidden(name)}

    uncommitted = [*repository.staged, *await _stashed(repository)]
    versions = [
        each for each in uncommitted if each.new and not each.new.startswith(SUBMODULE_MODE)
    ]
    stubbed |= {object_id(each.new or "") for each in versions if is_hidden(each.name)}
    others = [each for each in versions if not is_hidden(each.name)]
    masked = await _masked_versions(
        git, [e for e in others if git.root / e.name not in access.allowed]
    )

    if stubbed or masked:  # A secret may be a copy of its template, or an empty file.
        committed = await read_tree(git, repository.base)
        staged = {each.name: each.new for each in repository.staged if each.new}
        in_head = await asyncio.to_thread(
            lambda: {object_id(entry) for name, entry in committed.items() if not is_hidden(name)}
        )
        stubbed -= in_head | {object_id(e) for name, e in staged.items() if not is_hidden(name)}
        masked = {blob: content for blob, content in masked.items() if blob not in in_head}

    unreadable, head_entries = await _unreadable_files(repository, access)
    return GitSecrets(masked | dict.fromkeys(stubbed, STUB), unreadable, head_entries)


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


async def _masked_versions(git: Git, versions: list[Change]) -> dict[str, bytes]:
    """By its id, the masked content of each version with a key that the one before it lacks."""
    old_by_new = {
        object_id(each.new or ""): object_id(each.old or "")
        for each in versions
        if not IN_DEPENDENCY_FOLDER.match(each.name)
    }
    sizes = await object_sizes(git, old_by_new)
    masked = {blob: STUB for blob, size in sizes.items() if size > MAX_STORED_BYTES}
    for batch in _batches({blob: size for blob, size in sizes.items() if blob not in masked}):
        for blob, content in zip(batch, await read_blobs(git, batch), strict=True):
            keys = await asyncio.to_thread(keys_in, file_text(content))
            if keys:
                (old_content,) = await read_blobs(git, [old_by_new[blob]])
                if keys - keys_in(file_text(old_content)):
                    masked[blob] = with_keys_masked(content)
    return masked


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
    denied = access.hidden | access.with_keys | access.unsearched
    inside = [literal(path.relative_to(git.root)) for path in denied if git.root in path.parents]
    index: Files = {}
    if access.rules or len(inside) > MAX_NAMES_IN_A_COMMAND:
        index = await read_index(git)
    elif inside:
        index = await read_index(git, *inside)

    def select() -> tuple[list[str], Files]:
        with_keys = set(map(os.fspath, access.with_keys | access.unsearched))
        head: dict[str, str | None] = {**index, **{c.name: c.old for c in repository.staged}}
        names = []
        for name in head:
            path = f"{git.root}/{name}"
            if path in with_keys or access.hides_name(path):
                names.append(name)
        return names, {name: entry for name in names if (entry := head[name])}

    return await asyncio.to_thread(select)
