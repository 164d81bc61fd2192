"""Splits a large diff into parts that one thread each can read well. No I/O."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from codex_discussion_mcp.git.diffs import FileDiff, Hunk

PART_BYTES = 120_000
MIN_PART_BYTES = 4000
MAX_PARTS = 8
BYTES_PER_TOKEN = 3  # For a diff, before its lines are numbered.
# Codex's tools and base instructions, in a reviewer's thread and in a plain discussion.
REVIEWER_PREAMBLE_TOKENS = 3500
FULL_PREAMBLE_TOKENS = 10_000
COMPACTION_SHARE = 0.9  # Of the window. Codex compacts a thread that has filled this much.
_TEST_AFFIX = re.compile(r"^tests?[_-]|[._-](tests?|specs?|stories|d)$|(?<=[a-z])Tests?$")
_NAMED_BY_FOLDER = {"index", "__init__", "mod", "main", "lib", "init", "conftest", "tests", "test"}

Part = list[FileDiff]


def room_in(window_tokens: int | None, other_bytes: int, *, is_reviewer: bool) -> int | None:
    """The most bytes of diff for a model with this context window, if that is known.

    `other_bytes` are our own instructions. Of what is left, the diff gets half, so that the model
    has room to read further and to answer.
    """
    if not window_tokens:
        return None
    preamble = REVIEWER_PREAMBLE_TOKENS if is_reviewer else FULL_PREAMBLE_TOKENS
    free = window_tokens * COMPACTION_SHARE - preamble - other_bytes / BYTES_PER_TOKEN
    return max(int(free / 2 * BYTES_PER_TOKEN), MIN_PART_BYTES)


def split(diffs: list[FileDiff], room: int | None = None) -> list[Part]:
    """Parts of up to PART_BYTES, or larger ones where that would take more than MAX_PARTS.

    No part is larger than `room`.
    """
    total = sum(diff.size for diff in diffs)
    room = room or total + PART_BYTES
    if total <= min(PART_BYTES, room):
        return [diffs]
    groups = _related(diffs)
    limit = min(max(PART_BYTES, total // MAX_PARTS), room)
    parts = _packed(groups, limit)
    while len(parts) > MAX_PARTS and limit < room:
        limit = min(limit + limit // 10, room)
        parts = _packed(groups, limit)
    return parts


def _related(diffs: list[FileDiff]) -> list[Part]:
    """A module with its tests and headers, in the order of the modules' paths."""
    groups = defaultdict(list)
    for diff in diffs:
        folder, name = os.path.split(diff.name)
        stem = _TEST_AFFIX.sub("", os.path.splitext(name)[0]).lower()
        groups[os.path.basename(folder).lower() if stem in _NAMED_BY_FOLDER else stem].append(diff)

    def order(diff: FileDiff) -> tuple[bool, str]:
        return bool(re.search("test|spec", diff.name, re.IGNORECASE)), diff.name

    return sorted(
        (sorted(group, key=order) for group in groups.values()), key=lambda g: order(g[0])
    )


def _packed(groups: list[Part], limit: int) -> list[Part]:
    parts: list[Part] = []
    sizes: list[int] = []
    for unit in _units(groups, limit):
        size = sum(diff.size for diff in unit)
        if not parts or sizes[-1] + size > limit:
            parts.append([])
            sizes.append(0)
        parts[-1] += unit
        sizes[-1] += size
    return parts


def _units(groups: list[Part], limit: int) -> Iterator[Part]:
    """Each group whole if a part can hold it, or else its files, or else their cuts."""
    for group in groups:
        if sum(diff.size for diff in group) <= limit:
            yield group
        else:
            yield from ([cut] for diff in group for cut in _cuts(diff, limit))


def _cuts(diff: FileDiff, limit: int) -> Iterator[FileDiff]:
    """A file's diff, cut between hunks. Each cut has the file's header."""
    if diff.size <= limit:
        yield diff
        return
    room = limit - len(diff.header.encode())
    texts = [cut.text for hunk in diff.hunks for cut in _hunk_cuts(hunk, room)]
    for run in _runs(texts, room):
        yield replace(diff, text=diff.header + "".join(run))


def _hunk_cuts(hunk: Hunk, room: int) -> Iterator[Hunk]:
    """A hunk that no part can hold, such as a large new file, is cut between lines."""
    if len(hunk.text.encode()) <= room:
        yield hunk
        return
    old, new = hunk.old_start, hunk.new_start
    for lines in _runs((f"{line}\n" for line in hunk.lines), room - 100):
        cut = Hunk(old, new, [line[:-1] for line in lines])
        yield cut
        old, new = old + cut.count("-"), new + cut.count("+")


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
