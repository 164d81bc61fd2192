"""What the server has seen or decided in a turn, as typed values that the record stores as text."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from codex_discussion_mcp.base.values import Value, dump_json, parse_json

T = TypeVar("T")
V = TypeVar("V", bound=Value)


@dataclass(frozen=True)
class Fact(Generic[T]):
    """One kind of fact. Its name is stored in users' records, so never change it."""

    name: str
    load: Callable[[str], T]
    dump: Callable[[T], str]


def text_fact(name: str) -> Fact[str]:
    return Fact(name, str, str)


def value_fact(name: str, kind: type[V]) -> Fact[V]:
    return Fact(name, partial(parse_json, kind), dump_json)


class Facts:
    """The facts of one turn. Those of an unknown kind, from a later release, are kept as text."""

    def __init__(self, texts: Mapping[str, str] = {}) -> None:
        self.texts = dict(texts)
        self._values: dict[str, Any] = {}

    def __contains__(self, fact: Fact[Any]) -> bool:
        return fact.name in self.texts

    def __setitem__(self, fact: Fact[T], value: T) -> None:
        self.texts[fact.name] = fact.dump(value)
        self._values[fact.name] = value

    def get(self, fact: Fact[T]) -> T | None:
        if fact.name in self.texts and fact.name not in self._values:
            self._values[fact.name] = fact.load(self.texts[fact.name])
        return self._values.get(fact.name)

    def update(self, other: "Facts") -> None:
        for name, text in other.texts.items():
            self.texts[name] = text
            self._values.pop(name, None)

    def adding(self, fact: Fact[T], value: T) -> "Facts":
        """A copy that also has this fact."""
        copy = Facts(self.texts)
        copy[fact] = value
        return copy

    def check(self, kinds: Iterable[Fact[Any]]) -> None:
        """Raises ValueError if a fact of one of these kinds is damaged."""
        for fact in kinds:
            self.get(fact)
