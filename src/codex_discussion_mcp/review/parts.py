"""Splits a large diff into parts that one thread each can read well. No I/O."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from codex_discussion_mcp.review.diffs import FileDiff

PART_BYTES = 120_000
MAX_PARTS = 8
_TEST_AFFIX = re.compile(r"^tests?[_-]|[._-](tests?|specs?|stories|d)$|(?<=[a-z])Tests?$")
_NAMED_BY_FOLDER = {"index", "__init__", "mod", "main", "lib", "init", "conftest", "tests", "test"}
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)\S* @@")

Part = list[FileDiff]


def split(pieces: list[FileDiff]) -> list[Part]:
    """Parts of up to PART_BYTES, or larger ones where that would take more than MAX_PARTS."""
    total = sum(piece.size for piece in pieces)
    if total <= PART_BYTES:
        return [pieces]
    groups, limit = _related(pieces), max(PART_BYTES, total // MAX_PARTS)
    while len(parts := _packed(groups, limit)) > MAX_PARTS:
        limit += limit // 10
    return parts


def _related(pieces: list[FileDiff]) -> list[Part]:
    """A module with its tests and headers, in the order of the modules' paths."""
    groups = defaultdict(list)
    for piece in pieces:
        folder, name = os.path.split(piece.name)
        stem = _TEST_AFFIX.sub("", os.path.splitext(name)[0]).lower()
        groups[os.path.basename(folder).lower() if stem in _NAMED_BY_FOLDER else stem].append(piece)

    def order(piece: FileDiff) -> tuple[bool, str]:
        return bool(re.search("test|spec", piece.name, re.IGNORECASE)), piece.name

    return sorted(
        (sorted(group, key=order) for group in groups.values()), key=lambda g: order(g[0])
    )


def _packed(groups: list[Part], limit: int) -> list[Part]:
    parts: list[Part] = []
    sizes: list[int] = []
    for unit in _units(groups, limit):
        size = sum(piece.size for piece in unit)
        if not parts or sizes[-1] + size > limit:
            parts.append([])
            sizes.append(0)
        parts[-1] += unit
        sizes[-1] += size
    return parts


def _units(groups: list[Part], limit: int) -> Iterator[Part]:
    """Each group whole if a part can hold it, or else its files, or else their cuts."""
    for group in groups:
        if sum(piece.size for piece in group) <= limit:
            yield group
        else:
            yield from ([cut] for piece in group for cut in _cuts(piece, limit))


def _cuts(piece: FileDiff, limit: int) -> Iterator[FileDiff]:
    """A file's diff, cut between hunks. Each cut has the file's header."""
    if piece.size <= limit:
        yield piece
        return
    header, *hunks = re.split(r"(?m)^(?=@@ )", piece.text or "")
    room = limit - len(header.encode())
    for run in _runs((cut for hunk in hunks for cut in _hunk_cuts(hunk, room)), room):
        yield replace(piece, text=header + "".join(run))


def _hunk_cuts(hunk: str, room: int) -> Iterator[str]:
    """A hunk that no part can hold, such as a large new file, is cut between lines."""
    start = _HUNK.match(hunk)
    if len(hunk.encode()) <= room or not start:
        yield hunk
        return
    old, new = int(start[1]), int(start[2])
    for lines in _runs(re.findall(r"[^\n]*\n", hunk)[1:], room - 100):
        old_count, new_count = (sum(line[0] in f" {sign}" for line in lines) for sign in "-+")
        yield f"@@ -{old},{old_count} +{new},{new_count} @@\n{''.join(lines)}"
        old, new = old + old_count, new + new_count


def _runs(texts: Iterable[str], room: int) -> Iterator[list[str]]:
    run, size = list[str](), 0
    for text in texts:
        if run and size + len(text.encode()) > room:
            yield run
            run, size = [], 0
        run.append(text)
        size += len(text.encode())
    if run:
        yield run
