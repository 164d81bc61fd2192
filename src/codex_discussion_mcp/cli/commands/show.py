"""`show`: prints one discussion as Markdown or JSON, or lists the project's discussions."""

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import Entry, Listing, WholeDiscussion
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.output.markdown import MarkdownWriter
from codex_discussion_mcp.cli.output.text import facts_of
from codex_discussion_mcp.cli.terminal import Terminal
from codex_discussion_mcp.util.errors import invalid
from codex_discussion_mcp.util.settings import Settings
from codex_discussion_mcp.util.wire import Json


def main(settings: Settings, arguments: Namespace) -> int:
    with terminal.failure_as_json(arguments.json):
        if arguments.id is None and not arguments.follow:
            project = settings.folder()
            return terminal.run(settings, lambda session: _list(session, project, arguments))
        if arguments.search is not None:
            raise invalid("--search lists discussions. Give it no ID and no --follow.")
        return terminal.run(settings, lambda session: _show(session, arguments))


async def _list(session: Terminal, project: Path, arguments: Namespace) -> int:
    entries: list[Entry] = []
    fields: Json = {"cwd": str(project), "limit": 100, "query": " ".join(arguments.search or [])}
    while True:
        page = await session.api.discussions(requests.ListDiscussions.parse(fields), session.caller)
        entries += page.discussions
        fields["cursor"] = page.next_cursor
        if not page.next_cursor:
            break
    if arguments.json:
        terminal.print_json(Listing(discussions=entries, next_cursor=None).as_json())
    elif entries and sys.stdout.isatty():
        from codex_discussion_mcp.cli.output.listing import show_list

        session.after_shutdown.append(partial(show_list, entries))
    elif entries:
        terminal.say_safely("\n".join(map(_row, entries)))
    else:
        ending = "have all of these words" if arguments.search else "yet"
        terminal.say_safely(f"No discussions in {project} {ending}.")
    return 0


def _row(entry: Entry) -> str:
    facts = facts_of(entry)
    row = f"{entry.discussion_id}  {entry.updated_at}  {entry.title}"
    if facts:
        row += f"  [{', '.join(facts)}]"
    return f"{row}\n    {entry.snippet}" if entry.snippet else row


async def _show(session: Terminal, arguments: Namespace) -> int:
    """Print one discussion. With --follow, keep printing until its running turn ends."""
    # Without an id, "running" selects the project's running discussion, or else its latest.
    typed_id = "running" if arguments.id is None else arguments.id
    request = await session.one_discussion(typed_id)
    whole = await session.api.whole(request)
    follows = arguments.follow and whole.about.status == "inProgress"

    async def write_all(
        write: Callable[[str], object], *, is_for_a_person: bool = False
    ) -> WholeDiscussion:
        """Pass the discussion to `write` as Markdown, and return its final state."""
        writer = MarkdownWriter(write, Path(whole.about.cwd), is_for_a_person)
        latest = whole
        writer.begin(whole)
        for turn in whole.turns:
            writer.update(turn)
        if follows:
            async for turn in session.api.follow(whole.turns[-1]):
                writer.update(turn)
            latest = await session.api.whole(request)
        writer.end(latest)
        return latest

    if arguments.json:
        # The Markdown is discarded. The call is made because it waits for a followed turn.
        final = await write_all(lambda _: None)
        terminal.print_json(final.as_json())
    elif not sys.stdout.isatty():
        await write_all(lambda text: print(text, end="", flush=True))
    else:
        from codex_discussion_mcp.cli.output.console import page
        from codex_discussion_mcp.cli.output.live import LiveView
        from codex_discussion_mcp.cli.output.prose import Prose

        pieces: list[str] = []
        if not follows:
            await write_all(pieces.append, is_for_a_person=True)
            session.after_shutdown.append(partial(page, [Prose("".join(pieces))]))
            return 0
        with LiveView(streams=True) as view:

            def stream(text: str) -> None:
                pieces.append(text)
                view.stream("".join(pieces))

            await write_all(stream, is_for_a_person=True)
            view.finish("".join(pieces))
    return 0
