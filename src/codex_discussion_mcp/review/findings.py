"""A finding, and whether two of them are about the same defect. No I/O."""

import re

from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.proofs.values import Proof, Replay

NEAR_LINES = 3
_FILLER = frozenset(
    "a an and are as at be by for from in is it its not of on or that the this to when with".split()  # noqa: SIM905
)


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

    def is_near(self, other: "Finding") -> bool:
        gap = max(self.start_line, other.start_line) - min(self.end_line, other.end_line)
        return self.path == other.path and gap <= NEAR_LINES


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
