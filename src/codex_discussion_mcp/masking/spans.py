"""The `Span` that each search for secrets returns, and checks that tell a key from other text."""

import re
from typing import NamedTuple

MAX_SECRET_CHARACTERS = 4000

_SEPARATOR = re.compile(r"[\W_]+")
# One part of an identifier, such as "get", "User", "By" or "256".
_PART_OF_A_NAME = r"[A-Za-z][a-z]{2,}+|\d{1,4}+|As|At|By|Id|In|Is|My|Of|On|Or|To"
# A word or an identifier, such as "getUserById", "v2" or "SHA256", but not "x7Kq9Z".
_WORD = re.compile(rf"(?:{_PART_OF_A_NAME})++|[a-z]*+\d{{0,4}}|[A-Z]*+\d{{0,4}}")


class Span(NamedTuple):
    """The place of one secret in a text."""

    start: int
    end: int
    kind: str  # What the mask calls the secret, such as "GitHub token".


def looks_random(text: str) -> bool:
    """Return whether most of the text is something other than words and small numbers."""
    pieces = _SEPARATOR.split(text)
    total_length = sum(map(len, pieces))
    length_of_words = sum(len(piece) for piece in pieces if _WORD.fullmatch(piece))
    return length_of_words * 2 < total_length


def is_a_hash(text: str) -> bool:
    """Return whether the text is all lower-case hexadecimal, like the hashes that git prints."""
    return not text.strip("0123456789abcdef")
