"""`completion`: prints the script with which a shell completes our commands and flags."""

from argparse import Namespace

from argcomplete.shell_integration import shellcode

from codex_discussion_mcp import COMMAND
from codex_discussion_mcp.util.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    print(shellcode([COMMAND], shell=arguments.shell))
    return 0
