"""Tells the agent's lines from other people's, within one file. No I/O.

It goes by the lines' content and not by their place. So it does not matter by which way another
person's change came in, or how a conflict with it was resolved.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

_SAYS_SOMETHING = re.compile(rb"[\w\x80-\xff]")  # Unlike a blank line, or a lone bracket.


@dataclass(frozen=True)
class OthersEdit:
    """A file before and after a change that the agent did not write."""

    before: bytes
    after: bytes
    is_certain: bool = True  # Otherwise it counts only if the file now has all of it.


def without_agents_edits(reviewed_state: bytes, now: bytes, edits: Iterable[OthersEdit]) -> bytes:
    """The file as it would be now, if the agent had done nothing since `reviewed_state`."""
    new, gone = _counts(now) - _counts(reviewed_state), _counts(reviewed_state) - _counts(now)
    added: Counter[bytes] = Counter()
    removed: Counter[bytes] = Counter()
    for edit in edits:
        before, after = _counts(edit.before), _counts(edit.after)
        if edit.is_certain or (after - before <= new and before - after <= gone):
            added |= after - before
            removed |= before - after
    if not (added or removed):
        return reviewed_state

    old_lines, new_lines = reviewed_state.splitlines(keepends=True), now.splitlines(keepends=True)
    matcher = SequenceMatcher(None, list(map(_key, old_lines)), list(map(_key, new_lines)))
    steps = [(tag, old_lines[a:b], new_lines[c:d]) for tag, a, b, c, d in matcher.get_opcodes()]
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


def _key(line: bytes) -> bytes:
    return line.rstrip(b"\r\n")


def _counts(content: bytes) -> Counter[bytes]:
    return Counter(content.splitlines())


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
