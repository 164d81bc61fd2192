"""The table of tools, and what a host's model is told about them as a whole."""

from codex_discussion_mcp.server.tools.base import Tool
from codex_discussion_mcp.server.tools.finding import DiscussionsList, ModelsList
from codex_discussion_mcp.server.tools.reading import DiscussionRead, DiscussionWait
from codex_discussion_mcp.server.tools.turns import (
    DiscussionCancel,
    DiscussionReply,
    DiscussionReview,
    DiscussionStart,
)

INSTRUCTIONS = """\
Get an independent second opinion from OpenAI Codex on a design, bug or change. Codex reads the \
project and can change nothing. Call discussion_start (or discussion_review), then discussion_wait \
for the answer, and discussion_reply to argue.

Codex cannot see your conversation: put the goal, constraints, relevant paths and your own view in \
the message. Turns use the user's Codex quota and can take minutes. Only status "completed" is a \
full answer, and nothing is run again automatically. Check the answer's evidence, and tell the \
user where you still disagree. For a panel, start one discussion for each model and wait once. The \
discussionId resumes a discussion in any later session; discussions_list finds it."""

TOOLS: dict[str, type[Tool]] = {
    tool.name: tool
    for tool in (
        *(DiscussionStart, DiscussionWait, DiscussionReply, DiscussionReview),
        *(DiscussionRead, DiscussionCancel, DiscussionsList, ModelsList),
    )
}
