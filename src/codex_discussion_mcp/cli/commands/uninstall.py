"""`uninstall`: takes out what `install` put in."""

import sys
from argparse import Namespace

from codex_discussion_mcp.cli.install.config_file import ConfigFile, UnsafeError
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
        # Any server may be called "codex".
        if not entry and had_hooks:
            return 0
        if not entry or (settings.compat and not is_ours(entry)):
            print(
                f"{registration.file} has no entry {registration.name!r} of ours. "
                "Check --scope and --compat."
            )
            return 0
        config.take_out(registration.host.table, registration.name)
        print(f"Removed from {registration.file}. Restart {registration.host.title}.")
        if arguments.host == "claude":
            _disallow_in_claude(registration)
    except UnsafeError as error:
        print(f"{error} Remove {registration.name!r} by hand.", file=sys.stderr)
        return 1
    return 0


def _remove_hooks(hooks: HookFile, named: list[str]) -> bool:
    """Removes the named hooks, or all of ours. Returns whether there were any."""
    installed = hooks.installed()
    kept = [kind for kind in installed if named and kind not in named]
    gone = [kind for kind in installed if kind not in kept]
    if gone:
        hooks.write(kept, installed[(kept or gone)[0]])
        print(f"Removed the {' and the '.join(gone)} hook from {hooks.path}.")
    elif named:
        print(f"{hooks.path} has no such hook of ours. Check --scope.")
    return bool(gone)


def _disallow_in_claude(registration: Registration) -> None:
    config = ConfigFile(registration.claude_settings)
    allowed = config.get("permissions", "allow", kind=list)
    if registration.claude_rule in allowed:
        others = [rule for rule in allowed if rule != registration.claude_rule]
        if others:
            config.put("permissions", "allow", others)
        else:
            config.take_out("permissions", "allow")
        print(f"Removed {registration.claude_rule} from {registration.claude_settings}.")
