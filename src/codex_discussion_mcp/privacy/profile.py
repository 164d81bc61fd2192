"""Turns a `ReadAccess` into the file system table of a permission profile for Codex."""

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

FOLDER_GLOBS_SINCE = "0.169.0"


def filesystem_of(
    access: ReadAccess,
    version: Version,
    also_readable: Sequence[Path] = (),
    also_denied: Sequence[Path] = (),
) -> dict[str, str]:
    denied = outermost(access.hidden | access.private_settings | {*also_denied})
    table = {":root": "read"}
    if access.scope != "disk":
        # A project in one of these temporary folders keeps its own grant.
        table = dict.fromkeys(system().open_temporary_folders, "deny")
        table[":minimal"] = "read"
        wanted = (access.root, *access.allowed, *access.folders, *access.needed, *also_readable)
        table |= dict.fromkeys(map(str, _grants(access, wanted, denied)), "read")
    return table | dict.fromkeys(_denials(access, denied, version), "deny")


def _grants(access: ReadAccess, wanted: Iterable[Path], denied: set[Path]) -> list[Path]:
    targets, links = set(), set()
    guarded = [*denied, *(rule.folder for rule in access.rules)]
    for path in wanted:
        real = Path(os.path.realpath(path))
        if access.hides_name(str(real)) or not denied.isdisjoint((real, *real.parents)):
            continue
        targets.add(real)
        # Codex mounts a link's target at the link's path too, and no denial applies there.
        if path != real and not any(each.is_relative_to(real) for each in guarded):
            links.add(path)
    # A link that lies in another grant is there already, and the sandbox cannot mount over it.
    links = {link for link in links & outermost(links | targets) if not is_in_system(link)}
    return sorted(outermost(targets) | links)  # Each grant slows every command a little.


def _denials(access: ReadAccess, denied: set[Path], version: Version) -> Iterator[str]:
    is_old = version.is_before(FOLDER_GLOBS_SINCE)
    for path in sorted(denied):
        if not WILDCARD.search(str(path)):
            # The sandbox cannot hide a folder and also a file in it, so it gets all the files.
            by_file = is_old and any(rule.strays_into(path) for rule in access.watched)
            yield f"{path}/**" if by_file else str(path)
            continue
        # Codex takes this name for a glob, and a glob matches files only.
        if is_old and (path.is_dir() or WILDCARD.search(str(path.parent))):
            raise DiscussionError(
                "ISOLATION_FAILED",
                f"Codex {version.text} would not enforce the denial of {str(path)!r}, so "
                f"nothing ran. Update it to {FOLDER_GLOBS_SINCE} or later.",
            )
        yield _escaped(path) + "/**" * path.is_dir()
    for rule in access.watched:
        # Without a wildcard Codex would take a piece for a plain path, and fail on a link.
        glob = "/".join(rule.glob)
        if WILDCARD.search(glob) or not (rule.folder / glob).is_symlink():
            yield f"{_escaped(rule.folder)}/{glob}"


def _escaped(path: Path) -> str:
    """A path as a glob. A folder named "app[2]" would otherwise match nothing."""
    return re.sub(r"[][*?{}]", r"[\g<0>]", str(path))
