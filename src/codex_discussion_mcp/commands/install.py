"""`install`: registers this server with a host."""

import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from codex_discussion_mcp import SERVER_NAME
from codex_discussion_mcp.install import launcher
from codex_discussion_mcp.install.config_file import ConfigFile, UnsafeError, render
from codex_discussion_mcp.install.entry import make_entry, merge
from codex_discussion_mcp.install.hosts import Host, claude_home, known_hosts
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.wire import Json, encode

CLAUDE_SECONDS = 60


def main(settings: Settings, arguments: Namespace) -> int:
    host = known_hosts()[arguments.host]
    project = settings.project() if arguments.scope == "project" else None
    path = project / host.project_file if project else host.user_file
    entry = make_entry(host, settings, project, arguments.auto_approve)
    shown = render({host.table: {SERVER_NAME: entry}}, path.suffix)
    if arguments.print:
        print(shown, end="")
        return 0
    try:
        changed = _register(host, path, entry, by_claude=arguments.host == "claude" and not project)
    except UnsafeError as error:
        print(f"{error} Add this entry by hand:", file=sys.stderr)
        print(shown, end="")
        return 1
    launcher.keep_from_garbage_collection()
    print(f"{'Registered' if changed else 'Already registered'} in {path}. Restart {host.title}.")
    if arguments.auto_approve and arguments.host == "claude":
        return _allow_in_claude(project)
    if arguments.auto_approve and not host.approval:
        print(f"{host.title} keeps approvals outside this file: choose to always allow the tools.")
    if not arguments.auto_approve and host.refuses_silently:
        print(
            f"Run headless, {host.title} cannot ask, and refuses a turn. --auto-approve cures it."
        )
    return 0


def _register(host: Host, path: Path, entry: Json, by_claude: bool) -> bool:
    config = ConfigFile(path)
    old = config.get(host.table, SERVER_NAME, kind=dict)
    new = merge(host, old, entry)
    # Claude Code keeps its live state in this file. Its command cannot replace an entry.
    if by_claude and not old and (claude := shutil.which("claude")):
        config.require_writable()
        _run([claude, "mcp", "add-json", "--scope", "user", SERVER_NAME, encode(new).decode()])
        return True
    return config.put(host.table, SERVER_NAME, value=new)


def _run(command: list[str]) -> None:
    try:
        subprocess.run(command, check=True, capture_output=True, text=True, timeout=CLAUDE_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        cause = getattr(error, "stderr", None) or error
        raise UnsafeError(f"`claude mcp add-json` failed: {cause}") from None


def _allow_in_claude(project: Path | None) -> int:
    path = project / ".claude/settings.local.json" if project else claude_home() / "settings.json"
    rule = f"mcp__{SERVER_NAME}"
    try:
        config = ConfigFile(path)
        allowed = config.get("permissions", "allow", kind=list)
        config.put("permissions", "allow", value=allowed + [rule] * (rule not in allowed))
    except UnsafeError as error:
        print(f'{error} Add "{rule}" to permissions.allow by hand.', file=sys.stderr)
        return 1
    print(f"Allowed the tools in {path}.")
    return 0
