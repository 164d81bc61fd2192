"""The policy, line by line from all its sources. The narrowest wins."""

import os
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ValidationError

from codex_discussion_mcp.access.syntax import check_pattern
from codex_discussion_mcp.codex.config import Config
from codex_discussion_mcp.codex.home import managed_denials
from codex_discussion_mcp.errors import DiscussionError
from codex_discussion_mcp.folders import user_policy_file
from codex_discussion_mcp.git.layout import parent_checkouts
from codex_discussion_mcp.settings import Settings

PROJECT_FILE = ".codex-discussion.toml"
_NARROWING = {"read_scope": "project", "commands": False, "web_search": False, "scratch": False}
_ONE_OR_MORE = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class _File(BaseModel, extra="forbid", strict=True, defer_build=True):
    deny_read: Annotated[list[Annotated[str, AfterValidator(check_pattern)]], _ONE_OR_MORE] = []
    read_scope: Literal["disk", "project"] = "disk"
    commands: bool = True
    web_search: bool = True
    scratch: bool = True
    allow_read: Annotated[list[str], _ONE_OR_MORE] = []
    pass_env: Annotated[list[str], _ONE_OR_MORE] = []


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
        """The line that switches `key` off, or confines the scope."""
        return next((line for line in self.of(key) if line.value == _NARROWING[key]), None)


def load_policy(settings: Settings, config: Config, root: Path, project: Path) -> Policy:
    lines = [
        *_from_flags(settings),
        *_lines(read_file(user_policy_file()), str(user_policy_file())),
    ]
    for path in [
        *(each / PROJECT_FILE for each in parent_checkouts(root)),
        *project_files(root, project),
    ]:
        lines += project_lines(path)
    lines += _from_codex(config, project)
    lines += _lines({"deny_read": managed_denials()}, "Codex's managed requirements")
    return Policy(tuple(lines))


def project_files(root: Path, project: Path) -> list[Path]:
    """Where a project's policy files may lie, from the root down."""
    folders = reversed([project, *project.parents])
    return [folder / PROJECT_FILE for folder in folders if folder.is_relative_to(root)]


def read_file(path: Path, content: bytes | None = None) -> dict[str, Any]:
    """A policy file's values. `content` takes the place of what is on disk."""
    if content is None and not os.path.lexists(path):
        return {}
    try:
        if content is None and not path.is_file():
            raise ValueError("it is not a regular file")
        text = (path.read_bytes() if content is None else content).decode("utf-8-sig")
        parsed = _File.model_validate(tomllib.loads(text))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            cause = f"no such key; there are {', '.join(_File.model_fields)}"
        raise _invalid(path, f"{fault['loc'][0]}: {cause}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise _invalid(path, f"it cannot be read as TOML in UTF-8: {error}") from None
    return parsed.model_dump(exclude_unset=True)


def _from_flags(settings: Settings) -> Iterator[Line]:
    given: dict[str, Any] = {
        "deny_read": [*settings.deny_read],
        "allow_read": [*settings.allow_read],
        "pass_env": [*settings.pass_env],
        "read_scope": settings.read_scope,
        "commands": not settings.no_commands,
        "web_search": not settings.no_web_search,
        "scratch": not settings.no_scratch,
    }
    return _lines({k: v for k, v in given.items() if v == _NARROWING.get(k, v)}, "a flag")


def project_lines(path: Path, content: bytes | None = None) -> Iterator[Line]:
    values = read_file(path, content)
    for key, value in values.items():
        if key != "deny_read" and (key, value) not in _NARROWING.items():
            raise _invalid(
                path, f"{key}: a project can only narrow. Set it in {user_policy_file()}"
            )
    return _lines(values, str(path), path.parent)


def _from_codex(config: Config, project: Path) -> Iterator[Line]:
    source = f"the Codex profile {config.default_permissions!r}"
    for pattern in config.denials():
        # Such a profile grants the project again further down, which a denial of ours cannot.
        if project.is_relative_to(os.path.expanduser(pattern)):
            yield Line("read_scope", "project", source)
        else:
            yield Line("deny_read", pattern, source)


def _lines(values: dict[str, Any], source: str, folder: Path | None = None) -> Iterator[Line]:
    for key, value in values.items():
        for each in value if isinstance(value, list) else [value]:
            yield Line(key, each, source, folder)


def _invalid(path: Path, cause: str) -> DiscussionError:
    return DiscussionError("INVALID_POLICY", f"Nothing ran, because of {path}: {cause}.")
