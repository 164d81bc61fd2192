"""`show`: a discussion as Markdown or as data, or the project's discussions."""

from argparse import Namespace
from pathlib import Path

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import Entry, Listing
from codex_discussion_mcp.base.errors import invalid
from codex_discussion_mcp.base.settings import Settings
from codex_discussion_mcp.base.wire import Json
from codex_discussion_mcp.cli import terminal
from codex_discussion_mcp.cli.terminal import Terminal
from codex_discussion_mcp.rendering.markdown import MarkdownWriter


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
    given: Json = {"cwd": str(project), "limit": 100, "query": " ".join(arguments.search or [])}
    while True:
        page = await session.api.discussions(requests.ListDiscussions.parse(given), session.caller)
        entries += page.discussions
        given["cursor"] = page.next_cursor
        if not page.next_cursor:
            break
    if arguments.json:
        terminal.print_json(Listing(discussions=entries, next_cursor=None).as_json())
    elif entries:
        terminal.say_safely("\n".join(map(_row, entries)))
    else:
        ending = "have all of these words" if arguments.search else "yet"
        terminal.say_safely(f"No discussions in {project} {ending}.")
    return 0


def _row(entry: Entry) -> str:
    facts = [entry.branch]
    if entry.verdict:
        facts.append(f"{entry.verdict}: {entry.findings}" if entry.findings else entry.verdict)
    if entry.status != "completed":
        facts.append(entry.status)
    if entry.conclusion_id:
        facts.append("concluded")
    row = f"{entry.discussion_id}  {entry.updated_at}  {entry.title}"
    if any(facts):
        row += f"  [{', '.join(filter(None, facts))}]"
    return f"{row}\n    {entry.snippet}" if entry.snippet else row


async def _show(session: Terminal, arguments: Namespace) -> int:
    request = await session.one_discussion("last" if arguments.id is None else arguments.id)
    whole = await session.api.whole(request)
    writer = MarkdownWriter(
        lambda text: None if arguments.json else print(text, end="", flush=True),
        Path(whole.about.cwd),
    )
    writer.begin(whole)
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
