"""Tells the caller which files Codex asked for and did not get.

This is a lower bound, since a command can build a name that we never see.
"""

import itertools
import os
from pathlib import Path

from codex_discussion_mcp.codex.rollout import RolloutTail
from codex_discussion_mcp.discussion.citations import relative
from codex_discussion_mcp.discussion.turn.state import Turn
from codex_discussion_mcp.privacy.read_access import ReadAccess
from codex_discussion_mcp.util.paths import normalised

MAX_PATHS = 1000
_NOT_THE_USERS = ("/dev/", "/proc/", "/sys/")


def refusal_warnings(
    access: ReadAccess, turn: Turn, by_tools: list[str], rollout: RolloutTail
) -> list[str]:
    named = list(by_tools)
    for message in turn.transcript.messages:
        named += message.command.paths if message.command else []
    named += itertools.islice(rollout.refused_paths(), MAX_PATHS)

    hidden, outside = [], []
    for name in dict.fromkeys(named):
        path = normalised(access.project / os.path.expanduser(name))
        if _is_outside(access, path):
            outside.append(relative(str(path), access.project))
        elif name in by_tools or (os.path.exists(path) and _is_denied(access, path)):
            hidden.append(relative(str(path), access.project))

    warnings = []
    if hidden:
        names = ", ".join(dict.fromkeys(hidden))
        warnings.append(f"The policy hid what Codex asked for (`doctor` shows why): {names}")
    if outside:
        names = ", ".join(dict.fromkeys(outside))
        warnings.append(f"Codex asked for files outside its scope. {access.scope_advice}: {names}")
    return warnings


def _is_denied(access: ReadAccess, path: Path) -> bool:
    return access.hides(path) or Path(os.path.realpath(path)) in access.private_settings


def _is_outside(access: ReadAccess, path: Path) -> bool:
    if not os.path.exists(path) or access.is_in_scope(path) or access.hides(path):
        return False
    # Commands pass through the folders above the project all the time.
    is_on_the_way = access.root.is_relative_to(path) or str(path) == "/tmp"
    return not (is_on_the_way or f"{path}/".startswith(_NOT_THE_USERS))
