"""Reads the lines in which the agent rejects a finding, such as "Dismiss F1: the reason"."""

import re
from collections.abc import Iterator

_DISMISSAL = re.compile(
    r"^[^\w\n]*+(?:\d+\.[^\w\n]*+)?dismiss(?:ed|ing)?[^\w\n]++"
    r"(?P<ids>F\d+(?:(?:[ ,/&*`]|and)++F\d+)*)"
    r"(?=[ *`]*(?:[:=(.\uff1a\u2013\u2014-]|because\b|$))[^\w\n]*+(?P<reason>.*)",
    re.IGNORECASE | re.MULTILINE,
)


def dismissals_in(text: str) -> Iterator[tuple[list[str], str]]:
    """The ids and the reason of each such line."""
    for match in _DISMISSAL.finditer(text):
        ids = re.findall(r"F\d+", match["ids"].upper())
        yield list(dict.fromkeys(ids)), match["reason"]


def without_dismissals(text: str) -> str:
    return _DISMISSAL.sub("", text)
