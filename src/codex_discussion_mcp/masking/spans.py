"""What the finders of secrets share: their result, and the test that tells a key from words."""

import re
from typing import NamedTuple

MAX_SECRET_CHARACTERS = 4000

_SEPARATOR = re.compile(r"[\W_]+")
_PART_OF_A_NAME = r"[A-Za-z][a-z]{2,}+|\d{1,4}+|As|At|By|Id|In|Is|My|Of|On|Or|To"
_WORD = re.compile(rf"(?:{_PART_OF_A_NAME})++|[a-z]*+\d{{0,4}}|[A-Z]*+\d{{0,4}}")


class Span(NamedTuple):
    """The place of one secret in a text."""

    start: int
    end: int
    kind: str


def looks_random(text: str) -> bool:
    """Whether most of the text is something other than words and small numbers."""
    pieces = _SEPARATOR.split(text)
    in_words = sum(len(piece) for piece in pieces if _WORD.fullmatch(piece))
    return in_words * 2 < sum(map(len, pieces))


def is_a_hash(text: str) -> bool:
    """Whether the text is all hexadecimal. Code and git's output are full of such hashes."""
    return not text.strip("0123456789abcdef")
