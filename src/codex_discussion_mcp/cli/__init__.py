"""The command line.

Read `entry.py` first. It parses the arguments and imports the command's module from `commands/`.
A command builds a request, passes it to `api`, and prints the result with the help of `output/`.

Terms used in this package:

- A *host* is the agent program, such as Claude Code, that starts this server or its hooks.
- A *turn* is one message to Codex together with its answer. A *discussion* is a series of turns.
- A *proof* is a test and a fix for a review's finding, which the server runs to check the finding.
"""

import gc
import os
import sys

from codex_discussion_mcp.cli.environment import clean_environment


def main() -> None:
    """Run the `codex-discussion-mcp` command.

    With `hook --watch-tools`, the host runs this before and after the agent's tool calls. Those
    events take a fast path that avoids importing the argument parser.
    """
    clean_environment()
    if "--watch-tools" in sys.argv and "hook" in sys.argv:
        gc.disable()  # Importing makes many objects and no garbage. `entry` enables it again.
        from codex_discussion_mcp.cli.hook_input import handle_tool_event

        if handle_tool_event():
            os._exit(0)  # Nothing was printed, and Python's clean-up would only cost time.
    from codex_discussion_mcp.cli import entry

    entry.main()
