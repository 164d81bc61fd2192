"""Decides what `watch` prints next. This module does no I/O.

`watch` polls the full state of every running turn. A `Feed` compares each state with what it has
already returned, and turns the news of all turns into one sequence of pieces.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from codex_discussion_mcp.api.results import Chunk, WholeTurn
from codex_discussion_mcp.api.watching import WatchedTurn
from codex_discussion_mcp.cli.output.text import summary_lines
from codex_discussion_mcp.util.ids import short_id
from codex_discussion_mcp.util.wire import one_line

# The line that opens or closes a block of code in Markdown.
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
    """How much of one turn the feed has already returned."""

    # The returned part of each message, by the message's id.
    texts: dict[str, str] = field(default_factory=dict)
    # Each message's whole text at the last update, which shows whether it has paused.
    previous_texts: dict[str, str] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)


class Feed:
    """Returns new text in whole blocks or lines, so that parallel answers do not mix word by word.

    For a screen, the feed returns whole blocks of Markdown, and the screen redraws the unfinished
    block from `held_back`. For a pipe it returns whole lines, and an unfinished line too if the
    text has paused or no other turn is running.
    """

    def __init__(self, *, is_for_a_screen: bool) -> None:
        # The text that the last update did not return yet, by the turn's id.
        self.held_back: dict[str, Piece] = {}
        self._is_for_a_screen = is_for_a_screen
        self._progress: defaultdict[str, _Progress] = defaultdict(_Progress)

    def update(self, turns: list[WatchedTurn]) -> list[Piece]:
        """Return the pieces that have become ready since the last update."""
        self.held_back = {}
        pieces: list[Piece] = []
        for watched in turns:
            pieces += self._news_in(watched, is_alone=len(turns) == 1)
            if watched.turn.status != "inProgress":
                self._progress.pop(watched.turn.turn_id)
        return pieces

    def _news_in(self, watched: WatchedTurn, *, is_alone: bool) -> Iterator[Piece]:
        """Yield one turn's new pieces, and put its unfinished text into `held_back`."""
        turn = watched.turn
        progress = self._progress[turn.turn_id]
        selection = ", ".join(part for part in (turn.model, turn.effort) if part) or "unknown model"
        template = Piece(short_id(turn.discussion_id), f"{watched.role} ({selection})", "")
        for message in turn.messages:
            shown = progress.texts.get(message.id, "")
            if message.role == "progress":  # A step of Codex's, such as a command, becomes a note.
                if not shown:
                    progress.texts[message.id] = message.text
                    yield replace(template, text=message.text)
                continue
            piece = replace(template, message_id=message.id)
            if message.role == "user":
                piece = replace(piece, speaker="Caller")
                if watched.judged_id:  # For `conclude`, one line stands for the judge's prompt.
                    message = replace(message, text=f"Judge {short_id(watched.judged_id)}.")
            # A message that Codex has rewritten is shown again from its start.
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
                yield replace(template, text=note)

    def _end_of_ready_text(
        self, turn: WholeTurn, message: Chunk, start: int, *, is_alone: bool
    ) -> int:
        """Return the offset up to which the message can be printed now."""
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
    """Yield all notes on a turn so far: findings being written, retries, and how it ended."""
    turn = watched.turn
    for headline in watched.headlines:
        yield f"Writing: {one_line(headline, 300)}"
    if turn.activity:
        if turn.activity.phase == "retrying":
            yield f"Retrying: {turn.activity.detail}"
        return
    if turn.review:
        answer = turn.messages[-1].text if turn.messages else ""
        for line in summary_lines(turn.review, turn.status):
            if line not in answer:
                yield line
    if turn.broken_citations:
        yield f"Cited, but not in the project: {', '.join(turn.broken_citations)}"
    for warning in turn.warnings:
        yield f"Warning: {warning}"
    ending = "Done." if turn.status == "completed" else turn.ending
    if turn.usage and turn.usage.input_tokens is not None:
        ending += f" Tokens: {turn.usage.input_tokens:,} in, {turn.usage.output_tokens or 0:,} out."
    yield ending


def end_of_finished_blocks(text: str, start: int) -> int:
    """Return the offset after the last block of Markdown that more text cannot change.

    A block ends at a blank line outside code, if the next line is not indented. The search begins
    at `start`, which is also the result if no block has ended.
    """
    end = start
    offset = start
    is_in_code = False
    follows_a_blank = False
    for line in text[start:].splitlines(keepends=True):
        if follows_a_blank and not is_in_code and not line[0].isspace():
            end = offset
        if _FENCE.match(line):
            is_in_code = not is_in_code
        follows_a_blank = not line.strip()
        offset += len(line)
    return end
