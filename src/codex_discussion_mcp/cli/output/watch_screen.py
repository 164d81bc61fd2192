"""`watch` on a terminal: finished blocks scroll up, and each running turn grows below them."""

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
_LINES_AROUND_A_TURN = 3  # A blank line, its heading and its activity.


class WatchScreen:
    def __init__(self) -> None:
        self._console = new_console()
        self._feed = Feed(is_for_a_screen=True)
        # No timer redraws the screen, so that waiting costs nothing.
        self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._last: Piece | None = None
        self._colours: dict[str, str] = {}  # By the discussion's short id.

    def show(self, turns: list[WatchedTurn]) -> None:
        pieces = self._feed.update(turns)
        running = [each for each in turns if each.turn.activity]
        lines_each = (self._console.height - 2) // max(len(running), 1) - _LINES_AROUND_A_TURN
        self._live.update("")
        for piece in pieces:
            self._print(piece)
        if not running:
            self._live.stop()
            return
        parts = [part for each in running for part in self._growing(each, lines_each)]
        self._live.update(Group(*parts))
        self._live.start()
        self._live.refresh()

    def close(self) -> None:
        self._live.stop()

    def _print(self, piece: Piece) -> None:
        for part in self._opening(piece):
            self._console.print(part)
        self._console.print(Prose(piece.text) if piece.message_id else text(piece.text, "dim"))
        self._last = piece

    def _opening(self, piece: Piece) -> list[RenderableType]:
        """What parts a piece from the last one that was printed."""
        last = self._last
        if not last or last.heading != piece.heading:
            return ["", self._heading(piece)]
        return [""] if piece.message_id or last.message_id else []

    def _growing(self, watched: WatchedTurn, lines: int) -> list[RenderableType]:
        turn = watched.turn
        assert turn.activity, "the turn is running"
        parts: list[RenderableType] = [""]
        held_back = self._feed.held_back.get(turn.turn_id)
        if held_back:
            parts += [self._heading(held_back), last_lines(self._console, held_back.text, lines)]
        seconds = turn.activity.elapsed_ms // 1000
        status = f"{short_id(turn.discussion_id)} {turn.activity.detail} ({seconds} s)"
        return [*parts, one_line_of(status, "dim")]

    def _heading(self, piece: Piece) -> Text:
        next_colour = _COLOURS[len(self._colours) % len(_COLOURS)]
        colour = self._colours.setdefault(piece.discussion, next_colour)
        return text(piece.heading, f"bold {colour}")
