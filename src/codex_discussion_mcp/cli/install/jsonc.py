"""Edits JSON with comments by offsets, so that every other byte stays."""

import json
import re
from dataclasses import dataclass
from typing import Any

Keys = tuple[str | int, ...]

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/|\A\ufeff", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[]}}])")
_NEXT = re.compile(r"[^\s,:]")
_COMMA = re.compile(r"\s*,")
_LINE_END = re.compile(r"[ \t]*(?=\r?\n)")


@dataclass(frozen=True)
class _Member:
    key: str | int
    start: int
    value_start: int
    end: int


class JsonDocument:
    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indent = re.search(r'^([ \t]+)"', text, re.MULTILINE)
        self._step = indent[1] if indent else "  "
        self._load(text)
        if not self._plain.strip():
            after_comment = self._newline * bool(text.strip("\ufeff").strip())
            self._load(f"{text}{after_comment}{{}}{self._newline}")

    def data(self) -> Any:
        try:
            return json.loads(self._plain)
        except json.JSONDecodeError as error:
            raise json.JSONDecodeError(error.msg, self.text, error.pos) from None

    def replace(self, keys: Keys, value: object) -> None:
        member = self._member(keys)
        rendered = self._render(value, self._indent_at(member.start))
        self._splice(member.value_start, member.end, rendered)

    def insert(self, keys: Keys, value: object) -> None:
        """Adds a key or an element.

        A key goes first, where no neighbour needs a comma for it.
        """
        opening, members = self._container(keys[:-1])
        key = keys[-1]
        index = key if isinstance(key, int) else 0
        outer = self._indent_at(opening)
        on_own_lines = members and "\n" in self.text[opening : members[0].start]
        indent = self._indent_at(members[0].start) if on_own_lines else outer + self._step
        label = "" if isinstance(key, int) else f"{json.dumps(key, ensure_ascii=False)}: "
        new, position = label + self._render(value, indent), opening + 1
        comma = index > 0 and _COMMA.match(self._bare, members[index - 1].end)
        if index:
            position = comma.end() if comma else members[index - 1].end
        if comma or index < len(members):
            new += ","
        line_end = _LINE_END.match(self._bare, position)
        if line_end:
            self._splice(line_end.end(), line_end.end(), self._newline + indent + new)
        elif members:
            self._splice(position, position, f" {new}" if index else f"{new} ")
        else:
            self._splice(position, position, self._newline.join(["", indent + new, outer]))
        if index and not comma:
            self._splice(position, position, ",")

    def remove(self, keys: Keys) -> None:
        member, (_, members) = self._member(keys), self._container(keys[:-1])
        comma = _COMMA.match(self._bare, member.end)
        if comma:
            self._splice(comma.end() - 1, comma.end(), "")
        start, end = member.start, member.end
        lead = re.search(r"\r?\n[ \t]*\Z", self.text[max(start - 200, 0) : start])
        if lead and _LINE_END.match(self.text, end):
            start -= len(lead[0])
        elif comma and self.text.startswith(" ", end):
            end += 1
        elif not comma and self.text.endswith(", ", 0, start):
            start -= 1
        self._splice(start, end, "")
        if not comma and (index := members.index(member)):
            position = self._bare.index(",", members[index - 1].end)
            self._splice(position, position + 1, "")

    def _load(self, text: str) -> None:
        """Keeps two twins with the same offsets: without comments, and as plain JSON."""
        self.text = text
        self._bare = _COMMENT.sub(_blank, text)
        self._plain = _LAST_COMMA.sub(_blank, self._bare)

    def _splice(self, start: int, end: int, new: str) -> None:
        self._load(self.text[:start] + new + self.text[end:])

    def _render(self, value: object, indent: str) -> str:
        text = json.dumps(value, ensure_ascii=False, indent=self._step)
        return text.replace("\n", self._newline + indent)

    def _indent_at(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _member(self, keys: Keys) -> _Member:
        found = [member for member in self._container(keys[:-1])[1] if member.key == keys[-1]]
        if len(found) > 1:
            raise ValueError(f"the key {keys[-1]!r} stands twice")
        return found[0]

    def _container(self, keys: Keys) -> tuple[int, list[_Member]]:
        opening = self._member(keys).value_start if keys else self._skip(0)
        decode, position = json.JSONDecoder().raw_decode, opening + 1
        members: list[_Member] = []
        while self._plain[start := self._skip(position)] not in "]}":
            key, value_start = len(members), start
            if self._plain[opening] == "{":
                key, position = decode(self._plain, start)
                value_start = self._skip(position)
            position = decode(self._plain, value_start)[1]
            members.append(_Member(key, start, value_start, position))
        return opening, members

    def _skip(self, position: int) -> int:
        found = _NEXT.search(self._plain, position)
        return found.start() if found else position


def _blank(match: re.Match[str]) -> str:
    return match[1] or " " * len(match[0])
