"""A finding, and whether two of them are about the same defect. No I/O."""

import re
from typing import Literal

from codex_discussion_mcp.base.values import Value
from codex_discussion_mcp.proofs.values import Proof, Replay

NEAR_LINES = 3
UNKNOWN_REPLAY = Replay(status="inconclusive", reason="Unknown: the server has no replay of it.")
_CODE_NAME = re.compile(r"(?<=`)\w[^`]*(?=`)|\b\w+_\w+|\b[a-z]+[A-Z]\w*|\b\w+(?=\()")
_FILLER = frozenset(
    "a an and are as at be by for from in is it its not of on or that the this to when with".split()  # noqa: SIM905
)


class Check(Value):
    """A fresh thread's opinion of a finding."""

    status: Literal["confirmed", "refuted", "unsure"]
    reason: str


class Wording(Value):
    title: str
    body: str


class Finding(Value):
    """Stored in users' records: a field may be added, with a default, but never changed."""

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
    source: dict[int, str] = {}  # The text of its first lines.
    state: str | None = None  # The digest of what was reviewed when it was last reported.
    found_by: list[str] = []  # The model of each thread that reported it, in a panel.
    also_reported_as: list[Wording] = []  # So that a wrong merge loses nothing.
    check: Check | None = None
    replay: Replay | None = None
    may_be_proven: bool = False  # It had a proof, and the record of that is lost.

    @property
    def place(self) -> str:
        return f"{self.path}:{self.start_line}-{self.end_line}" if self.start_line else self.path

    @property
    def is_proven(self) -> bool:
        return bool(self.replay and self.replay.status == "proven")

    @property
    def is_held(self) -> bool:
        """Whether it stands whatever the model says."""
        return self.is_proven or self.may_be_proven

    @property
    def gist(self) -> tuple[str, str]:
        return self.path, self.title.casefold()

    def is_near(self, other: "Finding", lines: int = NEAR_LINES) -> bool:
        gap = max(self.start_line, other.start_line) - min(self.end_line, other.end_line)
        return self.path == other.path and gap <= lines

    # The one wording of a finding, for the answer, the terminal and the hooks

    @property
    def qualifiers(self) -> str:
        return f"confidence {self.confidence:g}" + ("" if self.in_diff else ", outside the diff")

    def remarks(self) -> list[str]:
        """What other threads and the server's replay have made of it, a line each."""
        lines = [f"Also reported as: {each.title}. {each.body}" for each in self.also_reported_as]
        if self.found_by:
            lines.append(f"Found by: {', '.join(self.found_by)}.")
        if self.check and not self.is_proven:
            lines.append(f"Check: {self.check.status}. {self.check.reason}")
        if self.proof or self.may_be_proven:
            replay = self.replay or UNKNOWN_REPLAY
            lines.append(f"Proof: {replay.status}. {replay.reason or ''}".strip())
        return lines


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold())) - _FILLER


def likeness(one: set[str], other: set[str]) -> float:
    return len(one & other) / (len(one | other) or 1)


def is_restated(old: Finding, new: Finding, *, is_strict: bool) -> bool:
    """Whether `new`, which the model gave `old`'s id, is about the same defect.

    `is_strict` is for where a mistake would lose the new one, or lend it a proof.
    """
    if old.path != new.path:
        return old.title.casefold() == new.title.casefold() and not is_strict
    titles = words(old.title), words(new.title)
    shared = len(titles[0] & titles[1]) / (min(map(len, titles)) or 1)
    whole = likeness(words(f"{old.title} {old.body}"), words(f"{new.title} {new.body}"))
    is_alike = old.gist == new.gist or shared >= 0.5 or whole >= 0.5
    return is_alike or (not is_strict and (old.is_near(new) or shared > 0))


def is_same_defect(one: Finding, other: Finding) -> bool:
    """Whether two threads surely report one defect. In doubt they are two."""
    texts = [f"{each.title} {each.body}" for each in (one, other)]
    names = [set(_CODE_NAME.findall(each.title)) for each in (one, other)]
    titles = [re.findall(r"\w+", each.title.casefold()) for each in (one, other)]
    # One sentence about two things: "start is not checked" and "end is not checked".
    swaps = (
        sum(a != b for a, b in zip(*titles, strict=False))
        if len(titles[0]) == len(titles[1])
        else 0
    )
    is_about_another = (0 < swaps <= 2 and set(titles[0]) != set(titles[1])) or (
        names[0] - names[1] and names[1] - names[0]
    )
    have_own_proofs = one.is_proven and other.is_proven and one.proof != other.proof
    return (
        one.is_near(other)
        and not (is_about_another or have_own_proofs)
        and likeness(words(one.title), words(other.title)) >= 0.3
        and likeness(words(texts[0]), words(texts[1])) >= 0.45
    )


def merged(first: Finding, second: Finding) -> Finding:
    """One finding for two reports. It has the higher priority, the better proof and both texts."""
    has_better_proof = second.proof and (second.is_proven or not first.proof)
    proven = second if has_better_proof and not first.is_proven else first
    wording = Wording(title=second.title, body=second.body)
    is_repeat = wording in (Wording(title=first.title, body=first.body), *first.also_reported_as)
    return first.but(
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
