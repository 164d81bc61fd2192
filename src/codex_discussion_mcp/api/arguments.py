"""Checks a request's arguments and derives its schema, from one definition."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import ErrorDetails, core_schema

from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.settings import existing_folder
from codex_discussion_mcp.util.wire import MAX_MESSAGE_CHARACTERS, Json, encode, one_line

MAX_SCHEMA_CHARACTERS = 64_000
MAX_SCHEMA_DEPTH = 64  # Codex cannot parse a request that is nested 128 deep.


def parse_schema(value: object) -> Json:
    import jsonschema  # Slow to import, and rarely needed.

    text = value if isinstance(value, str) else encode(value).decode()
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"is over {MAX_SCHEMA_CHARACTERS:,} characters")
    try:
        schema = json.loads(text.encode())
        json.dumps(schema, allow_nan=False)  # Codex would drop the whole request, unanswered.
        # No format checks: they would judge a pattern by Python's regular expressions.
        jsonschema.Draft202012Validator.check_schema(schema, jsonschema.FormatChecker(()))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not valid JSON ({error})") from None
    except jsonschema.SchemaError as error:
        raise ValueError(f"is no JSON Schema at {error.json_path}: {error.message}") from None
    if not isinstance(schema, dict):
        raise ValueError("must be a JSON object")
    if _depth(schema) > MAX_SCHEMA_DEPTH:
        raise ValueError(f"is nested more than {MAX_SCHEMA_DEPTH} deep")
    return schema


def _depth(value: object) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    return 1 + max(map(_depth, inner), default=0)


_HOST_EXTRAS = {"wait_for_previous"}  # Gemini CLI adds it to every call.


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _absolute_folder(text: object) -> Path:
    if not isinstance(text, str) or not os.path.isabs(os.path.expanduser(text.strip())):
        raise ValueError(f"must be the absolute path of a directory, not {text!r}")
    return existing_folder(text)


def _as_list(value: object) -> object:
    """Reads a list that a model sent as one string, or as JSON text."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        parsed = json.loads(value)
        if isinstance(parsed, list):
            return parsed
    return [value]


_PLAIN = WithJsonSchema({"type": "string"})
_Filled = AfterValidator(_not_blank)
Text = Annotated[str, StringConstraints(max_length=MAX_MESSAGE_CHARACTERS), _Filled, _PLAIN]
Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=256), _Filled, _PLAIN]
PathText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4096), _PLAIN]
Command = Annotated[PathText, _Filled]
Key = Annotated[Name, AfterValidator(str.lower)]
Folder = Annotated[Path, BeforeValidator(_absolute_folder), _PLAIN]
Schema = Annotated[Json, BeforeValidator(parse_schema), _PLAIN]
Strings = Annotated[
    list[Annotated[str, StringConstraints(strip_whitespace=True)]],
    BeforeValidator(_as_list),
    WithJsonSchema({"type": "array", "items": {"type": "string"}}),
]
NUMBER = BeforeValidator(_not_boolean)


class Arguments(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True
    )

    @property
    def needs_a_project(self) -> bool:
        """Whether it begins a discussion, and does not say where."""
        return False

    @classmethod
    def parse(cls, raw: Json) -> Self:
        optional = {field.alias for field in cls.model_fields.values() if not field.is_required()}
        given = {
            name: value
            for name, value in raw.items()
            if value is not None
            and name not in _HOST_EXTRAS
            and not (name in optional and isinstance(value, str) and not value.strip())
        }
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            faults = " ".join(map(cls._explain, error.errors(include_input=False)[:3]))
            raise DiscussionError("INVALID_ARGUMENT", faults) from None

    @classmethod
    def input_schema(cls) -> Json:
        schema = cls.model_json_schema(schema_generator=_Flat)
        properties = schema["properties"]
        for argument in properties.values():
            argument.pop("maxItems", None)  # The description has it.
        return {"type": "object", "properties": properties, "required": schema.get("required", [])}

    @classmethod
    def _explain(cls, fault: ErrorDetails) -> str:
        cause = fault["msg"].removeprefix("Value error, ")
        if not fault["loc"]:  # About several arguments at once.
            return cause
        fields = {field.alias: field for field in cls.model_fields.values()}
        name = str(fault["loc"][0])
        if name not in fields:
            valid = ", ".join(map(str, fields))
            return f"Unknown argument {one_line(name, 60)!r}. The valid ones are: {valid}."
        return f"{name}: {one_line(cause, 400)}. Expected: {fields[name].description}"


class _Flat(GenerateJsonSchema):
    """Writes a flat schema. Some hosts cannot read `anyOf`, and titles only cost tokens."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
