"""`patch`: prints a proof's diffs, or a scratch turn's patch, for `git apply`."""

import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.git.combining import combined
from codex_discussion_mcp.git.layout import root_of
from codex_discussion_mcp.util.settings import Settings

_APPLY = 'git -C "$(git rev-parse --show-toplevel)" apply'


def main(settings: Settings, arguments: Namespace) -> int:
    async def show(session: terminal.Terminal) -> int:
        request = await session.one_discussion(arguments.id)
        turn_id = arguments.turn and arguments.turn.strip().lower()
        found = {
            name: await session.api.patch(request, name, arguments.part, turn_id)
            for name in dict.fromkeys(map(str.upper, arguments.findings)) or [""]
        }
        root = root_of(Path.cwd())
        patches = {name: each.text for name, each in found.items()}
        text = "".join(patches.values())
        if len(patches) > 1:
            text = await combined(patches, root_of(settings.folder()) or settings.folder())
        if sys.stdout.isatty():
            from codex_discussion_mcp.cli.output.console import diff, page

            session.afterwards.append(partial(page, [diff(text)]))
        else:
            terminal.say(text.removesuffix("\n"))
        for warning in (warning for each in found.values() for warning in each.warnings):
            terminal.tell(f"Warning: {warning}")
        if root not in (None, Path.cwd()):
            terminal.tell(f"Here `git apply` would skip files in silence. Use: {_APPLY}")
        return 0

    return terminal.run(settings, show)
