"""Defines every command's arguments, parses them, and runs the chosen command.

A command's module is imported only once that command has been chosen, to keep start-up fast.
"""

import argparse
import contextlib
import gc
import io
import itertools
import json
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from codex_discussion_mcp import COMMAND, __version__
from codex_discussion_mcp.cli.options import (
    flags_with_values,
    milliseconds,
    minutes,
    server_options,
)
from codex_discussion_mcp.hooks.flags import FLAGS, add_flags
from codex_discussion_mcp.hooks.hosts import HOOK_HOSTS
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import one_line, printable

COMMANDS = (
    "ask",
    "review",
    "patch",
    "show",
    "watch",
    "conclude",
    "doctor",
    "install",
    "uninstall",
    "login",
    "models",
    "hook",
    "pause",
    "resume",
    "completion",
)
# The commands whose module in `commands/` has another name. None means that no command was given.
_MODULE_NAMES = {None: "serve", "resume": "pause"}
_DESCRIPTION = f"""\
Get a second opinion from Codex, which reads your project and can change nothing.
Use it from a terminal, or `install` it in your coding agent (the "host").
With no command, this serves MCP on stdio, which is how a host runs it.

examples:
  {COMMAND} ask "Is it safe to retry a POST in client.py?"
  {COMMAND} review --base main --prove
  {COMMAND} install claude"""
_ABOUT_SERVER_OPTIONS = f"""\
The server's options, such as --cwd and --deny-read, work here too.
`{COMMAND} --help` lists them."""
_ABOUT_REVIEW = """\
By default, Codex reviews the uncommitted changes. The exit status is 0 for a
pass, 1 for a finding (see --fail-on) or a broken test, and 2 if the review is
incomplete or the tests do not pass for another reason."""
_ABOUT_PROOFS = """\
A proof is a test that shows a finding's defect, with a fix that makes the test
pass. `review --prove` asks Codex for proofs, and runs them to check them."""
_ABOUT_INSTALL = """\
Without --hook, the agent gets tools with which it can ask Codex. With --hook,
Codex reviews the agent's plans or work automatically. The flags from --model
to --send-task configure those reviews, and need --hook."""
_ABOUT_HOOK = """\
`install --hook` has your agent run this command, with an event on stdin. If
anything fails, the command reports it and exits 0, so the agent can go on."""
_ID_HELP = "the discussion's id, a unique start or end of that id, or `last`"
_JSON_HELP = "print the whole result as JSON, as the tool discussion_wait returns it"
HOSTS = ("claude", "kiro", "antigravity", "gemini", "codex", "cursor", "vscode")


def main() -> None:
    """Run the command that `sys.argv` names, and exit with its status."""
    if os.name == "nt":
        sys.exit(f"{COMMAND} does not run on native Windows. Use WSL: install and run it there.")
    if sys.getfilesystemencoding() != "utf-8":  # Codex's paths and text are UTF-8 in any locale.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # A relative folder on PATH would let a project supply its own `git` or `codex`.
    absolute_folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder)]
    os.environ["PATH"] = os.pathsep.join(absolute_folders) or os.defpath
    if _is_hook(sys.argv[1:]):
        sys.exit(_run_hook())
    try:
        settings, arguments = _read_command_line()
        sys.exit(_run(settings, arguments))
    except DiscussionError as error:
        sys.exit(printable(f"{error.code}: {error}"))
    except BrokenPipeError:
        os._exit(1)  # A normal exit would flush stdout, and hit the broken pipe again.
    except OSError as error:
        sys.exit(printable(f"The system refused: {error}"))
    except KeyboardInterrupt:
        sys.exit(130)


def _read_command_line() -> tuple[Settings, argparse.Namespace]:
    """Return the server's settings and the command's own arguments, and set up logging."""
    server_parser = server_options()
    if "_ARGCOMPLETE" in os.environ:
        _complete(server_parser)
    # The server's options are parsed separately, so that they work both before and after the
    # command's name. A subparser would overwrite a --deny-read that stands before the name.
    options, rest = server_parser.parse_known_args()
    parser = _parser(server_parser)
    _refuse_a_mistyped_command(parser, rest)
    arguments = _parse(parser, rest)
    settings = Settings(**vars(options))
    if arguments.command == "install":
        # `install` writes out exactly the options that were given. `Settings` cannot tell an
        # omitted option from one that was given with its default value.
        arguments.options = vars(options)
    logging.basicConfig(level=settings.log_level.upper(), format="%(levelname)s %(message)s")
    return settings, arguments


def _complete(server_parser: argparse.ArgumentParser) -> None:
    """Answer the shell's request for tab completions, and exit."""
    import argcomplete

    argcomplete.autocomplete(_parser(server_parser, parents=[server_parser]))


def _refuse_a_mistyped_command(parser: argparse.ArgumentParser, words: list[str]) -> None:
    if words and not words[0].startswith("-") and words[0] not in COMMANDS:
        from difflib import get_close_matches

        alike = get_close_matches(words[0].lower(), COMMANDS, n=1)
        advice = f"Did you mean `{alike[0]}`?" if alike else "`--help` lists the commands."
        parser.error(f"there is no command {words[0]!r}. {advice}")


def _is_hook(words: list[str]) -> bool:
    """Return whether the command is `hook`, without running the parser.

    The parser exits with status 2 on a bad flag. When a hook exits with 2, the host blocks the
    agent's action, so a hook must catch that exit.
    """
    with_values = flags_with_values()
    for before, word in itertools.pairwise(["", *words]):
        if word in COMMANDS and before not in with_values:
            return word == "hook"
    return False


def _run_hook() -> int:
    """Run the `hook` command, and return its exit status.

    After any failure, even a bad flag, print a message for the host to show to the user and
    return 0, so that the agent is not blocked.
    """
    parser_errors = io.StringIO()
    try:
        with contextlib.redirect_stderr(parser_errors):
            settings, arguments = _read_command_line()
        return _run(settings, arguments)
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:  # --help exits this way.
            return 0
        # argparse prints its usage first, and then "PROGRAM: error: MESSAGE".
        parser_message = parser_errors.getvalue().rpartition("error: ")[2]
        cause = parser_message or str(error) or repr(error)
        message = printable(one_line(f"Codex did not review this: {cause}", 500))
        with contextlib.suppress(OSError):
            os.write(1, json.dumps({"systemMessage": message}).encode() + b"\n")
    return 0


def _run(settings: Settings, arguments: argparse.Namespace) -> int:
    """Import the command's module, run its `main`, and return the exit status."""
    # Importing creates many objects and no garbage. Pausing the collector speeds up the start,
    # and freezing those objects spares later collections, including the one at exit.
    gc.disable()
    module_name = _MODULE_NAMES.get(arguments.command, arguments.command)
    command = import_module(f"{__package__}.commands.{module_name}")
    gc.freeze()
    gc.enable()
    return int(command.main(settings, arguments))


def _parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Parse a command's arguments, allowing flags in the middle of its free text.

    Plain argparse would refuse the final `-` of `ask Why? --effort high -`.
    """
    if words[:1] == ["login"]:  # The remaining words are for `codex login`, and stay unparsed.
        return argparse.Namespace(command="login", words=words[1:])
    arguments, extra = parser.parse_known_args(words)
    free_text = None
    if hasattr(arguments, "message"):
        free_text = arguments.message
    elif hasattr(arguments, "instructions"):
        free_text = arguments.instructions
    has_unknown_flag = any(word.startswith("-") and word != "-" for word in extra)
    if has_unknown_flag or (extra and free_text is None):
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    if free_text is not None:
        free_text.extend(extra)  # This changes the list inside `arguments`.
    return arguments


def _parser(
    server_parser: argparse.ArgumentParser, parents: Sequence[argparse.ArgumentParser] = ()
) -> argparse.ArgumentParser:
    """Build the parser of all commands.

    `server_parser` only supplies help text. Each command also accepts the options of `parents`,
    which tab completion uses to offer the server's options.
    """
    # The server's options go in the epilog. A parent parser's options would be listed first.
    server_help = server_parser.format_help()
    parser = argparse.ArgumentParser(
        prog=COMMAND,
        usage="%(prog)s [COMMAND] [OPTIONS]",
        description=_DESCRIPTION,
        epilog=server_help,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(
        dest="command", title="commands", metavar="COMMAND", prog=COMMAND
    )
    general = parser.add_argument_group("general options").add_argument
    general("-h", "--help", action="help", help="show this help; it also works after a command")
    general("--version", action="version", version=f"{COMMAND} {__version__}")

    def command(name: str, summary: str, details: str = "") -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=f"{summary}\n\n{details}".rstrip(),
            epilog=_ABOUT_SERVER_OPTIONS,
            parents=parents,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    ask = command("ask", "ask Codex one question about the project")
    add = ask.add_argument
    add("message", nargs="+", metavar="MESSAGE", help="the question; end with - to add stdin")
    _add_turn_options(add, timeout=None)
    add("--position", metavar="TEXT", help="your own view; Codex gets it after its first answer")
    add(
        "--image",
        dest="images",
        action="append",
        default=[],
        metavar="PATH",
        help="attach an image; repeatable",
    )
    add(
        "--file",
        dest="files",
        action="append",
        default=[],
        metavar="PATH",
        help="attach a text file; repeatable",
    )
    _add_folder_option(add)
    add(
        "--answer-schema",
        dest="answerSchema",
        metavar="JSON",
        help="make the answer follow this JSON Schema; give its text or its file",
    )
    add("--json", action="store_true", help=_JSON_HELP)
    add(
        "--scratch",
        action="store_true",
        help="let Codex edit a throw-away copy of the project, and print its edits as a patch",
    )
    add(
        "--no-explore",
        dest="explore",
        action="store_const",
        const=False,
        help="have Codex answer from the message alone, without reading the project",
    )
    add = ask.add_mutually_exclusive_group().add_argument
    add("--discussion", dest="discussionId", metavar="ID", help="continue this discussion")
    add("--fork-from", dest="forkFrom", metavar="ID", help="continue a copy of this discussion")

    about_review = f"{_ABOUT_REVIEW}\n\n{_ABOUT_PROOFS}"
    _add_review_options(command("review", "have Codex review a change or a plan", about_review))

    patch = command(
        "patch", "print Codex's tests, fixes or edits as a patch for `git apply`", _ABOUT_PROOFS
    )
    patch.add_argument("id", metavar="ID", help=_ID_HELP)
    patch.add_argument(
        "findings",
        nargs="*",
        metavar="FINDING",
        help="a finding whose proof to print, such as F1; "
        "give none for the edits of `ask --scratch`",
    )
    patch.add_argument(
        "--turn",
        metavar="ID",
        help="take the patch from this turn, which is one message and its answer "
        "(default: the latest with a patch)",
    )
    add = patch.add_mutually_exclusive_group().add_argument
    add("--test", dest="part", action="store_const", const="test", help="only the proof's test")
    add("--fix", dest="part", action="store_const", const="fix", help="only the proof's fix")

    add = command("show", "list past discussions, or print one as Markdown").add_argument
    add("id", nargs="?", metavar="ID", help=_ID_HELP)
    add("--search", nargs="+", metavar="WORDS", help="list discussions with all these words")
    add("--json", action="store_true", help="print JSON instead")
    add("--follow", action="store_true", help="keep printing until Codex has answered")

    command("watch", "show live what Codex does in this repository, until Ctrl-C")

    add = command("conclude", "have a new Codex session judge a discussion").add_argument
    add("discussionId", metavar="ID", help=_ID_HELP)
    _add_turn_options(add, timeout=None)
    add("--json", action="store_true", help=_JSON_HELP)

    add = command("doctor", "check the installation and login; uses no quota").add_argument
    add("--json", action="store_true", help="print one JSON object")
    # `install` runs `doctor --setup` to check the entry that it wrote. See `install/trial.py`.
    add("--setup", action="store_true", help=argparse.SUPPRESS)

    install = command("install", "add this server, or its hooks, to a coding agent", _ABOUT_INSTALL)
    add = install.add_argument
    _add_host_options(add)
    add_flags(install)
    add("--print", action="store_true", help="print the config instead of writing it")
    add(
        "--auto-approve",
        action="store_true",
        help="let the agent call the tools without asking you",
    )

    uninstall = command("uninstall", "remove this server and its hooks from a coding agent")
    _add_host_options(uninstall.add_argument)
    hook = command("hook", "run an automatic review; your agent calls this", _ABOUT_HOOK)
    hook.add_argument("host", type=str.lower, choices=HOOK_HOSTS)
    add_flags(hook)

    add = command("pause", "pause the hooks' automatic reviews in this repository").add_argument
    add(
        "minutes",
        nargs="?",
        type=minutes,
        metavar="MINUTES",
        help="how long to pause (default: until `resume`)",
    )
    command("resume", "switch the automatic reviews on again")

    add = command("completion", "print a completion script for your shell").add_argument
    add("shell", choices=["bash", "zsh", "fish"])
    command("login", "log in to Codex; further words, such as --device-auth, go to `codex login`")
    command("models", "list the models and their reasoning efforts; * marks a default")
    return parser


def _add_folder_option(add: Callable[..., object]) -> None:
    add(
        "--folder",
        dest="folders",
        action="append",
        default=[],
        type=_absolute_unless_empty,
        metavar="PATH",
        help="let Codex also read this folder in this discussion; repeatable",
    )


def _absolute_unless_empty(path: str) -> str:
    """Return the absolute path. An empty one stays empty, rather than naming the current folder."""
    if not path:
        return path
    return os.path.abspath(os.path.expanduser(path))


def _add_host_options(add: Callable[..., object]) -> None:
    add("host", type=str.lower, choices=HOSTS, help="your coding agent")
    add(
        "--scope",
        type=str.lower,
        choices=["user", "project"],
        default="user",
        help="change the config for all your projects (user, the default) or only for this one",
    )
    kinds = ["plan", "stop"]
    add(
        "--hook",
        action="append",
        default=[],
        type=str.lower,
        choices=kinds,
        help="add or remove only this hook; `plan` reviews the agent's plans, "
        "and `stop` reviews its work when it finishes; repeatable",
    )


def _add_turn_options(add: Callable[..., object], timeout: str | None) -> None:
    add("--model", help="the model to use (default: the discussion's, or else Codex's default)")
    add(
        "--effort",
        help="the reasoning effort, such as high; `models` lists them "
        "(default: the discussion's, or else the model's default)",
    )
    add(
        "--fast",
        action=argparse.BooleanOptionalAction,
        help="use Codex's fast service tier, also for later messages of this discussion",
    )
    add(
        "--timeout",
        dest="deadlineMs",
        type=milliseconds,
        default=timeout,
        metavar="SECONDS",
        help=f"stop Codex after this long (default: {timeout or 'never'})",
    )


def _add_review_options(review: argparse.ArgumentParser) -> None:
    add = review.add_mutually_exclusive_group().add_argument
    add("--base", metavar="REF", help="all changes since this branch (default: uncommitted ones)")
    add("--commit", metavar="REF", help="one commit")
    add("--staged", action="store_true", help="the staged changes")
    add("--range", metavar="A..B", help="these commits")
    add("--plan", metavar="FILE", help="a plan in place of a change; a - stands for stdin")
    add(
        "--recheck",
        metavar="ID",
        help="only run this earlier review's proofs on your current files; uses no quota",
    )
    add = review.add_argument
    for flag in ("--prove", "--verify", "--run-tests"):
        add(flag, **FLAGS[flag])
    add("--test-command", metavar="COMMAND", help="the command for --run-tests, which it implies")
    add(
        "--panel",
        action="append",
        metavar="MODEL",
        help="have this model review too; give it up to 3 times",
    )
    add("--no-panel", dest="panel", action="store_const", const=[], help="use no extra reviewers")
    add("instructions", nargs="*", metavar="INSTRUCTIONS", help="what to look for")
    task = review.add_mutually_exclusive_group().add_argument
    task("--task", metavar="TEXT", help="what the change or plan is meant to do")
    task("--task-file", metavar="FILE", help="the same, from a file; a - stands for stdin")
    add(
        "--path",
        dest="paths",
        action="append",
        default=[],
        metavar="PATH",
        help="review only this file or folder; repeatable",
    )
    _add_folder_option(add)
    add("--discussion", dest="discussionId", metavar="ID", help="review again in this discussion")
    add(
        "--dismiss",
        action="append",
        default=[],
        metavar="ID[: REASON]",
        help='reject a finding of the earlier review, as in "F2: intended"; repeatable',
    )
    _add_turn_options(add, timeout="1800")
    add(
        "--format",
        type=str.lower,
        choices=["text", "json", "sarif", "github"],
        default="text",
        help="the output format; github prints annotations for GitHub Actions (default: text)",
    )
    fail_on_help = (
        "exit 1 for a finding of this priority or a higher one, where P0 is the highest, "
        "or only for a proven finding (default: P3, so any finding)"
    )
    hook_flag = FLAGS["--fail-on"]  # `hook` accepts the same levels, with another default.
    add(
        "--fail-on",
        type=hook_flag["type"],
        choices=hook_flag["choices"],
        default="P3",
        help=fail_on_help,
    )
