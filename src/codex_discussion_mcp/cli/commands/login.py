"""`login`: becomes `codex login`, of the Codex that the server would run."""

import os
from argparse import Namespace

from codex_discussion_mcp.codex.launch import Launch
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    program, *wrapped = Launch.of(settings).words()
    os.execv(program, [program, *wrapped, "login", *arguments.words])
