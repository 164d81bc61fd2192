"""Tells the caller what Codex asked for, and the policy kept from it."""

import itertools
import os
from pathlib import Path

from codex_discussion_mcp.access.reach import Reach
from codex_discussion_mcp.codex.rollout import Tail
from codex_discussion_mcp.evidence.checker import relative
from codex_discussion_mcp.turn.state import Turn

_SYSTEM = ("/bin/", "/dev/", "/etc/", "/lib", "/nix/", "/proc/", "/sbin/", "/usr/")


def kept_back(reach: Reach, turn: Turn, by_tools: list[str], record: Tail) -> str | None:
    """A lower bound: a command can build a name that we never see."""
    commands = (message.command for message in turn.transcript.messages if message.command)
    named = dict.fromkeys(path for command in commands for path in command.paths)
    complaints = itertools.islice(record.refused_paths(), 1000)
    named |= dict.fromkeys(os.path.join(reach.project, path) for path in complaints)
    refused = [*by_tools, *(path for path in named if _is_refused(reach, path))]
    if not refused:
        return None
    names = ", ".join(dict.fromkeys(relative(path, reach.project) for path in refused))
    return f"The policy hid what Codex asked for (`doctor` shows why): {names}"


def _is_refused(reach: Reach, name: str) -> bool:
    if not os.path.exists(name):
        return False
    real = Path(os.path.realpath(name))
    is_needed = str(real).startswith(_SYSTEM) or any(map(real.is_relative_to, reach.needed))
    return reach.hides(Path(name)) or not (is_needed or real.is_dir() or reach.may_send(real))
