"""Draws a model's Markdown on a terminal, so that every word reaches the screen as written.

A model writes paths, globs and code in its prose, and Markdown would take `__init__.py` or
`rows[i](x)` for markup. Inside a line, therefore, only code and **bold** count as markup.

Each block is checked after it is drawn. If the drawing has lost a letter or a digit, as a
truncated table or a renumbered list does, the block's source is shown instead.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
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

from codex_discussion_mcp.cli.output.console import CODE_THEME
from codex_discussion_mcp.util.wire import printable

# Matches `**bold text**`. Stars that touch a name or a path, as in `a**2` or `src/**/x`, are not
# markup.
_BOLD = re.compile(r"(?<![A-Za-z0-9*/.])\*\*([^\s*/][^*\n]{0,500})(?<![\s/])\*\*(?![A-Za-z0-9*/])")
_CELL_PADDING = 3  # The width that a table's column needs besides its text.


class Prose:
    """A Markdown text that a `rich` console can print."""

    def __init__(self, source: str) -> None:
        self._source = printable(source)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        source_lines = self._source.split("\n")
        for number, tokens in enumerate(_blocks(_PARSER.parse(self._source))):
            assert tokens[0].map, "each block has its lines"
            start, end = tokens[0].map
            source = "\n".join(source_lines[start:end]).rstrip()
            drawn = _drawn(tokens, console, options)
            if _has_lost_text(source, tokens, drawn):
                drawn = list(console.render(Text(source, overflow="fold"), options))
            if number > 0:
                yield Segment.line()
            # Control characters are replaced once more, in case the parser has decoded any.
            for part in drawn:
                yield Segment(printable(part.text), part.style)


def _blocks(tokens: list[Token]) -> Iterator[list[Token]]:
    """Yield the tokens of each top-level block, such as a paragraph, list, quote or table."""
    block = []
    for token in tokens:
        block.append(token)
        if token.level == 0 and token.nesting != 1:  # A nesting of 1 marks an opening token.
            yield block
            block = []


def _drawn(tokens: list[Token], console: Console, options: ConsoleOptions) -> list[Segment]:
    """Render one block with `rich`, keeping its line breaks and dropping leading blank lines."""
    for token in tokens:
        for child in token.children or []:
            if child.type == "softbreak":  # A traceback would otherwise fold into one paragraph.
                child.type = "hardbreak"
    markdown = _Markdown("", code_theme=CODE_THEME, inline_code_theme=CODE_THEME)
    markdown.parsed = tokens
    parts = console.render(markdown, options)
    return list(itertools.dropwhile(lambda part: part == Segment.line(), parts))


def _has_lost_text(source: str, tokens: list[Token], drawn: list[Segment]) -> bool:
    """Return whether the drawing lacks any letter or digit of the source.

    The language after a code fence is never drawn, and does not count as lost.
    """
    languages = [token.info.partition(" ")[0] for token in tokens if token.type == "fence"]
    shown = "".join(part.text for part in drawn) + "".join(languages)
    missing = Counter(source) - Counter(shown)
    return any(character.isalnum() for character in missing)


def _parse_bold(state: StateInline, is_silent: bool) -> bool:
    """Parse `**bold**` at the current position, and return whether it was there.

    This inline rule replaces markdown-it's rule for emphasis. With `is_silent`, markdown-it asks
    the rule to advance without emitting tokens.
    """
    match = _BOLD.match(state.src, state.pos, state.posMax)
    if not match:
        return False
    if match[1].count("`") % 2 == 1:  # The closing stars may be inside inline code.
        return False
    if not is_silent:
        state.push("strong_open", "strong", 1)
        inner: list[Token] = []
        state.md.inline.parse(match[1], state.md, state.env, inner)
        state.tokens += inner
        state.push("strong_close", "strong", -1)
    state.pos = match.end()
    return True


def _new_parser() -> MarkdownIt:
    parser = MarkdownIt("zero")  # This preset starts with all markup switched off.
    parser.enable(["heading", "hr", "list", "blockquote", "code", "fence", "table"])
    parser.enable(["newline", "backticks"])
    parser.inline.ruler.push("bold", _parse_bold)
    return parser


_PARSER = _new_parser()


class _CodeBlock(CodeBlock):
    """Code with an indent, and without the blank lines that rich puts around it."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        yield Syntax(code, self.lexer_name, theme=self.theme, word_wrap=True, padding=(0, 0, 0, 2))


class _Table(TableElement):
    """A table that never splits a word. If it cannot fit, it becomes "Heading: value" lines."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        header_row = self.header.row if self.header else None
        assert header_row, "Markdown has no table without a header"
        header = [cell.content for cell in header_row.cells]
        body = self.body.rows if self.body else []
        rows = []
        for row in body:
            rows.append([cell.content for cell in row.cells])
        columns = list(zip(header, *rows, strict=True))
        widths = _column_widths(columns, options.max_width - _CELL_PADDING * len(columns))
        if not widths:
            yield from _as_records(header, rows)
            return
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column, width in zip(table.columns, widths, strict=True):
                column.width = width
            yield table


def _column_widths(columns: list[tuple[Text, ...]], room: int) -> list[int] | None:
    """Return each column's width, or None if even the longest words do not fit in `room`.

    Each column gets the width of its longest word, and a proportional share of the space left.
    """
    least = []
    wanted = []
    for column in columns:
        least.append(max(_longest_word(cell) for cell in column))
        wanted.append(max(cell.cell_len for cell in column))
    if sum(wanted) <= room:
        return wanted
    if sum(least) > room:
        return None
    share = (room - sum(least)) / (sum(wanted) - sum(least))
    return [low + int((high - low) * share) for low, high in zip(least, wanted, strict=True)]


def _longest_word(cell: Text) -> int:
    return max(map(cell_len, cell.plain.split()), default=0)


def _as_records(header: list[Text], rows: list[list[Text]]) -> Iterator[Text]:
    """Yield a "Heading: value" line for each cell, with a blank line between rows."""
    for number, row in enumerate(rows):
        if number > 0:
            yield Text()
        for heading, cell in zip(header, row, strict=True):
            yield Text.assemble((f"{heading.plain}: ", "bold"), cell, overflow="fold")


class _Quote(BlockQuote):
    """A quote with a blank line between its blocks, where rich has none."""

    _is_empty = True

    def on_child_close(self, context: MarkdownContext, child: MarkdownElement) -> bool:
        if not self._is_empty:
            self.elements.append("")
        self._is_empty = False
        return super().on_child_close(context, child)


class _Markdown(Markdown):
    """The Markdown renderer of `rich`, with this module's quotes, code blocks and tables."""

    elements: ClassVar = Markdown.elements | {
        "blockquote_open": _Quote,
        "fence": _CodeBlock,
        "code_block": _CodeBlock,
        "table_open": _Table,
    }
