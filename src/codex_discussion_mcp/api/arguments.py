"""The base class and the field types of the requests in `requests.py`.

Each request is a pydantic model, so one definition both validates a tool's arguments and gives the
tool's JSON Schema. Language models write these arguments, so harmless slips are tolerated.
"""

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
    """Parse a JSON Schema, given as text or as an object. Raise ValueError if it is unusable."""
    import jsonschema  # Slow to import, and rarely needed.

    text = value if isinstance(value, str) else encode(value).decode()
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"is over {MAX_SCHEMA_CHARACTERS:,} characters")
    try:
        schema = json.loads(text.encode())
        # Reject NaN and Infinity. Codex drops a request that contains them, and never answers it.
        json.dumps(schema, allow_nan=False)
        # Turn the format checks off, or each "pattern" would have to be a valid Python regex.
        jsonschema.Draft202012Validator.check_schema(schema, jsonschema.FormatChecker(()))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not valid JSON ({error})") from None
    except jsonschema.SchemaError as error:
        raise ValueError(f"is not a JSON Schema at {error.json_path}: {error.message}") from None
    if not isinstance(schema, dict):
        raise ValueError("must be a JSON object")
    if _depth(schema) > MAX_SCHEMA_DEPTH:
        raise ValueError(f"is nested more than {MAX_SCHEMA_DEPTH} deep")
    return schema


def _depth(value: object) -> int:
    """Return how deeply a JSON value is nested. A scalar has depth 1."""
    if isinstance(value, dict):
        children = list(value.values())
    elif isinstance(value, list):
        children = value
    else:
        children = []
    return 1 + max(map(_depth, children), default=0)


# Gemini CLI adds this argument to every tool call. Unless ignored, it would be refused as unknown.
_IGNORED_ARGUMENTS = {"wait_for_previous"}


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _not_boolean(value: object) -> object:
    """Reject true and false, which pydantic would otherwise accept as the numbers 1 and 0."""
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _absolute_folder(text: object) -> Path:
    if not isinstance(text, str) or not os.path.isabs(os.path.expanduser(text.strip())):
        raise ValueError(f"must be the absolute path of a directory, not {text!r}")
    return existing_folder(text)


def _as_list(value: object) -> object:
    """Convert a string to a list, since models send lists as JSON text or as a single item."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError, RecursionError):
        parsed = json.loads(value)
        if isinstance(parsed, list):
            return parsed
    return [value]


# Describes a field in the tool's schema as a plain string, without its constraints.
_AS_STRING = WithJsonSchema({"type": "string"})
_NOT_BLANK = AfterValidator(_not_blank)
Text = Annotated[str, StringConstraints(max_length=MAX_MESSAGE_CHARACTERS), _NOT_BLANK, _AS_STRING]
Name = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=256), _NOT_BLANK, _AS_STRING
]
PathText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4096), _AS_STRING]
Command = Annotated[PathText, _NOT_BLANK]
Key = Annotated[Name, AfterValidator(str.lower)]  # A case-insensitive name, such as an id.
Folder = Annotated[Path, BeforeValidator(_absolute_folder), _AS_STRING]
Schema = Annotated[Json, BeforeValidator(parse_schema), _AS_STRING]
Strings = Annotated[
    list[Annotated[str, StringConstraints(strip_whitespace=True)]],
    BeforeValidator(_as_list),
    WithJsonSchema({"type": "array", "items": {"type": "string"}}),
]
NUMBER = BeforeValidator(_not_boolean)  # An annotation for integer fields.


# The base class of all requests. Callers give the fields' names in camelCase.
class Arguments(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True
    )

    @property
    def needs_a_project(self) -> bool:
        """Whether the request starts a discussion without saying which project it is about."""
        return False

    @classmethod
    def parse(cls, raw: Json) -> Self:
        """Validate a tool call's arguments. Raise INVALID_ARGUMENT with the first three errors.

        A null counts as left out, and so does a blank string for an optional argument.
        """
        optional = {field.alias for field in cls.model_fields.values() if not field.is_required()}
        arguments = {}
        for name, value in raw.items():
            if value is None or name in _IGNORED_ARGUMENTS:
                continue
            is_blank = isinstance(value, str) and not value.strip()
            if is_blank and name in optional:
                continue
            arguments[name] = value
        try:
            return cls.model_validate(arguments)
        except ValidationError as error:
            faults = error.errors(include_input=False)[:3]
            message = " ".join(cls._explain(fault) for fault in faults)
            raise DiscussionError("INVALID_ARGUMENT", message) from None

    @classmethod
    def input_schema(cls) -> Json:
        """Return the JSON Schema that the server publishes for this request's tool."""
        schema = cls.model_json_schema(schema_generator=_FlatSchemaGenerator)
        properties = schema["properties"]
        for argument in properties.values():
            argument.pop("maxItems", None)  # The argument's description states the limit.
        return {"type": "object", "properties": properties, "required": schema.get("required", [])}

    @classmethod
    def _explain(cls, fault: ErrorDetails) -> str:
        """Return one validation error as a message that tells the caller how to correct it."""
        cause = fault["msg"].removeprefix("Value error, ")
        if not fault["loc"]:  # The error concerns a combination of arguments.
            return cause
        fields = {field.alias: field for field in cls.model_fields.values()}
        name = str(fault["loc"][0])
        if name not in fields:
            valid = ", ".join(map(str, fields))
            return f"Unknown argument {one_line(name, 60)!r}. The valid ones are: {valid}."
        return f"{name}: {one_line(cause, 400)}. Expected: {fields[name].description}"


class _FlatSchemaGenerator(GenerateJsonSchema):
    """Generates a schema without `anyOf`, defaults or titles.

    Some hosts cannot read the `anyOf` that pydantic writes for an optional field, and titles only
    cost tokens.
    """

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
