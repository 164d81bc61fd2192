"""Converts dataclasses to JSON and back, and finds a JSON object in a model's answer."""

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
    """The base of a dataclass that can be parsed from JSON with snake_case or camelCase keys."""

    __pydantic_config__ = ConfigDict(alias_generator=to_camel, populate_by_name=True)


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    """Build a type's adapter on first use, since most servers are started but never called."""
    return TypeAdapter(shape)


def parse(shape: type[T], data: object) -> T:
    """Convert `data` to the type `shape`, or raise ValueError. Unknown fields are ignored."""
    return cast(T, _adapter(cast(Any, shape)).validate_python(data))


def parse_json(shape: type[T], text: str | bytes) -> T:
    return parse(shape, json.loads(text))


def dump(value: object, *, camel_case: bool = False, defaults: bool = True) -> Json:
    """Convert a dataclass to JSON data. With `defaults=False`, omit fields at their default."""
    adapter = _adapter(cast(Any, type(value)))
    data = adapter.dump_python(
        value, mode="json", by_alias=camel_case, exclude_defaults=not defaults
    )
    return cast(Json, data)


def dump_json(value: object) -> str:
    return encode(dump(value)).decode()


# How many pieces of invalid JSON `find_object` skips. Each costs a pass over the text before it.
MAX_FALSE_STARTS = 200
_OBJECT_START = re.compile(r'\{\s*"')


def strict_object(**properties: object) -> Json:
    """Return an object's JSON Schema in OpenAI's strict form: all properties, and no others."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def find_object(answer: str, key: str) -> Json | None:
    """Return the JSON object with `key` in a model's answer, which may have other text around it.

    Return None if there is no such object, if two of them differ, or if one is cut off or invalid.
    """
    text = decode(as_utf8(answer).encode())
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_dict_without_lost_lists)
    objects: list[Json] = []
    position = 0
    false_starts = 0
    while start := _OBJECT_START.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
            objects += _objects_with_key(value, key)
        except json.JSONDecodeError as error:
            position = max(error.pos, start.end())
            false_starts += 1
            # Invalid JSON with a key that we asked for is a broken answer, and not a code sample.
            # "reviewed" and "summary" are the keys with which a review's answer begins.
            invalid_part = text[start.start() : position]
            is_broken_answer = re.search(rf'"(reviewed|summary|{key})"\s*:', invalid_part)
            if is_broken_answer or false_starts > MAX_FALSE_STARTS:
                return None
        except (ValueError, RecursionError):
            return None
    if objects and all(other == objects[0] for other in objects):
        return objects[0]
    return None


def _objects_with_key(value: Json, key: str) -> Iterator[Json]:
    """Yield `value` if it has `key`, or else each object directly inside it that has the key.

    A model sometimes wraps its answer in another object.
    """
    if key in value:
        yield value
        return
    for inner in value.values():
        if isinstance(inner, dict) and key in inner:
            yield inner


def _dict_without_lost_lists(pairs: list[tuple[str, object]]) -> Json:
    """Build a JSON object. Raise ValueError if a repeated key would silently replace a list."""
    merged = dict(pairs)
    for key, value in pairs:
        if isinstance(value, list) and merged[key] != value:
            raise ValueError("a later list would replace an earlier one")
    return merged
