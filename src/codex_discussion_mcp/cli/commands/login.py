"""`login`: replaces this process with `codex login`, using the Codex that the server would run."""

import os
from argparse import Namespace

from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    # If the program is a wrapper such as `npx`, its own arguments come before "login".
    program, *wrapper_arguments = Launch.of(settings).words()
    os.execv(program, [program, *wrapper_arguments, "login", *arguments.words])
