"""Where one registration lies."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from codex_discussion_mcp import COMPAT_NAME, SERVER_NAME
from codex_discussion_mcp.install.hosts import Host, claude_home, known_hosts
from codex_discussion_mcp.settings import Settings


@dataclass(frozen=True)
class Registration:
    host: Host
    project: Path | None  # None for the user's scope.
    name: str

    @classmethod
    def of(cls, settings: Settings, arguments: Namespace) -> Self:
        project = settings.project() if arguments.scope == "project" else None
        name = COMPAT_NAME if settings.compat else SERVER_NAME
        return cls(known_hosts()[arguments.host], project, name)

    @property
    def file(self) -> Path:
        return self.project / self.host.project_file if self.project else self.host.user_file

    @property
    def claude_settings(self) -> Path:
        """Claude Code keeps its approvals apart."""
        if self.project:
            return self.project / ".claude/settings.local.json"
        return claude_home() / "settings.json"

    @property
    def claude_rule(self) -> str:
        return f"mcp__{self.name}"
