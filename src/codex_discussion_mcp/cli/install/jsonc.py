"""Edits JSON that may have comments and trailing commas, and keeps every byte outside the edit.

Parsing the file and writing it again would lose its comments and layout. Instead, each edit finds
its offsets in a copy where those extras are replaced by spaces, and changes the original there.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

Keys = tuple[str | int, ...]  # The path to a value: object keys and array indexes.

# A JSON string, such as "a \" b". The next two patterns match strings first, as group 1, so that
# nothing inside a string is taken for a comment or a comma.
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
# `// a comment`, `/* a comment */`, or a byte order mark.
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/|\A\ufeff", re.DOTALL)
# The second comma of `[1, 2,]`.
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[]}}])")
# The first character of the next key, value or bracket.
_TOKEN_START = re.compile(r"[^\s,:]")
_COMMA = re.compile(r"\s*,")
# The spaces and tabs before a line break, if nothing else is left on the line.
_LINE_END = re.compile(r"[ \t]*(?=\r?\n)")


@dataclass(frozen=True)
class _Member:
    """An object's key with its value, or an array's element, and its offsets in the text."""

    key: str | int
    start: int
    value_start: int
    end: int


class JsonDocument:
    """A JSON text that can be edited. `text` is its current content. A blank text becomes `{}`."""

    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indent = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._indent_step = indent[1] if indent else "  "
        self._load(text)
        if not self._strict_json.strip():
            has_comment = bool(text.strip("\ufeff").strip())
            separator = self._newline if has_comment else ""
            self._load(f"{text}{separator}{{}}{self._newline}")

    def data(self) -> Any:
        """Return the parsed content. A syntax error refers to the original text."""
        try:
            return json.loads(self._strict_json)
        except json.JSONDecodeError as error:
            raise json.JSONDecodeError(error.msg, self.text, error.pos) from None

    def replace(self, keys: Keys, value: object) -> None:
        member = self._member(keys)
        rendered = self._render(value, self._indent_at(member.start))
        self._splice(member.value_start, member.end, rendered)

    def insert(self, keys: Keys, value: object) -> None:
        """Add a key to an object, or an element to an array, in the layout of its neighbours.

        A new key goes first in its object, so that no existing line needs a comma added.
        """
        opening, members = self._container(keys[:-1])
        key = keys[-1]
        if isinstance(key, int):
            index = key
            label = ""
        else:
            index = 0
            label = f"{json.dumps(key, ensure_ascii=False)}: "

        outer_indent = self._indent_at(opening)
        if members and "\n" in self.text[opening : members[0].start]:
            indent = self._indent_at(members[0].start)
        else:
            indent = outer_indent + self._indent_step
        new = label + self._render(value, indent)

        # The new member goes after the opening bracket, or after the previous member's comma.
        position = opening + 1
        comma = None
        if index > 0:
            position = members[index - 1].end
            comma = _COMMA.match(self._no_comments, position)
            if comma:
                position = comma.end()
        if comma or index < len(members):  # A member follows, or the list has a trailing comma.
            new += ","

        line_end = _LINE_END.match(self._no_comments, position)
        if line_end:  # Start a new line, after any comment that ends this one.
            self._splice(line_end.end(), line_end.end(), self._newline + indent + new)
        elif not members:  # Spread `{}` or `[]` over three lines.
            self._splice(position, position, self._newline.join(["", indent + new, outer_indent]))
        elif index > 0:
            self._splice(position, position, f" {new}")
        else:
            self._splice(position, position, f"{new} ")
        if index > 0 and not comma:  # The previous member was the last, and had no comma.
            self._splice(position, position, ",")

    def remove(self, keys: Keys) -> None:
        """Remove a member, with one comma and the whitespace that set it apart."""
        member = self._member(keys)
        _, members = self._container(keys[:-1])
        comma = _COMMA.match(self._no_comments, member.end)
        if comma:
            self._splice(comma.end() - 1, comma.end(), "")

        start = member.start
        end = member.end
        # The line break and the indent before the member, if it begins its line.
        line_start = re.search(r"\r?\n[ \t]*\Z", self.text[max(start - 200, 0) : start])
        if line_start and _LINE_END.match(self.text, end):
            start -= len(line_start[0])
        elif comma and self.text.startswith(" ", end):
            end += 1
        elif not comma and self.text.endswith(", ", 0, start):
            start -= 1
        self._splice(start, end, "")

        index = members.index(member)
        if index > 0 and not comma:  # The last member is gone, so the comma before it must go too.
            position = self._no_comments.index(",", members[index - 1].end)
            self._splice(position, position + 1, "")

    def _load(self, text: str) -> None:
        """Set the text, and two copies with the same offsets, in which spaces replace some parts.

        One copy has no comments. The other has no trailing commas either, so `json` can parse it.
        """
        self.text = text
        self._no_comments = _COMMENT.sub(_blank_unless_string, text)
        self._strict_json = _TRAILING_COMMA.sub(_blank_unless_string, self._no_comments)

    def _splice(self, start: int, end: int, new: str) -> None:
        """Replace the text from `start` to `end` with `new`."""
        self._load(self.text[:start] + new + self.text[end:])

    def _render(self, value: object, indent: str) -> str:
        text = json.dumps(value, ensure_ascii=False, indent=self._indent_step)
        return text.replace("\n", self._newline + indent)

    def _indent_at(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _member(self, keys: Keys) -> _Member:
        """Return the member at this path. Raise ValueError if its key occurs twice."""
        _, members = self._container(keys[:-1])
        matches = [member for member in members if member.key == keys[-1]]
        if len(matches) > 1:
            raise ValueError(f"the key {keys[-1]!r} occurs twice")
        return matches[0]

    def _container(self, keys: Keys) -> tuple[int, list[_Member]]:
        """Return the offset of an object's or array's opening bracket, and its members."""
        opening = self._member(keys).value_start if keys else self._next_token(0)
        decode = json.JSONDecoder().raw_decode
        members: list[_Member] = []
        start = self._next_token(opening + 1)
        while self._strict_json[start] not in "]}":
            if self._strict_json[opening] == "{":
                key, key_end = decode(self._strict_json, start)
                value_start = self._next_token(key_end)
            else:
                key = len(members)
                value_start = start
            _, end = decode(self._strict_json, value_start)
            members.append(_Member(key, start, value_start, end))
            start = self._next_token(end)
        return opening, members

    def _next_token(self, position: int) -> int:
        """Return the offset after any whitespace, comments, commas and colons at `position`."""
        match = _TOKEN_START.search(self._strict_json, position)
        return match.start() if match else position


def _blank_unless_string(match: re.Match[str]) -> str:
    """Return a matched JSON string unchanged, and spaces in place of any other match."""
    return match[1] or " " * len(match[0])
