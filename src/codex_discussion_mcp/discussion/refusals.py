"""Builds warnings about the files that Codex tried to read and was denied.

The warnings can miss files, because a command can compute a path that the server never sees.
"""

import itertools
import os
from pathlib import Path

from codex_discussion_mcp.codex.rollout import RolloutTail
from codex_discussion_mcp.discussion.citations import relative
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.util.paths import copies_folder, normalised

MAX_PATHS = 1000
_SYSTEM_FOLDERS = ("/dev/", "/proc/", "/sys/")


def refusal_warnings(
    access: ReadAccess, turn: Turn, refused_by_tools: list[str], rollout: RolloutTail
) -> list[str]:
    """Return up to two warnings: for files that the policy hid, and for files out of scope.

    The paths come from the server's reading tools, from the words of the turn's commands, and from
    the refusals in the rollout, which is Codex's log of the thread.
    """
    requested = list(refused_by_tools)
    for message in turn.transcript.messages:
        if message.command:
            requested += message.command.paths
    requested += itertools.islice(rollout.refused_paths(), MAX_PATHS)

    hidden = []
    outside = []
    for name in dict.fromkeys(requested):
        path = normalised(access.project / os.path.expanduser(name))
        if _is_outside(access, path):
            outside.append(relative(str(path), access.project))
        elif name in refused_by_tools or (os.path.exists(path) and _is_denied(access, path)):
            hidden.append(relative(str(path), access.project))

    warnings = []
    if hidden:
        names = ", ".join(dict.fromkeys(hidden))
        warnings.append(
            f"Codex tried to read files that the privacy policy hides (`doctor` shows why): {names}"
        )
    if outside:
        names = ", ".join(dict.fromkeys(outside))
        warnings.append(
            f"Codex asked for files outside the folders it may read. {access.scope_advice}: {names}"
        )
    return warnings


def _is_denied(access: ReadAccess, path: Path) -> bool:
    return access.hides(path) or Path(os.path.realpath(path)) in access.private_settings


def _is_outside(access: ReadAccess, path: Path) -> bool:
    """Return whether an existing path is beyond Codex's read scope, and worth a warning."""
    if not os.path.exists(path) or access.is_in_scope(path) or access.hides(path):
        return False
    # Commands often mention /tmp and the folders above the project without needing their files.
    if access.root.is_relative_to(path) or str(path) == "/tmp":
        return False
    if path.is_relative_to(
        copies_folder()
    ):  # A turn's scratch copy is granted apart from `access`.
        return False
    return not f"{path}/".startswith(_SYSTEM_FOLDERS)
