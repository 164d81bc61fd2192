"""Turns a `ReadAccess` into the `filesystem` table of a permission profile for Codex's sandbox.

The table maps paths and globs to "read" (a grant) or "deny" (a denial). Codex has two special
keys: ":root" is the whole disk, and ":minimal" is the system's own folders, such as /usr and /etc.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from codex_discussion_mcp.codex.launch import Version
from codex_discussion_mcp.privacy.patterns import WILDCARD
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.paths import outermost
from codex_discussion_mcp.util.system import is_in_system, system

# An older Codex does not enforce a wildcard in a folder's name, and takes `a/*.x` for `a/**/*.x`.
FOLDER_GLOBS_SINCE = "0.169.0"


def filesystem_of(
    access: ReadAccess,
    version: Version,
    also_readable: Sequence[Path] = (),
    also_denied: Sequence[Path] = (),
) -> dict[str, str]:
    """Return the table for this access. Raise ISOLATION_FAILED if `version` cannot enforce it."""
    denied = outermost(access.hidden | access.private_settings | {*also_denied})
    if access.scope == "disk":
        table = {":root": "read"}
    else:
        # On macOS, ":minimal" makes the shared temporary folders writable unless they are denied
        # (openai/codex#32395). A project inside one of them keeps its own grant.
        table = dict.fromkeys(system().open_temporary_folders, "deny")
        table[":minimal"] = "read"
        wanted = (access.root, *access.allowed, *access.folders, *access.needed, *also_readable)
        for path in _grants(access, wanted, denied):
            table[str(path)] = "read"
    for path_or_glob in _denials(access, denied, version):
        table[path_or_glob] = "deny"
    return table


def _grants(access: ReadAccess, wanted: Iterable[Path], denied: set[Path]) -> list[Path]:
    """Return the paths to grant so that commands can read `wanted`, except for what is hidden."""
    targets = set()
    links = set()
    protected = [*denied, *(rule.folder for rule in access.rules)]
    for path in wanted:
        real = Path(os.path.realpath(path))
        if access.hides_name(str(real)):
            continue
        if not denied.isdisjoint((real, *real.parents)):
            continue
        targets.add(real)
        # For a granted symlink, Codex mounts the target at the symlink's path too, where no denial
        # applies. The symlink is granted only if nothing inside its target is hidden.
        if path != real and not any(inner.is_relative_to(real) for inner in protected):
            links.add(path)
    # A symlink inside another grant is visible already, and the sandbox cannot mount over it.
    links &= outermost(links | targets)
    links = {link for link in links if not is_in_system(link)}
    # Nested grants are dropped, since each grant slows every command a little.
    return sorted(outermost(targets) | links)


def _denials(access: ReadAccess, denied: set[Path], version: Version) -> Iterator[str]:
    """Yield the paths and globs to deny, in a form that this version of Codex enforces."""
    is_old_codex = version.is_before(FOLDER_GLOBS_SINCE)
    for path in sorted(denied):
        if not WILDCARD.search(str(path)):
            if is_old_codex and any(rule.matches_recursively_in(path) for rule in access.watched):
                # A glob would match a file in this folder, and the sandbox cannot hide both a
                # folder and a file in it. The folder's files are denied in place of the folder.
                yield f"{path}/**"
            else:
                yield str(path)
            continue
        # The path contains "*", "?" or "[". Codex takes it for a glob, which matches only files.
        if is_old_codex and (path.is_dir() or WILDCARD.search(str(path.parent))):
            raise DiscussionError(
                "ISOLATION_FAILED",
                f"Codex {version.text} cannot hide {str(path)!r}, because that path contains *, ? "
                f"or [. Nothing ran. Update Codex to {FOLDER_GLOBS_SINCE} or later.",
            )
        if path.is_dir():
            yield _escaped(path) + "/**"
        else:
            yield _escaped(path)
    for rule in access.watched:
        # Splitting a rule can leave a glob with no wildcard. Codex takes that for a plain path, and
        # fails if the path is a symlink.
        glob = "/".join(rule.glob)
        if WILDCARD.search(glob) or not (rule.folder / glob).is_symlink():
            yield f"{_escaped(rule.folder)}/{glob}"


def _escaped(path: Path) -> str:
    """Return a glob that matches exactly this path. For example, "app[2]" becomes "app[[]2[]]"."""
    return re.sub(r"[][*?{}]", r"[\g<0>]", str(path))
