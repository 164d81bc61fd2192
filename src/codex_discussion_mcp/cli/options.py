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
    add(
        "--cwd",
        metavar="PATH",
        type=_checked(existing_folder),
        help="the project's folder (default: the current one)",
    )
    add(
        "--codex-command",
        metavar="PATH",
        help=f"the Codex program to run (default: ${PATH_VARIABLE}, or else codex on PATH, "
        "or else the bundled one)",
    )
    add(
        "--codex-arg",
        metavar="VALUE",
        action="append",
        help="start Codex with these arguments instead of the usual ones; repeatable, and the "
        "first must be --codex-arg=app-server",
    )
    add(
        "--idle-seconds",
        metavar="N",
        type=_at_least(0, _number),
        help=f"stop a Codex process that is idle this long (default {Settings.idle_seconds})",
    )
    add(
        "--max-children",
        metavar="N",
        type=_at_least(1, int),
        help=f"how many discussions may have a Codex process at once "
        f"(default {Settings.max_children})",
    )
    add(
        "--page-bytes",
        metavar="N",
        type=_at_least(2000, int),
        help=f"split a tool's result for the agent into pages of this many bytes "
        f"(default {Settings.page_bytes})",
    )
    add(
        "--declare-read-only",
        action="store_true",
        help="mark every tool read-only, so that the agent may call them in plan mode",
    )
    add("--compat", action="store_true", help="serve the tools of `codex mcp-server` instead")
    add(
        "--require-cwd",
        action="store_true",
        help="never assume that the folder in which this program starts is the project",
    )
    add(
        "--log-level",
        type=str.lower,
        choices=["debug", "info", "warning", "error"],
        help=f"how much to log to stderr (default {Settings.log_level})",
    )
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
        help="hide these paths from Codex, written as in .gitignore; repeatable",
    )
    add(
        "--allow-read",
        metavar="PATH",
        action="append",
        help="let Codex also read this path, even if it is hidden by default; repeatable",
    )
    add(
        "--pass-env",
        metavar="NAME",
        action="append",
        help="pass this environment variable to the commands that Codex runs; repeatable",
    )
    add(
        "--read-scope",
        type=str.lower,
        choices=["named", "project", "disk"],
        help="what Codex may read; project: the repository and your toolchains; named (the "
        "default): also files and folders given with a request; disk: all that is not hidden",
    )
    add(
        "--no-commands",
        action="store_true",
        help="let Codex run no commands; it can still read files",
    )
    add(
        "--no-web-search",
        action="store_true",
        help="turn Codex's web search off (default: as in Codex's config)",
    )
    add(
        "--no-scratch",
        action="store_true",
        help="refuse whatever needs a writable copy of the project: --scratch, --prove, "
        "--recheck and --run-tests",
    )
    add(
        "--trust-project-config",
        action="store_true",
        help="load all of a project's .codex/config.toml, not only its model, its effort "
        "and the paths that it hides",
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
