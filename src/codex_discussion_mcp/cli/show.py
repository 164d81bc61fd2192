"""`show`: a discussion as Markdown or as data, or the project's discussions."""

from argparse import Namespace
from pathlib import Path

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import Entry, Listing
from codex_discussion_mcp.base.settings import Settings
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.terminal import Terminal
from codex_discussion_mcp.rendering.markdown import MarkdownWriter


def main(settings: Settings, arguments: Namespace) -> int:
    with terminal.failure_as_json(arguments.json):
        if arguments.id is None and not arguments.follow:
            return terminal.run(
                settings, lambda session: _list(session, settings.project(), arguments.json)
            )
        return terminal.run(settings, lambda session: _show(session, arguments))


async def _list(session: Terminal, project: Path, as_json: bool) -> int:
    entries: list[Entry] = []
    cursor = None
    while True:
        request = requests.ListDiscussions.parse(
            {"cwd": str(project), "limit": 100, "cursor": cursor}
        )
        page = await session.api.discussions(request, session.caller)
        entries += page.discussions
        cursor = page.next_cursor
        if not cursor:
            break
    lines = [f"{entry.discussion_id}  {entry.updated_at}  {entry.title}" for entry in entries]
    if as_json:
        terminal.print_json(Listing(discussions=entries, next_cursor=None).as_json())
    else:
        terminal.say_safely("\n".join(lines) or f"No discussions in {project} yet.")
    return 0


async def _show(session: Terminal, arguments: Namespace) -> int:
    request = await session.one_discussion("last" if arguments.id is None else arguments.id)
    whole = await session.api.whole(request)
    writer = MarkdownWriter(
        lambda text: None if arguments.json else print(text, end="", flush=True)
    )
    writer.begin(whole.about)
    for turn in whole.turns:
        writer.update(turn)
    if arguments.follow and whole.about.status == "inProgress":
        async for turn in session.api.follow(whole.turns[-1]):
            writer.update(turn)
        whole = await session.api.whole(request)
    writer.end(whole)
    if arguments.json:
        terminal.print_json(whole.as_json())
    return 0
