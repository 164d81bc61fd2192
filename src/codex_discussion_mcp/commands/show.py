"""`show`: a discussion as Markdown, or the project's discussions."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.results import Entry, Page
from codex_discussion_mcp.commands import terminal
from codex_discussion_mcp.commands.terminal import Terminal
from codex_discussion_mcp.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    if arguments.id is None:
        return terminal.run(settings, lambda session: _list(session, settings.project()))
    return terminal.run(settings, lambda session: _show(session, arguments.id))


async def _list(session: Terminal, project: Path) -> int:
    entries: list[Entry] = []
    cursor = None
    while True:
        request = requests.ListDiscussions.parse(
            {"cwd": str(project), "limit": 100, "cursor": cursor}
        )
        page = await session.api.discussions(request, session.caller)
        entries += page.discussions
        if not (cursor := page.next_cursor):
            break
    lines = [f"{entry.discussion_id}  {entry.updated_at}  {entry.title}" for entry in entries]
    terminal.say("\n".join(lines) or f"No discussions in {project} yet.")
    return 0


async def _show(session: Terminal, typed_id: str) -> int:
    whole = await session.api.whole(requests.OneDiscussion.parse({"discussionId": typed_id}))
    about = whole.about
    blocks = [
        f"# Discussion {about.discussion_id}",
        f"Project: {about.cwd}. Model: {about.model}. Effort: {about.effort}.",
        *(block for turn in whole.turns for block in _blocks(turn)),
    ]
    terminal.say("\n\n".join(blocks))
    return 0


def _blocks(turn: Page) -> Iterator[str]:
    speaker = None
    for message in turn.messages:
        if speaker != (speaker := "You" if message.role == "user" else "Codex"):
            yield f"## {speaker}"
        yield f"    {message.text}" if message.role == "progress" else message.text
    if turn.status != "completed":
        yield f"> {turn.ending}"
