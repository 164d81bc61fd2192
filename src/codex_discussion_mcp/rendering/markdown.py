"""A discussion as a decision record in Markdown, written piece by piece as its turns grow.

Every line of a message is quoted, so nothing in it can pass for a heading of the record.
"""

import re
from collections.abc import Callable, Iterator

from codex_discussion_mcp.api.results import Chunk, Entry, ReviewResult, Whole, WholeTurn
from codex_discussion_mcp.base.wire import printable
from codex_discussion_mcp.rendering.inert import inert
from codex_discussion_mcp.rendering.text import summary_lines

_LINE_END = re.compile(r"\n|\u2028|\u2029")
_NOTES = {
    "independent": " This is its own view, given before it heard yours.",
    "position": " It has now heard your view.",
}


class MarkdownWriter:
    def __init__(self, write: Callable[[str], object]) -> None:
        self._output = write
        self._speaker: tuple[str, str] | None = None  # With the turn's id.
        self._written: dict[tuple[str, str], str] = {}  # The text so far of each message.
        self._open: tuple[str, str] | None = None  # The message that was written last.

    def begin(self, about: Entry) -> None:
        self._write(f"# Discussion {about.discussion_id}")
        self._block(f"Project: {_code(about.cwd)}. Last updated: {about.updated_at}.")

    def update(self, turn: WholeTurn) -> None:
        """Writes what is new in the turn. Give an ended turn once only."""
        for message in turn.messages:
            self._message(turn, message)
        if turn.status != "inProgress":
            for block in _results(turn):
                self._block(block)

    def end(self, whole: Whole) -> None:
        if whole.about.status == "inProgress":
            self._block("**The turn is still running.**")
        judged = whole.conclusion
        if judged:
            self._block("## Conclusion")
            judge = _answerer(judged.model, judged.effort)
            self._block(f"The opinion of a fresh thread that saw both sides unnamed: {judge}.")
            self._block(f"> {_quoted(inert(judged.text))}")
        self._write("\n")

    def _message(self, turn: WholeTurn, message: Chunk) -> None:
        key, text = (turn.turn_id, message.id), message.text
        if message.role != "progress":
            text = inert(text, is_complete=message.complete or turn.status != "inProgress")
        before = self._written.get(key, "")
        if text == before:
            return
        self._written[key] = text
        if key == self._open and text.startswith(before):
            self._write(_quoted(text[len(before) :]))
            return
        speaker = "You" if message.role == "user" else "Codex"
        if self._speaker != (speaker, turn.turn_id):
            self._speaker = speaker, turn.turn_id
            self._block(f"## {speaker}")
            if speaker == "Codex":
                note = _NOTES.get(turn.kind or "", "")
                self._block(f"Answered by {_answerer(turn.model, turn.effort)}.{note}")
        if message.role == "progress":
            self._block(f"    {text}")
        else:
            self._block(f"> {_quoted(text)}")
            self._open = key

    def _write(self, text: str) -> None:
        self._output(printable(text))

    def _block(self, text: str) -> None:
        self._write(f"\n\n{text}")
        self._open = None


def _results(turn: WholeTurn) -> Iterator[str]:
    """What the server itself saw in an ended turn."""
    if turn.patch:
        yield f"What Codex changed in its copy:\n\n{_verbatim(turn.patch)}"
    if turn.review:
        yield from _review(turn.review, turn.status)
    for warning in turn.warnings:
        yield inert(f"**Warning:** {warning}")
    if turn.status != "completed":
        yield f"**{inert(' '.join(turn.ending.split()))}**"


def _review(review: ReviewResult, status: str) -> Iterator[str]:
    for finding in review.findings:
        proof = finding.proof
        if proof:
            shown = "\n".join(
                filter(None, [f"$ {proof.command}", proof.output, proof.test, proof.fix])
            )
            yield f"The server's replay of {finding.id}: {proof.status}.\n\n{_verbatim(shown)}"
    summary = "\n".join(summary_lines(review, status))
    yield f"Verdict: {review.verdict}.\n\n{_verbatim(summary)}".strip()


def _answerer(model: str | None, effort: str | None) -> str:
    if not model:
        return "a model that was not recorded"
    return f"{_code(model)} at effort {_code(effort)}" if effort else _code(model)


def _quoted(text: str) -> str:
    return _LINE_END.sub("\n> ", text)


def _verbatim(text: str) -> str:
    return "\n".join(f"    {line}" for line in _LINE_END.split(text.rstrip()))


def _code(text: str) -> str:
    return f"`{' '.join(text.replace('`', ' ').split())}`"
