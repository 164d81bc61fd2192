"""Holds the program's command-line options, and validates the folders and patterns in them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from codex_discussion_mcp.util.errors import DiscussionError, invalid
from codex_discussion_mcp.util.paths import is_home_or_above, true_path
from codex_discussion_mcp.util.wire import is_utf8


@dataclass(frozen=True)
class Settings:
    """The options that all commands share. Each field is named after its flag."""

    cwd: Path | None = None
    codex_command: str | None = None
    codex_arg: Sequence[str] = ()
    idle_seconds: float = 120
    max_children: int = 16
    deny_read: Sequence[str] = ()
    allow_read: Sequence[str] = ()
    pass_env: Sequence[str] = ()
    read_scope: str | None = None
    no_commands: bool = False
    no_web_search: bool = False
    no_scratch: bool = False
    trust_project_config: bool = False
    page_bytes: int = 32_000
    declare_read_only: bool = False
    compat: bool = False
    require_cwd: bool = False
    log_level: str = "warning"

    def project(self, cwd: Path | None = None) -> Path:
        """Return the folder that Codex is to read.

        This is the same as `folder`, but it refuses the home folder unless that was asked for.
        """
        folder = self.folder(cwd)
        if not (cwd or self.cwd):
            refuse_home(folder, "Give cwd (--cwd), the project's absolute path.")
        return folder

    def folder(self, cwd: Path | None = None) -> Path:
        """Return `cwd`, or else `--cwd`, or else the current folder, even if that is the home."""
        if self.require_cwd and not (cwd or self.cwd):
            raise invalid(
                "Give cwd, the project's absolute path. This server runs with --require-cwd, so it "
                "has no default project."
            )
        try:
            return cwd or self.cwd or existing_folder(".")
        except ValueError as error:
            message = (
                f"The current folder cannot be the project: {error}. "
                "Give cwd (--cwd), the project's absolute path."
            )
            raise DiscussionError("INVALID_ARGUMENT", message) from None


def refuse_home(folder: Path, advice: str) -> None:
    """Raise INVALID_ARGUMENT, with `advice`, if `folder` is the home folder or contains it."""
    if is_home_or_above(folder):
        raise invalid(
            f"Codex may not read {str(folder)!r}, because all of your files are in it. {advice}"
        )


def existing_folder(text: str) -> Path:
    """Resolve a folder that the user typed, so that one project always has the same path.

    Raise ValueError if it is not an existing folder, or if its path is not valid UTF-8.
    """
    path = os.path.expanduser(text)
    if not os.path.isdir(path):
        path = os.path.expanduser(text.strip())
    try:
        resolved = os.path.realpath(path, strict=True)
    except OSError as error:
        raise ValueError(f"{text!r} is not an existing directory ({error.strerror})") from None
    if not path or not os.path.isdir(resolved):
        raise ValueError(f"{text!r} is not a directory")
    if not is_utf8(resolved):
        raise ValueError(f"{resolved!r} is not valid UTF-8, which Codex requires")
    return true_path(Path(resolved))


def check_pattern(pattern: str) -> str:
    """Return a policy's glob, stripped. Raise ValueError if Codex could not enforce it."""
    pattern = pattern.strip()
    if not pattern or "\0" in pattern:
        raise ValueError("the pattern is blank, or has a NUL character")
    if pattern.startswith("!"):
        raise ValueError(
            f"{pattern!r} is an exception (it begins with !), which is not supported; "
            "list only what to hide"
        )
    without_variables = re.sub(r"\$\{\w+\}", "", pattern)  # Removes "${HOME}".
    if "{" in without_variables:
        raise ValueError(f"Codex does not expand the braces in {pattern!r}; give one glob for each")
    without_classes = re.sub(r"\[!?[^/][^\]/]*\]", "", pattern)  # Removes "[a-z]" and "[!0-9]".
    if re.search(r"[\[\]]", without_classes):
        raise ValueError(f"{pattern!r} has an unmatched bracket; write a literal one as [[] or []]")
    if re.match(r"/+[^/]*[*?\[]", pattern):  # A wildcard right below the root, as in "/**/key".
        raise ValueError(
            f"Codex cannot search the whole disk for {pattern!r}; begin with a folder, such as ./"
        )
    return pattern
