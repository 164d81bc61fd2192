"""`pause` and `resume`: switch the hooks off and on for this repository."""

from argparse import Namespace

from codex_discussion_mcp.hooks.pausing import pause, resume
from codex_discussion_mcp.util.paths import command_for_hints
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import printable


def main(settings: Settings, arguments: Namespace) -> int:
    project = settings.folder()
    if arguments.command == "resume":
        resume(project)
        message = (
            f"The hooks are on in {project}. All new work is reviewed when the agent next stops."
        )
        print(printable(message))
        return 0
    pause(project, arguments.minutes)
    end = f"for {arguments.minutes:g} minutes" if arguments.minutes else "until you resume them"
    print(printable(f"The hooks are paused in {project} {end}."))
    print(printable(f"To switch them on now: {command_for_hints()} resume"))
    return 0
