"""Turns the states of several growing turns into one sequence of pieces to print. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from codex_discussion_mcp.api.results import Chunk, WholeTurn
from codex_discussion_mcp.api.watching import WatchedTurn
from codex_discussion_mcp.cli.output.text import summary_lines
from codex_discussion_mcp.util.ids import short_id
from codex_discussion_mcp.util.wire import one_line

_FENCE = re.compile(r" *(```|~~~)")


@dataclass(frozen=True)
class Piece:
    """A part of one message, or a note of one line, such as a command that Codex has run."""

    discussion: str  # The short id.
    speaker: str
    text: str
    message_id: str | None = None  # A note has none.

    @property
    def heading(self) -> str:
        return f"{self.discussion} {self.speaker}"


@dataclass
class _Progress:
    """How much of one turn has been given out."""

    texts: dict[str, str] = field(default_factory=dict)  # By the message's id.
    previous_texts: dict[str, str] = field(default_factory=dict)  # As they were at the last update.
    notes: set[str] = field(default_factory=set)


class Feed:
    """Holds growing text back, so that the answers of several turns are not shuffled word by word.

    A screen redraws the block that is still growing, so it gets whole blocks of Markdown. A pipe
    gets whole lines, and the rest too if the text has paused or no other turn is running.
    """

    def __init__(self, *, is_for_a_screen: bool) -> None:
        self.held_back: dict[str, Piece] = {}  # By the turn's id, after each update.
        self._is_for_a_screen = is_for_a_screen
        self._progress: defaultdict[str, _Progress] = defaultdict(_Progress)

    def update(self, turns: list[WatchedTurn]) -> list[Piece]:
        """The pieces that have become ready since the last update."""
        self.held_back = {}
        pieces: list[Piece] = []
        for watched in turns:
            pieces += self._news_in(watched, is_alone=len(turns) == 1)
            if watched.turn.status != "inProgress":
                self._progress.pop(watched.turn.turn_id)
        return pieces

    def _news_in(self, watched: WatchedTurn, *, is_alone: bool) -> Iterator[Piece]:
        turn = watched.turn
        progress = self._progress[turn.turn_id]
        selection = ", ".join(filter(None, [turn.model, turn.effort])) or "unknown model"
        blank = Piece(short_id(turn.discussion_id), f"{watched.role} ({selection})", "")
        for message in turn.messages:
            shown = progress.texts.get(message.id, "")
            if message.role == "progress":
                if not shown:
                    progress.texts[message.id] = message.text
                    yield replace(blank, text=message.text)
                continue
            piece = replace(blank, message_id=message.id)
            if message.role == "user":
                piece = replace(piece, speaker="Caller")
                if watched.judged_id:
                    message = replace(message, text=f"Judge {short_id(watched.judged_id)}.")
            start = len(shown) if message.text.startswith(shown) else 0
            end = self._end_of_ready_text(turn, message, start, is_alone=is_alone)
            progress.texts[message.id] = message.text[:end]
            progress.previous_texts[message.id] = message.text
            if end > start:
                yield replace(piece, text=message.text[start:end])
            if end < len(message.text):
                self.held_back[turn.turn_id] = replace(piece, text=message.text[end:])
        for note in _notes(watched):
            if note not in progress.notes:
                progress.notes.add(note)
                yield replace(blank, text=note)

    def _end_of_ready_text(
        self, turn: WholeTurn, message: Chunk, start: int, *, is_alone: bool
    ) -> int:
        text = message.text
        if message.complete or turn.status != "inProgress":
            return len(text)
        if self._is_for_a_screen:
            return end_of_finished_blocks(text, start)
        has_paused = self._progress[turn.turn_id].previous_texts.get(message.id) == text
        if is_alone or has_paused:
            return len(text)
        return max(text.rfind("\n") + 1, start)


def _notes(watched: WatchedTurn) -> Iterator[str]:
    """What the server has to say about a turn so far."""
    turn = watched.turn
    for headline in watched.headlines:
        yield f"Writing: {one_line(headline, 300)}"
    if turn.activity:
        if turn.activity.phase == "retrying":
            yield f"Retrying: {turn.activity.detail}"
        return
    if turn.review:
        yield from summary_lines(turn.review, turn.status)
    if turn.broken_citations:
        yield f"Cited, but not in the project: {', '.join(turn.broken_citations)}"
    for warning in turn.warnings:
        yield f"Warning: {warning}"
    ending = "Done." if turn.status == "completed" else turn.ending
    if turn.usage and turn.usage.input_tokens is not None:
        ending += f" Tokens: {turn.usage.input_tokens:,} in, {turn.usage.output_tokens or 0:,} out."
    yield ending


def end_of_finished_blocks(text: str, start: int) -> int:
    """Where the last block of Markdown ends that more text cannot change.

    A block ends at a blank line outside code, where the next line is not indented.
    """
    end = place = start
    is_in_code = follows_a_blank = False
    for line in text[start:].splitlines(keepends=True):
        if follows_a_blank and not is_in_code and not line[0].isspace():
            end = place
        if _FENCE.match(line):
            is_in_code = not is_in_code
        follows_a_blank = not line.strip()
        place += len(line)
    return end
