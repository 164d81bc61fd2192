"""Finds all versions of certain files in a repository's history.

The first search reads every commit. The result is cached on disk, so that later searches read only
the new commits.
"""

import asyncio
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from codex_discussion_mcp import __version__
from codex_discussion_mcp.git.layout import common_folder
from codex_discussion_mcp.git.repository import Repository
from codex_discussion_mcp.util.files import short_digest, write_atomically
from codex_discussion_mcp.util.paths import history_cache_folder
from codex_discussion_mcp.util.wire import MALFORMED

_LIST_BLOBS = (
    *("rev-list", "--objects", "--filter=object:type=blob"),
    *("--missing=allow-any", "--ignore-missing", "--stdin"),
)


async def find_blobs(
    repository: Repository, is_wanted: Callable[[str], bool], criteria: str
) -> dict[str, str]:
    """Return the id and the path of each blob in the history whose path passes `is_wanted`.

    `criteria` is part of the cache key, so it must change whenever `is_wanted` does.

    Git lists a blob under only one of its paths, so a blob is missed if that path is not wanted.
    In a search for secrets this does no harm: the same content is readable at that path anyway.
    """
    common = common_folder(repository.git.root)
    file = history_cache_folder() / short_digest(f"{__version__} {common} {criteria}")
    extent = _clone_extent(common)
    searched, blobs = _load_cache(file, extent)

    tips = {*repository.refs.values(), *repository.reflog_commits}
    if tips <= searched:
        return blobs
    exclusions = [f"^{tip}" for tip in searched]
    revisions = [*(tips - searched), *exclusions]
    stdin = "".join(f"{revision}\n" for revision in revisions).encode()
    listed = await repository.git.output(*_LIST_BLOBS, stdin=stdin)
    blobs |= await asyncio.to_thread(_wanted_in, listed, cache(is_wanted))
    _save_cache(file, {"extent": extent, "searched": sorted(tips), "blobs": blobs})
    return blobs


def _wanted_in(listed: bytes, is_wanted: Callable[[str], bool]) -> dict[str, str]:
    """Return the id and the path of each wanted blob in the output of `rev-list --objects`."""
    blobs = {}
    for line in os.fsdecode(listed).split("\n"):
        blob, _, name = line.partition(" ")
        if name and is_wanted(name):
            blobs[blob] = name
    return blobs


def _clone_extent(common: Path) -> str:
    """Return a digest that changes when a shallow or partial clone fetches more of the history.

    Such a clone can gain old objects while no ref moves, which makes the cache incomplete.
    """
    facts = sorted(path.name for path in common.glob("objects/pack/*.promisor"))
    with suppress(OSError):
        facts.append((common / "shallow").read_text())
    return short_digest(" ".join(facts))


def _load_cache(file: Path, extent: str) -> tuple[set[str], dict[str, str]]:
    """Return the commits searched so far and the blobs found. Both are empty on a cache miss."""
    with suppress(OSError, *MALFORMED):
        saved = json.loads(file.read_bytes())
        if saved["extent"] == extent:
            return set(saved["searched"]), dict(saved["blobs"])
    return set(), {}


def _save_cache(file: Path, value: object) -> None:
    with suppress(OSError):  # Without the cache, the next search is only slower.
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, json.dumps(value).encode())
