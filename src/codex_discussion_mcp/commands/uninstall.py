"""`uninstall`: takes out what `install` put in."""

import sys
from argparse import Namespace

from codex_discussion_mcp.install.config_file import ConfigFile, UnsafeError
from codex_discussion_mcp.install.merging import is_ours
from codex_discussion_mcp.install.place import Place
from codex_discussion_mcp.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    place = Place.of(settings, arguments)
    try:
        config = ConfigFile(place.file)
        entry = config.get(place.host.table, place.name, kind=dict)
        # Any server may be called "codex".
        if not entry or (settings.compat and not is_ours(entry)):
            print(f"{place.file} has no entry {place.name!r} of ours. Check --scope and --compat.")
            return 0
        config.take_out(place.host.table, place.name)
        print(f"Removed from {place.file}. Restart {place.host.title}.")
        if arguments.host == "claude":
            _disallow_in_claude(place)
    except UnsafeError as error:
        print(f"{error} Remove {place.name!r} by hand.", file=sys.stderr)
        return 1
    return 0


def _disallow_in_claude(place: Place) -> None:
    config = ConfigFile(place.claude_settings)
    allowed = config.get("permissions", "allow", kind=list)
    if place.claude_rule in allowed:
        if others := [rule for rule in allowed if rule != place.claude_rule]:
            config.put("permissions", "allow", others)
        else:
            config.take_out("permissions", "allow")
        print(f"Removed {place.claude_rule} from {place.claude_settings}.")
