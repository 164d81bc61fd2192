"""The command line: words in, text and an exit status out.

Read `entry.py` first. It parses the words and imports the one module of the command, which has
`main(settings, arguments)`. A command builds a request, gives it to `api`, and prints the result.
"""

import sys

from codex_discussion_mcp.cli.environment import clean_environment


def main() -> None:
    """Installed scripts import this. A hook's tool events are frequent, so they get a short way."""
    clean_environment()
    if "--watch-tools" in sys.argv and "hook" in sys.argv:
        from codex_discussion_mcp.cli.hook_input import note_quickly

        if note_quickly():
            return
    from codex_discussion_mcp.cli import entry

    entry.main()
