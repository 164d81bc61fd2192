"""`uninstall`: removes the entry, hooks and approval that `install` added to a host's config."""

import sys
from argparse import Namespace

from codex_discussion_mcp.cli.install.config_file import ConfigFile, UnsafeEditError
from codex_discussion_mcp.cli.install.entry import is_ours
from codex_discussion_mcp.cli.install.hooks import HookFile
from codex_discussion_mcp.cli.install.hosts import Registration
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    registration = Registration.of(settings, arguments)
    try:
        had_hooks = False
        if arguments.hook or (arguments.host in HOOK_HOSTS and not settings.compat):
            had_hooks = _remove_hooks(HookFile(registration, arguments.host), arguments.hook)
        if arguments.hook:
            return 0
        config = ConfigFile(registration.file)
        entry = config.get(registration.host.table, registration.name, kind=dict)
        if not entry and had_hooks:
            return 0
        # With --compat the entry's name is "codex", which may belong to another server.
        if not entry or (settings.compat and not is_ours(entry)):
            print(
                f"{registration.file} has no entry {registration.name!r} for this server. "
                "If you installed it with --scope or --compat, give the same flags here."
            )
            return 0
        config.take_out(registration.host.table, registration.name)
        print(f"Removed from {registration.file}. Restart {registration.host.title}.")
        if arguments.host == "claude":
            _disallow_in_claude(registration)
    except UnsafeEditError as error:
        print(f"{error} Remove {registration.name!r} by hand.", file=sys.stderr)
        return 1
    return 0


def _remove_hooks(hooks: HookFile, kinds: list[str]) -> bool:
    """Remove these kinds of hook, or all of ours if none is named. Return whether any was there."""
    installed = hooks.installed()
    kept = []
    removed = []
    for kind in installed:
        if not kinds or kind in kinds:
            removed.append(kind)
        else:
            kept.append(kind)
    if removed:
        command = installed[kept[0]] if kept else installed[removed[0]]
        hooks.write(kept, command)
        print(f"Removed the {' and the '.join(removed)} hook from {hooks.path}.")
    elif kinds:
        print(
            f"{hooks.path} has no such hook. If you installed it with --scope, give that here too."
        )
    return bool(removed)


def _disallow_in_claude(registration: Registration) -> None:
    """Remove the rule that `install --auto-approve` added to Claude Code's settings."""
    config = ConfigFile(registration.claude_settings)
    allowed = config.get("permissions", "allow", kind=list)
    if registration.claude_rule in allowed:
        others = [rule for rule in allowed if rule != registration.claude_rule]
        if others:
            config.put("permissions", "allow", others)
        else:
            config.take_out("permissions", "allow")
        print(f"Removed {registration.claude_rule} from {registration.claude_settings}.")
