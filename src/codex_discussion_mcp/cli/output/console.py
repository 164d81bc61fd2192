"""The console, safe text, and the pager."""

import itertools
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.markdown import (
    BlockQuote,
    CodeBlock,
    Markdown,
    MarkdownContext,
    MarkdownElement,
    TableElement,
)
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from codex_discussion_mcp.util.wire import printable

CODE_THEME = "ansi_dark"  # It takes the terminal's own colours, so it suits a light one too.
# `List<String>` must not vanish as HTML, and an entity must not become a control character.
_PARSER = MarkdownIt("commonmark", {"html": False}).disable("entity")
_PARSER.enable(["table", "strikethrough"])


def new_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


class _CodeBlock(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        yield Syntax(code, self.lexer_name, theme=self.theme, word_wrap=True, padding=(0, 0, 0, 2))


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for part in super().__rich_console__(console, options):
            if isinstance(part, Table):
                part.show_edge = False
            yield part


class _Quote(BlockQuote):
    _is_empty = True

    def on_child_close(self, context: MarkdownContext, child: MarkdownElement) -> bool:
        if not self._is_empty:
            self.elements.append("")
        self._is_empty = False
        return super().on_child_close(context, child)


class _Markdown(Markdown):
    """One blank line between blocks. Rich has three around code, and none in a quote."""

    elements: ClassVar = Markdown.elements | {
        "blockquote_open": _Quote,
        "fence": _CodeBlock,
        "code_block": _CodeBlock,
        "table_open": _Table,
    }

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        parts = super().__rich_console__(console, options)
        return itertools.dropwhile(lambda part: part == Segment.line(), parts)


def markdown(content: str) -> Markdown:
    """A link is shown with its address, so that it cannot pass for another."""
    rendered = _Markdown("", code_theme=CODE_THEME, inline_code_theme=CODE_THEME, hyperlinks=False)
    rendered.parsed = _PARSER.parse(printable(content))
    for token in rendered.parsed:
        for child in token.children or []:
            if child.type == "softbreak":  # Or a traceback would fold into one paragraph.
                child.type = "hardbreak"
    return rendered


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
