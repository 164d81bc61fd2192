"""`patch`: prints a proof's diffs, or a scratch turn's patch, for `git apply`."""

from argparse import Namespace
from pathlib import Path

from codex_discussion_mcp.base.settings import Settings
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.git.layout import root_of

_APPLY = 'git -C "$(git rev-parse --show-toplevel)" apply'


def main(settings: Settings, arguments: Namespace) -> int:
    async def show(session: terminal.Terminal) -> int:
        request = await session.one_discussion(arguments.id)
        turn_id = arguments.turn and arguments.turn.strip().lower()
        found = await session.api.patch(request, arguments.finding, arguments.part, turn_id)
        terminal.say(found.text.removesuffix("\n"))
        for warning in found.warnings:
            terminal.tell(f"Warning: {warning}")
        root = root_of(Path.cwd())
        if root not in (None, Path.cwd()):
            terminal.tell(f"Here `git apply` would skip files in silence. Use: {_APPLY}")
        return 0

    return terminal.run(settings, show)
