"""The command line: words in, text and an exit status out.

Read `entry.py` first. It parses the words and imports the one module of the command, which has
`main(settings, arguments)`. A command builds a request, gives it to `api`, and prints the result.
"""

from codex_discussion_mcp.cli.entry import main

__all__ = ["main"]  # Installed scripts import it from here.
