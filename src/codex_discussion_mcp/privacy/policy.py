"""Reads the policy: the settings for what Codex may read and do.

The policy comes from command-line flags, policy files and Codex's own config. Each value is kept
as a `Line` with its source, so that a message can say where it was set. Where sources disagree, the
most restrictive value wins. docs/reference/isolation.md describes the keys.
"""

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

# How much Codex can read, apart from what is hidden:
# - "project": the repository, system programs and the user's toolchains.
# - "named": also the files and folders that the caller names in a request.
# - "disk": everything.
Scope = Literal["project", "named", "disk"]
SCOPES: tuple[Scope, ...] = ("project", "named", "disk")  # The narrowest is first.
# Features that are on unless a line says `false`. "scratch" is running code in throw-away copies of
# the project.
SWITCHES = ("commands", "web_search", "scratch")

# Python's TOML parser needs time and memory that grow with the square of a dotted key's length.
MAX_FILE_BYTES = 64 * 2**10
MAX_DOTS_IN_A_LINE = 500

# A line with this key names a file that git encrypts. A review adds such lines; no policy file can.
ENCRYPTED = "encrypted"
# The keys of a policy file's `[review]` table.
SKIP = "review.skip"
LANGUAGE = "review.language"
TEST_COMMAND = "review.test_command"

# Accepts a single string in place of a list of strings.
_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


def _check_skip(pattern: str) -> str:
    """Return the pattern, or raise ValueError if it would be invalid in a .gitignore file."""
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


# The schema of a policy file.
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
    """One value of the policy. A key with a list of values has one `Line` for each."""

    key: str
    value: str | bool
    source: str  # Where the value was set, such as "--deny-read" or a file's path.
    # For a project's policy file, the folder it is in. Relative patterns apply from there too.
    folder: Path | None = None


# A callback that takes the lines that were read, and returns the lines to use.
PolicyEdit = Callable[[tuple[Line, ...]], Iterable[Line]]


@dataclass(frozen=True)
class Policy:
    """The lines from all sources. One key may have several lines."""

    lines: tuple[Line, ...]

    def of(self, key: str) -> list[Line]:
        """Return the lines with this key."""
        return [line for line in self.lines if line.key == key]

    def line_switching_off(self, key: str) -> Line | None:
        """Return the first line that switches `key` off, or None if it is on."""
        for line in self.of(key):
            if line.value is False:
                return line
        return None

    @property
    def scope(self) -> Scope:
        """The narrowest scope that any line asks for. The default is "named"."""
        requested = self.values("read_scope")
        for scope in SCOPES:
            if scope in requested:
                return scope
        return "named"

    def values(self, key: str) -> list[str]:
        return [str(line.value).strip() for line in self.of(key)]

    @property
    def trusts_project_config(self) -> bool:
        return any(line.value for line in self.of("trust_project_config"))


def user_policy(settings: Settings, config: Config, project: Path) -> Policy:
    """Return the policy that the user and the administrator have set, without the project's."""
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
    """Return a policy file's values, with dotted keys such as "review.skip" for those in tables.

    If `content` is given, the file is not read from disk. A missing file has no values. Raise
    INVALID_POLICY if the file is invalid.
    """
    if content is None and not os.path.lexists(path):
        return {}
    try:
        if content is None and not path.is_file():
            raise ValueError("it is not a regular file")
        parsed = _File.model_validate(parse_toml(path, content))
    except ValidationError as error:
        raise invalid_policy(path, _describe_first_error(error)) from None
    except (OSError, ValueError, RecursionError) as error:
        raise invalid_policy(path, f"it cannot be read as TOML in UTF-8: {error}") from None
    values = parsed.model_dump(exclude_unset=True)
    for table_name in map(str, _TABLES):
        table = values.pop(table_name, {})
        for key, value in table.items():
            values[f"{table_name}.{key}"] = value
    return values


def _describe_first_error(error: ValidationError) -> str:
    """Return "key: cause" for the first problem that pydantic found in a policy file."""
    first_error = error.errors()[0]
    location = first_error["loc"]  # For example ("review", "skip", 0).
    cause = first_error["msg"].removeprefix("Value error, ")
    if first_error["type"] == "extra_forbidden":
        is_in_a_table = len(location) > 1
        schema = _TABLES[location[0]] if is_in_a_table else _File
        cause = f"no such key. The valid keys are {', '.join(schema.model_fields)}"
    key = ".".join(part for part in location if isinstance(part, str))
    return f"{key}: {cause}"


def with_users_models(config: Config) -> Config:
    """Return Codex's config, overridden by the `[models]` table of the user's policy file."""
    values = read_file(user_policy_file())
    default = values.get("models.default")
    return replace(
        config,
        model=default or config.model,
        # The user's default is for reviews too, so Codex's own model for reviews is dropped.
        review_model=None if default else config.review_model,
        model_reasoning_effort=values.get("models.effort") or config.model_reasoning_effort,
        extra_models=values.get("models.extra", []),
    )


def parse_toml(path: Path, content: bytes | None) -> dict[str, Any]:
    """Parse an untrusted TOML file. Raise INVALID_POLICY if parsing it would be too costly.

    If `content` is given, the file is not read from disk.
    """
    if content is None:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise invalid_policy(path, f"it is over {MAX_FILE_BYTES // 2**10} KiB. Make it smaller")
    for number, line in enumerate(content.split(b"\n"), 1):
        if line.count(b".") > MAX_DOTS_IN_A_LINE:
            cause = f"line {number} has over {MAX_DOTS_IN_A_LINE} dots. Break it into several lines"
            raise invalid_policy(path, cause)
    return tomllib.loads(file_text(content, "strict"))


def _from_flags(settings: Settings) -> Iterator[Line]:
    """Yield the lines that the command-line flags set, each with its flag as the source."""
    values: dict[str, Any] = {
        "deny_read": [*settings.deny_read],
        "allow_read": [*settings.allow_read],
        "pass_env": [*settings.pass_env],
    }
    if settings.read_scope:
        values["read_scope"] = settings.read_scope
    if settings.no_commands:
        values["commands"] = False
    if settings.no_web_search:
        values["web_search"] = False
    if settings.no_scratch:
        values["scratch"] = False
    if settings.trust_project_config:
        values["trust_project_config"] = True
    for key, value in values.items():
        prefix = "--no-" if value is False else "--"
        flag = prefix + key.replace("_", "-")
        yield from lines_of({key: value}, flag)


def denial_lines(config: Config, project: Path, source: str) -> Iterator[Line]:
    """Yield a line for each path that the permission profile selected by a Codex config denies."""
    for pattern in config.denials():
        if project.is_relative_to(os.path.expanduser(pattern)):
            # A profile may deny a folder such as ~ and grant the project inside it. `deny_read` has
            # no exceptions and would hide the project, so the narrowest scope is used instead.
            yield Line("read_scope", "project", source)
        else:
            yield Line("deny_read", pattern, source)


def lines_of(values: dict[str, Any], source: str, folder: Path | None = None) -> Iterator[Line]:
    """Yield a line for each value, or for each item of a value that is a list."""
    for key, value in values.items():
        items = value if isinstance(value, list) else [value]
        for item in items:
            yield Line(key, item, source, folder)


def invalid_policy(path: Path, cause: str) -> DiscussionError:
    return DiscussionError("INVALID_POLICY", f"Nothing ran, because of {path}: {cause}.")
