"""Replaces secrets with masks, in a whole text or in output that arrives in pieces.

A mask, such as "[masked GitHub token]", has no line break, quote or backslash, so line numbers
stay right and JSON stays valid. Text with no secret comes out unchanged, byte for byte.
"""

import bisect
import codecs
import re
from collections.abc import Iterable, Iterator

from codex_discussion_mcp.masking.formats import CANARY_KIND, find_keys
from codex_discussion_mcp.masking.private_keys import find_private_keys
from codex_discussion_mcp.masking.spans import MAX_SECRET_CHARACTERS, Span
from codex_discussion_mcp.masking.urls import find_url_passwords
from codex_discussion_mcp.masking.values import MIN_CHARACTERS, ValueIndex

MASKED_WARNING = "Keys were masked, so Codex saw placeholders instead of these secrets"
CONTEXT_CHARACTERS = 8192  # How far back a stream looks for the BEGIN line of a key.
# A stream holds back its last word. If that word grows to over twice this length, the stream keeps
# this many characters of its end, and passes the rest on.
MAX_HELD_CHARACTERS = 4 * MAX_SECRET_CHARACTERS

# Characters that can split a secret and still leave it readable: a terminal's colour codes, such as
# "\x1b[31m", and the NULs that UTF-16 has between ASCII letters.
_INVISIBLE = re.compile(r"\x1b\[[0-9;:]{0,40}[mK]|\x1b\(B|\x00+")


class Masker:
    """Masks well-known keys, passwords in URLs, and the secrets that were added to `values`."""

    def __init__(self) -> None:
        self.values = ValueIndex()
        self._masked_kinds: set[str] = set()

    def mask(self, text: str) -> str:
        return self.with_masks(text, self.find(text))

    def take_masked_kinds(self) -> list[str]:
        """Return the kinds of secret that were masked since the last call, and reset the record."""
        kinds = sorted(self._masked_kinds - {CANARY_KIND})
        self._masked_kinds.clear()
        return kinds

    def find(self, text: str) -> list[Span]:
        """Return the spans of all secrets, in order. Spans that overlap are merged into one."""
        if len(text) < MIN_CHARACTERS:
            return []
        spans = list(self._run_searches(text))
        if "\x1b" in text or "\0" in text:
            visible_text = _INVISIBLE.sub("", text)
            visible_spans = list(self._run_searches(visible_text))
            spans += _map_to_original(visible_spans, text)
        return _merge_overlapping(spans)

    def with_masks(self, text: str, spans: Iterable[Span], start: int = 0) -> str:
        """Return the text from `start` on, with a mask in place of each span."""
        pieces = []
        position = start
        for span in spans:
            pieces.append(text[position : span.start])
            pieces.append(f"[masked {span.kind}]")
            self._masked_kinds.add(span.kind)
            position = span.end
        pieces.append(text[position:])
        return "".join(pieces)

    def _run_searches(self, text: str) -> Iterator[Span]:
        yield from find_keys(text)
        yield from find_private_keys(text)
        yield from find_url_passwords(text)
        yield from self.values.find(text)


class MaskedStream:
    """Masks one stream of output. The last word is held back, as it may be half of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        # The end of the text that was passed on, unmasked. A secret may have begun in there.
        self._context = ""
        self._held = ""  # The text that has not been passed on yet.

    def feed(self, data: bytes) -> bytes:
        """Take the next bytes, and return the masked output that is safe to pass on."""
        self._held += self._decoder.decode(data)
        # If some secret contains a space, the whole last line has to be held back.
        separators = "\r\n" if self._masker.values.has_spaces else "\r\n\t "
        last_separator = max(map(self._held.rfind, separators))  # -1 if there is none.
        safe_length = last_separator + 1
        if len(self._held) - safe_length > 2 * MAX_HELD_CHARACTERS:
            safe_length = len(self._held) - MAX_HELD_CHARACTERS
        return self._release(safe_length)

    def close(self) -> bytes:
        """End the stream, and return the rest of the masked output."""
        self._held += self._decoder.decode(b"", final=True)
        return self._release(len(self._held))

    def _release(self, count: int) -> bytes:
        """Mask and return the first `count` held characters, or more if a secret goes further."""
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
        masked = self._masker.with_masks(text[:end], spans, start)
        return masked.encode(errors="surrogateescape")


def _map_to_original(spans: list[Span], text: str) -> Iterator[Span]:
    """Convert spans in `text` without its invisible characters to spans in `text` itself."""
    if not spans:
        return
    gaps = [0]  # The positions in the visible text at which characters were removed.
    removed = [0]  # For each gap, how many characters were removed in it and before it.
    for match in _INVISIBLE.finditer(text):
        gaps.append(match.start() - removed[-1])
        removed.append(removed[-1] + len(match[0]))

    def original_position(position: int) -> int:
        previous_gap = bisect.bisect_right(gaps, position) - 1
        return position + removed[previous_gap]

    for span in spans:
        first = original_position(span.start)
        last = original_position(span.end - 1)
        yield Span(first, last + 1, span.kind)


def _merge_overlapping(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    # The sort is stable, so a key that is also in `Masker.values` keeps the kind of its format.
    for span in sorted(spans, key=lambda span: span.start):
        if merged and span.start < merged[-1].end:
            previous = merged[-1]
            merged[-1] = previous._replace(end=max(span.end, previous.end))
        else:
            merged.append(span)
    return merged
