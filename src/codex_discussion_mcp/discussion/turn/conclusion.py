"""Parses a judge's answer into a `Conclusion`, and renders it as English or Korean text.

A judge is a fresh thread that sums up a discussion (see `discussion/judge.py`). It knows the two
sides only as A and B, which this module replaces with the caller and Codex.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, ValidationError

from codex_discussion_mcp.util.values import Value, find_object, parse

_SIDES = {"a": "caller", "b": "codex", "caller": "caller", "codex": "codex"}
# Matches "[A]" or "[B]" in prose, but not an index in code, as in `row[A]` or `rows()[B]`.
_SIDE_PLACEHOLDER = re.compile(r"(?<![A-Za-z0-9_\])])\[([AB])\]")
_HANGUL = re.compile("[가-힣]")


@dataclass(frozen=True)
class _Words:
    """The fixed phrases of a rendered conclusion, in one language."""

    names: dict[str | None, str]  # What to call each side. None is an unknown side.
    labels: dict[str, str]  # The label for each `Point.status`.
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
    """Return the Korean phrases if a third of the text's words have Hangul, or else the English.

    The threshold is low because much of a Korean text about a project is code.
    """
    words = text.split()
    korean_words = [word for word in words if _HANGUL.search(word)]
    if korean_words and len(korean_words) * 3 >= len(words):
        return _KOREAN
    return _ENGLISH


def _as_keyword(value: object) -> str:
    return str(value).strip().lower()


def _with_names(text: object) -> object:
    """Return the judge's text with a side's name in place of each [A] and [B].

    A null becomes an empty string. A value of a wrong type is left for pydantic to reject.
    """
    if not isinstance(text, str):
        return text or ""
    names = _words_for(text).names

    def name_of(placeholder: re.Match[str]) -> str:
        side = _SIDES[placeholder[1].lower()]
        return names[side]

    return _SIDE_PLACEHOLDER.sub(name_of, text)


def _with_names_or_none(text: object) -> object:
    return _with_names(text) or None


def _side_or_none(value: object) -> str | None:
    return _SIDES.get(_as_keyword(value))


_Side = Annotated[Literal["caller", "codex"] | None, BeforeValidator(_side_or_none)]
_PointStatus = Annotated[
    Literal["agreed", "conceded", "settled", "open"], BeforeValidator(_as_keyword)
]
_Prose = Annotated[str, BeforeValidator(_with_names)]


@dataclass(frozen=True, kw_only=True)
class Point(Value):
    point: _Prose  # A claim that mattered to the discussion's outcome.
    status: _PointStatus  # The prompt in `discussion/judge.py` defines each status.
    by: _Side = None  # The side that conceded.
    supports: _Side = None  # The side that the project's files show to be right.
    earned: bool | None = None  # Whether new evidence led to the concession.
    reason: _Prose = ""
    # What would settle an open point.
    settle_by: Annotated[str | None, BeforeValidator(_with_names_or_none)] = None


@dataclass(frozen=True, kw_only=True)
class Conclusion(Value):
    points: list[Point]
    recommendation: _Prose

    @classmethod
    def in_answer(cls, answer: str) -> "Conclusion | None":
        """Parse the JSON object in a judge's answer. Return None if it is missing or invalid."""
        try:
            return parse(cls, find_object(answer, "points"))
        except ValidationError:
            return None

    def as_text(self) -> str:
        """Render the points as a bulleted list, followed by the recommendation."""
        claims = [point.point for point in self.points]
        words = _words_for(" ".join([self.recommendation, *claims]))
        lines = []
        for point in self.points:
            text = " ".join(_sentences(point, words))
            lines.append("- " + " ".join(text.split()))
        advice = f"{words.recommendation}: {self.recommendation.strip()}"
        if not lines:
            return advice
        return "\n".join(lines) + "\n\n" + advice


def _sentences(point: Point, words: _Words) -> Iterator[str]:
    """Yield a point's labelled claim, its reason, and what would settle it."""
    names = words.names
    label = words.labels[point.status].format(by=names[point.by], supports=names[point.supports])
    if point.status == "conceded" and point.earned is not None:
        evidence = words.earned if point.earned else words.unearned
        label += f", {evidence}"

    texts = [f"{label}: {point.point}"]
    reason = point.reason.strip()
    if reason:
        texts.append(reason)
    if point.settle_by:
        texts.append(f"{words.to_settle}: {point.settle_by}")
    for text in texts:
        yield text if text.endswith((".", "?", "!")) else f"{text}."
