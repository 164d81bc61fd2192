"""Writes a discussion as a Markdown document for `show`, with its conclusion or verdict first.

The document is written piece by piece, so it can follow a running turn. Every line of a message
is put in a block quote, so nothing in a message can pass for a heading of the document.
"""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

from codex_discussion_mcp.api.results import Chunk, Judged, ReviewResult, WholeDiscussion, WholeTurn
from codex_discussion_mcp.cli.output.inert import LINE_END, inert
from codex_discussion_mcp.cli.output.local_paths import without_local_paths
from codex_discussion_mcp.cli.output.text import summary_lines
from codex_discussion_mcp.util.wire import printable

# With `ask --position`, Codex answers in two turns. These notes say which is which.
_NOTES = {
    "independent": " This is its own view, given before it heard yours.",
    "position": " It has now heard your view.",
}


Escape = Callable[..., str]  # Either `inert` or `_unescaped`.


def _unescaped(text: str, *, is_complete: bool = True) -> str:
    return text


class MarkdownWriter:
    """Writes one discussion. Call `begin`, then `update` for each state of a turn, then `end`."""

    def __init__(
        self, write: Callable[[str], object], project: Path, is_for_a_person: bool = False
    ) -> None:
        """`write` gets each piece of text. Paths are made relative to `project`.

        Set `is_for_a_person` for a terminal. Times are then local, and HTML and images are not
        escaped, since a terminal does not load them.
        """
        self._output = write
        self._is_for_a_person = is_for_a_person
        self._escape: Escape = _unescaped if is_for_a_person else inert
        self._project = project
        # The speaker and the turn's id of the last heading.
        self._speaker: tuple[str, str] | None = None
        # The text written so far for each message, by the turn's id and the message's id.
        self._written: dict[tuple[str, str], str] = {}
        # The key of the message at the very end of the output, which can still be continued.
        self._open_message: tuple[str, str] | None = None

    def begin(self, whole: WholeDiscussion) -> None:
        """Write the title, and the conclusion and the latest review's verdict if there are any."""
        about = whole.about
        self._write(f"# Discussion {about.discussion_id}")
        updated = about.updated_at
        if self._is_for_a_person:
            updated = f"{datetime.fromisoformat(updated).astimezone():%Y-%m-%d %H:%M}"
        branch = f", on {_code(about.branch)}" if about.branch else ""
        self._block(f"Project: {_code(self._project.name)}{branch}. Last updated: {updated}.")
        if whole.conclusion:
            for block in _conclusion(whole.conclusion, self._escape):
                self._block(block)
        review_turns = [turn for turn in whole.turns if turn.review]
        if review_turns and about.status != "inProgress":
            for block in _verdict(review_turns[-1], self._escape):
                self._block(block)

    def update(self, turn: WholeTurn) -> None:
        """Write what is new in the turn. Pass an ended turn only once, or its results repeat."""
        for message in turn.messages:
            self._message(turn, message)
        if turn.status != "inProgress":
            for block in _results(turn, self._escape):
                self._block(block)

    def end(self, whole: WholeDiscussion) -> None:
        if whole.about.status == "inProgress":
            self._block("**The turn is still running.**")
        self._write("\n")

    def _message(self, turn: WholeTurn, message: Chunk) -> None:
        """Write a message's new text. Write all of it again if it cannot be continued in place."""
        key = (turn.turn_id, message.id)
        text = message.text
        is_complete = message.complete or turn.status != "inProgress"
        if not is_complete:
            # Hold back the last line from its first "/" or "~". Half of a local path could not be
            # recognised and removed.
            text = re.sub(r"[/~][^\n]*\Z", "", text)
        text = without_local_paths(text, self._project)
        if message.role != "progress":
            text = self._escape(text, is_complete=is_complete)
        before = self._written.get(key, "")
        if text == before:
            return
        self._written[key] = text
        if key == self._open_message and text.startswith(before):
            self._write(_quoted(text[len(before) :]))
            return
        speaker = "You" if message.role == "user" else "Codex"
        if self._speaker != (speaker, turn.turn_id):
            self._speaker = (speaker, turn.turn_id)
            self._block(f"## {speaker}")
            if speaker == "Codex":
                note = _NOTES.get(turn.kind or "", "")
                self._block(f"Answered by {_answerer(turn.model, turn.effort)}.{note}")
        if message.role == "progress":
            self._block(f"    {text}")
        else:
            self._block(f"> {_quoted(text)}")
            self._open_message = key

    def _write(self, text: str) -> None:
        self._output(printable(text))

    def _block(self, text: str) -> None:
        """Write a new paragraph, without this machine's paths."""
        self._write(f"\n\n{without_local_paths(text, self._project)}")
        self._open_message = None


def _conclusion(judged: Judged, escape: Escape) -> Iterator[str]:
    """Yield the blocks of the section with the result of `conclude`."""
    yield "## Conclusion"
    judge = _answerer(judged.model, judged.effort)
    later = " The discussion went on after it." if judged.outdated else ""
    yield f"Judged by {judge}, in a new session that was not told who took which side.{later}"
    yield f"> {_quoted(escape(judged.text))}"
    yield from _broken_citations(judged.broken_citations)


def _verdict(turn: WholeTurn, escape: Escape) -> Iterator[str]:
    """Yield the blocks of the section with a review's verdict, findings and dismissals."""
    assert turn.review
    yield f"## Verdict: {turn.review.verdict}"
    items = []
    for finding in turn.review.findings:
        proof = f" Proof: {finding.proof.status}." if finding.proof else ""
        check = f" Check: {finding.check.status}." if finding.check else ""
        items.append(f"{finding.headline} ({finding.place}).{proof}{check}")
    for dismissal in turn.dismissals:
        reason = dismissal.reason or "no reason was given"
        items.append(f"Dismissed: {dismissal.id} {dismissal.title} ({reason})")
    if items:
        yield "\n".join(f"- {escape(_on_one_line(item))}" for item in items)


def _broken_citations(citations: list[str]) -> Iterator[str]:
    if citations:
        listed = ", ".join(map(_code, citations))
        yield f"**Broken citations**, of places that do not exist: {listed}."


def _results(turn: WholeTurn, escape: Escape) -> Iterator[str]:
    """Yield the blocks after an ended turn: its patch, review, token usage and warnings."""
    if turn.patch:
        yield f"What Codex changed in its copy:\n\n{_verbatim(turn.patch)}"
    if turn.review:
        yield from _review(turn.review, turn.status)
    yield from _broken_citations(turn.broken_citations)
    usage = turn.usage
    if usage and usage.input_tokens is not None:
        yield f"Tokens: {usage.input_tokens:,} in, {usage.output_tokens or 0:,} out."
    for warning in turn.warnings:
        yield escape(f"**Warning:** {warning}")
    if turn.status != "completed":
        yield f"**{escape(_on_one_line(turn.ending))}**"


def _review(review: ReviewResult, status: str) -> Iterator[str]:
    for finding in review.findings:
        proof = finding.proof
        if proof:
            parts = [f"$ {proof.command}", proof.output, proof.test, proof.fix]
            shown = "\n".join(part for part in parts if part)
            yield f"The server's replay of {finding.id}: {proof.status}.\n\n{_verbatim(shown)}"
    summary = "\n".join(summary_lines(review, status))
    verdict: str = review.verdict
    if verdict == "notReviewed" and review.has_all_files and review.tests:
        verdict += ", which here means no pass because of the tests"
    yield f"Verdict: {verdict}.\n\n{_verbatim(summary)}".strip()


def _answerer(model: str | None, effort: str | None) -> str:
    if not model:
        return "a model that was not recorded"
    return f"{_code(model)} at effort {_code(effort)}" if effort else _code(model)


def _quoted(text: str) -> str:
    """Return the text with "> " after each line break. The caller quotes the first line."""
    return LINE_END.sub("\n> ", text)


def _verbatim(text: str) -> str:
    """Return the text as an indented block of code."""
    return "\n".join(f"    {line}" for line in LINE_END.split(text.rstrip()))


def _code(text: str) -> str:
    """Return the text as inline code. Backticks and line breaks in it become spaces."""
    content = _on_one_line(text.replace("`", " "))
    return f"`{content}`"


def _on_one_line(text: str) -> str:
    return " ".join(text.split())
