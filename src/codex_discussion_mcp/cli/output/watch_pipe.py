"""The output of `watch` in a pipe: plain lines that begin with their discussion's short id.

A heading names the speaker, notes are indented, and the lines of a message follow a "|":

    1a2b3c4d Codex (gpt-5.5, high):
    1a2b3c4d   Ran: cat pages.sh
    1a2b3c4d | No. pages.sh:1 rounds down.
"""

from collections.abc import Callable

from codex_discussion_mcp.api.watching import WatchedTurn
from codex_discussion_mcp.cli.output.feed import Feed, Piece
from codex_discussion_mcp.util.wire import printable


class WatchPipe:
    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._feed = Feed(is_for_a_screen=False)
        self._last: Piece | None = None
        self._is_line_open = False  # True while the last line written still lacks its newline.

    def show(self, turns: list[WatchedTurn]) -> None:
        """Write what is new in these turns since the last call."""
        for piece in self._feed.update(turns):
            self._write(printable(self._lines_for(piece)))
            self._last = piece

    def close(self) -> None:
        if self._is_line_open:
            self._write("\n")

    def _lines_for(self, piece: Piece) -> str:
        """Return the text to write for a piece, with a heading if the speaker has changed."""
        has_same_speaker = False
        continues_message = False
        if self._last and self._last.heading == piece.heading:
            has_same_speaker = True
            continues_message = self._last.message_id == piece.message_id

        parts = []
        if self._is_line_open and not continues_message:
            parts.append("\n")
            self._is_line_open = False
        if not has_same_speaker:
            parts.append(f"{piece.heading}:\n")

        if piece.message_id:
            text = piece.text
            prefix = f"{piece.discussion} | "
        else:
            text = f"{piece.text}\n"
            prefix = f"{piece.discussion}   "
        for line in text.splitlines(keepends=True):
            if not self._is_line_open:
                parts.append(prefix)
            parts.append(line)
            self._is_line_open = not line.endswith("\n")
        return "".join(parts)
