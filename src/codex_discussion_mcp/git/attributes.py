"""Looks up the git attributes of files, mainly to find those that a filter encrypts.

A tool such as git-crypt keeps a file encrypted in the repository, but readable in the working tree.
"""

import asyncio
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.git.command import Git, zero_ended
from codex_discussion_mcp.git.layout import common_folder, root_of
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.git.store import ObjectStore

# Matches the names of filters that encrypt, such as "git-crypt" or "age", but not "image".
_ENCRYPTING_FILTER = re.compile(
    r"crypt|sops|secret|vault|strongbox|openssl|(?<![a-z])(age|agenix|gpg|pgp)(?![a-z])",
    re.IGNORECASE,
)
_FILTER_SETTING = re.compile(r"\sfilter=(\S+)")  # Captures "lfs" in "*.png filter=lfs".


async def attribute_in(
    state: State, store: ObjectStore, attribute: str, names: Collection[str]
) -> dict[str, str]:
    """Return the value of `attribute` for each of `names`, by the .gitattributes in `state`.

    The result is empty if the state has no such file.
    """

    def attribute_files() -> dict[str, str]:
        entries = state.files.items()
        return {name: entry for name, entry in entries if name.endswith(".gitattributes")}

    files = await asyncio.to_thread(attribute_files)
    if not (files and names):
        return {}
    async with store.index(files) as git:
        # The store's info/attributes file switches filters off, and would override the state's.
        plain = git.with_variables(GIT_COMMON_DIR=store.plain_folder)
        return await _attribute(plain, attribute, names, "--cached")


async def encrypted_in(state: State, store: ObjectStore, names: Collection[str]) -> set[str]:
    """Return those of `names` that a git filter encrypts, by the .gitattributes in `state`."""
    return _encrypted(await attribute_in(state, store, "filter", names))


async def encrypted_on_disk(attribute_files: list[Path], checkouts: list[Path]) -> list[Path]:
    """Return the files that a git filter encrypts in the working trees.

    Git runs only in a repository that mentions such a filter: in one of `attribute_files`, or in
    the info/attributes file of one of `checkouts`.
    """
    folders = {path: path.parent for path in attribute_files}
    folders |= {common_folder(root) / "info/attributes": root for root in checkouts}
    repositories = set()
    for path, folder in folders.items():
        with suppress(OSError):
            text = path.read_text(errors="replace") if path.is_file() else ""
            filter_names = _FILTER_SETTING.findall(text)
            if any(_ENCRYPTING_FILTER.search(name) for name in filter_names):
                repositories.add(root_of(folder))
    encrypted = []
    for repository in repositories:
        if repository is None:
            continue
        git = Git(repository)
        names = await git.paths("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        filters = await _attribute(git, "filter", names)
        encrypted += [repository / name for name in _encrypted(filters)]
    return encrypted


async def _attribute(git: Git, attribute: str, names: Iterable[str], *flags: str) -> dict[str, str]:
    """Return the value of `attribute` for each of `names`, as `git check-attr` reports it."""
    words = ["check-attr", *flags, "-z", "--stdin", attribute]
    fields = await git.paths(*words, stdin=zero_ended(names))
    # Git prints three fields for each file: its path, the attribute and the value.
    return dict(zip(fields[::3], fields[2::3], strict=True))


def _encrypted(filters: dict[str, str]) -> set[str]:
    """Return the files whose filter encrypts. `filters` maps each file to its filter's name."""
    filter_names = set(filters.values())
    encrypting = {name for name in filter_names if _ENCRYPTING_FILTER.search(name)}
    return {name for name, value in filters.items() if value in encrypting}
