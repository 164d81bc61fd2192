"""The one masker, for a whole text and for output that arrives in pieces.

A mask has no line break, quote or backslash, so line numbers stay right and JSON stays valid.
Text with no secret comes out byte for byte.
"""

import bisect
import codecs
import re
from collections.abc import Iterable, Iterator

from codex_discussion_mcp.masking.formats import CANARY_KIND, find_keys, find_url_passwords
from codex_discussion_mcp.masking.private_keys import find_private_keys
from codex_discussion_mcp.masking.spans import MAX_SECRET_CHARACTERS, Span
from codex_discussion_mcp.masking.values import MIN_CHARACTERS, ValueIndex

MASKED_WARNING = "Keys were masked in what Codex was sent"
CONTEXT_CHARACTERS = 8192  # How far back a stream looks for the BEGIN line of a key.
MAX_HELD_CHARACTERS = 4 * MAX_SECRET_CHARACTERS

# A reader sees through these: colour codes, and the NULs that UTF-16 has between its letters.
_INVISIBLE = re.compile(r"\x1b\[[0-9;:]{0,40}[mK]|\x1b\(B|\x00+")


class Masker:
    """Masks keys of known formats, passwords in URLs, and the values that it has been taught."""

    def __init__(self) -> None:
        self.values = ValueIndex()
        self._masked_kinds: set[str] = set()

    def mask(self, text: str) -> str:
        return self.with_masks(text, self.find(text))

    def take_masked_kinds(self) -> list[str]:
        """The kinds of secret that were masked since the last call."""
        kinds = sorted(self._masked_kinds - {CANARY_KIND})
        self._masked_kinds.clear()
        return kinds

    def find(self, text: str) -> list[Span]:
        """The places of the secrets, in order. Secrets that overlap are joined into one."""
        if len(text) < MIN_CHARACTERS:
            return []
        spans = list(self._find_plainly(text))
        if "\x1b" in text or "\0" in text:
            visible = _INVISIBLE.sub("", text)
            spans += _with_invisible(list(self._find_plainly(visible)), text)
        return _joined(spans)

    def with_masks(self, text: str, spans: Iterable[Span], start: int = 0) -> str:
        """The text from `start` on, with a mask in place of each span."""
        pieces = []
        position = start
        for span in spans:
            pieces += [text[position : span.start], f"[masked {span.kind}]"]
            self._masked_kinds.add(span.kind)
            position = span.end
        return "".join([*pieces, text[position:]])

    def _find_plainly(self, text: str) -> Iterator[Span]:
        yield from find_keys(text)
        yield from find_private_keys(text)
        yield from find_url_passwords(text)
        yield from self.values.find(text)


class MaskedStream:
    """Masks one stream of output. The last word is held back, as it may be half of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._context = ""  # The end of what was released, before it was masked.
        self._held = ""

    def feed(self, data: bytes) -> bytes:
        """Takes the next bytes, and returns what is safe to pass on now."""
        self._held += self._decoder.decode(data)
        separators = "\r\n" if self._masker.values.has_spaces else "\r\n\t "
        safe = 1 + max(map(self._held.rfind, separators))
        if len(self._held) - safe > 2 * MAX_HELD_CHARACTERS:
            safe = len(self._held) - MAX_HELD_CHARACTERS
        return self._release(safe)

    def close(self) -> bytes:
        """Returns what was still held back."""
        self._held += self._decoder.decode(b"", final=True)
        return self._release(len(self._held))

    def _release(self, count: int) -> bytes:
        if not count:
            return b""
        text = self._context + self._held
        start = len(self._context)
        end = start + count
        spans = [span for span in self._masker.find(text) if span.end > start and span.start < end]
        if spans:
            end = max(end, spans[-1].end)
        self._context = text[:end][-CONTEXT_CHARACTERS:]
        self._held = text[end:]
        return self._masker.with_masks(text[:end], spans, start).encode(errors="surrogateescape")


def _with_invisible(spans: list[Span], text: str) -> Iterator[Span]:
    """Turns places in the visible text into places in `text`, which has invisible characters."""
    if not spans:
        return
    places = [0]  # In the visible text, where something was left out.
    left_out = [0]  # How many characters were left out up to each of those places.
    for match in _INVISIBLE.finditer(text):
        places.append(match.start() - left_out[-1])
        left_out.append(left_out[-1] + len(match[0]))

    def moved(place: int) -> int:
        return place + left_out[bisect.bisect_right(places, place) - 1]

    for span in spans:
        yield Span(moved(span.start), moved(span.end - 1) + 1, span.kind)


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    # The sort is stable, so a key that is also a hidden value keeps the name of its format.
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(span.end, joined[-1].end))
        else:
            joined.append(span)
    return joined
