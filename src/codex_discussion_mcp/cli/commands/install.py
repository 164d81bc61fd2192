"""`install`: registers this server, or its hooks, with a host."""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from codex_discussion_mcp import COMMAND, SERVER_NAME
from codex_discussion_mcp.cli.install import launcher
from codex_discussion_mcp.cli.install.config_file import ConfigFile, UnsafeError, render
from codex_discussion_mcp.cli.install.entry import make_entry, merge, portable_entry
from codex_discussion_mcp.cli.install.hooks import HookFile
from codex_discussion_mcp.cli.install.hosts import Registration
from codex_discussion_mcp.cli.install.survey import survey
from codex_discussion_mcp.cli.install.trial import warnings_from_a_trial
from codex_discussion_mcp.git.command import Git, literal
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.hooks.flags import given_flags
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.paths import as_typed
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import Json, printable


def main(settings: Settings, arguments: Namespace) -> int:
    registration = Registration.of(settings, arguments)
    entry = make_entry(
        registration.host, arguments.options, registration.project, arguments.auto_approve
    )
    undo = [as_typed(), "uninstall", arguments.host, *(f"--hook {kind}" for kind in arguments.hook)]
    undo += ["--scope project"] if registration.project else []
    undo += ["--compat"] if settings.compat else []
    if arguments.hook:
        if arguments.auto_approve:
            raise invalid(
                "--hook adds only the hook. Give --auto-approve in an install without it."
            )
        hooks = HookFile(registration, arguments.host)
        status = _add_hooks(hooks, registration, entry, arguments, " ".join(undo))
    elif given_flags(arguments):
        raise invalid(f"{', '.join(given_flags(arguments))}: that is for hooks. Give --hook too.")
    else:
        status = _add_server(registration, entry, arguments, " ".join(undo))
    if not arguments.print:
        _warn(survey(arguments.host, settings.cwd or Path.cwd()).warnings)
    return status


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)


def _warn_if_tracked(registration: Registration, file: Path, portable: str) -> None:
    """`portable` is what a team could commit in place of what was written."""
    if registration.project and asyncio.run(_is_tracked(file)):
        warning = (
            f"Git tracks {file}, which now has paths of this machine. For a team, commit this "
            f"instead. Each member then needs {COMMAND} on PATH.\n{portable}"
        )
        _warn([warning])


async def _is_tracked(file: Path) -> bool:
    root = root_of(file.parent)
    return bool(root and await Git(root).paths("ls-files", "-z", literal(file.relative_to(root))))


def _add_server(registration: Registration, entry: Json, arguments: Namespace, undo: str) -> int:
    host, file = registration.host, registration.file
    shown = render({host.table: {registration.name: merge(host, {}, entry)}}, file.suffix)
    if arguments.print:
        print(shown, end="")
        return 0
    try:
        config = ConfigFile(file)
        old = config.get(host.table, registration.name, kind=dict)
        new = merge(host, old, entry)
        config.put(host.table, registration.name, new)
    except UnsafeError as error:
        print(f"{error} Add this entry by hand:", file=sys.stderr)
        print(shown, end="")
        return 1
    launcher.keep_from_garbage_collection()
    done = "Already registered" if new == old else "Registered"
    print(f"{done} in {file}. Restart {host.title}.", *_changes(old or new, new), sep="\n")
    print(f"To undo it: {undo}", flush=True)
    # A project's file may come from a stranger, so a wrapper that was found in it is not run.
    _warn(warnings_from_a_trial(host, entry if registration.project else new, entry))
    portable = {host.table: {registration.name: portable_entry(host, new)}}
    _warn_if_tracked(registration, file, render(portable, file.suffix))
    if arguments.host in HOOK_HOSTS:
        _update_hooks(HookFile(registration, arguments.host), registration, entry)
    if not arguments.auto_approve:
        if host.refuses_silently:
            print(f"Run headless, {host.title} refuses a turn. --auto-approve fixes that.")
    elif arguments.host == "claude":
        return _allow_in_claude(registration)
    elif not host.approval:
        elsewhere = f"{host.title} keeps approvals elsewhere: choose to always allow the tools."
        print((host.approval_note or elsewhere).format(name=registration.name))
    return 0


def _add_hooks(
    hooks: HookFile, registration: Registration, entry: Json, arguments: Namespace, undo: str
) -> int:
    flags = given_flags(arguments)
    defaults = {"--send-task": "--send-task"}
    if "stop" in arguments.hook:
        defaults["--watch-tools"] = "--watch-tools"
    if arguments.background and arguments.host != "claude":
        raise invalid(f"{registration.host.title} cannot run a hook in the background.")
    command = _command_for(hooks, entry, entry, defaults | flags)
    try:
        command = _hook_command(hooks, registration, entry, defaults, flags)
        if not arguments.print:
            hooks.write({*hooks.installed(), *arguments.hook}, command)
    except UnsafeError as error:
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
    print(printable(f"Their flags: {' '.join(hooks.split(command)[1].values())}"))
    if "--send-task" in hooks.split(command)[1].values():
        print(
            "Your prompts, and the agent's plans and last messages, will go to Codex's provider "
            "with each review. --no-send-task prevents that."
        )
    print(f"To undo it: {undo}", flush=True)
    _warn(warnings_from_a_trial(registration.host, entry, entry))
    arguments_to_share = portable_entry(registration.host, entry)["args"]
    flags = hooks.split(command)[1]
    portable_command = hooks.command([COMMAND, *arguments_to_share], flags.values(), {})
    _warn_if_tracked(registration, hooks.path, _hooks_text(hooks, arguments.hook, portable_command))
    return 0


def _hooks_text(hooks: HookFile, kinds: list[str], command: str) -> str:
    return render({"hooks": dict(hooks.groups(kinds, command))}, ".json")


def _update_hooks(hooks: HookFile, registration: Registration, entry: Json) -> None:
    """A denial that the server has just got must hold for its hooks too."""
    try:
        kinds = hooks.installed()
        if kinds:
            hooks.write(kinds, _hook_command(hooks, registration, entry, {}, {}))
    except UnsafeError as error:
        print(f"{error} Any hook of ours in it keeps its old options.", file=sys.stderr)


def _hook_command(
    hooks: HookFile,
    registration: Registration,
    entry: Json,
    defaults: dict[str, str],
    flags: dict[str, str],
) -> str:
    """A hook's command, with the options of the server, of earlier hooks and of this install."""
    host, merged = registration.host, Json()
    scopes = dict.fromkeys([host.user_file, registration.file])
    earlier = [ConfigFile(file).get(host.table, SERVER_NAME, kind=dict) for file in scopes]
    for command in list(hooks.installed().values())[:1]:
        (program, *words), kept = hooks.split(command)
        flags = kept | flags
        earlier.insert(0, {"command": program, "args": words})
    for each in (*filter(None, earlier), entry):
        launch = {
            "command": str(each.get("command", "")),
            "args": each.get("args") or [],
            "env": entry["env"],
        }
        merged = merge(host, merged, launch) if merged else launch
    return _command_for(hooks, merged, entry, defaults | flags)


def _command_for(hooks: HookFile, launch: Json, entry: Json, flags: dict[str, str]) -> str:
    env = {name: value for name, value in entry["env"].items() if not value.startswith("${")}
    return hooks.command([launch["command"], *launch["args"]], flags.values(), env)


def _changes(old: Json, new: Json, prefix: str = "") -> Iterator[str]:
    """The values that have changed, and no others, which may be the user's secrets."""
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
        config.put("permissions", "allow", allowed if rule in allowed else [*allowed, rule])
    except UnsafeError as error:
        print(f'{error} Add "{rule}" to permissions.allow by hand.', file=sys.stderr)
        return 1
    print(f"Allowed the tools in {registration.claude_settings}.")
    return 0
