"""The console, safe text, and the pager."""

import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from rich.console import Console, RenderableType
from rich.syntax import Syntax
from rich.text import Text

from codex_discussion_mcp.util.wire import printable

CODE_THEME = "ansi_dark"  # This theme takes the terminal's own colours, so it suits a light one.


def new_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def one_line_of(content: str, style: str = "") -> Text:
    """Text that is cut at the screen's edge."""
    return Text(printable(content), style, no_wrap=True, overflow="ellipsis")


def diff(content: str) -> Syntax:
    return Syntax(printable(content).rstrip("\n"), "diff", theme=CODE_THEME, word_wrap=True)


def page(parts: Iterable[RenderableType]) -> None:
    """Prints, through the pager if it is too long and somebody is at the keyboard."""
    console = new_console()
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    output, pager = captured.get(), os.environ.get("PAGER", "less")
    if pager and os.isatty(0) and output.count("\n") >= console.height:
        env = {"LESS": "FRX"} | dict(os.environ)
        with suppress(KeyboardInterrupt):
            done = subprocess.run(pager, shell=True, input=output.encode(), env=env, check=False)
            if done.returncode != 127:  # Otherwise there is no such program.
                return
    sys.stdout.write(output)
    sys.stdout.flush()
