"""The output of `watch` on a terminal.

Finished text is printed once and scrolls up. Below it, a live area shows the unfinished text and
the current activity of each running turn.
"""

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from codex_discussion_mcp.api.watching import WatchedTurn
from codex_discussion_mcp.cli.output.console import new_console, one_line_of, text
from codex_discussion_mcp.cli.output.feed import Feed, Piece
from codex_discussion_mcp.cli.output.live import last_lines
from codex_discussion_mcp.cli.output.prose import Prose
from codex_discussion_mcp.util.ids import short_id

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue")
_LINES_AROUND_A_TURN = 3  # A blank line, the turn's heading and its activity.


class WatchScreen:
    def __init__(self) -> None:
        self._console = new_console()
        self._feed = Feed(is_for_a_screen=True)
        # No timer redraws the screen, so that waiting costs nothing.
        self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._last: Piece | None = None
        self._colours: dict[str, str] = {}  # By the discussion's short id.

    def show(self, turns: list[WatchedTurn]) -> None:
        """Print what is new in these turns, and redraw the live area."""
        pieces = self._feed.update(turns)
        running = [watched for watched in turns if watched.turn.activity]
        # The running turns share the screen's height equally.
        height_per_turn = (self._console.height - 2) // max(len(running), 1)
        max_text_lines = height_per_turn - _LINES_AROUND_A_TURN
        self._live.update("")
        for piece in pieces:
            self._print(piece)
        if not running:
            self._live.stop()
            return
        parts = []
        for watched in running:
            parts += self._live_parts(watched, max_text_lines)
        self._live.update(Group(*parts))
        self._live.start()
        self._live.refresh()

    def close(self) -> None:
        self._live.stop()

    def _print(self, piece: Piece) -> None:
        for part in self._separator(piece):
            self._console.print(part)
        if piece.message_id:
            self._console.print(Prose(piece.text))
        else:
            self._console.print(text(piece.text, "dim"))
        self._last = piece

    def _separator(self, piece: Piece) -> list[RenderableType]:
        """Return the blank line and heading, if any, to print before this piece."""
        last = self._last
        if not last or last.heading != piece.heading:
            return ["", self._heading(piece)]
        return [""] if piece.message_id or last.message_id else []

    def _live_parts(self, watched: WatchedTurn, max_lines: int) -> list[RenderableType]:
        """Return a running turn's part of the live area: its unfinished text and its activity."""
        turn = watched.turn
        assert turn.activity, "the turn is running"
        parts: list[RenderableType] = [""]
        held_back = self._feed.held_back.get(turn.turn_id)
        if held_back:
            parts.append(self._heading(held_back))
            parts.append(last_lines(self._console, held_back.text, max_lines))
        seconds = turn.activity.elapsed_ms // 1000
        status = f"{short_id(turn.discussion_id)} {turn.activity.detail} ({seconds} s)"
        return [*parts, one_line_of(status, "dim")]

    def _heading(self, piece: Piece) -> Text:
        """Return the piece's heading. Each discussion keeps the colour that it got first."""
        next_colour = _COLOURS[len(self._colours) % len(_COLOURS)]
        colour = self._colours.setdefault(piece.discussion, next_colour)
        return text(piece.heading, f"bold {colour}")
