"""Works out which of a repository's blobs are versions of hidden files.

Hiding a file on disk is not enough, since `git show` can print it from the history, the index or a
stash. The git that Codex runs (see `git_wrapper.py`) prints a stub in place of each such blob, and
the secret values in these blobs are added to the masker.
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
MAX_BATCH_BYTES = 32 * 2**20  # How much blob content is read into memory at once.
MAX_NAMES_IN_A_COMMAND = 200  # With more paths than this, git is asked for the whole index.


@dataclass(frozen=True)
class GitSecrets:
    """What must be kept from Codex in one repository's git data."""

    replacements: dict[str, bytes]  # For each blob id, the content to show in place of the blob.
    unreadable: list[str]  # The files in the index or in HEAD that are hidden on disk.
    in_head: Files  # The mode and blob id in HEAD of each unreadable file that HEAD has.
    values: frozenset[str]  # The secret values in all versions of hidden and secret files.


# For each checkout, the arguments of the latest `secrets_in` call, and its result.
_cache: Recent[Path, tuple[object, GitSecrets]] = Recent()


async def secrets_in(repository: Repository, access: ReadAccess) -> GitSecrets:
    """Return a repository's secrets. The result is cached until either argument changes."""
    root = repository.git.root
    arguments = (repository, access)
    cached = _cache.get(root)
    if cached:
        cached_arguments, secrets = cached
        if cached_arguments == arguments:
            return secrets
    secrets = await _find_secrets(repository, access)
    _cache.put(root, (arguments, secrets))
    return secrets


async def _find_secrets(repository: Repository, access: ReadAccess) -> GitSecrets:
    git = repository.git

    def is_hidden(name: str) -> bool:
        return access.hides_version(f"{git.root}/{name}")

    # `find_blobs` caches its result across commits, but `is_hidden` depends on what is in HEAD. The
    # history is therefore searched with this wider test, and the result is filtered afterwards.
    def may_be_hidden(name: str) -> bool:
        return is_secret_path(name) or access.hides_name(f"{git.root}/{name}")

    def visible_blobs(files: Files) -> set[str]:
        return {object_id(entry) for name, entry in files.items() if not is_hidden(name)}

    candidates = await find_blobs(repository, may_be_hidden, _history_cache_key(access, git.root))
    name_by_blob = {blob: name for blob, name in candidates.items() if is_hidden(name)}
    stashed = await _stashed_changes(repository)
    for change in [*repository.staged, *stashed]:
        if not change.new or change.new.startswith(SUBMODULE_MODE):
            continue
        if is_hidden(change.name):
            name_by_blob[object_id(change.new)] = change.name

    # A hidden file can share its blob with a visible one, as when it is empty or is a copy of its
    # template. Such a blob gets no stub, which would replace the visible file's content too.
    stubbed = set(name_by_blob)
    if stubbed:
        committed = await read_tree(git, repository.base)
        staged = {change.name: change.new for change in repository.staged if change.new}
        stubbed -= await asyncio.to_thread(visible_blobs, committed)
        stubbed -= visible_blobs(staged)

    # A committed `.env` is not hidden, but the values in all its versions are still masked.
    for blob, name in candidates.items():
        path = git.root / name
        if path in access.committed and path not in access.allowed:
            name_by_blob[blob] = name
    values = await _values_in_blobs(git, name_by_blob)
    unreadable, head_entries = await _unreadable_files(repository, access)
    return GitSecrets(dict.fromkeys(stubbed, STUB), unreadable, head_entries, values)


async def _values_in_blobs(git: Git, name_by_blob: dict[str, str]) -> frozenset[str]:
    """Return the secret values in these blobs. A blob's file name decides its size limit."""
    sizes = await object_sizes(git, name_by_blob)
    sizes_to_read = {}
    for blob, size in sizes.items():
        if size <= max_read_bytes(name_by_blob[blob]):
            sizes_to_read[blob] = size
    values: set[str] = set()
    for batch in _batches(sizes_to_read):
        for content in await read_blobs(git, batch):
            values |= await asyncio.to_thread(values_in, content)
    return frozenset(values)


def _history_cache_key(access: ReadAccess, root: Path) -> str:
    """Return a text that changes when the history has to be searched for other paths.

    The text has the rules that apply in this repository, and any further hidden paths in it. Files
    that are named like secrets are always searched for, so a new one leaves the text as it is.
    """
    rules = []
    for rule in access.rules:
        if rule.folder.is_relative_to(root) or rule.folder in root.parents:
            rules.append(rule)
    further_paths = []
    for path in sorted(map(str, access.hidden)):
        is_searched_anyway = is_secret_path(path) or any(rule.covers(path) for rule in rules)
        if path.startswith(f"{root}/") and not is_searched_anyway:
            further_paths.append(path)
    globs = [(rule.folder, rule.glob) for rule in rules]
    return repr((globs, further_paths))


async def _stashed_changes(repository: Repository) -> list[Change]:
    """Return the changes that all stashes have saved, whether staged, unstaged or untracked.

    A stash is a commit of the working tree. Its parents are the commit that it was based on, a
    commit of the index, and optionally a parentless commit of the untracked files.
    """
    # `git diff-tree --stdin` reads lines with a commit and, optionally, the one to compare it with.
    comparisons = ""
    for stash in repository.stashes:
        base, *other_parents = stash.parents or [""]
        comparisons += f"{stash.commit} {base}\n"
        if other_parents:
            index_commit, *untracked_commits = other_parents
            comparisons += f"{index_commit} {base}\n"
            for commit in untracked_commits:
                comparisons += f"{commit}\n"
    if not comparisons:
        return []
    flags = ["--stdin", "-r", "--root", "--no-commit-id"]
    return await changes(repository.git, "diff-tree", *flags, stdin=comparisons.encode())


def _batches(sizes: dict[str, int]) -> Iterator[list[str]]:
    """Yield the blob ids in groups whose sizes add up to at most MAX_BATCH_BYTES."""
    batch: list[str] = []
    total = 0
    for blob, size in sizes.items():
        if total + size > MAX_BATCH_BYTES:
            yield batch
            batch = []
            total = 0
        batch.append(blob)
        total += size
    if batch:
        yield batch


async def _unreadable_files(repository: Repository, access: ReadAccess) -> tuple[list[str], Files]:
    """Return the names of the tracked files that are hidden on disk, and their entries in HEAD.

    Git would fail to open these files in the sandbox, so they are marked skip-worktree in the copy
    of the index that Codex's git uses.
    """
    git = repository.git
    pathspecs = []
    for path in access.hidden:
        if git.root in path.parents:
            pathspecs.append(literal(path.relative_to(git.root)))
    index: Files = {}
    if access.rules or len(pathspecs) > MAX_NAMES_IN_A_COMMAND:
        index = await read_index(git)
    elif pathspecs:
        index = await read_index(git, *pathspecs)

    def select_hidden() -> tuple[list[str], Files]:
        # Undoing the staged changes in the index gives HEAD. A newly added file's entry is None.
        head: dict[str, str | None] = dict(index)
        for change in repository.staged:
            head[change.name] = change.old
        names = []
        head_entries = {}
        for name, entry in head.items():
            if access.hides_name(f"{git.root}/{name}"):
                names.append(name)
                if entry:
                    head_entries[name] = entry
        return names, head_entries

    return await asyncio.to_thread(select_hidden)
