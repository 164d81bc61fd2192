"""`show`: a discussion as Markdown, or the project's discussions."""

from argparse import Namespace
from collections.abc import Iterator

from codex_discussion_mcp.commands import terminal
from codex_discussion_mcp.discussion.listing import describe, our_threads
from codex_discussion_mcp.discussion.service import Discussions
from codex_discussion_mcp.discussion.turn import Turn
from codex_discussion_mcp.server.tools.reading import checked_id
from codex_discussion_mcp.settings import Settings


def main(settings: Settings, arguments: Namespace) -> int:
    if arguments.id is None:
        return terminal.run(settings, _list)
    discussion_id = checked_id(arguments.id)
    return terminal.run(settings, lambda discussions: _show(discussions, discussion_id))


async def _list(discussions: Discussions) -> int:
    project = discussions.settings.project()
    threads = await our_threads(discussions.pool, project)
    lines = ["{discussionId}  {updatedAt}  {title}".format(**describe(t)) for t in threads]
    terminal.say("\n".join(lines) or f"No discussions in {project} yet.")
    return 0


async def _show(discussions: Discussions, discussion_id: str) -> int:
    thread, turns = await discussions.history.whole(discussion_id)
    about = "Project: {cwd}. Model: {model}. Effort: {effort}.".format(**describe(thread))
    blocks = [block for turn in turns for block in _blocks(turn)]
    terminal.say("\n\n".join([f"# Discussion {thread.id}", about, *blocks]))
    return 0


def _blocks(turn: Turn) -> Iterator[str]:
    speaker = None
    for message in turn.transcript.messages:
        if speaker != (speaker := "You" if message.role == "user" else "Codex"):
            yield f"## {speaker}"
        yield f"    {message.text}" if message.role == "progress" else message.text
    if turn.status != "completed":
        yield f"> {turn.outcome}"
