"""Installing again adds to an entry. It must not undo what the user set, least of all a denial."""

import os
import re

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.install.config_file import UnsafeError
from codex_discussion_mcp.install.entry import FLAGS
from codex_discussion_mcp.install.hosts import Host
from codex_discussion_mcp.wire import Json

_ADDING = ("--deny-read", "--allow-read", "--pass-env")
_OUR_PROGRAM = re.compile(rf"{COMMAND}|{COMMAND.replace('-', '_')}")
_LAUNCHER = re.compile(r"uvx?|pipx|nix|python[\d.]*")


def merge(host: Host, old: Json, new: Json) -> Json:
    old_env, old_arguments = old.get("env") or {}, old.get("args") or []
    if not isinstance(old_env, dict) or not isinstance(old_arguments, list):
        raise UnsafeError("The entry that is there has a malformed `env` or `args`.")
    merged = old | new | {key: old[key] for key in host.defaults if key in old}
    references = {name for name, value in new["env"].items() if value.startswith("${")}
    merged["env"] = old_env | new["env"] | {n: old_env[n] for n in references & old_env.keys()}
    if own_path := str(old_env.get("PATH", "")):
        merged["env"]["PATH"] = ":".join(
            _extended(own_path.split(":"), new["env"]["PATH"].split(":"))
        )
    for key in (host.forwarding_key, host.approval_list):
        if key and key in new and isinstance(old.get(key), list):
            merged[key] = _extended(old[key], new[key])

    launch, kept = _split([str(word) for word in (old.get("command", ""), *old_arguments)])
    ours, given = _split([new["command"], *new["args"]])
    options = _merged_options(kept, given)
    if host.page_bytes and "--page-bytes" not in map(_flag, options):
        options.append([f"--page-bytes={host.page_bytes}"])
    words = [*_wrapper(launch), *ours, *(word for option in options for word in option)]
    return merged | {"command": words[0], "args": words[1:]}


def is_ours(entry: Json) -> bool:
    return bool(_OUR_PROGRAM.search(str(entry)))


def _extended(old: list[str], new: list[str]) -> list[str]:
    return old + [each for each in new if each not in old]


def _split(words: list[str]) -> tuple[list[str], list[list[str]]]:
    """What starts us, and each of our options with its value."""
    programs = [i for i, word in enumerate(words) if _OUR_PROGRAM.fullmatch(os.path.basename(word))]
    launch: list[str] = []
    options: list[list[str]] = []
    for index, word in enumerate(words):
        # A wrapper may have a --cwd of its own.
        if _flag([word]) in FLAGS.values() and index > min(programs, default=0):
            options.append([])
        (options[-1] if options else launch).append(word)
    return launch, options


def _wrapper(launch: list[str]) -> list[str]:
    """What the user has put before our own command, such as `op run --`."""
    names = [os.path.basename(word) for word in launch]
    is_named = any(map(_OUR_PROGRAM.fullmatch, names))
    starts = [i for i, n in enumerate(names) if _OUR_PROGRAM.fullmatch(n) or _LAUNCHER.fullmatch(n)]
    if not is_named and any(re.search(rf"{COMMAND}\S*\s+--", word) for word in launch):
        raise UnsafeError("The entry that is there starts this server from a shell's script.")
    return launch[: min(starts, default=0)]


def _merged_options(kept: list[list[str]], given: list[list[str]]) -> list[list[str]]:
    """A flag that is given again stays in its place."""
    options = list(kept)
    for flag in dict.fromkeys(map(_flag, given)):
        old, new = ([o for o in each if _flag(o) == flag] for each in (options, given))
        if flag in _ADDING:
            options += [option for option in new if _value(option) not in map(_value, old)]
        elif list(map(_value, old)) != list(map(_value, new)):
            place = options.index(old[0]) if old else len(options)
            options[place:] = new + [option for option in options[place:] if option not in old]
    return options


def _flag(option: list[str]) -> str:
    return option[0].partition("=")[0]


def _value(option: list[str]) -> str:
    return " ".join(option[1:]) or option[0].partition("=")[2]
