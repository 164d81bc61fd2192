"""`doctor`: checks the set-up, with no inference."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.api.results import DoctorCheck
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.install.hosts import known_hosts
from codex_discussion_mcp.cli.install.survey import survey
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    async def report(session: terminal.Terminal) -> int:
        checkup = await session.api.checkup()
        checkup = replace(checkup, checks=[*checkup.checks, _hosts(settings.folder())])
        if arguments.json:
            terminal.print_json(checkup.as_json())
        else:
            for check in checkup.checks:
                detail = check.detail.replace("\n", "\n" + " " * 18)
                terminal.say_safely(f"{check.status:8}{check.name:10}{detail}")
        return 0 if checkup.ok else 1

    async def describe(session: terminal.Terminal) -> int:
        terminal.print_json((await session.api.setup()).as_json())
        return 0

    return terminal.run(settings, describe if arguments.setup else report)


def _hosts(project: Path) -> DoctorCheck:
    lines, warnings = [], []
    for name, host in known_hosts().items():
        found = survey(name, project)
        lines += [f"{host.title}: {each}" for each in found.found]
        warnings += found.warnings
    detail = "\n".join([*lines, *warnings]) or "No host has this server yet. See `install`."
    return DoctorCheck(name="hosts", ok=True, status="warning" if warnings else "ok", detail=detail)
