"""Defines a finding, and decides whether two findings describe the same defect. No I/O.

Models word the same defect differently each time, so findings are compared by their place and by
the similarity of their texts.
"""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from typing import Literal

from codex_discussion_mcp.review.evidence import Proof, Replay
from codex_discussion_mcp.util.values import Value
from codex_discussion_mcp.util.wire import shared_length

NEAR_LINES = 3  # Two findings that are at most this many lines apart count as in one place.
_BEFORE_CHANGE = {
    "passes": "The test passes without this change, so the change brought the defect in.",
    "fails": "The test fails without this change too, so the defect may be older.",
}
NGRAM_BYTES = 4
# The lowest `likeness` at which two titles, or two whole texts, count as similar.
ALIKE_TITLES = 0.25
ALIKE_TEXTS = 0.35
# Matches an identifier in prose: `in backticks`, snake_case, camelCase, or the name in call().
_CODE_NAME = re.compile(r"(?<=`)\w[^`]*(?=`)|\b\w+_\w+|\b[a-z]+[A-Z]\w*|\b\w+(?=\()", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Check(Value):
    """A second opinion on a finding, from a thread that has not seen the review."""

    status: Literal["confirmed", "refuted", "unsure"]
    reason: str


@dataclass(frozen=True, kw_only=True)
class Wording(Value):
    """The words in which one thread reported a finding."""

    title: str
    body: str


@dataclass(frozen=True, kw_only=True)
class Finding(Value):
    """One defect, as a model reported it, with what the server has found out about it."""

    # The following fields come from the model.
    id: str | None = None  # Such as "F1". The ledger assigns it, and the model may refer to it.
    title: str
    body: str = ""
    priority: int  # From 0, the most urgent, to 3.
    confidence: float = 0.5  # The model's probability that the defect is real.
    path: str
    start_line: int = 0  # 0 if the model named no line.
    end_line: int = 0
    proof: Proof | None = None
    proof_name: str | None = None  # The name that the server gave the proof, such as "proof-1".

    # The following fields are added by the server.
    in_diff: bool = False  # The finding touches something that the change edits.
    cell: int | None = None  # The number of the cell, from 1, if the file is a notebook.
    missing_place: str | None = None  # The place that the model named, if it does not exist.
    source: dict[int, str] = field(default_factory=dict)  # The first cited lines, by line number.
    # The digest of all reviewed files, and the version of this file, at the latest report.
    state: str | None = None
    file_version: str | None = None
    # The model of each thread that reported the finding, if several models review (`panel`).
    found_by: list[str] = field(default_factory=list)
    # The texts of the reports that were merged into this one, kept in case the merge was wrong.
    also_reported_as: list[Wording] = field(default_factory=list)
    check: Check | None = None
    replay: Replay | None = None  # The result of running `proof`.
    may_be_proven: bool = False  # The finding names a proof that the store has lost.

    # The following fields are set only in the server's own finding that the project's tests fail.
    broken_command: str | None = None  # The test command.
    failing_tests: list[str] = field(default_factory=list)  # Empty if the runner names no test.
    failing_cases: list[str] = field(default_factory=list)  # The tests' full ids, with parameters.

    @property
    def place(self) -> str:
        """The path with its lines, such as "a.py:3-4", or the path alone if there are none."""
        return f"{self.path}:{self.start_line}-{self.end_line}" if self.start_line else self.path

    @property
    def is_proven(self) -> bool:
        return bool(self.replay and self.replay.status == "proven")

    @property
    def text(self) -> str:
        return f"{self.title} {self.body}"

    @property
    def path_and_title(self) -> tuple[str, str]:
        """A key that is equal for repeats of a finding. It ignores the case of the title."""
        return self.path, unicodedata.normalize("NFKC", self.title).casefold()

    def with_proof_of(self, other: "Finding") -> "Finding":
        return replace(
            self,
            proof=other.proof,
            proof_name=other.proof_name,
            replay=other.replay,
        )

    def is_near(self, other: "Finding", lines: int = NEAR_LINES) -> bool:
        """Whether both findings are in one notebook cell, or at most `lines` apart in one file."""
        # Line numbers are unreliable in a notebook, since they shift when a cell's output changes.
        if self.cell and other.cell:
            return (self.path, self.cell) == (other.path, other.cell)
        distance = max(self.start_line, other.start_line) - min(self.end_line, other.end_line)
        return self.path == other.path and distance <= lines

    # The answer, the terminal and the hooks all describe a finding with the next two members.

    @property
    def qualifiers(self) -> str:
        """Short notes on the finding, such as "cell 2, confidence 0.8, outside the diff"."""
        cell = f"cell {self.cell}, " if self.cell else ""
        outside = "" if self.in_diff else ", outside the diff"
        return f"{cell}confidence {self.confidence:g}{outside}"

    def remarks(self) -> list[str]:
        """Return lines of text about the finding's other reports, its check and its proof."""
        lines = []
        for wording in self.also_reported_as:
            lines.append(f"Also reported as: {wording.title}. {wording.body}")
        if self.found_by:
            lines.append(f"Found by: {', '.join(self.found_by)}.")
        if self.check and not self.is_proven:
            lines.append(f"Check: {self.check.status}. {self.check.reason}")
        replay = self.replay
        if self.proof and replay:
            lines.append(f"Proof: {replay.status}. {replay.reason or ''}".strip())
            if replay.status == "proven" and replay.before_change in _BEFORE_CHANGE:
                lines.append(_BEFORE_CHANGE[replay.before_change])
            lines += [f"Caveat: {caveat}" for caveat in replay.caveats]
        return lines


def likeness(one: str, other: str) -> float:
    """Return the similarity of two texts, from 0 to 1, as the Dice coefficient of their n-grams.

    An n-gram is the shortest run of letters that fills four bytes of UTF-8: four Latin letters, or
    two Korean or Chinese ones. Such runs carry about the same amount of meaning, so one threshold
    serves all languages, and no text has to be split into words.
    """
    first = _ngrams(_letters(one))
    second = _ngrams(_letters(other))
    if not (first and second):
        return 1.0 if _letters(one) == _letters(other) else 0.0
    return 2 * len(first & second) / (len(first) + len(second))


def _letters(text: str) -> str:
    """Return only the letters and digits of the text's beginning, normalised and case-folded."""
    normalised = unicodedata.normalize("NFKC", text[:4000]).casefold()
    return re.sub(r"[\W_]+", "", normalised)


def _ngrams(letters: str) -> set[str]:
    ngrams = set()
    for start in range(len(letters)):
        for end in range(start + 1, min(start + NGRAM_BYTES, len(letters)) + 1):
            if len(letters[start:end].encode()) >= NGRAM_BYTES:
                ngrams.add(letters[start:end])
                break
    return ngrams


def is_restated(old: Finding, new: Finding, *, is_strict: bool) -> bool:
    """Whether `new`, to which the model gave the id of `old`, really describes the same defect.

    With `is_strict`, the file must be the same and the texts similar. Use it where a wrong match
    would drop `new` as dismissed, or give it the proof of another defect.
    """
    if old.path != new.path:
        return old.title.casefold() == new.title.casefold() and not is_strict
    title_likeness = likeness(old.title, new.title)
    if title_likeness >= ALIKE_TITLES or likeness(old.text, new.text) >= ALIKE_TEXTS:
        return True
    if is_strict:
        return False
    return old.is_near(new) or title_likeness > 0


def is_same_defect(one: Finding, other: Finding) -> bool:
    """Whether two threads clearly report the same defect. In case of doubt, the answer is no."""
    if not one.is_near(other):
        return False
    have_different_proofs = one.is_proven and other.is_proven and one.proof != other.proof
    if have_different_proofs or _have_different_subjects(one.title, other.title):
        return False
    if likeness(one.title, other.title) < ALIKE_TITLES:
        return False
    return likeness(one.text, other.text) >= ALIKE_TEXTS


def _have_different_subjects(one: str, other: str) -> bool:
    """Whether two titles are about different things, like "start is null" and "end is null"."""
    names = set(_CODE_NAME.findall(one))
    other_names = set(_CODE_NAME.findall(other))
    if names - other_names and other_names - names:
        return True  # Each title has an identifier that the other lacks.

    # Otherwise, look for the same sentence with one piece swapped for another.
    first = _letters(one)
    second = _letters(other)
    prefix_length = shared_length(first, second)
    suffix_length = shared_length(first[prefix_length:][::-1], second[prefix_length:][::-1])
    shared = prefix_length + suffix_length
    both_have_own_piece = shared < min(len(first), len(second))
    are_mostly_equal = shared >= max(len(first), len(second)) / 2
    return both_have_own_piece and are_mostly_equal


def merge_findings(first: Finding, second: Finding) -> Finding:
    """Combine two reports of one defect. Keep both texts, the higher urgency and the best proof."""
    with_best_proof = first
    if second.proof and not first.is_proven and (second.is_proven or not first.proof):
        with_best_proof = second

    wording = Wording(title=second.title, body=second.body)
    known_wordings = [Wording(title=first.title, body=first.body), *first.also_reported_as]
    also_reported_as = first.also_reported_as
    if wording not in known_wordings:
        also_reported_as = [*also_reported_as, wording]

    return replace(
        first,
        priority=min(first.priority, second.priority),
        confidence=max(first.confidence, second.confidence),
        found_by=[*first.found_by, *second.found_by],
        also_reported_as=also_reported_as,
        proof=with_best_proof.proof,
        proof_name=with_best_proof.proof_name,
        replay=with_best_proof.replay,
    )
