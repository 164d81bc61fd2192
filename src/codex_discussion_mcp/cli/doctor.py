"""`doctor`: checks the set-up, with no inference."""

from argparse import Namespace

from codex_discussion_mcp.base.settings import Settings
from codex_discussion_mcp.cli import terminal


def main(settings: Settings, arguments: Namespace) -> int:
    async def report(session: terminal.Terminal) -> int:
        checkup = await session.api.checkup()
        if arguments.json:
            terminal.print_json(checkup.as_json())
        else:
            for check in checkup.checks:
                detail = check.detail.replace("\n", "\n" + " " * 18)
                terminal.say_safely(f"{check.status:8}{check.name:10}{detail}")
        return 0 if checkup.ok else 1

    return terminal.run(settings, report)
