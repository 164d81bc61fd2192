"""The `[review]` table of the user's policy file, and of the project's before the change."""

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
    root: Path
    users: list[Line]
    projects: list[Line]  # From the root down.

    @classmethod
    def of(cls, access: ReadAccess, project_lines: Iterable[Line]) -> "ReviewSettings":
        """`project_lines` take the place of the project's files on disk."""
        users = [line for line in access.policy.lines if not line.folder]
        return cls(access.root, users, [line for line in project_lines if line.folder])

    @property
    def language(self) -> str | None:
        line = _last(LANGUAGE, [*self.projects, *self.users])
        return " ".join(str(line.value).split()) if line else None

    @property
    def test_command(self) -> Line | None:
        """The project's own wins, since the user's file serves all projects."""
        return _last(TEST_COMMAND, [*self.users, *self.projects])

    def skips(self, name: str) -> bool:
        """Whether a path from the root is left out of reviews."""
        for prefix, spec in self._skips.items():
            if name.startswith(prefix) and spec.match_file(name.removeprefix(prefix)):
                return True
        return False

    @cached_property
    def _skips(self) -> "dict[str, PathSpec[Any]]":
        """Each file's patterns hold from its own folder, and the user's from the root."""
        patterns: dict[str, list[str]] = {}
        for line in (*self.projects, *self.users):
            if line.key == SKIP:
                folder = os.path.relpath(line.folder or self.root, self.root)
                patterns.setdefault("" if folder == "." else f"{folder}/", []).append(
                    str(line.value)
                )
        return {prefix: PathSpec.from_lines("gitignore", each) for prefix, each in patterns.items()}


def _last(key: str, lines: list[Line]) -> Line | None:
    return next((line for line in reversed(lines) if line.key == key and line.value), None)
