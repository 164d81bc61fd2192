"""Finds the lines of private keys.

A line counts if it follows the BEGIN line of a private key, or another line that counts. `grep`
and `tail` print lines without the BEGIN line, so a random line of a key's usual width counts too,
unless it follows the BEGIN line of something public. No rule looks ahead, because a running
command has not printed the rest yet.
"""

import re
import string
from collections.abc import Iterator

from codex_discussion_mcp.masking.spans import MAX_SECRET_CHARACTERS, Span, is_a_hash, looks_random

KIND = "private key"
MAX_GAP_CHARACTERS = 300  # For a block's headers, or what a diff puts between two of its lines.
LINE_WIDTHS = (64, 70)  # Of PEM and of OpenSSH.

# Replacing each base64 character by "x" first makes the search ten times as fast.
_BASE_64 = (string.ascii_letters + string.digits + "+/").encode()
_TO_X = bytes.maketrans(_BASE_64, b"x" * len(_BASE_64))
_LONG_RUN = re.compile(b"x" * 40 + b"x*={0,2}")

_EDGE = re.compile(r"-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----")
_SHORT_RUN = re.compile(r"(?<!\\)[A-Za-z0-9/][A-Za-z0-9+/]{3,}+=*")
_END_OF_A_LINE = re.compile(r"""[\s"'\\]|\Z""")


def find_private_keys(text: str) -> Iterator[Span]:
    runs = list(_long_runs(text))
    edges = list(_EDGE.finditer(text)) if runs else []
    edges.reverse()
    block = None  # "private" or "public", while the runs continue such a block.
    block_end = 0
    for number, (start, end) in enumerate(runs):
        while edges and edges[-1].end() <= start:
            edge = edges.pop()
            block = _block_after(edge)
            block_end = edge.end()
        if start - block_end > MAX_GAP_CHARACTERS:
            block = None
        if block is None and _is_a_lone_line(text, start, end):
            block = "private"
        if block is None or is_a_hash(text[start:end]) or not looks_random(text[start:end]):
            continue
        block_end = end
        if block == "private":
            yield Span(start + text.startswith("+", start), end, KIND)  # A plus may be a diff's.
            next_start = runs[number + 1][0] if number + 1 < len(runs) else len(text)
            yield from _last_line(text, end, next_start)


def _long_runs(text: str) -> Iterator[tuple[int, int]]:
    """Where the text has 40 or more base64 characters in a row."""
    outline = text.encode("ascii", "replace").translate(_TO_X)
    for match in _LONG_RUN.finditer(outline):
        start, end = match.span()
        if text[start - 1 : start] == "\\":  # The first letter belongs to an escape.
            start += 1
        if end - start <= MAX_SECRET_CHARACTERS:
            yield start, end


def _block_after(edge: re.Match[str]) -> str | None:
    if edge[1] == "END":
        return None
    return "private" if "PRIVATE KEY" in edge[2] else "public"


def _is_a_lone_line(text: str, start: int, end: int) -> bool:
    run = text[start:end]
    has_the_width = len(run) in LINE_WIDTHS or len(run.removeprefix("+")) in LINE_WIDTHS
    if not (has_the_width and _END_OF_A_LINE.match(text, end)):
        return False
    if text.endswith("sha384-", 0, start):  # A web page's hash of a script has that width too.
        return False
    capitals = sum(map(str.isupper, run))
    small_letters = sum(map(str.islower, run))
    return min(capitals, small_letters) * 5 >= len(run) and looks_random(run)


def _last_line(text: str, start: int, limit: int) -> Iterator[Span]:
    """The short line with which a key ends, if one lies between `start` and `limit`."""
    for run in _SHORT_RUN.finditer(text, start, min(limit, start + MAX_GAP_CHARACTERS)):
        between = text[start : run.start()]
        if "-----" in between or between.count("\n") > 1:
            return
        if run[0].endswith("=") or (looks_random(run[0]) and not is_a_hash(run[0])):
            yield Span(*run.span(), KIND)
