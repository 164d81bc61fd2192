"""The policy, line by line from all its sources. The narrowest wins."""

import os
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pathspec import PathSpec
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationError,
)

from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.home import managed_denials
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import user_policy_file
from codex_discussion_mcp.util.settings import Settings, check_pattern
from codex_discussion_mcp.util.wire import file_text

Scope = Literal["project", "named", "disk"]
SCOPES: tuple[Scope, ...] = ("project", "named", "disk")  # The narrowest is first.
SWITCHES = ("commands", "web_search", "scratch")  # Each is on unless a line says `false`.

# Python's TOML parser needs time and memory that grow with the square of a dotted key's length.
MAX_FILE_BYTES = 64 * 2**10
MAX_DOTS_IN_A_LINE = 500

ENCRYPTED = "encrypted"  # The key of a line that no file has. It names a file that git encrypts.
SKIP, LANGUAGE, TEST_COMMAND = "review.skip", "review.language", "review.test_command"
_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


def _check_skip(pattern: str) -> str:
    PathSpec.from_lines("gitignore", [pattern])
    return pattern


class _ReviewTable(BaseModel, extra="forbid", strict=True, defer_build=True):
    skip: Annotated[list[Annotated[str, AfterValidator(_check_skip)]], _ONE_OR_MORE] = []
    language: Annotated[str, StringConstraints(strip_whitespace=True, max_length=50)] = ""
    test_command: Annotated[str, StringConstraints(strip_whitespace=True)] = ""


_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class _ModelsTable(BaseModel, extra="forbid", strict=True, defer_build=True):
    default: _Name = ""
    effort: _Name = ""
    extra: Annotated[list[_Name], _ONE_OR_MORE] = []


_TABLES: dict[object, type[BaseModel]] = {"review": _ReviewTable, "models": _ModelsTable}


class _File(BaseModel, extra="forbid", strict=True, defer_build=True):
    deny_read: Annotated[list[Annotated[str, AfterValidator(check_pattern)]], _ONE_OR_MORE] = []
    read_scope: Scope = "named"
    commands: bool = True
    web_search: bool = True
    scratch: bool = True
    allow_read: Annotated[list[str], _ONE_OR_MORE] = []
    pass_env: Annotated[list[str], _ONE_OR_MORE] = []
    trust_project_config: bool = False
    review: _ReviewTable = Field(default_factory=_ReviewTable)
    models: _ModelsTable = Field(default_factory=_ModelsTable)


@dataclass(frozen=True)
class Line:
    key: str
    value: str | bool
    source: str
    folder: Path | None = None  # Of a project's file: its relative patterns hold from there too.


PolicyEdit = Callable[[tuple[Line, ...]], Iterable[Line]]


@dataclass(frozen=True)
class Policy:
    lines: tuple[Line, ...]

    def of(self, key: str) -> list[Line]:
        return [line for line in self.lines if line.key == key]

    def narrowed(self, key: str) -> Line | None:
        """The line that switches `key` off."""
        return next((line for line in self.of(key) if line.value is False), None)

    @property
    def scope(self) -> Scope:
        given = self.values("read_scope")
        return next((scope for scope in SCOPES if scope in given), "named")

    def values(self, key: str) -> list[str]:
        return [str(line.value).strip() for line in self.of(key)]

    @property
    def trusts_project_config(self) -> bool:
        return any(line.value for line in self.of("trust_project_config"))


def user_policy(settings: Settings, config: Config, project: Path) -> Policy:
    """The lines that the user and the administrator have set. `project.py` adds the project's."""
    profile = f"the Codex profile {config.default_permissions!r}"
    return Policy(
        (
            *_from_flags(settings),
            *lines_of(read_file(user_policy_file()), str(user_policy_file())),
            *denial_lines(config, project, profile),
            *lines_of({"deny_read": managed_denials()}, "Codex's managed requirements"),
        )
    )


def read_file(path: Path, content: bytes | None = None) -> dict[str, Any]:
    """A policy file's values. `content` takes the place of what is on disk."""
    if content is None and not os.path.lexists(path):
        return {}
    try:
        if content is None and not path.is_file():
            raise ValueError("it is not a regular file")
        parsed = _File.model_validate(parse_toml(path, content))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            table = _TABLES[fault["loc"][0]] if len(fault["loc"]) > 1 else _File
            cause = f"no such key; there are {', '.join(table.model_fields)}"
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        raise invalid_policy(path, f"{key}: {cause}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise invalid_policy(path, f"it cannot be read as TOML in UTF-8: {error}") from None
    values = parsed.model_dump(exclude_unset=True)
    for name in map(str, _TABLES):
        values |= {f"{name}.{key}": value for key, value in values.pop(name, {}).items()}
    return values


def with_users_models(config: Config) -> Config:
    """The `[models]` table of the user's own file wins over Codex's config."""
    values = read_file(user_policy_file())
    default = values.get("models.default")
    return replace(
        config,
        model=default or config.model,
        review_model=None if default else config.review_model,
        model_reasoning_effort=values.get("models.effort") or config.model_reasoning_effort,
        extra_models=values.get("models.extra", []),
    )


def parse_toml(path: Path, content: bytes | None) -> dict[str, Any]:
    """Parses a file that anyone may have written. `content` takes the place of what is on disk."""
    if content is None:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise invalid_policy(path, f"it is over {MAX_FILE_BYTES // 2**10} KiB")
    for number, line in enumerate(content.split(b"\n"), 1):
        if line.count(b".") > MAX_DOTS_IN_A_LINE:
            cause = f"line {number} has over {MAX_DOTS_IN_A_LINE} dots. Break it into several lines"
            raise invalid_policy(path, cause)
    return tomllib.loads(file_text(content, "strict"))


def _from_flags(settings: Settings) -> Iterator[Line]:
    given: dict[str, Any] = {
        "deny_read": [*settings.deny_read],
        "allow_read": [*settings.allow_read],
        "pass_env": [*settings.pass_env],
    }
    if settings.read_scope:
        given["read_scope"] = settings.read_scope
    if settings.no_commands:
        given["commands"] = False
    if settings.no_web_search:
        given["web_search"] = False
    if settings.no_scratch:
        given["scratch"] = False
    if settings.trust_project_config:
        given["trust_project_config"] = True
    for key, value in given.items():
        flag = ("--no-" if value is False else "--") + key.replace("_", "-")
        yield from lines_of({key: value}, flag)


def denial_lines(config: Config, project: Path, source: str) -> Iterator[Line]:
    """The denials of the permission profile that a Codex config selects."""
    for pattern in config.denials():
        # Such a profile grants the project again further down, which a denial of ours cannot.
        if project.is_relative_to(os.path.expanduser(pattern)):
            yield Line("read_scope", "project", source)
        else:
            yield Line("deny_read", pattern, source)


def lines_of(values: dict[str, Any], source: str, folder: Path | None = None) -> Iterator[Line]:
    for key, value in values.items():
        for each in value if isinstance(value, list) else [value]:
            yield Line(key, each, source, folder)


def invalid_policy(path: Path, cause: str) -> DiscussionError:
    return DiscussionError("INVALID_POLICY", f"Nothing ran, because of {path}: {cause}.")
