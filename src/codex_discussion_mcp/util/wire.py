"""One JSON object a line, as both the host and Codex speak it. No I/O."""

import json
import os
import re
from dataclasses import dataclass
from typing import Any, BinaryIO

Json = dict[str, Any]
MALFORMED = (KeyError, TypeError, ValueError, AttributeError)  # From JSON of another shape.

MAX_MESSAGE_CHARACTERS = 1_000_000  # Codex takes 2**20, which leaves room for our wrapping.
EDGE_BYTES = 512
SNIFFED_BYTES = 8000
UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")
# The backslash stands before the group, so that `re` skips to it and does not try each character.
_ESCAPE = re.compile(r"\\(?i:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(?P<lone>ud[89a-f]\w\w))")
# Controls, and the characters that reorder text.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# The first character of what a CI runner takes for its own command.
_RUNNER_COMMAND = re.compile(
    r"#(?=#(?:vso)?\[)|^(?P<indent>[^\S\n]*):(?=:[a-zA-Z-]+(?: .*)?::)", re.MULTILINE
)


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def decode(line: bytes) -> str:
    """A line as text. Half an emoji becomes U+FFFD, as it stalls Codex and kills the MCP SDK."""
    text = line.decode(errors="replace")
    return _ESCAPE.sub(lambda match: r"\ufffd" if match["lone"] else match[0], text)


def is_binary(beginning: bytes) -> bool:
    """Whether a file is no text, by its first SNIFFED_BYTES. Source code may have a few NULs."""
    if b"\0" not in beginning or beginning.startswith(UTF_16_MARKS):
        return False
    text = beginning.decode(errors="replace")
    odd = text.count("\0") + text.count("\ufffd")
    return odd * 10 > len(beginning)


def file_text(content: bytes, errors: str = "replace") -> str:
    """The text of a file that is in UTF-8, or that marks itself as UTF-16."""
    return content.decode("utf-16" if content.startswith(UTF_16_MARKS) else "utf-8-sig", errors)


def given_text(file: BinaryIO, max_characters: int) -> str:
    """Reads a text that the user gives us to send. Raises ValueError if it would be garbled.

    A longer text comes back a little over the limit, so that it is refused and never cut.
    """
    limit = 4 * (max_characters + 2)
    content = file.read(limit)
    try:
        text = file_text(content, "replace" if len(content) == limit else "strict")
    except UnicodeError:
        raise ValueError("it is not UTF-8 text") from None
    if "\0" in text:
        raise ValueError("it is binary, and not UTF-8 text")
    return text


def is_utf8(text: str) -> bool:
    """Whether Python could decode all bytes of this path or variable."""
    return as_utf8(text) == text


def as_utf8(text: str) -> str:
    """The text with a "?" for each byte of a name that Python could not decode."""
    return text.encode(errors="replace").decode()


def with_plain_citations(text: str) -> str:
    """Models mark a citation with characters for private use, which no font shows."""
    return text.translate({0xE200: "[", 0xE201: "]", 0xE202: " "})


def printable(text: str) -> str:
    """The text with nothing that would steer a terminal or a CI runner."""
    text = _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))
    return _RUNNER_COMMAND.sub("\\g<indent>\ufffd", text)  # The indent keeps Markdown code as code.


def shared_length(one: str, other: str) -> int:
    """The number of characters with which both texts begin."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


def one_line(text: str, max_bytes: int) -> str:
    """`text` as one short line."""
    line = " ".join(text[: max_bytes * 4].split()).encode(errors="replace")
    if len(line) <= max_bytes:
        return line.decode()
    return line[: max_bytes - 3].decode(errors="ignore") + "…"


@dataclass(frozen=True)
class Oversized:
    """The two ends of a line that was too long to keep."""

    head: bytes
    tail: bytes


class LineSplitter:
    """Cuts bytes into lines, and never holds much more than `limit` of them."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._head: bytes | None = None

    @property
    def overflowing(self) -> bytes | None:
        """The head of the unfinished line, if that is too long already."""
        return self._head

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        *ends, rest = data.split(b"\n")
        lines: list[bytes | Oversized] = []
        for end in ends:
            self._add(end)
            line = bytes(self._line)
            lines.append(line if self._head is None else Oversized(self._head, line))
            self._line.clear()
            self._head = None
        self._add(rest)
        return lines

    def _add(self, part: bytes) -> None:
        self._line += part
        if self._head is None and len(self._line) > self._limit:
            self._head = bytes(self._line[:EDGE_BYTES])
        if self._head is not None:
            del self._line[:-EDGE_BYTES]
