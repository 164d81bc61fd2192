"""A finding, and whether two of them are about the same defect. No I/O."""

import re
import unicodedata
from dataclasses import dataclass, field, replace
from typing import Literal

from codex_discussion_mcp.review.evidence import Proof, Replay
from codex_discussion_mcp.util.values import Value
from codex_discussion_mcp.util.wire import shared_length

NEAR_LINES = 3
_BEFORE_CHANGE = {
    "passes": "The test passes without this change, so the change brought the defect in.",
    "fails": "The test fails without this change too, so the defect may be older.",
}
GRAM_BYTES = 4
ALIKE_TITLES = 0.25
ALIKE_TEXTS = 0.35
_CODE_NAME = re.compile(r"(?<=`)\w[^`]*(?=`)|\b\w+_\w+|\b[a-z]+[A-Z]\w*|\b\w+(?=\()", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Check(Value):
    """A fresh thread's opinion of a finding."""

    status: Literal["confirmed", "refuted", "unsure"]
    reason: str


@dataclass(frozen=True, kw_only=True)
class Wording(Value):
    title: str
    body: str


@dataclass(frozen=True, kw_only=True)
class Finding(Value):
    # What the model said
    id: str | None = None
    title: str
    body: str = ""
    priority: int
    confidence: float = 0.5
    path: str
    start_line: int = 0  # 0 where the model named none.
    end_line: int = 0
    proof: Proof | None = None
    proof_name: str | None = None  # Of a proof that the server has captured.
    # What the server saw
    in_diff: bool = False
    cell: int | None = None  # In a notebook, from 1.
    missing_place: str | None = None  # The lines that the model named, if the file lacks them.
    source: dict[int, str] = field(default_factory=dict)  # The text of its first lines.
    state: str | None = None  # The digest of what was reviewed when it was last reported.
    file_version: str | None = None  # The same for its own file.
    # The model of each thread that reported it, in a panel.
    found_by: list[str] = field(default_factory=list)
    # So that a wrong merge loses nothing.
    also_reported_as: list[Wording] = field(default_factory=list)
    check: Check | None = None
    replay: Replay | None = None
    may_be_proven: bool = False  # The finding names a proof that the store has lost.
    broken_command: str | None = None  # In the server's own finding that the project's tests fail.
    failing_tests: list[str] = field(default_factory=list)  # In the same, if the runner names them.
    failing_cases: list[str] = field(default_factory=list)  # Their whole ids, with parameters.

    @property
    def place(self) -> str:
        return f"{self.path}:{self.start_line}-{self.end_line}" if self.start_line else self.path

    @property
    def is_proven(self) -> bool:
        return bool(self.replay and self.replay.status == "proven")

    @property
    def text(self) -> str:
        return f"{self.title} {self.body}"

    @property
    def gist(self) -> tuple[str, str]:
        return self.path, unicodedata.normalize("NFKC", self.title).casefold()

    def with_proof_of(self, other: "Finding") -> "Finding":
        return replace(
            self,
            proof=other.proof,
            proof_name=other.proof_name,
            replay=other.replay,
        )

    def is_near(self, other: "Finding", lines: int = NEAR_LINES) -> bool:
        if self.cell and other.cell:  # Its outputs move the lines of a notebook's file.
            return (self.path, self.cell) == (other.path, other.cell)
        gap = max(self.start_line, other.start_line) - min(self.end_line, other.end_line)
        return self.path == other.path and gap <= lines

    # The one wording of a finding, for the answer, the terminal and the hooks

    @property
    def qualifiers(self) -> str:
        cell = f"cell {self.cell}, " if self.cell else ""
        outside = "" if self.in_diff else ", outside the diff"
        return f"{cell}confidence {self.confidence:g}{outside}"

    def remarks(self) -> list[str]:
        """What other threads and the server's replay have made of it, a line each."""
        lines = [f"Also reported as: {each.title}. {each.body}" for each in self.also_reported_as]
        if self.found_by:
            lines.append(f"Found by: {', '.join(self.found_by)}.")
        if self.check and not self.is_proven:
            lines.append(f"Check: {self.check.status}. {self.check.reason}")
        replay = self.replay
        if self.proof and replay:
            lines.append(f"Proof: {replay.status}. {replay.reason or ''}".strip())
            if replay.status == "proven" and replay.before_change in _BEFORE_CHANGE:
                lines.append(_BEFORE_CHANGE[replay.before_change])
            lines += [f"Caveat: {each}" for each in replay.caveats]
        return lines


def likeness(one: str, other: str) -> float:
    """From 0 to 1: the share of their short runs of letters that two texts have in common.

    A run has four bytes of UTF-8 or just over: four Latin letters, or two Korean or Chinese ones.
    Those say about as much, so one threshold serves all languages, with no spaces or word list.
    """
    first, second = _runs(_letters(one)), _runs(_letters(other))
    if not (first and second):
        return float(_letters(one) == _letters(other))
    return 2 * len(first & second) / (len(first) + len(second))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text[:4000]).casefold())


def _runs(letters: str) -> set[str]:
    runs = set()
    for start in range(len(letters)):
        for end in range(start + 1, min(start + GRAM_BYTES, len(letters)) + 1):
            if len(letters[start:end].encode()) >= GRAM_BYTES:
                runs.add(letters[start:end])
                break
    return runs


def is_restated(old: Finding, new: Finding, *, is_strict: bool) -> bool:
    """Whether `new`, which the model gave `old`'s id, is about the same defect.

    `is_strict` is for where a mistake would lose the new one, or lend it a proof.
    """
    if old.path != new.path:
        return old.title.casefold() == new.title.casefold() and not is_strict
    titles = likeness(old.title, new.title)
    if titles >= ALIKE_TITLES or likeness(old.text, new.text) >= ALIKE_TEXTS:
        return True
    return not is_strict and (old.is_near(new) or titles > 0)


def is_same_defect(one: Finding, other: Finding) -> bool:
    """Whether two threads surely report one defect. In doubt they are two."""
    have_own_proofs = one.is_proven and other.is_proven and one.proof != other.proof
    return (
        one.is_near(other)
        and not (have_own_proofs or _name_other_things(one.title, other.title))
        and likeness(one.title, other.title) >= ALIKE_TITLES
        and likeness(one.text, other.text) >= ALIKE_TEXTS
    )


def _name_other_things(one: str, other: str) -> bool:
    """Whether two titles are one sentence about two things: "start is null", "end is null"."""
    names, other_names = set(_CODE_NAME.findall(one)), set(_CODE_NAME.findall(other))
    if names - other_names and other_names - names:
        return True
    first, second = _letters(one), _letters(other)
    head = shared_length(first, second)
    tail = shared_length(first[head:][::-1], second[head:][::-1])
    shorter, longer = sorted([len(first), len(second)])
    return head + tail < shorter and head + tail >= longer / 2


def merged(first: Finding, second: Finding) -> Finding:
    """One finding for two reports. It has the higher priority, the better proof and both texts."""
    has_better_proof = second.proof and (second.is_proven or not first.proof)
    proven = second if has_better_proof and not first.is_proven else first
    wording = Wording(title=second.title, body=second.body)
    is_repeat = wording in (Wording(title=first.title, body=first.body), *first.also_reported_as)
    return replace(
        first,
        priority=min(first.priority, second.priority),
        confidence=max(first.confidence, second.confidence),
        found_by=[*first.found_by, *second.found_by],
        also_reported_as=first.also_reported_as
        if is_repeat
        else [*first.also_reported_as, wording],
        proof=proven.proof,
        proof_name=proven.proof_name,
        replay=proven.replay,
    )
