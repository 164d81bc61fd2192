"""The paths that Codex may not read, spelled so that its sandbox really denies them."""

import os
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from codex_discussion_mcp.codex.version import Version
from codex_discussion_mcp.errors import DiscussionError

FOLDER_GLOBS_SINCE = "0.169.0"
_WILDCARD = re.compile(r"[*?\[]")


def check_glob(glob: str) -> str:
    """Refuse what Codex would not enforce."""
    if not glob.strip():
        raise ValueError("the glob is blank")
    if "{" in glob:
        raise ValueError(f"Codex does not expand the braces in {glob!r}; give one glob for each")
    if re.search(r"[\[\]]", re.sub(r"\[!?[^/][^\]/]*\]", "", glob)):
        raise ValueError(f"{glob!r} has an unmatched bracket; write a literal one as [[] or []]")
    if re.match(r"\s*/+[^/]*[*?\[]", glob):
        raise ValueError(f"Codex cannot search the whole disk for {glob!r}; begin with a folder")
    return glob.strip()


class Denials:
    def __init__(self, globs: Iterable[str], project: Path, codex_home: Path) -> None:
        self._rules = [_rule("auth.json", codex_home), *(_rule(glob, project) for glob in globs)]

    def patterns(self) -> list[str]:
        # Codex matches a glob against files only, never folders.
        return [p for r in self._rules for p in ([r, f"{r}/**"] if _WILDCARD.search(r) else [r])]

    def covers(self, path: Path) -> bool:
        """For what is read outside the sandbox. Blind to case, as some file systems are."""
        return any(
            _is_within(_names(spelling), _names(rule))
            for spelling in {os.path.normpath(path), os.path.realpath(path)}
            for rule in self._rules
        )

    def require_support(self, version: Version) -> None:
        """Older releases skip a wildcard in a folder's name, depending on where a command runs."""
        for rule in self._rules if version.is_before(FOLDER_GLOBS_SINCE) else []:
            if _WILDCARD.search(os.path.dirname(rule).removesuffix("/**")):
                raise DiscussionError(
                    "ISOLATION_FAILED",
                    f"Codex {version.text} would not enforce the denial of {rule!r}, so nothing "
                    f"ran. Update it to {FOLDER_GLOBS_SINCE} or later.",
                )


def _rule(glob: str, base: Path) -> str:
    parts = Path(os.path.expanduser(glob)).parts
    fixed = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    # Resolved, because the sandbox cannot mount over a symlink, and a linked auth.json is common.
    prefix = os.path.realpath(base.joinpath(*parts[:fixed]))
    if fixed == len(parts) and not _WILDCARD.search(prefix):
        return prefix
    # Escaped, or a folder named "app[2]" would turn into a glob that matches nothing.
    return os.path.join(re.sub(r"[][*?{}]", r"[\g<0>]", prefix), *parts[fixed:])


def _names(path: str) -> list[str]:
    return [name for name in path.casefold().split("/") if name]


def _is_within(path: Sequence[str], rule: Sequence[str]) -> bool:
    if not rule:
        return True
    if rule[0] == "**":
        return any(_is_within(path[skipped:], rule[1:]) for skipped in range(len(path) + 1))
    return bool(path) and fnmatchcase(path[0], rule[0]) and _is_within(path[1:], rule[1:])
