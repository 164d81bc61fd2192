"""Makes a model's Markdown safe to render: it shows HTML and images as text, and loads nothing.

Code stays as it is, but only where every Markdown reader agrees that it is code.
"""

import re

LINE_END = re.compile(r"\n|\u2028|\u2029")
_FENCE = re.compile(r" *(`{3,}(?=[^`]*$)|~{3,})")
_MAY_CHANGE = re.compile(r"[<`~!\\\r]")
_LIVE = r"\\.|(?P<live><|`|~(?=~~)|(?<=!)\[)"
_IN_PLAIN_LINE = re.compile(rf"(?<!`)(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`)|{_LIVE}")
_IN_ANY_LINE = re.compile(_LIVE)
_CAN_SPLIT_CODE = re.compile(r"\]\([^)\s]*[`\s]|\]:|://\S*`|www\.\S*`")  # A link.
MAX_PLAIN_LINE = 2000


def inert(text: str, *, is_complete: bool = True) -> str:
    """The text with its HTML and images escaped.

    For a text that is still growing, it gives the part that more text cannot change.
    """
    *lines, last = LINE_END.split(text)
    shown, fence = [], ""
    for line in [*lines, last] if is_complete else lines:
        line = line.rstrip("\r")  # Or a fence would close for the reader, and not for us.
        match = _FENCE.match(line)
        if not fence and match:
            fence = match[1]
            line = line.lstrip(" ")  # An indented one may end with its list item.
        elif not fence:
            line = _inert_line(line)
        elif match and match[1].startswith(fence) and not line[match.end() :].strip(" \t"):
            fence = ""
            line = line.lstrip(" ")
        shown.append(line)
    if not is_complete:
        shown.append(_MAY_CHANGE.split(last)[0].rstrip(" "))
    return "\n".join(shown)


def _inert_line(line: str) -> str:
    is_plain = len(line) < MAX_PLAIN_LINE and not _CAN_SPLIT_CODE.search(line)
    if is_plain and "|" in line:  # In a table, a bar ends the cell even inside code.
        is_plain = not any("|" in match[0] for match in _IN_PLAIN_LINE.finditer(line))
    pattern = _IN_PLAIN_LINE if is_plain else _IN_ANY_LINE
    return pattern.sub(_escaped, line)


def _escaped(match: re.Match[str]) -> str:
    if not match["live"]:
        return match[0]
    return "&lt;" if match[0] == "<" else f"\\{match[0]}"
