"""A discussion as a decision record in Markdown, written piece by piece as its turns grow.

Every line of a message is quoted, so nothing in it can pass for a heading of the record.
"""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

from codex_discussion_mcp.api.results import Chunk, Judged, ReviewResult, Whole, WholeTurn
from codex_discussion_mcp.cli.output.inert import LINE_END, inert
from codex_discussion_mcp.cli.output.local_paths import without_local_paths
from codex_discussion_mcp.cli.output.text import summary_lines
from codex_discussion_mcp.util.wire import printable

_NOTES = {
    "independent": " This is its own view, given before it heard yours.",
    "position": " It has now heard your view.",
}


Escape = Callable[..., str]


def _as_it_is(text: str, *, is_complete: bool = True) -> str:
    return text


class MarkdownWriter:
    def __init__(
        self, write: Callable[[str], object], project: Path, is_for_a_person: bool = False
    ) -> None:
        """A terminal loads no image and runs no HTML, so for a person nothing is escaped."""
        self._output = write
        self._is_for_a_person = is_for_a_person
        self._escape: Escape = _as_it_is if is_for_a_person else inert
        self._project = project
        self._speaker: tuple[str, str] | None = None  # With the turn's id.
        self._written: dict[tuple[str, str], str] = {}  # The text so far of each message.
        self._open: tuple[str, str] | None = None  # The message that was written last.

    def begin(self, whole: Whole) -> None:
        """Writes the heading, and what the discussion has come to."""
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
        rounds = [turn for turn in whole.turns if turn.review]
        if rounds and about.status != "inProgress":
            for block in _verdict(rounds[-1], self._escape):
                self._block(block)

    def update(self, turn: WholeTurn) -> None:
        """Writes what is new in the turn. Give an ended turn once only."""
        for message in turn.messages:
            self._message(turn, message)
        if turn.status != "inProgress":
            for block in _results(turn, self._escape):
                self._block(block)

    def end(self, whole: Whole) -> None:
        if whole.about.status == "inProgress":
            self._block("**The turn is still running.**")
        self._write("\n")

    def _message(self, turn: WholeTurn, message: Chunk) -> None:
        key, text = (turn.turn_id, message.id), message.text
        is_complete = message.complete or turn.status != "inProgress"
        if not is_complete:  # A path is known only once its line is whole.
            text = re.sub(r"[/~][^\n]*\Z", "", text)
        text = without_local_paths(text, self._project)
        if message.role != "progress":
            text = self._escape(text, is_complete=is_complete)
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
        self._write(f"\n\n{without_local_paths(text, self._project)}")
        self._open = None


def _conclusion(judged: Judged, escape: Escape) -> Iterator[str]:
    yield "## Conclusion"
    judge = _answerer(judged.model, judged.effort)
    later = " The discussion went on after it." if judged.outdated else ""
    yield f"The opinion of a fresh thread that saw both sides unnamed: {judge}.{later}"
    yield f"> {_quoted(escape(judged.text))}"
    yield from _broken(judged.broken_citations)


def _verdict(turn: WholeTurn, escape: Escape) -> Iterator[str]:
    assert turn.review
    yield f"## Verdict: {turn.review.verdict}"
    items = []
    for each in turn.review.findings:
        proof = f" Proof: {each.proof.status}." if each.proof else ""
        check = f" Check: {each.check.status}." if each.check else ""
        items.append(f"{each.headline} ({each.place}).{proof}{check}")
    for dismissal in turn.dismissals:
        reason = dismissal.reason or "no reason was given"
        items.append(f"Dismissed: {dismissal.id} {dismissal.title} ({reason})")
    if items:
        yield "\n".join(f"- {escape(' '.join(item.split()))}" for item in items)


def _broken(citations: list[str]) -> Iterator[str]:
    if citations:
        listed = ", ".join(map(_code, citations))
        yield f"**Broken citations**, of places that do not exist: {listed}."


def _results(turn: WholeTurn, escape: Escape) -> Iterator[str]:
    """What the server itself saw in an ended turn."""
    if turn.patch:
        yield f"What Codex changed in its copy:\n\n{_verbatim(turn.patch)}"
    if turn.review:
        yield from _review(turn.review, turn.status)
    yield from _broken(turn.broken_citations)
    usage = turn.usage
    if usage and usage.input_tokens is not None:
        yield f"Tokens: {usage.input_tokens:,} in, {usage.output_tokens or 0:,} out."
    for warning in turn.warnings:
        yield escape(f"**Warning:** {warning}")
    if turn.status != "completed":
        yield f"**{escape(' '.join(turn.ending.split()))}**"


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
    return LINE_END.sub("\n> ", text)


def _verbatim(text: str) -> str:
    return "\n".join(f"    {line}" for line in LINE_END.split(text.rstrip()))


def _code(text: str) -> str:
    return f"`{' '.join(text.replace('`', ' ').split())}`"
