"""Parses the lines in which the agent rejects a finding, such as "Dismiss F1: the reason"."""

import re
from collections.abc import Iterator

# Matches "Dismiss F1: intended", "2. **Dismissed F1 and F2** because ..." and "Dismissing F3.",
# but not "Dismissing F1 would be wrong."
_DISMISSAL = re.compile(
    # The verb starts the line, after any Markdown marks or a list item's number.
    r"^[^\w\n]*+(?:\d+\.[^\w\n]*+)?dismiss(?:ed|ing)?[^\w\n]++"
    r"(?P<ids>F\d+(?:(?:[ ,/&*`]|and)++F\d+)*)"
    # Punctuation, "because" or the line's end must follow. The escapes are a wide colon and dashes.
    r"(?=[ *`]*(?:[:=(.\uff1a\u2013\u2014-]|because\b|$))[^\w\n]*+(?P<reason>.*)",
    re.IGNORECASE | re.MULTILINE,
)


def dismissals_in(text: str) -> Iterator[tuple[list[str], str]]:
    """Yield the findings' ids and the reason of each line that dismisses findings."""
    for match in _DISMISSAL.finditer(text):
        ids = re.findall(r"F\d+", match["ids"].upper())
        yield list(dict.fromkeys(ids)), match["reason"]


def without_dismissals(text: str) -> str:
    return _DISMISSAL.sub("", text)
