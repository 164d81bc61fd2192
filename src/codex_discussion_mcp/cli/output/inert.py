"""Makes a model's Markdown safe to render: it shows HTML and images as text, and loads nothing.

Code stays as it is, but only where every Markdown reader agrees that it is code.
"""

import re

LINE_END = re.compile(r"\r\n?|\n|\u2028|\u2029")
# A line with a bar may head a table instead.
_FENCE = re.compile(r" *(`{3,}(?=[^`|]*$)|~{3,}(?=[^|]*$))")
_MAY_CHANGE = re.compile(r"[<`~!\\]")
_LIVE = r"\\.|(?P<live><|`|~(?=~~)|(?<=!)\[)"
_IN_PLAIN_LINE = re.compile(rf"(?<!`)(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`)|{_LIVE}")
_IN_ANY_LINE = re.compile(_LIVE)
_CAN_SPLIT_CODE = re.compile(r"\]\([^)\s]*[`\s]|\]:|://\S*`|www\.\S*`")  # A link.
_OPEN_LINK = re.compile(r"\]\([^)\s]*(\s|$)")  # Its address or title may go on in the next line.
_DELIMITER_ROW = re.compile(r"(?=.*-)[\s>|:-]*")
_BARE_BAR = re.compile(r"(?<!\\)\||\\\\\|")
MAX_PLAIN_LINE = 2000


def inert(text: str, *, is_complete: bool = True) -> str:
    """The text with its HTML and images escaped.

    For a text that is still growing, it gives the part that more text cannot change.
    """
    *lines, last = LINE_END.split(text)
    if is_complete:
        lines.append(last)
    elif lines and _has_a_bar_in_code(lines[-1]):
        last = lines.pop()  # Only the next line will tell whether it heads a table.
    shown, fence = [], ""
    is_in_table = is_in_link = False
    for line, following in zip(lines, [*lines[1:], last], strict=False):
        if not line.strip(" \t"):
            is_in_table = is_in_link = False
        is_in_table |= bool(_DELIMITER_ROW.fullmatch(following))
        match = _FENCE.match(line)
        if not fence and match:
            fence = match[1]
            line = line.lstrip(" ")  # An indented one may end with its list item.
        elif not fence:
            may_split_code = is_in_link or (is_in_table and _has_a_bar_in_code(line))
            is_in_link = is_in_link or len(line) >= MAX_PLAIN_LINE or bool(_OPEN_LINK.search(line))
            line = _inert_line(line, may_split_code)
        elif match and match[1].startswith(fence) and not line[match.end() :].strip(" \t"):
            fence = ""
            line = line.lstrip(" ")
        shown.append(line)
    if not is_complete:
        shown.append(_MAY_CHANGE.split(last)[0].rstrip(" "))
    return "\n".join(shown)


def _has_a_bar_in_code(line: str) -> bool:
    """In a table, a bar that is not escaped ends the cell even inside code."""
    if "|" not in line or len(line) >= MAX_PLAIN_LINE:
        return False
    code = (match[0] for match in _IN_PLAIN_LINE.finditer(line) if match["ticks"])
    return any(map(_BARE_BAR.search, code))


def _inert_line(line: str, may_split_code: bool) -> str:
    is_plain = not (may_split_code or len(line) >= MAX_PLAIN_LINE or _CAN_SPLIT_CODE.search(line))
    pattern = _IN_PLAIN_LINE if is_plain else _IN_ANY_LINE
    return pattern.sub(_escaped, line)


def _escaped(match: re.Match[str]) -> str:
    if not match["live"]:
        return match[0]
    return "&lt;" if match[0] == "<" else f"\\{match[0]}"
