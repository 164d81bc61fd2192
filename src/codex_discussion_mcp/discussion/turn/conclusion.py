"""What a judge made of a discussion."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, ValidationError

from codex_discussion_mcp.util.values import Value, find_object, parse

_SIDES = {"a": "caller", "b": "codex", "caller": "caller", "codex": "codex"}
_NAMES = {"caller": "the caller", "codex": "Codex", None: "one side"}


def _plain(value: object) -> str:
    return str(value).strip().lower()


def _with_names(text: object) -> object:
    if not isinstance(text, str):
        return text or ""
    return re.sub(r"(?<![\w\])])\[([AB])\]", lambda side: _NAMES[_SIDES[side[1].lower()]], text)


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
        lines = ["- " + " ".join(" ".join(_sentences(point)).split()) for point in self.points]
        advice = f"Recommendation: {self.recommendation.strip()}"
        return "\n\n".join(filter(None, ["\n".join(lines), advice]))


def _sentences(point: Point) -> Iterator[str]:
    label = point.status.capitalize()
    if point.status == "conceded":
        basis = ""
        if point.earned is not None:
            basis = ", for new evidence" if point.earned else ", with no new evidence"
        label += f" by {_NAMES[point.by]}{basis}"
    if point.status == "settled":
        label = f"Settled by the project, in favour of {_NAMES[point.supports]}"
    settling = point.settle_by and f"To settle it: {point.settle_by}"
    for text in filter(None, [f"{label}: {point.point}", point.reason.strip(), settling]):
        yield text if text.endswith((".", "?", "!")) else f"{text}."
