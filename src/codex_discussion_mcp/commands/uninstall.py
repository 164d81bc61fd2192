"""`uninstall`: takes out what `install` put in."""

import sys
from argparse import Namespace

from codex_discussion_mcp.install.config_file import ConfigFile, UnsafeError
from codex_discussion_mcp.install.merging import is_ours
from codex_discussion_mcp.install.registration import Registration
from codex_discussion_mcp.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    registration = Registration.of(settings, arguments)
    try:
        config = ConfigFile(registration.file)
        entry = config.get(registration.host.table, registration.name, kind=dict)
        # Any server may be called "codex".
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


def _disallow_in_claude(registration: Registration) -> None:
    config = ConfigFile(registration.claude_settings)
    allowed = config.get("permissions", "allow", kind=list)
    if registration.claude_rule in allowed:
        if others := [rule for rule in allowed if rule != registration.claude_rule]:
            config.put("permissions", "allow", others)
        else:
            config.take_out("permissions", "allow")
        print(f"Removed {registration.claude_rule} from {registration.claude_settings}.")
