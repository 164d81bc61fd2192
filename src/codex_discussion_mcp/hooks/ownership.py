"""Takes other people's lines, such as a pull's, out of a file that the agent has changed. No I/O.

It goes by the lines' content and not by their place. So it does not matter by which way another
person's change came in, or how a conflict with it was resolved.
"""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_SAYS_SOMETHING = re.compile(rb"[\w\x80-\xff]")  # Unlike a blank line, or a lone bracket.


@dataclass(frozen=True)
class OthersEdit:
    """A file before and after a change that the agent did not write."""

    before: bytes
    after: bytes
    is_certain: bool = True  # Otherwise it counts only if the file now has all of it.
    is_agents: bool = False  # Then no other edit can claim its lines.


LineRanges = tuple[int, int, int, int]
"""Where some changed lines start and end in the old file, and in the new one. From 0."""


def without_agents_edits(
    earlier: bytes, now: bytes, hunks: Iterable[LineRanges], edits: Iterable[OthersEdit]
) -> bytes:
    """The file as it would be now without the agent. `hunks` are git's, between the two."""
    new, gone = _counts(now) - _counts(earlier), _counts(earlier) - _counts(now)
    added: Counter[bytes] = Counter()
    removed: Counter[bytes] = Counter()
    for edit in sorted(edits, key=lambda each: each.is_agents):
        before, after = _counts(edit.before), _counts(edit.after)
        if edit.is_agents:
            added -= after - before
            removed -= before - after
        elif edit.is_certain or (after - before <= new and before - after <= gone):
            added |= after - before
            removed |= before - after
    if not (added or removed):
        return earlier

    old_lines, new_lines = _lines(earlier), _lines(now)
    steps: list[tuple[str, list[bytes], list[bytes]]] = []
    done = 0
    for old_start, old_end, new_start, new_end in hunks:
        steps.append(("equal", [], new_lines[done:new_start]))
        steps.append(("changed", old_lines[old_start:old_end], new_lines[new_start:new_end]))
        done = new_end
    steps.append(("equal", [], new_lines[done:]))
    # A merge can move a line that was there before.
    moved = _changed((tag, old) for tag, old, _ in steps) & _changed((t, n) for t, _, n in steps)
    added, removed = added + moved, removed + moved
    result = []
    for tag, old_run, new_run in steps:
        if tag == "equal":
            result += new_run
        else:
            result += [line for line, is_others in _owners(old_run, removed) if not is_others]
            result += [line for line, is_others in _owners(new_run, added) if is_others]
    inner = [line if line.endswith((b"\n", b"\r")) else line + b"\n" for line in result[:-1]]
    return b"".join([*inner, *result[-1:]])


def replaces_new_lines(earlier: bytes, content: bytes, hunks: Iterable[LineRanges]) -> bool:
    """Whether an edit of `content` puts other lines in the place of one that `earlier` lacks."""
    new_lines = _counts(content) - _counts(earlier)
    lines = _lines(content)
    for old_start, old_end, new_start, new_end in hunks:
        replaced = lines[old_start:old_end] if new_end > new_start else []
        if any(_key(line) in new_lines for line in replaced):
            return True
    return False


def _lines(content: bytes) -> list[bytes]:
    """As git counts them, with their ends."""
    return io.BytesIO(content).readlines()


def _key(line: bytes) -> bytes:
    return line.rstrip(b"\r\n")


def _counts(content: bytes) -> Counter[bytes]:
    return Counter(map(_key, _lines(content)))


def _changed(steps: Iterable[tuple[str, list[bytes]]]) -> Counter[bytes]:
    lines = [line for tag, run in steps if tag != "equal" for line in run]
    return Counter(_key(line) for line in lines if _SAYS_SOMETHING.search(line))


def _owners(run: list[bytes], others: Counter[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Each line, and whether it is one of `others`, which it uses up.

    Everybody writes blank lines and brackets, so such a line goes with the one before it.
    """
    first = next(filter(_SAYS_SOMETHING.search, run), None)
    is_others = first is None or others[_key(first)] > 0
    for line in run:
        is_available = others[_key(line)] > 0
        if _SAYS_SOMETHING.search(line):
            is_others = is_available
        if is_others and is_available:
            others[_key(line)] -= 1
        yield line, is_others and is_available
