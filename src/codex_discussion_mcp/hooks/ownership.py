"""Separates the agent's lines from other people's in a file that both have changed. No I/O.

Lines are matched by their content, not by their position. So it does not matter whether another
person's change came in by a merge, a rebase or a stash, or how a conflict with it was resolved.

A set of lines is a `Counter`, since a line can occur several times. For counters, `a - b` keeps the
lines that `a` has more often, `a | b` takes the higher count of each line, and `a & b` the lower.
"""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

# Finds a letter, a digit, "_" or a non-ASCII byte. A blank line or a lone bracket has none.
_WORD_CHARACTER = re.compile(rb"[\w\x80-\xff]")


@dataclass(frozen=True)
class OthersEdit:
    """A file's content before and after a change that the agent did not write."""

    before: bytes
    after: bytes
    is_certain: bool = True  # If false, the edit counts only if the current file has all of it.
    # If true, this edit is an exception to the others: the agent wrote its lines, even if another
    # edit has them too.
    is_agents: bool = False


LineRanges = tuple[int, int, int, int]
"""One hunk of a diff as (old start, old end, new start, new end), for slicing lists of lines."""


def without_agents_edits(
    earlier: bytes, now: bytes, hunks: Iterable[LineRanges], edits: Iterable[OthersEdit]
) -> bytes:
    """Return the content that a file would have if only other people had changed it.

    `hunks` is git's diff from `earlier` to `now`. The changed lines that one of `edits` explains
    are kept, and all other changes are undone.
    """
    others_added, others_removed = _others_lines(earlier, now, edits)
    if not (others_added or others_removed):
        return earlier

    old_lines = _lines(earlier)
    new_lines = _lines(now)
    hunks = list(hunks)
    # A merge can move a line, which the diff shows as removed in one place and added in another.
    # Such lines count as other people's.
    all_removed: Counter[bytes] = Counter()
    all_added: Counter[bytes] = Counter()
    for old_start, old_end, new_start, new_end in hunks:
        all_removed.update(_lines_with_words(old_lines[old_start:old_end]))
        all_added.update(_lines_with_words(new_lines[new_start:new_end]))
    moved = all_removed & all_added
    others_added += moved
    others_removed += moved

    result = []
    position = 0
    for old_start, old_end, new_start, new_end in hunks:
        result += new_lines[position:new_start]
        for line, is_others in _attribute_lines(old_lines[old_start:old_end], others_removed):
            if not is_others:  # The agent removed the line, so it is put back.
                result.append(line)
        for line, is_others in _attribute_lines(new_lines[new_start:new_end], others_added):
            if is_others:
                result.append(line)
        position = new_end
    result += new_lines[position:]
    return _join_lines(result)


def replaces_new_lines(earlier: bytes, content: bytes, hunks: Iterable[LineRanges]) -> bool:
    """Return whether an edit of `content` replaces a line that was added since `earlier`.

    `hunks` is the edit's diff. Deleting a line does not count as replacing it.
    """
    new_lines = _line_counts(content) - _line_counts(earlier)
    lines = _lines(content)
    for old_start, old_end, new_start, new_end in hunks:
        if new_end <= new_start:  # The hunk only deletes.
            continue
        if any(_without_newline(line) in new_lines for line in lines[old_start:old_end]):
            return True
    return False


def _others_lines(
    earlier: bytes, now: bytes, edits: Iterable[OthersEdit]
) -> tuple[Counter[bytes], Counter[bytes]]:
    """Return the lines that other people have added to a file, and those that they have removed."""
    earlier_counts = _line_counts(earlier)
    current_counts = _line_counts(now)
    all_added = current_counts - earlier_counts
    all_removed = earlier_counts - current_counts

    others_added: Counter[bytes] = Counter()
    others_removed: Counter[bytes] = Counter()
    # The agent's edits come last, since they take lines away from what the others have collected.
    for edit in sorted(edits, key=lambda edit: edit.is_agents):
        before = _line_counts(edit.before)
        after = _line_counts(edit.after)
        added = after - before
        removed = before - after
        if edit.is_agents:
            others_added -= added
            others_removed -= removed
        elif edit.is_certain or (added <= all_added and removed <= all_removed):
            others_added |= added
            others_removed |= removed
    return others_added, others_removed


def _attribute_lines(lines: list[bytes], others: Counter[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield each of a hunk's lines, and whether another person added or removed it.

    `others` counts other people's lines, and is decreased for each line that is given to them.
    Everybody writes blank lines and lone brackets, so such a line can be another person's only if
    the last line with words was too. At the start of the hunk, the first line with words decides.
    """
    first_with_words = next(filter(_WORD_CHARACTER.search, lines), None)
    is_in_others_block = first_with_words is None or others[_without_newline(first_with_words)] > 0
    for line in lines:
        text = _without_newline(line)
        is_in_others = others[text] > 0
        if _WORD_CHARACTER.search(line):
            is_in_others_block = is_in_others
        is_others = is_in_others_block and is_in_others
        if is_others:
            others[text] -= 1
        yield line, is_others


def _lines(content: bytes) -> list[bytes]:
    """Split content at line feeds only, as git does, and keep the line endings."""
    return io.BytesIO(content).readlines()


def _join_lines(lines: list[bytes]) -> bytes:
    """Join lines. Any line but the last gets a line ending if it has none."""
    terminated = []
    for line in lines[:-1]:
        if not line.endswith((b"\n", b"\r")):
            line += b"\n"
        terminated.append(line)
    return b"".join(terminated + lines[-1:])


def _without_newline(line: bytes) -> bytes:
    return line.rstrip(b"\r\n")


def _line_counts(content: bytes) -> Counter[bytes]:
    return Counter(map(_without_newline, _lines(content)))


def _lines_with_words(lines: list[bytes]) -> list[bytes]:
    """Return the lines that are more than blanks and punctuation, without their line endings."""
    return [_without_newline(line) for line in lines if _WORD_CHARACTER.search(line)]
