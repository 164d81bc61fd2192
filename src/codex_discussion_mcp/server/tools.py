"""The MCP tools that the server offers, with the descriptions that the host's model reads."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from codex_discussion_mcp.api import requests
from codex_discussion_mcp.api.arguments import Arguments
from codex_discussion_mcp.util.wire import Json

# A host waits for the list of tools at its start, and that list does not need these slow imports.
if TYPE_CHECKING:
    from codex_discussion_mcp.api.entry import Api
    from codex_discussion_mcp.api.results import Result
    from codex_discussion_mcp.api.waiting import Caller

INSTRUCTIONS = """\
Get an independent second opinion from OpenAI Codex on a design, plan, bug or change. Codex reads \
the project and can change nothing. Call discussion_start or discussion_review with wait: true \
(or discussion_wait after), discussion_reply to argue, and discussion_conclude at the end.

Codex cannot see your conversation: put the goal, constraints and relevant paths in message. Keep \
your own view out of it and give it as position, so that Codex answers independently first. Turns \
use the user's Codex quota and can take minutes. Only status "completed" is a full answer, and \
nothing is run again automatically. Check the answer's evidence. Before you tell the user that \
Codex agrees, have discussion_conclude judge whether that was earned, and report what stays open. \
The discussionId resumes a discussion in any later session; discussions_list finds it."""


@dataclass(frozen=True)
class Hints:
    """A tool's MCP annotations, from which a host decides whether a call needs approval."""

    read_only: bool
    idempotent: bool
    open_world: bool  # The tool reaches beyond this machine, to Codex's provider.


# The hints for a tool that sends Codex a message, which spends the user's quota.
TAKES_A_TURN = Hints(read_only=False, idempotent=False, open_world=True)
READS_LOCALLY = Hints(read_only=True, idempotent=True, open_world=False)
ACTS_LOCALLY = Hints(read_only=False, idempotent=True, open_world=False)


@dataclass(frozen=True)
class Tool:
    """One MCP tool: what the host is told about it, and the function that runs a call."""

    title: str
    description: str
    hints: Hints
    arguments: type[Arguments]  # The pydantic model that parses a call's arguments for `run`.
    run: "Callable[[Api, Any, Caller], Awaitable[Result]]"
    output_schema: Json | None = None


TOOLS = {
    "discussion_start": Tool(
        "Start a discussion with Codex",
        "Ask Codex for a second opinion in a new discussion. Codex can read the project but not "
        "your conversation, so the message must carry the context. Pass wait: true. To ask "
        "several models at once, start each without wait, then call discussion_wait once.",
        TAKES_A_TURN,
        requests.Start,
        lambda api, request, caller: api.start(request, caller),
    ),
    "discussion_wait": Tool(
        "Wait for Codex's answer",
        "Get the answer of a running or ended turn, with its evidence: the files "
        "that Codex read, and its citations that do not exist. Safe to repeat. It returns early "
        "if Codex has questions. A nextCursor or review.cursor continues in discussion_read.",
        READS_LOCALLY,
        requests.Wait,
        lambda api, request, caller: api.wait(request, caller),
    ),
    "discussion_reply": Tool(
        "Reply to Codex",
        "Continue a discussion, also one from an earlier session: object, add evidence or ask "
        "more. Codex remembers the earlier turns. Pass wait: true.",
        TAKES_A_TURN,
        requests.Reply,
        lambda api, request, caller: api.reply(request, caller),
    ),
    "discussion_conclude": Tool(
        "Have a discussion judged",
        "Have a fresh Codex thread judge a discussion, with the sides unnamed. conclusion lists "
        "what is agreed, open or conceded, and whether evidence earned each concession. Pass "
        "wait: true.",
        TAKES_A_TURN,
        requests.Conclude,
        lambda api, request, caller: api.conclude(request, caller),
    ),
    "discussion_review": Tool(
        "Get a code review from Codex",
        "Have Codex review a git change or a plan. Give at most one of base, commit, staged, "
        "range, plan and planFile; with none, the uncommitted changes. Pass task and wait: true. "
        "Check each finding in the result, then call again with discussionId and dismiss.",
        TAKES_A_TURN,
        requests.Review,
        lambda api, request, caller: api.review(request, caller),
    ),
    "discussion_recheck": Tool(
        "Recheck proven findings",
        "After you fix a finding of a review with prove: run its proof's command in a sandbox, "
        "on the working tree. Each stillFails, passes or is inconclusive. Uses no tokens, "
        "and blocks for up to 120 s a finding.",
        ACTS_LOCALLY,
        requests.OneDiscussion,
        lambda api, request, caller: api.recheck(request, caller),
    ),
    "discussion_read": Tool(
        "Read a turn",
        "Read one turn, or with allTurns all: your messages, Codex's, and one line for each "
        "command. Follow nextCursor until it is null. discussion_wait has just the answer.",
        READS_LOCALLY,
        requests.Read,
        lambda api, request, caller: api.read(request, caller),
    ),
    "discussion_cancel": Tool(
        "Cancel a turn",
        "Stop a running turn. Its text so far stays readable, and the discussion can go on.",
        ACTS_LOCALLY,
        requests.Cancel,
        lambda api, request, caller: api.cancel(request, caller),
    ),
    "discussions_list": Tool(
        "List discussions",
        "Find earlier discussions, newest first. Give cwd to keep to this project. A row's "
        "conclusionId is the judge's discussion: read it to learn what was agreed.",
        READS_LOCALLY,
        requests.ListDiscussions,
        lambda api, request, caller: api.discussions(request, caller),
    ),
    "models_list": Tool(
        "List Codex models",
        "List Codex's models, efforts and rate limits. Not needed for the default. Pass an entry's "
        "`model`, not its `id`. The account may lack a listed model.",
        Hints(read_only=True, idempotent=True, open_world=True),
        requests.ListModels,
        lambda api, request, caller: api.models(request, caller),
    ),
}
