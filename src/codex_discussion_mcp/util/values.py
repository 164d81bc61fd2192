"""Turns dataclasses into JSON and back, and finds the JSON objects that we ask of a model."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel

from codex_discussion_mcp.util.wire import Json, as_utf8, decode, encode

T = TypeVar("T")


class Value:
    """The base of a dataclass that can be parsed from JSON, with its names in either case."""

    __pydantic_config__ = ConfigDict(alias_generator=to_camel, populate_by_name=True)


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    """Built on first use, since most servers that a host starts are never called."""
    return TypeAdapter(shape)


def parse(shape: type[T], data: object) -> T:
    """Raises a ValueError if the data has another shape. Unknown fields are ignored."""
    return cast(T, _adapter(cast(Any, shape)).validate_python(data))


def parse_json(shape: type[T], text: str | bytes) -> T:
    return parse(shape, json.loads(text))


def dump(value: object, *, camel_case: bool = False, defaults: bool = True) -> Json:
    adapter = _adapter(cast(Any, type(value)))
    data = adapter.dump_python(
        value, mode="json", by_alias=camel_case, exclude_defaults=not defaults
    )
    return cast(Json, data)


def dump_json(value: object) -> str:
    return encode(dump(value)).decode()


MAX_FALSE_STARTS = 200  # Each costs a pass over the text before it.
_START = re.compile(r'\{\s*"')


def strict_object(**properties: object) -> Json:
    """A JSON Schema in OpenAI's strict form: every property is required, and no other allowed."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def find_object(answer: str, key: str) -> Json | None:
    """The one object with this key. None if two differ, or if one is cut off or broken."""
    text, found = decode(as_utf8(answer).encode()), list[Json]()
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_twins)
    position = false_starts = 0
    while start := _START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
            found += _having(value, key)
        except json.JSONDecodeError as error:
            position, false_starts = max(error.pos, start.end()), false_starts + 1
            is_ours = re.search(rf'"(reviewed|summary|{key})"\s*:', text[start.start() : position])
            if is_ours or false_starts > MAX_FALSE_STARTS:
                return None
        except (ValueError, RecursionError):
            return None
    return found[0] if found and all(each == found[0] for each in found) else None


def _having(value: Json, key: str) -> Iterator[Json]:
    """The objects with this key: the value itself, or one that a model has wrapped in it."""
    inner = (each for each in value.values() if isinstance(each, dict))
    yield from [value] if key in value else (each for each in inner if key in each)


def _without_twins(pairs: list[tuple[str, object]]) -> Json:
    merged = dict(pairs)
    if any(isinstance(value, list) and merged[key] != value for key, value in pairs):
        raise ValueError("a later list would replace an earlier one")
    return merged
