"""`install`: registers this server, or its hooks, with a host."""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from codex_discussion_mcp import COMMAND, SERVER_NAME
from codex_discussion_mcp.cli.install import launcher
from codex_discussion_mcp.cli.install.config_file import ConfigFile, UnsafeEditError, render
from codex_discussion_mcp.cli.install.entry import make_entry, merge, portable_entry
from codex_discussion_mcp.cli.install.hooks import HookFile
from codex_discussion_mcp.cli.install.hosts import Registration
from codex_discussion_mcp.cli.install.survey import survey
from codex_discussion_mcp.cli.install.trial import check_installed_entry
from codex_discussion_mcp.git.command import Git, literal
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.hooks.flags import given_flags
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.paths import command_for_hints
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import Json, printable


def main(settings: Settings, arguments: Namespace) -> int:
    registration = Registration.of(settings, arguments)
    entry = make_entry(
        registration.host, arguments.options, registration.project, arguments.auto_approve
    )
    undo = _uninstall_command(settings, registration, arguments)
    if arguments.hook:
        if arguments.auto_approve:
            raise invalid(
                "--hook adds only the hook. For --auto-approve, run `install` again without --hook."
            )
        hooks = HookFile(registration, arguments.host)
        status = _add_hooks(hooks, registration, entry, arguments, undo)
    elif given_flags(arguments):
        names = ", ".join(given_flags(arguments))
        raise invalid(f"Only hooks take {names}. Give --hook plan or --hook stop too.")
    else:
        status = _add_server(registration, entry, arguments, undo)
    if not arguments.print:
        _warn(survey(arguments.host, settings.cwd or Path.cwd()).warnings)
    return status


def _uninstall_command(settings: Settings, registration: Registration, arguments: Namespace) -> str:
    """Return the command that undoes this install, to show to the user."""
    words = [command_for_hints(), "uninstall", arguments.host]
    for kind in arguments.hook:
        words.append(f"--hook {kind}")
    if registration.project:
        words.append("--scope project")
    if settings.compat:
        words.append("--compat")
    return " ".join(words)


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)


def _warn_if_tracked(registration: Registration, file: Path, portable: str) -> None:
    """Warn if git tracks the project's file, and suggest committing the `portable` text instead."""
    if registration.project and asyncio.run(_is_tracked(file)):
        warning = (
            f"Git tracks {file}, which now has paths of this machine. For a team, commit this "
            f"instead. Each member then needs {COMMAND} on PATH.\n{portable}"
        )
        _warn([warning])


async def _is_tracked(file: Path) -> bool:
    root = root_of(file.parent)
    if not root:
        return False
    tracked = await Git(root).paths("ls-files", "-z", literal(file.relative_to(root)))
    return bool(tracked)


def _add_server(registration: Registration, entry: Json, arguments: Namespace, undo: str) -> int:
    """Write the server's entry and try it out, or only print it. Return the exit status."""
    host = registration.host
    file = registration.file
    fresh_entry = merge(host, {}, entry)  # Merging adds the host's --page-bytes.
    shown = render({host.table: {registration.name: fresh_entry}}, file.suffix)
    if arguments.print:
        print(shown, end="")
        return 0
    try:
        config = ConfigFile(file)
        old = config.get(host.table, registration.name, kind=dict)
        new = merge(host, old, entry)
        config.put(host.table, registration.name, new)
    except UnsafeEditError as error:
        print(f"{error} Add this entry by hand:", file=sys.stderr)
        print(shown, end="")
        return 1
    launcher.keep_from_garbage_collection()
    done = "Already registered" if new == old else "Registered"
    changes = list(_changes(old, new)) if old else []
    print(f"{done} in {file}. Restart {host.title}.", *changes, sep="\n")
    print(f"To undo it: {undo}", flush=True)
    # Merging keeps any program that the old entry runs ours with, such as `op run --`. A project's
    # file may come from a stranger, so for a project only our own entry is run.
    entry_to_try = entry if registration.project else new
    _warn(check_installed_entry(host, entry_to_try, entry))
    portable = {host.table: {registration.name: portable_entry(host, new)}}
    _warn_if_tracked(registration, file, render(portable, file.suffix))
    if arguments.host in HOOK_HOSTS:
        _update_hooks(HookFile(registration, arguments.host), registration, entry)
    if not arguments.auto_approve:
        if host.refuses_silently:
            print(
                f"In a non-interactive run, {host.title} cannot ask for your approval, and refuses "
                "these tools. To allow them there, install again with --auto-approve."
            )
    elif arguments.host == "claude":
        return _allow_in_claude(registration)
    elif not host.approval:
        elsewhere = (
            f"--auto-approve has no effect in {host.title}. When it asks, choose to always allow "
            "the tools."
        )
        note = host.approval_note or elsewhere
        print(note.format(name=registration.name))
    return 0


def _add_hooks(
    hooks: HookFile, registration: Registration, entry: Json, arguments: Namespace, undo: str
) -> int:
    """Write the hooks that --hook names, or only print them. Return the exit status."""
    flags = given_flags(arguments)
    defaults = {"--send-task": "--send-task"}
    if "stop" in arguments.hook:
        defaults["--watch-tools"] = "--watch-tools"
    if arguments.background and arguments.host != "claude":
        raise invalid(
            f"{registration.host.title} cannot run a hook in the background. Omit --background."
        )
    # This simpler command is shown to the user if the existing files cannot be read.
    command = _command_for(hooks, entry, entry, defaults | flags)
    try:
        command = _hook_command(hooks, registration, entry, defaults, flags)
        if not arguments.print:
            hooks.write({*hooks.installed(), *arguments.hook}, command)
    except UnsafeEditError as error:
        print(f"{error} Add these hooks by hand:", file=sys.stderr)
        print(_hooks_text(hooks, arguments.hook, command), end="")
        return 1
    if arguments.print:
        print(_hooks_text(hooks, arguments.hook, command), end="")
        return 0
    launcher.keep_from_garbage_collection()
    print(
        f"Added to {hooks.path}. Each review uses your Codex quota. Restart "
        f"{registration.host.title}."
    )
    written_flags = list(hooks.flags_in(command).values())
    print(printable(f"The hooks' flags: {' '.join(written_flags)}"))
    if "--send-task" in written_flags:
        print(
            "Your prompts, and the agent's plans and last messages, will go to Codex's provider "
            "with each review. --no-send-task prevents that."
        )
    print(f"To undo it: {undo}", flush=True)
    _warn(check_installed_entry(registration.host, entry, entry))
    arguments_to_share = portable_entry(registration.host, entry)["args"]
    portable_command = hooks.command([COMMAND, *arguments_to_share], written_flags, {})
    _warn_if_tracked(registration, hooks.path, _hooks_text(hooks, arguments.hook, portable_command))
    return 0


def _hooks_text(hooks: HookFile, kinds: list[str], command: str) -> str:
    return render({"hooks": dict(hooks.groups(kinds, command))}, ".json")


def _update_hooks(hooks: HookFile, registration: Registration, entry: Json) -> None:
    """Give any installed hooks the server's new options, so that a --deny-read binds them too."""
    try:
        kinds = hooks.installed()
        if kinds:
            hooks.write(kinds, _hook_command(hooks, registration, entry, {}, {}))
    except UnsafeEditError as error:
        print(f"{error} Any Codex review hooks there keep their old options.", file=sys.stderr)


def _hook_command(
    hooks: HookFile,
    registration: Registration,
    entry: Json,
    defaults: dict[str, str],
    flags: dict[str, str],
) -> str:
    """Return the hooks' shell command, merged with what is already installed.

    The server's options come from an installed hook, the user's entry, the project's entry and
    the new `entry`. The hook's flags come from `defaults`, an installed hook and `flags`. Where
    two sources conflict, the later one wins.
    """
    host = registration.host
    files = dict.fromkeys([host.user_file, registration.file])
    earlier_entries = [ConfigFile(file).get(host.table, SERVER_NAME, kind=dict) for file in files]
    installed_commands = list(hooks.installed().values())
    if installed_commands:  # `install` gives both kinds of hook the same command.
        installed_launch, installed_flags = hooks.split(installed_commands[0])
        program, *program_arguments = installed_launch
        earlier_entries.insert(0, {"command": program, "args": program_arguments})
        flags = installed_flags | flags

    merged: Json = {}
    for source in [*earlier_entries, entry]:
        if not source:
            continue
        launch = {
            "command": str(source.get("command", "")),
            "args": source.get("args") or [],
            "env": entry["env"],
        }
        merged = merge(host, merged, launch) if merged else launch
    return _command_for(hooks, merged, entry, defaults | flags)


def _command_for(hooks: HookFile, launch: Json, entry: Json, flags: dict[str, str]) -> str:
    """Return a hook's shell command, with the words of `launch` and the variables of `entry`.

    References such as "${NAME}" are left out. They are for the host to expand in a server's entry.
    """
    env = {name: value for name, value in entry["env"].items() if not value.startswith("${")}
    return hooks.command([launch["command"], *launch["args"]], flags.values(), env)


def _changes(old: Json, new: Json, prefix: str = "") -> Iterator[str]:
    """Yield "-" and "+" lines for the changed values only. The others may be the user's secrets."""
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            yield from _changes(old[key], value, f"{prefix}{key}.")
        elif value != old.get(key):
            if key in old:
                yield f"- {prefix}{key}: {json.dumps(old[key], ensure_ascii=False, default=str)}"
            yield f"+ {prefix}{key}: {json.dumps(value, ensure_ascii=False)}"


def _allow_in_claude(registration: Registration) -> int:
    """Approve this server's tools in Claude Code's settings, and return the exit status."""
    rule = registration.claude_rule
    try:
        config = ConfigFile(registration.claude_settings)
        allowed = config.get("permissions", "allow", kind=list)
        if rule not in allowed:
            config.put("permissions", "allow", [*allowed, rule])
    except UnsafeEditError as error:
        print(f'{error} Add "{rule}" to permissions.allow by hand.', file=sys.stderr)
        return 1
    print(f"Allowed the tools in {registration.claude_settings}.")
    return 0
