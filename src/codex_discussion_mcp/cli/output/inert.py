"""Escapes the HTML and images in a model's Markdown, so that rendering it loads nothing.

Code is left as it is, because escapes would show there. But that is safe only where every
Markdown parser agrees that it is code. In a doubtful line the backticks are escaped too, so the
line has no code at all. A *bar* in this module is the character "|".
"""

import re

LINE_END = re.compile(r"\r\n?|\n|\u2028|\u2029")
# A code fence, such as "```python" or "~~~". A line with a bar does not count, because a parser
# may take it for the header of a table.
_FENCE = re.compile(r" *(`{3,}(?=[^`|]*$)|~{3,}(?=[^|]*$))")
# A character whose escaping may depend on text that has not arrived yet.
_MAY_CHANGE = re.compile(r"[<`~!\\]")
# The group `unsafe` is a character to escape: "<", a backtick, the start of "~~~", or the bracket
# of "![". The first alternative skips a character that is already escaped.
_UNSAFE = r"\\.|(?P<unsafe><|`|~(?=~~)|(?<=!)\[)"
# Inline code such as `a<b>`, which has the group `ticks` and is kept, or else a match of _UNSAFE.
_CODE_OR_UNSAFE = re.compile(rf"(?<!`)(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`)|{_UNSAFE}")
_ONLY_UNSAFE = re.compile(_UNSAFE)
# A link that may swallow a backtick, so that what looks like code is not: "[a](`", "[a](b ",
# "[a]:", "http://a`" or "www.a`".
_CAN_SPLIT_CODE = re.compile(r"\]\([^)\s]*[`\s]|\]:|://\S*`|www\.\S*`")
# A link whose address or title may continue on the next line, such as "[a](b" at a line's end.
_OPEN_LINK = re.compile(r"\]\([^)\s]*(\s|$)")
# The row under a table's header, such as "| --- | :-: |".
_DELIMITER_ROW = re.compile(r"(?=.*-)[\s>|:-]*")
# A bar with no backslash before it, or with two.
_BARE_BAR = re.compile(r"(?<!\\)\||\\\\\|")
# A line of this length or more is not searched for inline code, and is escaped throughout.
MAX_PLAIN_LINE = 2000


def inert(text: str, *, is_complete: bool = True) -> str:
    """Return the text with its HTML and images escaped.

    If the text is not complete, return only the part that more text cannot change.
    """
    *lines, last = LINE_END.split(text)
    if is_complete:
        lines.append(last)
    elif lines and _has_a_bar_in_code(lines[-1]):
        last = lines.pop()  # Only the next line will tell whether this one is a table's header.

    shown = []
    open_fence = ""  # The fence that began the current block of code, or "" outside code.
    is_in_table = False
    is_in_link = False
    for line, following in zip(lines, [*lines[1:], last], strict=False):
        if not line.strip(" \t"):
            is_in_table = False
            is_in_link = False
        if _DELIMITER_ROW.fullmatch(following):
            is_in_table = True

        # Fences lose their indent. An indented fence may belong to a list item, and then its
        # block would end with that item, earlier than this loop expects.
        fence = _FENCE.match(line)
        if open_fence:
            if fence and _closes(fence, open_fence):
                open_fence = ""
                line = line.lstrip(" ")
        elif fence:
            open_fence = fence[1]
            line = line.lstrip(" ")
        else:
            may_split_code = is_in_link or (is_in_table and _has_a_bar_in_code(line))
            if not is_in_link:
                is_in_link = len(line) >= MAX_PLAIN_LINE or bool(_OPEN_LINK.search(line))
            line = _inert_line(line, may_split_code)
        shown.append(line)

    if not is_complete:
        settled = _MAY_CHANGE.split(last)[0]
        shown.append(settled.rstrip(" "))
    return "\n".join(shown)


def _closes(fence: re.Match[str], open_fence: str) -> bool:
    """Return whether a fence is alone on its line, and as long as `open_fence` and of its kind."""
    rest_of_line = fence.string[fence.end() :]
    return fence[1].startswith(open_fence) and not rest_of_line.strip(" \t")


def _has_a_bar_in_code(line: str) -> bool:
    """Return whether inline code has an unescaped bar. In a table, that bar would end the cell."""
    if "|" not in line or len(line) >= MAX_PLAIN_LINE:
        return False
    code = (match[0] for match in _CODE_OR_UNSAFE.finditer(line) if match["ticks"])
    return any(map(_BARE_BAR.search, code))


def _inert_line(line: str, may_split_code: bool) -> str:
    """Escape a line outside a fenced block. Keep its inline code unless a parser may split that."""
    if may_split_code or len(line) >= MAX_PLAIN_LINE or _CAN_SPLIT_CODE.search(line):
        return _ONLY_UNSAFE.sub(_escaped, line)
    return _CODE_OR_UNSAFE.sub(_escaped, line)


def _escaped(match: re.Match[str]) -> str:
    if not match["unsafe"]:
        return match[0]
    return "&lt;" if match[0] == "<" else f"\\{match[0]}"
