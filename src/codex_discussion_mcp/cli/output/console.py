"""Building blocks for output with `rich`: a console, text that is safe to print, and the pager."""

import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from rich.console import Console, RenderableType
from rich.syntax import Syntax
from rich.text import Text

from codex_discussion_mcp.util.wire import printable

# Despite its name, this theme uses the terminal's own colours, so it suits a light terminal too.
CODE_THEME = "ansi_dark"
_COMMAND_NOT_FOUND = 127  # The shell's exit status.


def new_console(*, stderr: bool = False) -> Console:
    """Return a console that prints strings literally, with no markup, emoji or highlighting."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def text(content: str, style: str = "") -> Text:
    """Return styled text, with control characters replaced."""
    return Text(printable(content), style)


def one_line_of(content: str, style: str = "") -> Text:
    """Return styled text that is cut at the screen's edge instead of being wrapped."""
    return Text(printable(content), style, no_wrap=True, overflow="ellipsis")


def diff(content: str) -> Syntax:
    return Syntax(printable(content).rstrip("\n"), "diff", theme=CODE_THEME, word_wrap=True)


def page(parts: Iterable[RenderableType]) -> None:
    """Print the parts. Use the pager if they exceed the screen and stdin is a terminal."""
    console = new_console()
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    output = captured.get()
    pager = os.environ.get("PAGER", "less")
    if pager and os.isatty(0) and output.count("\n") >= console.height:
        # Unless the user has set LESS, `less` quits if the text fits (F), shows colours (R), and
        # leaves the text on the screen (X).
        env = {"LESS": "FRX"} | dict(os.environ)
        with suppress(KeyboardInterrupt):
            done = subprocess.run(pager, shell=True, input=output.encode(), env=env, check=False)
            if done.returncode != _COMMAND_NOT_FOUND:
                return
    sys.stdout.write(output)
    sys.stdout.flush()
