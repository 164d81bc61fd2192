"""`install`: registers this server with a host."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.install import launcher
from codex_discussion_mcp.install.config_file import ConfigFile, UnsafeError, render
from codex_discussion_mcp.install.entry import make_entry
from codex_discussion_mcp.install.merging import merge
from codex_discussion_mcp.install.registration import Registration
from codex_discussion_mcp.settings import Settings
from codex_discussion_mcp.wire import Json


def main(settings: Settings, arguments: Namespace) -> int:
    registration = Registration.of(settings, arguments)
    host = registration.host
    entry = make_entry(host, arguments.options, registration.project, arguments.auto_approve)
    shown = render(
        {host.table: {registration.name: merge(host, {}, entry)}}, registration.file.suffix
    )
    if arguments.print:
        print(shown, end="")
        return 0
    try:
        config = ConfigFile(registration.file)
        old = config.get(host.table, registration.name, kind=dict)
        config.put(host.table, registration.name, new := merge(host, old, entry))
    except UnsafeError as error:
        print(f"{error} Add this entry by hand:", file=sys.stderr)
        print(shown, end="")
        return 1
    launcher.keep_from_garbage_collection()
    done = "Already registered" if new == old else "Registered"
    print(
        f"{done} in {registration.file}. Restart {host.title}.",
        *_changes(old or new, new),
        sep="\n",
    )
    scope = " --scope project" * bool(registration.project) + " --compat" * settings.compat
    print(f"To undo it: {COMMAND} uninstall {arguments.host}{scope}")
    if not arguments.auto_approve:
        if host.refuses_silently:
            print(f"Run headless, {host.title} refuses a turn. --auto-approve cures it.")
    elif arguments.host == "claude":
        return _allow_in_claude(registration)
    elif not host.approval:
        elsewhere = f"{host.title} keeps approvals elsewhere: choose to always allow the tools."
        print((host.approval_note or elsewhere).format(name=registration.name))
    return 0


def _changes(old: Json, new: Json, prefix: str = "") -> Iterator[str]:
    """Only those: the rest may hold the user's secrets."""
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from _changes(old[key], value, f"{prefix}{key}.")
        elif value != old.get(key):
            if key in old:
                yield f"- {prefix}{key}: {json.dumps(old[key], ensure_ascii=False, default=str)}"
            yield f"+ {prefix}{key}: {json.dumps(value, ensure_ascii=False)}"


def _allow_in_claude(registration: Registration) -> int:
    rule = registration.claude_rule
    try:
        config = ConfigFile(registration.claude_settings)
        allowed = config.get("permissions", "allow", kind=list)
        config.put("permissions", "allow", allowed + [rule] * (rule not in allowed))
    except UnsafeError as error:
        print(f'{error} Add "{rule}" to permissions.allow by hand.', file=sys.stderr)
        return 1
    print(f"Allowed the tools in {registration.claude_settings}.")
    return 0
