"""Finds the lines of private keys in the PEM and OpenSSH formats.

The search looks at "runs", which are unbroken sequences of base64 characters. A long, random run
is part of a key if it follows the BEGIN line of a private key, or an earlier line of that key.

`grep` and `tail` print a key's lines without the BEGIN line. A random run of a key's usual width
is therefore masked too, unless it follows the BEGIN line of something public, like a certificate.

No rule depends on later lines, because a running command may not have printed them yet.
"""

import re
import string
from collections.abc import Iterator

from codex_discussion_mcp.masking.spans import MAX_SECRET_CHARACTERS, Span, is_a_hash, looks_random

KIND = "private key"
# How much other text may come before a key's next line, such as the headers of PEM or of a diff.
MAX_GAP_CHARACTERS = 300
LINE_WIDTHS = (64, 70)  # PEM wraps its lines at 64 characters, and OpenSSH at 70.

# Replacing each base64 character by "x" first makes the search ten times as fast.
_BASE_64 = (string.ascii_letters + string.digits + "+/").encode()
_TO_X = bytes.maketrans(_BASE_64, b"x" * len(_BASE_64))
_LONG_RUN = re.compile(b"x" * 40 + b"x*={0,2}")

# The first or last line of a block. The second group is its label, such as "RSA PRIVATE KEY".
_BEGIN_OR_END = re.compile(r"-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----")
# Four or more base64 characters and any padding, such as "Qk9v==". The "n" of "\n" starts no run.
_SHORT_RUN = re.compile(r"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/]{3,}+=*")
# In a string literal, a line ends with a quote or with the backslash of "\n".
_END_OF_A_LINE = re.compile(r"""[\s"'\\]|\Z""")


def find_private_keys(text: str) -> Iterator[Span]:
    """Yield a span for each line of a private key. The BEGIN and END lines are left alone."""
    runs = list(_long_runs(text))
    markers = list(_BEGIN_OR_END.finditer(text)) if runs else []
    markers.reverse()  # `pop` then returns them in the order of the text.
    block = None  # "private" or "public" inside a block, and None outside.
    block_end = 0  # Where the latest line of that block ends.
    for index, (start, end) in enumerate(runs):
        while markers and markers[-1].end() <= start:
            marker = markers.pop()
            block = _block_after(marker)
            block_end = marker.end()
        if start - block_end > MAX_GAP_CHARACTERS:
            block = None
        if block is None and _looks_like_a_key_line(text, start, end):
            block = "private"
        if block is None:
            continue
        run = text[start:end]
        if is_a_hash(run) or not looks_random(run):
            continue
        block_end = end
        if block == "private":
            if run.startswith("+"):  # The plus may mark an added line in a diff, so it is kept.
                start += 1
            yield Span(start, end, KIND)
            is_last_run = index + 1 == len(runs)
            next_start = len(text) if is_last_run else runs[index + 1][0]
            yield from _find_short_last_line(text, end, next_start)


def _long_runs(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of 40 or more base64 characters."""
    translated = text.encode("ascii", "replace").translate(_TO_X)  # One byte for each character.
    for match in _LONG_RUN.finditer(translated):
        start, end = match.span()
        if text[start - 1 : start] == "\\":  # The first letter belongs to an escape such as \n.
            start += 1
        if end - start <= MAX_SECRET_CHARACTERS:
            yield start, end


def _block_after(marker: re.Match[str]) -> str | None:
    """Return the kind of block that a BEGIN line opens, or None for an END line."""
    begin_or_end, label = marker.groups()
    if begin_or_end == "END":
        return None
    return "private" if "PRIVATE KEY" in label else "public"


def _looks_like_a_key_line(text: str, start: int, end: int) -> bool:
    """Return whether a run outside any block has the width and the randomness of a key's line."""
    run = text[start:end]
    has_the_width = len(run) in LINE_WIDTHS or len(run.removeprefix("+")) in LINE_WIDTHS
    if not (has_the_width and _END_OF_A_LINE.match(text, end)):
        return False
    if text.endswith("sha384-", 0, start):  # An `integrity` hash in HTML has 64 characters too.
        return False
    capitals = sum(map(str.isupper, run))
    small_letters = sum(map(str.islower, run))
    # In random base64, each case makes up about two fifths. At least one fifth is required.
    mixes_cases = min(capitals, small_letters) * 5 >= len(run)
    return mixes_cases and looks_random(run)


def _find_short_last_line(text: str, start: int, limit: int) -> Iterator[Span]:
    """Yield the short line with which a key ends, if one lies between `start` and `limit`."""
    for run in _SHORT_RUN.finditer(text, start, min(limit, start + MAX_GAP_CHARACTERS)):
        between = text[start : run.start()]
        if "-----" in between or between.count("\n") > 1:
            return
        has_padding = run[0].endswith("=")
        if has_padding or (looks_random(run[0]) and not is_a_hash(run[0])):
            yield Span(*run.span(), KIND)
