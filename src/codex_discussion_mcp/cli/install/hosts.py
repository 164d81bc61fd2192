"""The supported hosts: where each lists its MCP servers, and what it needs in a server's entry."""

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
    """What `install` needs to know about one agent program, such as Claude Code."""

    title: str
    user_file: Path
    project_file: str  # The path is relative to the project.
    # The config file's top-level key under which the servers are listed.
    table: str = "mcpServers"
    # Settings that a new entry gets. Installing again keeps the user's values for them.
    defaults: Json = field(default_factory=dict)
    # Settings that --auto-approve adds to the entry.
    approval: Json = field(default_factory=dict)
    # The entry's key under which --auto-approve lists the tools, if the host approves by name.
    approval_list: str | None = None
    # Advice that is printed after --auto-approve. "{name}" stands for the server's name.
    approval_note: str | None = None
    # Whether the host, when run headless, refuses an unapproved tool without saying why.
    refuses_silently: bool = False
    # The entry's --page-bytes, for a host that cannot take results of the default size.
    page_bytes: int | None = None
    # Whether the host starts servers in the project. If not, a project's entry gets --cwd.
    starts_in_project: bool = True
    # Some hosts withhold environment variables from a server unless its entry asks for them, in
    # one of two ways. `reference` is the format of a value in `env` that forwards a variable.
    # `forwarding_key` is the entry's key that lists the names of the variables to forward.
    reference: str | None = None
    forwarding_key: str | None = None
    # A regular expression for text that the host would expand as a variable, such as "${".
    expands: str | None = r"\$\{"


def known_hosts() -> dict[str, Host]:
    """Return the hosts, by the names that the command line uses for them."""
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
            page_bytes=11_000,  # Codex cuts results at 12 KB for a model that it does not know.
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
    """The place of one entry: the host, the scope (user or project), and the server's name."""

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
        """The file with Claude Code's approvals and hooks. Its servers are in another file."""
        if self.project:
            return self.project / ".claude/settings.local.json"
        return claude_home() / "settings.json"

    @property
    def claude_rule(self) -> str:
        """The item of Claude Code's `permissions.allow` that approves this server's tools."""
        return f"mcp__{self.name}"
