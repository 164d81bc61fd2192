"""Shows the list of discussions as a table that is as wide as the terminal."""

from datetime import datetime

from rich.console import Group
from rich.table import Table

from codex_discussion_mcp.api.results import Entry
from codex_discussion_mcp.cli.output.console import one_line_of, page, text
from codex_discussion_mcp.cli.output.text import facts_of
from codex_discussion_mcp.util.ids import short_id


def show_list(entries: list[Entry]) -> None:
    table = Table(box=None, pad_edge=False, expand=True, header_style="dim")
    table.add_column("ID", style="cyan", no_wrap=True, width=8)
    table.add_column("Updated", style="dim", no_wrap=True, width=16)
    table.add_column("Title", ratio=1)
    table.add_column("State", no_wrap=True, overflow="ellipsis", max_width=22)
    for entry in entries:
        updated = f"{datetime.fromisoformat(entry.updated_at).astimezone():%Y-%m-%d %H:%M}"
        title = Group(one_line_of(entry.title))
        if entry.snippet:  # A snippet wraps, since a cut could remove the match.
            title.renderables.append(text(entry.snippet, "dim"))
        state = text(", ".join(reversed(facts_of(entry))))
        table.add_row(short_id(entry.discussion_id), updated, title, state)
    page([table])
