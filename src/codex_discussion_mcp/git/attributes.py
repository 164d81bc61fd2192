"""Asks git for files' attributes: on disk, or as the .gitattributes of one state give them."""

import asyncio
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from codex_discussion_mcp.git.command import Git, zero_ended
from codex_discussion_mcp.git.layout import common_folder, root_of
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.git.store import ObjectStore

_ENCRYPTING_FILTER = re.compile(
    r"crypt|sops|secret|vault|strongbox|openssl|(?<![a-z])(age|agenix|gpg|pgp)(?![a-z])",
    re.IGNORECASE,
)
_FILTER_SETTING = re.compile(r"\sfilter=(\S+)")


async def attribute_in(
    state: State, store: ObjectStore, attribute: str, names: Collection[str]
) -> dict[str, str]:
    """The value that a state's own attribute files give to each of `names`."""

    def attribute_files() -> dict[str, str]:
        return {n: entry for n, entry in state.files.items() if n.endswith(".gitattributes")}

    files = await asyncio.to_thread(attribute_files)
    if not (files and names):
        return {}
    async with store.index(files) as git:
        # The store's own attributes, which switch filters off, would win over the state's.
        plain = git.with_variables(GIT_COMMON_DIR=store.plain_folder)
        return await _attribute(plain, attribute, names, "--cached")


async def encrypted_in(state: State, store: ObjectStore, names: Collection[str]) -> set[str]:
    """Those of `names` that a git filter encrypts, by this state's attributes."""
    return _encrypted(await attribute_in(state, store, "filter", names))


async def encrypted_on_disk(attribute_files: list[Path], checkouts: list[Path]) -> list[Path]:
    """The files that a git filter encrypts. Git runs only where an attribute file names one."""
    folders = {path: path.parent for path in attribute_files}
    folders |= {common_folder(root) / "info/attributes": root for root in checkouts}
    repositories = set()
    for path, folder in folders.items():
        with suppress(OSError):
            text = path.read_text(errors="replace") if path.is_file() else ""
            if any(map(_ENCRYPTING_FILTER.search, _FILTER_SETTING.findall(text))):
                repositories.add(root_of(folder))
    found = []
    for repository in filter(None, repositories):
        git = Git(repository)
        names = await git.paths("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        found += [repository / name for name in _encrypted(await _attribute(git, "filter", names))]
    return found


async def _attribute(git: Git, attribute: str, names: Iterable[str], *flags: str) -> dict[str, str]:
    words = ["check-attr", *flags, "-z", "--stdin", attribute]
    fields = await git.paths(*words, stdin=zero_ended(names))
    return dict(zip(fields[::3], fields[2::3], strict=True))


def _encrypted(filters: dict[str, str]) -> set[str]:
    encrypting = set(filter(_ENCRYPTING_FILTER.search, set(filters.values())))
    return {name for name, value in filters.items() if value in encrypting}
