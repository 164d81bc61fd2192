"""The server's options, which every command accepts, and converters for the values of flags."""

import argparse
import math
from collections.abc import Callable
from typing import TypeVar

from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from codex_discussion_mcp.hooks.flags import seconds
from codex_discussion_mcp.util.settings import Settings, check_pattern, existing_folder
from codex_discussion_mcp.util.wire import Json

T = TypeVar("T")


def server_options() -> argparse.ArgumentParser:
    """Return a parser whose result has a field of `Settings` for each option that was given."""
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS,
        add_help=False,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    add = parser.add_argument_group("server options").add_argument
    add("--cwd", metavar="PATH", type=_checked(existing_folder), help="the default project")
    add(
        "--codex-command",
        metavar="PATH",
        help=f"the Codex to run (default: ${PATH_VARIABLE}, codex on PATH, the bundled one)",
    )
    add(
        "--codex-arg",
        metavar="VALUE",
        action="append",
        help="repeatable; replaces all of Codex's arguments, app-server included",
    )
    add(
        "--idle-seconds",
        metavar="N",
        type=_at_least(0, _number),
        help=f"retire a Codex process that is idle this long (default {Settings.idle_seconds})",
    )
    add(
        "--max-children",
        metavar="N",
        type=_at_least(1, int),
        help=f"discussions that may hold a process at once (default {Settings.max_children})",
    )
    add(
        "--page-bytes",
        metavar="N",
        type=_at_least(2000, int),
        help=f"the size of one result (default {Settings.page_bytes})",
    )
    add(
        "--declare-read-only",
        action="store_true",
        help="mark every tool read-only, for hosts that allow nothing else while planning",
    )
    add("--compat", action="store_true", help="serve the tools of `codex mcp-server` instead")
    add("--require-cwd", action="store_true", help="never take the server's folder for the project")
    add("--log-level", type=str.lower, choices=["debug", "info", "warning", "error"])
    _add_policy_options(parser.add_argument_group("what Codex may see").add_argument)
    return parser


def flags_with_values() -> set[str]:
    """Return the server's options that take the next word as their value."""
    flags: set[str] = set()
    for action in server_options()._actions:
        if action.nargs != 0:
            flags.update(action.option_strings)
    return flags


def _add_policy_options(add: Callable[..., object]) -> None:
    """Add the options that limit what Codex may read and run."""
    add(
        "--deny-read",
        metavar="PATTERN",
        action="append",
        type=_checked(check_pattern),
        help="repeatable; paths to hide, written as in .gitignore",
    )
    add(
        "--allow-read",
        metavar="PATH",
        action="append",
        help="repeatable; let Codex read a further path, or free one that is hidden by default",
    )
    add("--pass-env", metavar="NAME", action="append", help="repeatable; a variable for commands")
    add(
        "--read-scope",
        type=str.lower,
        choices=["named", "project", "disk"],
        help="default: named, which is the project, your toolchains and what the caller names",
    )
    add("--no-commands", action="store_true", help="Codex runs nothing, and reads through us")
    add("--no-web-search", action="store_true", help="default: as in Codex's config")
    add("--no-scratch", action="store_true", help="refuse scratch copies, proofs and rechecks")
    add(
        "--trust-project-config",
        action="store_true",
        help="load all of a project's .codex/config.toml, not only its model, effort and denials",
    )


def turn_options(arguments: argparse.Namespace) -> Json:
    """Return the request fields that `ask`, `review` and `conclude` have in common."""
    return {
        "model": arguments.model,
        "effort": arguments.effort,
        "fast": arguments.fast,
        "deadlineMs": arguments.deadlineMs,
    }


def milliseconds(text: str) -> int:
    """Convert a flag's value, which is in seconds, to whole milliseconds."""
    return math.ceil(seconds(text) * 1000)


def minutes(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be over 0")
    return float(text)


def _number(text: str) -> float:
    """Parse a number. A whole one becomes an int, so that `install` writes "60" and not "60.0"."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _checked(convert: Callable[[str], T]) -> Callable[[str], T]:
    """Wrap a converter so that argparse shows its ValueError's message instead of a generic one."""

    def checked(text: str) -> T:
        try:
            return convert(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return checked


def _at_least(minimum: int, convert: Callable[[str], float]) -> Callable[[str], float]:
    """Wrap a converter so that it refuses a number below `minimum`, or of a billion or more."""

    def number(text: str) -> float:
        value = convert(text)
        if not minimum <= value < 10**9:
            raise argparse.ArgumentTypeError(f"must be {minimum} or more, and under a billion")
        return value

    return number
