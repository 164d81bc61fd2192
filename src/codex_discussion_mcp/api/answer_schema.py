"""Checks an `answerSchema`, so that a bad one costs no inference."""

import json

from codex_discussion_mcp.wire import Json, encode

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
