"""What a judge made of a discussion."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, ValidationError

from codex_discussion_mcp.util.values import Value, find_object, parse

_SIDES = {"a": "caller", "b": "codex", "caller": "caller", "codex": "codex"}
_MARK_OF_A_SIDE = re.compile(r"(?<![A-Za-z0-9_\])])\[([AB])\]")  # Not an index, as in `row[A]`.
_HANGUL = re.compile("[가-힣]")


@dataclass(frozen=True)
class _Words:
    """The server's own words in a conclusion, in one language."""

    names: dict[str | None, str]  # By side.
    labels: dict[str, str]  # By status.
    earned: str
    unearned: str
    to_settle: str
    recommendation: str


_ENGLISH = _Words(
    names={"caller": "the caller", "codex": "Codex", None: "one side"},
    labels={
        "agreed": "Agreed",
        "conceded": "Conceded by {by}",
        "settled": "Settled by the project, in favour of {supports}",
        "open": "Open",
    },
    earned="for new evidence",
    unearned="with no new evidence",
    to_settle="To settle it",
    recommendation="Recommendation",
)
_KOREAN = _Words(
    names={"caller": "호출자", "codex": "Codex", None: "한쪽"},
    labels={
        "agreed": "합의",
        "conceded": "{by}의 양보",
        "settled": "프로젝트로 확인, {supports}의 주장이 옳음",
        "open": "미해결",
    },
    earned="새 근거 있음",
    unearned="새 근거 없음",
    to_settle="해결 방법",
    recommendation="권고",
)


def _words_for(text: str) -> _Words:
    """Korean if a third of the words have Hangul. The rest of such a text is often code."""
    words = text.split()
    korean_words = [word for word in words if _HANGUL.search(word)]
    return _KOREAN if korean_words and len(korean_words) * 3 >= len(words) else _ENGLISH


def _plain(value: object) -> str:
    return str(value).strip().lower()


def _with_names(text: object) -> object:
    """The judge's text with a name in place of each [A] and [B]."""
    if not isinstance(text, str):
        return text or ""
    names = _words_for(text).names
    return _MARK_OF_A_SIDE.sub(lambda mark: names[_SIDES[mark[1].lower()]], text)


_Side = Annotated[
    Literal["caller", "codex"] | None, BeforeValidator(lambda v: _SIDES.get(_plain(v)))
]
_Prose = Annotated[str, BeforeValidator(_with_names)]


@dataclass(frozen=True, kw_only=True)
class Point(Value):
    point: _Prose
    status: Annotated[Literal["agreed", "conceded", "settled", "open"], BeforeValidator(_plain)]
    by: _Side = None
    supports: _Side = None
    earned: bool | None = None
    reason: _Prose = ""
    settle_by: Annotated[str | None, BeforeValidator(lambda v: _with_names(v) or None)] = None


@dataclass(frozen=True, kw_only=True)
class Conclusion(Value):
    points: list[Point]
    recommendation: _Prose

    @classmethod
    def in_answer(cls, answer: str) -> "Conclusion | None":
        try:
            return parse(cls, find_object(answer, "points"))
        except ValidationError:
            return None

    def as_text(self) -> str:
        words = _words_for(" ".join([self.recommendation, *(each.point for each in self.points)]))
        lines = []
        for point in self.points:
            text = " ".join(_sentences(point, words))
            lines.append("- " + " ".join(text.split()))
        advice = f"{words.recommendation}: {self.recommendation.strip()}"
        return "\n\n".join(filter(None, ["\n".join(lines), advice]))


def _sentences(point: Point, words: _Words) -> Iterator[str]:
    names = words.names
    label = words.labels[point.status].format(by=names[point.by], supports=names[point.supports])
    if point.status == "conceded" and point.earned is not None:
        label += f", {words.earned if point.earned else words.unearned}"
    settling = point.settle_by and f"{words.to_settle}: {point.settle_by}"
    for text in filter(None, [f"{label}: {point.point}", point.reason.strip(), settling]):
        yield text if text.endswith((".", "?", "!")) else f"{text}."
