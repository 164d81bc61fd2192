"""The settings in the `[review]` tables of the user's and the project's policy files."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pathspec import PathSpec

from codex_discussion_mcp.privacy.policy import LANGUAGE, SKIP, TEST_COMMAND, Line
from codex_discussion_mcp.privacy.read_access import ReadAccess


@dataclass(frozen=True)
class ReviewSettings:
    """The review settings of one project. Each `Line` is one setting from a policy file."""

    root: Path  # The repository's root.
    users: list[Line]  # The lines of the user's own file.
    projects: list[Line]  # The lines of the project's files, from the root down.

    @classmethod
    def of(cls, access: ReadAccess, project_lines: Iterable[Line]) -> "ReviewSettings":
        """Combine the user's settings in `access` with the project's in `project_lines`.

        For a change, `project_lines` come from the old side, so that it cannot set its own rules.
        """
        # Only a line from one of the project's files has a folder.
        users = [line for line in access.policy.lines if not line.folder]
        projects = [line for line in project_lines if line.folder]
        return cls(access.root, users, projects)

    @property
    def language(self) -> str | None:
        """The language for the model's answer. The user's setting overrides the project's."""
        line = _last_setting(LANGUAGE, [*self.projects, *self.users])
        if not line:
            return None
        return " ".join(str(line.value).split())

    @property
    def test_command(self) -> Line | None:
        """The test command. The project's overrides the user's, which is meant for all projects."""
        return _last_setting(TEST_COMMAND, [*self.users, *self.projects])

    def skips(self, name: str) -> bool:
        """Whether a `skip` pattern matches this path from the repository's root."""
        for prefix, spec in self._skip_patterns.items():
            if name.startswith(prefix) and spec.match_file(name.removeprefix(prefix)):
                return True
        return False

    @cached_property
    def _skip_patterns(self) -> "dict[str, PathSpec[Any]]":
        """The `skip` patterns, by the folder that they are relative to, such as "" or "app/".

        A project's patterns are relative to the folder of their file, and the user's to the root.
        """
        by_prefix: dict[str, list[str]] = {}
        for line in (*self.projects, *self.users):
            if line.key == SKIP:
                folder = os.path.relpath(line.folder or self.root, self.root)
                prefix = "" if folder == "." else f"{folder}/"
                by_prefix.setdefault(prefix, []).append(str(line.value))
        return {
            prefix: PathSpec.from_lines("gitignore", patterns)
            for prefix, patterns in by_prefix.items()
        }


def _last_setting(key: str, lines: list[Line]) -> Line | None:
    """Return the last line that gives this key a value which is not empty."""
    for line in reversed(lines):
        if line.key == key and line.value:
            return line
    return None
