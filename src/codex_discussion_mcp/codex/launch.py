"""Which Codex to run, with what arguments and environment, and which releases we accept."""

import itertools
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from codex_discussion_mcp import MARKER_VARIABLE
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import is_utf8

PATH_VARIABLE = "CODEX_DISCUSSION_CODEX_PATH"
SUBCOMMAND = "app-server"

# The `--disable` flags are only a second line of defence. Each thread's own settings switch the
# same features off (see isolation.py).
DEFAULT_ARGUMENTS = (SUBCOMMAND, "--disable", "plugins", "--disable", "apps", "--disable", "hooks")

# The prefixes of environment variables that Codex must not get. The first two cover the credentials
# of the agent that started this server. With the last variable set, Codex would store our threads
# under another client name.
_WITHHELD = ("CLAUDE_CODE_", "ANTHROPIC_", "CODEX_INTERNAL_ORIGINATOR_OVERRIDE")


@dataclass(frozen=True)
class Launch:
    """How to start Codex. Without a `command`, `executable` searches for one."""

    command: str | None = None
    arguments: Sequence[str] = DEFAULT_ARGUMENTS

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.codex_command, settings.codex_arg or DEFAULT_ARGUMENTS)

    def words(self) -> list[str]:
        """Return the start of a Codex command line, to which a subcommand can be appended.

        The list has the executable, and any arguments that a wrapper such as `npx` needs.
        """
        leading_arguments = itertools.takewhile(lambda word: word != SUBCOMMAND, self.arguments)
        return [self.executable(), *leading_arguments]

    def executable(self) -> str:
        """Return the path of the Codex to run, or raise CODEX_NOT_FOUND.

        The path is not cached, so that the user can install Codex without restarting this server.
        """
        named = self.command or os.environ.get(PATH_VARIABLE)
        if named:
            source = "--codex-command" if self.command else PATH_VARIABLE
            return _find_command(os.path.expanduser(named), source)
        return shutil.which("codex") or _bundled_codex()


def api_key() -> str | None:
    """Return the key in CODEX_API_KEY, or None.

    Unlike `codex exec`, `codex app-server` does not read the variable, so we must send it the key.
    """
    return os.environ.get("CODEX_API_KEY", "").strip() or None


def is_withheld(name: str) -> bool:
    """Return whether the environment variable `name` must be kept from Codex."""
    return name.startswith(_WITHHELD)


def environment() -> dict[str, str]:
    """Return the environment variables with which to start Codex."""
    variables = {}
    for name, value in os.environ.items():
        # Codex panics on a variable that is not valid UTF-8.
        if not is_withheld(name) and is_utf8(name + value):
            variables[name] = value

    # Codex starts in another working directory, where a relative path would name another folder.
    if variables.get("CODEX_HOME"):
        variables["CODEX_HOME"] = os.path.abspath(variables["CODEX_HOME"])

    # Codex must not run commands by itself, but only through our relay in `gate/`.
    variables["CODEX_EXEC_SERVER_URL"] = "none"

    # Codex's connection to that relay is on loopback, and must not go through the user's proxy.
    no_proxy = variables.get("NO_PROXY") or variables.get("no_proxy")
    if no_proxy != "*":
        hosts = f"{no_proxy},127.0.0.1" if no_proxy else "127.0.0.1"
        variables["NO_PROXY"] = hosts
        variables["no_proxy"] = hosts

    # To collect metadata, Codex runs `git status` outside the sandbox. That would run the filter
    # programs that a repository's config names. With this GIT_DIR, git finds no repository.
    variables["GIT_DIR"] = os.devnull
    variables[MARKER_VARIABLE] = "codex"
    return variables


def _find_command(command: str, source: str) -> str:
    """Return the absolute path of `command`. `source` is the flag or variable that named it."""
    path = shutil.which(command)
    if path:
        return os.path.abspath(path)
    fault = "is not an executable file" if os.path.exists(command) else "does not exist"
    raise DiscussionError(
        "CODEX_NOT_FOUND",
        f"{source} names {command!r}, which {fault}. Correct it, or remove it and install Codex "
        "with `npm install -g @openai/codex`.",
    )


def _bundled_codex() -> str:
    """Return the path of the Codex that this package's extra `[codex]` installs."""
    try:
        import codex_cli_bin

        return str(codex_cli_bin.bundled_codex_path())
    except (ImportError, FileNotFoundError):
        raise DiscussionError(
            "CODEX_NOT_FOUND",
            "There is no `codex` on PATH. Install it with `npm install -g @openai/codex`, "
            "reinstall this server with the extra `[codex]` (which includes Codex), or pass "
            "--codex-command PATH.",
        ) from None


OLDEST_SUPPORTED = "0.164.0"


@dataclass(frozen=True)
class Version:
    """A release number of Codex, such as "0.164.0"."""

    text: str

    @classmethod
    def supported(cls, user_agent: str) -> "Version":
        """Return the version in Codex's user agent. Raise ISOLATION_FAILED if it is too old.

        A build from source calls itself 0.0.0, and is accepted. `Isolation.verify` still checks
        each of its threads.
        """
        match = re.search(r"/(\d+\.\d+\.\d+)", user_agent)
        text = match[1] if match else "0.0.0"
        version = cls(text)
        if version.text != "0.0.0" and version.is_before(OLDEST_SUPPORTED):
            raise DiscussionError(
                "ISOLATION_FAILED",
                f"Codex {version.text} is too old to be kept read-only. Update it to "
                f"{OLDEST_SUPPORTED} or later (`npm install -g @openai/codex`), or name a newer "
                "one with --codex-command.",
            )
        return version

    def is_before(self, release: str) -> bool:
        return _numbers_of(self.text) < _numbers_of(release)


def _numbers_of(release: str) -> list[int]:
    return [int(number) for number in release.split(".")]
