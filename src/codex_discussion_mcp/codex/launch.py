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

# A second layer only. Each thread's own settings hold without these (see isolation.py).
DEFAULT_ARGUMENTS = (SUBCOMMAND, "--disable", "plugins", "--disable", "apps", "--disable", "hooks")

# The host's credentials, and an override that would file our threads under another name.
_WITHHELD = ("CLAUDE_CODE_", "ANTHROPIC_", "CODEX_INTERNAL_ORIGINATOR_OVERRIDE")


@dataclass(frozen=True)
class Launch:
    command: str | None = None
    arguments: Sequence[str] = DEFAULT_ARGUMENTS

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.codex_command, settings.codex_arg or DEFAULT_ARGUMENTS)

    def words(self) -> list[str]:
        """Codex itself, with what a wrapper such as `npx` needs before a subcommand."""
        wrapped = itertools.takewhile(lambda word: word != SUBCOMMAND, self.arguments)
        return [self.executable(), *wrapped]

    def executable(self) -> str:
        """Finds Codex. It is looked up at each start, so installing it needs no restart."""
        named = self.command or os.environ.get(PATH_VARIABLE)
        if named:
            source = "--codex-command" if self.command else PATH_VARIABLE
            return _named(os.path.expanduser(named), source)
        return shutil.which("codex") or _bundled()


def api_key() -> str | None:
    """The key in CODEX_API_KEY. Unlike `codex exec`, an app-server must be given it."""
    return os.environ.get("CODEX_API_KEY", "").strip() or None


def is_withheld(name: str) -> bool:
    return name.startswith(_WITHHELD)


def environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not is_withheld(name) and is_utf8(name + value)  # Or Codex would panic.
    }
    if kept.get("CODEX_HOME"):  # Codex does not start in our folder.
        kept["CODEX_HOME"] = os.path.abspath(kept["CODEX_HOME"])
    # No command may run but through the gate, whose loopback connection must take no proxy.
    kept["CODEX_EXEC_SERVER_URL"] = "none"
    not_proxied = kept.get("NO_PROXY") or kept.get("no_proxy")
    if not_proxied != "*":
        kept["NO_PROXY"] = kept["no_proxy"] = ",".join(filter(None, [not_proxied, "127.0.0.1"]))
    # For its metadata Codex runs `git status` outside the sandbox, and so a repository's filters.
    return kept | {"GIT_DIR": os.devnull, MARKER_VARIABLE: "codex"}


def _named(command: str, source: str) -> str:
    found = shutil.which(command)
    if found:
        return os.path.abspath(found)
    fault = "is not an executable file" if os.path.exists(command) else "does not exist"
    raise DiscussionError(
        "CODEX_NOT_FOUND",
        f"{source} names {command!r}, which {fault}. Correct it, or remove it and install Codex "
        "with `npm install -g @openai/codex`.",
    )


def _bundled() -> str:
    try:
        import codex_cli_bin

        return str(codex_cli_bin.bundled_codex_path())
    except (ImportError, FileNotFoundError):
        raise DiscussionError(
            "CODEX_NOT_FOUND",
            "There is no `codex` on PATH. Install it with `npm install -g @openai/codex`, "
            "reinstall this server with its extra `[codex]`, or pass --codex-command PATH.",
        ) from None


OLDEST_SUPPORTED = "0.164.0"


@dataclass(frozen=True)
class Version:
    text: str

    @classmethod
    def supported(cls, user_agent: str) -> "Version":
        """A build from source calls itself 0.0.0. It passes; `Isolation.verify` still guards it."""
        match = re.search(r"/(\d+\.\d+\.\d+)", user_agent)
        version = cls(match[1] if match else "0.0.0")
        if version.text != "0.0.0" and version.is_before(OLDEST_SUPPORTED):
            raise DiscussionError(
                "ISOLATION_FAILED",
                f"Codex {version.text} is too old to be kept read-only. Update it to "
                f"{OLDEST_SUPPORTED} or later (`npm install -g @openai/codex`), or name a newer "
                "one with --codex-command.",
            )
        return version

    def is_before(self, release: str) -> bool:
        return [*map(int, self.text.split("."))] < [*map(int, release.split("."))]
