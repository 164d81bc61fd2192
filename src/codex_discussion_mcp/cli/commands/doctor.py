"""`doctor`: checks the installation, the login and the hosts' configs, without calling a model."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.api.results import DoctorCheck
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.install.hosts import known_hosts
from codex_discussion_mcp.cli.install.survey import survey
from codex_discussion_mcp.hooks.pausing import is_paused
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    async def report(session: terminal.Terminal) -> int:
        checkup = await session.api.checkup()
        checkup = replace(checkup, checks=[*checkup.checks, _check_hosts(settings.folder())])
        if arguments.json:
            terminal.print_json(checkup.as_json())
        else:
            for check in checkup.checks:
                # Align further lines with the first, after the two columns of 8 and 10 characters.
                detail = check.detail.replace("\n", "\n" + " " * 18)
                terminal.say_safely(f"{check.status:8}{check.name:10}{detail}")
        return 0 if checkup.ok else 1

    async def print_setup(session: terminal.Terminal) -> int:
        """Print the data that `install` compares between the host and the terminal."""
        terminal.print_json((await session.api.setup()).as_json())
        return 0

    work = print_setup if arguments.setup else report
    return terminal.run(settings, work)


def _check_hosts(project: Path) -> DoctorCheck:
    """Return a check that lists our entries, plugins and hooks in all hosts, with any warnings."""
    lines = []
    warnings = []
    for name, host in known_hosts().items():
        result = survey(name, project)
        lines += [f"{host.title}: {description}" for description in result.found]
        warnings += result.warnings
    if is_paused(project):
        warnings.append("The hooks are paused in this repository. `resume` switches them on.")
    detail = "\n".join([*lines, *warnings])
    if not detail:
        detail = (
            "No coding agent has this server yet. Add it with `install`, as in `install claude`."
        )
    return DoctorCheck(name="hosts", ok=True, status="warning" if warnings else "ok", detail=detail)
