"""Tells the caller what Codex asked for, and the policy kept from it."""

import itertools
import os
from pathlib import Path

from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.codex.rollout import RolloutTail
from codex_discussion_mcp.evidence.checker import relative
from codex_discussion_mcp.turn.state import Turn

_SYSTEM = ("/bin/", "/dev/", "/etc/", "/lib", "/nix/", "/proc/", "/sbin/", "/usr/")


def hidden_paths_warning(
    access: ReadAccess, turn: Turn, by_tools: list[str], record: RolloutTail
) -> str | None:
    """A lower bound: a command can build a name that we never see."""
    commands = (message.command for message in turn.transcript.messages if message.command)
    named = dict.fromkeys(path for command in commands for path in command.paths)
    complaints = itertools.islice(record.refused_paths(), 1000)
    named |= dict.fromkeys(os.path.join(access.project, path) for path in complaints)
    refused = [*by_tools, *(path for path in named if _is_refused(access, path))]
    if not refused:
        return None
    names = ", ".join(dict.fromkeys(relative(path, access.project) for path in refused))
    return f"The policy hid what Codex asked for (`doctor` shows why): {names}"


def _is_refused(access: ReadAccess, name: str) -> bool:
    if not os.path.exists(name):
        return False
    real = Path(os.path.realpath(name))
    is_needed = str(real).startswith(_SYSTEM) or any(map(real.is_relative_to, access.needed))
    return access.hides(Path(name)) or not (is_needed or real.is_dir() or access.may_send(real))
