"""Where each host keeps its servers, what it needs in an entry, and where one entry lies."""

from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from codex_discussion_mcp import COMPAT_NAME, SERVER_NAME
from codex_discussion_mcp.codex.home import codex_home
from codex_discussion_mcp.util.paths import named_by
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.system import system
from codex_discussion_mcp.util.wire import Json

STDIO = {"type": "stdio"}


@dataclass(frozen=True)
class Host:
    title: str
    user_file: Path
    project_file: str
    table: str = "mcpServers"
    defaults: Json = field(default_factory=dict)
    approval: Json = field(default_factory=dict)
    approval_list: str | None = None  # The key under which each tool is named.
    approval_note: str | None = None
    refuses_silently: bool = False
    page_bytes: int | None = None
    starts_in_project: bool = True
    # How `env` refers to a variable that the host would withhold, or the key that lists them.
    reference: str | None = None
    forwarding_key: str | None = None
    expands: str | None = r"\$\{"  # What it would take for a variable, in a path of the user's.


def known_hosts() -> dict[str, Host]:
    home = Path.home()
    app_data = named_by("XDG_CONFIG_HOME", home / ".config")
    folder = system().app_settings
    if folder:
        app_data = home / folder
    return {
        "claude": Host(
            "Claude Code",
            named_by("CLAUDE_CONFIG_DIR", home) / ".claude.json",
            ".mcp.json",
            defaults=STDIO,
        ),
        "kiro": Host(
            "Kiro",
            home / ".kiro/settings/mcp.json",
            ".kiro/settings/mcp.json",
            approval_list="autoApprove",
            approval_note="Kiro CLI ignores autoApprove: add @{name} to your agent's allowedTools.",
            reference="${%s}",
        ),
        "antigravity": Host(
            "Antigravity",
            home / ".gemini/config/mcp_config.json",
            ".agents/mcp_config.json",
            defaults={"timeoutSeconds": 300},
            page_bytes=4000,
            starts_in_project=False,
        ),
        "gemini": Host(
            "Gemini CLI",
            named_by("GEMINI_CLI_HOME", home) / ".gemini/settings.json",
            ".gemini/settings.json",
            defaults={"timeout": 600_000},
            approval={"trust": True},
            refuses_silently=True,
            reference="${%s}",
            expands=r"\$[\w{]",
        ),
        "codex": Host(
            "Codex",
            codex_home() / "config.toml",
            ".codex/config.toml",
            table="mcp_servers",
            defaults={"required": True, "startup_timeout_sec": 60, "tool_timeout_sec": 300},
            approval={"default_tools_approval_mode": "approve"},
            refuses_silently=True,
            page_bytes=11_000,  # It cuts results at 12 KB for a model that it does not know.
            forwarding_key="env_vars",
            expands=None,
        ),
        "cursor": Host(
            "Cursor",
            home / ".cursor/mcp.json",
            ".cursor/mcp.json",
            starts_in_project=False,
            reference="${env:%s}",
        ),
        "vscode": Host(
            "VS Code",
            app_data / "Code/User/mcp.json",
            ".vscode/mcp.json",
            table="servers",
            defaults=STDIO,
            page_bytes=8000,
            starts_in_project=False,
            reference="${env:%s}",
        ),
    }


def claude_home() -> Path:
    return named_by("CLAUDE_CONFIG_DIR", Path.home() / ".claude")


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
