"""`watch` in a pipe: plain lines, each of which begins with its discussion's short id.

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
        self._is_line_open = False

    def show(self, turns: list[WatchedTurn]) -> None:
        for piece in self._feed.update(turns):
            self._write(printable(self._lines_for(piece)))
            self._last = piece

    def close(self) -> None:
        if self._is_line_open:
            self._write("\n")

    def _lines_for(self, piece: Piece) -> str:
        last, parts = self._last, []
        has_same_speaker = last and last.heading == piece.heading
        goes_on = last and has_same_speaker and last.message_id == piece.message_id
        if self._is_line_open and not goes_on:
            parts.append("\n")
            self._is_line_open = False
        if not has_same_speaker:
            parts.append(f"{piece.heading}:\n")
        text = piece.text if piece.message_id else f"{piece.text}\n"
        prefix = f"{piece.discussion} {'|' if piece.message_id else ' '} "
        for line in text.splitlines(keepends=True):
            parts.append(line if self._is_line_open else prefix + line)
            self._is_line_open = not line.endswith("\n")
        return "".join(parts)
