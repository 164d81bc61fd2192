"""A judge's conclusion: what we ask for, how it is read, and how it is shown. No I/O."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, ValidationError

from codex_discussion_mcp.codex.values import Value
from codex_discussion_mcp.model_json import find_object, strict_object

_SIDES = {"a": "caller", "b": "codex", "caller": "caller", "codex": "codex"}
_NAMES = {"caller": "the caller", "codex": "Codex", None: "one side"}
_TEXT, _OPTIONAL_TEXT = {"type": "string"}, {"type": ["string", "null"]}

SCHEMA = strict_object(
    points={
        "type": "array",
        "items": strict_object(
            point=_TEXT,
            status={"type": "string", "enum": ["agreed", "conceded", "open"]},
            by={**_OPTIONAL_TEXT, "enum": ["A", "B", None]},
            earned={"type": ["boolean", "null"]},
            reason=_TEXT,
            settleBy=_OPTIONAL_TEXT,
        ),
    },
    recommendation=_TEXT,
)


def _plain(value: object) -> str:
    return str(value).strip().lower()


class Point(Value):
    point: str
    status: Annotated[Literal["agreed", "conceded", "open"], BeforeValidator(_plain)]
    by: Annotated[
        Literal["caller", "codex"] | None, BeforeValidator(lambda v: _SIDES.get(_plain(v)))
    ] = None
    earned: bool | None = None
    reason: Annotated[str, BeforeValidator(lambda value: value or "")] = ""
    settle_by: str | None = None


class Conclusion(Value):
    """Stored in users' records: a field may be added, with a default, but never changed."""

    points: list[Point]
    recommendation: str

    @classmethod
    def in_answer(cls, answer: str) -> "Conclusion | None":
        try:
            return cls.model_validate(find_object(answer, "points"))
        except ValidationError:
            return None

    def as_text(self) -> str:
        lines = ["- " + " ".join(" ".join(_sentences(point)).split()) for point in self.points]
        advice = f"Recommendation: {self.recommendation.strip()}"
        return "\n\n".join(filter(None, ["\n".join(lines), advice]))


def _sentences(point: Point) -> Iterator[str]:
    label = point.status.capitalize()
    if point.status == "conceded":
        basis = {True: ", for new evidence", False: ", with no new evidence", None: ""}[
            point.earned
        ]
        label += f" by {_NAMES[point.by]}{basis}"
    settling = point.settle_by and f"To settle it: {point.settle_by}"
    for text in filter(None, [f"{label}: {point.point}", point.reason.strip(), settling]):
        yield text if text.endswith((".", "?", "!")) else f"{text}."
