"""Encodes and splits JSON lines, and cleans up text that comes in or goes out.

Both Codex and the host (the agent program that starts this server) send one JSON object a line.
"""

import json
import os
import re
from dataclasses import dataclass
from typing import Any, BinaryIO

Json = dict[str, Any]
# The exceptions that code raises when it reads JSON of an unexpected shape.
MALFORMED = (KeyError, TypeError, ValueError, AttributeError)

MAX_MESSAGE_CHARACTERS = 1_000_000  # Codex accepts 2**20. The rest is for text that we add.
EDGE_BYTES = 512  # How much is kept of each end of an oversized line.
SNIFFED_BYTES = 8000  # How much of a file `is_binary` needs.
UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")  # The byte order marks.
# Matches these JSON escapes: a backslash (\\), a surrogate pair (\ud83d\ude00), and a lone
# surrogate (\ud83d). The first two are matched so that no part of them is taken for the third.
# The backslash is outside the group for speed: `re` can then skip ahead to the next one.
_ESCAPE = re.compile(r"\\(?i:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(?P<lone>ud[89a-f]\w\w))")
# Control characters except for tab and newline, and those that change the direction of text.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Matches the first character of a command that a CI runner would obey if we printed it, such as
# "::error file=x::" at the start of a line, "##[error]" or "##vso[task.complete]".
_RUNNER_COMMAND = re.compile(
    r"#(?=#(?:vso)?\[)|^(?P<indent>[^\S\n]*):(?=:[a-zA-Z-]+(?: .*)?::)", re.MULTILINE
)


def encode(value: object) -> bytes:
    """Return `value` as compact JSON in UTF-8, with no newline."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def decode(line: bytes) -> str:
    """Decode a line of JSON to text, replacing each escaped lone surrogate with U+FFFD.

    A lone surrogate, such as half of an emoji, stalls Codex and crashes the MCP SDK.
    """
    text = line.decode(errors="replace")
    return _ESCAPE.sub(lambda match: r"\ufffd" if match["lone"] else match[0], text)


def is_binary(beginning: bytes) -> bool:
    """Return whether a file is binary, judging by its first SNIFFED_BYTES.

    A NUL alone is not enough, because source code may contain a few.
    """
    if b"\0" not in beginning or beginning.startswith(UTF_16_MARKS):
        return False
    text = beginning.decode(errors="replace")
    non_text_count = text.count("\0") + text.count("\ufffd")
    return non_text_count * 10 > len(beginning)


def file_text(content: bytes, errors: str = "replace") -> str:
    """Decode a file as UTF-16 if it begins with that byte order mark, and otherwise as UTF-8."""
    encoding = "utf-16" if content.startswith(UTF_16_MARKS) else "utf-8-sig"
    return content.decode(encoding, errors)


def given_text(file: BinaryIO, max_characters: int) -> str:
    """Read a file that the user wants to send to Codex. Raise ValueError if it is not text.

    Reading stops some way past `max_characters`. The caller must refuse a result over that limit,
    because it may be incomplete.
    """
    limit = 4 * (max_characters + 2)  # A character takes up to 4 bytes.
    content = file.read(limit)
    # A read that stops at the limit may end in the middle of a character.
    errors = "replace" if len(content) == limit else "strict"
    try:
        text = file_text(content, errors)
    except UnicodeError:
        raise ValueError("it is not UTF-8 text") from None
    if "\0" in text:
        raise ValueError("it is binary, and not UTF-8 text")
    return text


def is_utf8(text: str) -> bool:
    """Return whether a path or an environment variable was valid UTF-8 before Python decoded it."""
    return as_utf8(text) == text


def as_utf8(text: str) -> str:
    """Replace each lone surrogate, which stands for an undecodable byte of a name, with "?"."""
    return text.encode(errors="replace").decode()


def with_plain_citations(text: str) -> str:
    """Replace the private-use characters that models put around citations. No font shows them."""
    return text.translate({0xE200: "[", 0xE201: "]", 0xE202: " "})


def printable(text: str) -> str:
    """Replace the characters that a terminal or a CI runner would interpret as commands."""
    text = _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))
    # The indentation is kept, so that an indented Markdown code block stays one.
    return _RUNNER_COMMAND.sub("\\g<indent>\ufffd", text)


def shared_length(one: str, other: str) -> int:
    """Return the length of the common prefix of two strings."""
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


def one_line(text: str, max_bytes: int) -> str:
    """Collapse all whitespace to single spaces, and cut the text to `max_bytes` with a "…"."""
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
    """Splits a stream of bytes into lines. Of a line over `limit` bytes, only the ends are kept."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._head: bytes | None = None

    @property
    def overflowing(self) -> bytes | None:
        """The beginning of the unfinished line if it is already over the limit, or else None."""
        return self._head

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        """Take the next bytes of the stream, and return the lines that they complete."""
        *ends, rest = data.split(b"\n")
        lines: list[bytes | Oversized] = []
        for end in ends:
            self._add(end)
            line = bytes(self._line)
            if self._head is None:
                lines.append(line)
            else:
                lines.append(Oversized(self._head, line))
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
