"""Splits a large diff into parts, so that several threads can review one part each. No I/O.

Related files, such as a module and its tests, stay in one part where they fit. A file is cut only
if it is larger than a whole part.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from codex_discussion_mcp.git.diffs import FileDiff, Hunk

PART_BYTES = 120_000  # The preferred limit on the size of a part.
MIN_PART_BYTES = 4000
MAX_PARTS = 8  # Exceeded only if larger parts would not fit the model's context window.
BYTES_PER_TOKEN = 3  # An estimate for a diff, measured before its lines are numbered.
# The size of Codex's own tools and instructions, in a reviewer's thread and in a plain discussion.
REVIEWER_PREAMBLE_TOKENS = 3500
FULL_PREAMBLE_TOKENS = 10_000
COMPACTION_SHARE = 0.9  # Codex summarises a thread that has filled this share of its window.
# Matches what marks the companion of a module, in a file name without its extension: "test_" in
# test_a, ".spec" in a.spec, ".stories" in a.stories, ".d" in a.d, or "Test" in ParserTest.
_TEST_AFFIX = re.compile(r"^tests?[_-]|[._-](tests?|specs?|stories|d)$|(?<=[a-z])Tests?$")
# A file with one of these names is grouped by the name of its folder.
_GENERIC_STEMS = {"index", "__init__", "mod", "main", "lib", "init", "conftest", "tests", "test"}

Part = list[FileDiff]
"""The diffs that one thread reviews."""


def max_diff_bytes(window_tokens: int | None, other_bytes: int, *, is_reviewer: bool) -> int | None:
    """Return the most bytes of diff for a context window, or None if the window is not known.

    `other_bytes` is the size of the server's own instructions. The diff gets half of the space
    that is left, so that the model has room to read other files and to answer. `is_reviewer` says
    that the thread was set up for a review, which shortens Codex's own instructions.
    """
    if not window_tokens:
        return None
    preamble = REVIEWER_PREAMBLE_TOKENS if is_reviewer else FULL_PREAMBLE_TOKENS
    free_tokens = window_tokens * COMPACTION_SHARE - preamble - other_bytes / BYTES_PER_TOKEN
    return max(int(free_tokens / 2 * BYTES_PER_TOKEN), MIN_PART_BYTES)


def split(diffs: list[FileDiff], room: int | None = None) -> list[Part]:
    """Split the diffs into parts of up to PART_BYTES.

    If that would take more than MAX_PARTS, the parts are made larger, but never larger than `room`
    bytes.
    """
    total = sum(diff.size for diff in diffs)
    room = room or total + PART_BYTES
    if total <= min(PART_BYTES, room):
        return [diffs]
    groups = _group_related_files(diffs)
    limit = min(max(PART_BYTES, total // MAX_PARTS), room)
    parts = _pack(groups, limit)
    while len(parts) > MAX_PARTS and limit < room:
        limit = min(limit + limit // 10, room)
        parts = _pack(groups, limit)
    return parts


def _group_related_files(diffs: list[FileDiff]) -> list[Part]:
    """Group each module with its tests and headers. Sort the groups by their modules' paths."""
    by_module = defaultdict(list)
    for diff in diffs:
        folder, name = os.path.split(diff.name)
        stem = os.path.splitext(name)[0]
        module = _TEST_AFFIX.sub("", stem).lower()
        if module in _GENERIC_STEMS:
            module = os.path.basename(folder).lower()
        by_module[module].append(diff)

    def tests_last(diff: FileDiff) -> tuple[bool, str]:
        is_test = bool(re.search("test|spec", diff.name, re.IGNORECASE))
        return is_test, diff.name

    groups = [sorted(group, key=tests_last) for group in by_module.values()]
    return sorted(groups, key=lambda group: tests_last(group[0]))


def _pack(groups: list[Part], limit: int) -> list[Part]:
    """Fill parts with the groups in order. Begin a new part when one would exceed `limit` bytes."""
    parts: list[Part] = []
    sizes: list[int] = []
    for unit in _units_to_pack(groups, limit):
        size = sum(diff.size for diff in unit)
        if not parts or sizes[-1] + size > limit:
            parts.append([])
            sizes.append(0)
        parts[-1] += unit
        sizes[-1] += size
    return parts


def _units_to_pack(groups: list[Part], limit: int) -> Iterator[Part]:
    """Yield each group whole if it fits `limit`. Otherwise yield its files, or pieces of them."""
    for group in groups:
        if sum(diff.size for diff in group) <= limit:
            yield group
            continue
        for diff in group:
            for piece in _split_file(diff, limit):
                yield [piece]


def _split_file(diff: FileDiff, limit: int) -> Iterator[FileDiff]:
    """Yield a file's diff in pieces of up to `limit` bytes, each with the file's header."""
    if diff.size <= limit:
        yield diff
        return
    room = limit - len(diff.header.encode())
    texts = []
    for hunk in diff.hunks:
        texts += [piece.text for piece in _split_hunk(hunk, room)]
    for batch in _batches(texts, room):
        yield replace(diff, text=diff.header + "".join(batch))


def _split_hunk(hunk: Hunk, room: int) -> Iterator[Hunk]:
    """Yield the hunk, or pieces of it if it is over `room` bytes, as for a large new file."""
    if len(hunk.text.encode()) <= room:
        yield hunk
        return
    old_start = hunk.old_start
    new_start = hunk.new_start
    lines = (f"{line}\n" for line in hunk.lines)
    for batch in _batches(lines, room - 100):  # Leave space for each piece's "@@" line.
        piece = Hunk(old_start, new_start, [line[:-1] for line in batch])
        yield piece
        old_start += piece.count("-")
        new_start += piece.count("+")


def _batches(texts: Iterable[str], room: int) -> Iterator[list[str]]:
    """Yield the texts in order, in lists of up to `room` bytes. A larger text gets its own list."""
    batch: list[str] = []
    size = 0
    for text in texts:
        if batch and size + len(text.encode()) > room:
            yield batch
            batch = []
            size = 0
        batch.append(text)
        size += len(text.encode())
    if batch:
        yield batch
