"""Finds all versions of certain files in a repository's history.

The first search reads every commit. Its result is kept on disk, so later ones read only new ones.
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
    """By its id, the path of each blob that is wanted. `criteria` changes when `is_wanted` does.

    Git lists a blob under only one of its paths. If that one is not wanted, the same content is
    readable there anyway.
    """
    common = common_folder(repository.git.root)
    file = history_cache_folder() / short_digest(f"{__version__} {common} {criteria}")
    extent = _extent_of(common)
    searched, blobs = _load(file, extent)

    tips = {*repository.refs.values(), *repository.reflog_commits}
    if tips <= searched:
        return blobs
    revisions = [*(tips - searched), *(f"^{tip}" for tip in searched)]
    listed = await repository.git.output(*_LIST_BLOBS, stdin="\n".join([*revisions, ""]).encode())
    blobs |= await asyncio.to_thread(_wanted_in, listed, cache(is_wanted))
    _save(file, {"extent": extent, "searched": sorted(tips), "blobs": blobs})
    return blobs


def _wanted_in(listed: bytes, is_wanted: Callable[[str], bool]) -> dict[str, str]:
    blobs = {}
    for line in os.fsdecode(listed).split("\n"):
        blob, _, name = line.partition(" ")
        if name and is_wanted(name):
            blobs[blob] = name
    return blobs


def _extent_of(common: Path) -> str:
    """A shallow or partial clone can gain old objects, although no ref moves."""
    facts = sorted(path.name for path in common.glob("objects/pack/*.promisor"))
    with suppress(OSError):
        facts.append((common / "shallow").read_text())
    return short_digest(" ".join(facts))


def _load(file: Path, extent: str) -> tuple[set[str], dict[str, str]]:
    with suppress(OSError, *MALFORMED):
        saved = json.loads(file.read_bytes())
        if saved["extent"] == extent:
            return set(saved["searched"]), dict(saved["blobs"])
    return set(), {}


def _save(file: Path, value: object) -> None:
    with suppress(OSError):  # The next search then takes longer.
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, json.dumps(value).encode())
