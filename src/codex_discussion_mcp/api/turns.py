"""Converts an API request into a `TurnRequest` and the `TurnHandler` for that kind of turn.

A handler prepares a turn, answers the model's tool calls and finishes the turn.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from codex_discussion_mcp.api.requests import Reply, Review, Start, TurnArguments
from codex_discussion_mcp.codex.values import Prompt
from codex_discussion_mcp.discussion.handler import TurnHandler
from codex_discussion_mcp.discussion.request import TurnRequest
from codex_discussion_mcp.discussion.turn.selection import Choice
from codex_discussion_mcp.review.target import Options, OwnWork, ReviewRequest, Target
from codex_discussion_mcp.review.turn import ReviewTurn
from codex_discussion_mcp.review.workbench import OpenSandboxes, open_sandboxes
from codex_discussion_mcp.sandbox.workspace import ScratchTurn


def bare_request(arguments: TurnArguments) -> TurnRequest:
    """Return a request with the model, effort, tier and deadline, but with an empty prompt.

    The handlers of reviews and conclusions write the prompt themselves.
    """
    deadline = None
    if arguments.deadline_ms:
        deadline = time.monotonic() + arguments.deadline_ms / 1000
    choice = Choice(arguments.model, arguments.effort)
    return TurnRequest(Prompt(""), choice, deadline, is_fast=arguments.fast)


def turn_for(arguments: Start | Reply) -> tuple[TurnRequest, TurnHandler]:
    """Return the request and the handler for a turn that sends the caller's message."""
    request = bare_request(arguments)
    prompt = Prompt(arguments.message, arguments.images, arguments.answer_schema)
    request = replace(
        request,
        prompt=prompt,
        files=arguments.files,
        folders=arguments.folders,
        position=arguments.position,
    )
    handler = ScratchTurn() if arguments.scratch else TurnHandler()
    if isinstance(arguments, Reply):
        return replace(request, steer=arguments.steer), handler
    return replace(request, title=arguments.title), handler


@dataclass(frozen=True)
class ReviewExtras:
    """What the terminal and the hooks can ask of a review, beyond the tool's arguments."""

    task_file: str | None = None  # A file that says what the change is meant to do.
    # Whether several processes take turns in the thread, so that none may keep it loaded when idle.
    is_shared: bool = False
    own_work: OwnWork | None = None  # The agent's edits, if the stop hook asks to review only them.
    findings_from: str | None = None  # An earlier discussion whose findings this review takes over.
    dismiss: Sequence[str] = ()  # The findings to dismiss among those that are taken over.
    ids_after: int = 0  # New findings get numbers above this one.


def review_for(
    arguments: Review,
    extras: ReviewExtras,
    notify: Callable[[str], None],
    sandboxes: OpenSandboxes = open_sandboxes,
) -> tuple[TurnRequest, TurnHandler]:
    """Return the request and the handler for one round of a review."""
    target = Target(
        base=arguments.base,
        commit=arguments.commit,
        staged=arguments.staged,
        range=arguments.range,
        paths=arguments.paths,
        instructions=arguments.instructions,
        is_plan=arguments.is_plan,
        plan_file=arguments.plan_file,
        is_own_work=bool(extras.own_work),
        task=arguments.task,
    )
    options = Options(
        prove=arguments.prove,
        panel=arguments.panel,
        verify=arguments.verify,
        run_tests=arguments.run_tests,
        test_command=arguments.test_command,
    )
    request = ReviewRequest(
        target=target,
        options=options,
        dismiss=[*arguments.dismiss, *extras.dismiss],
        plan=arguments.plan,
        task_file=extras.task_file,
        own_work=extras.own_work,
        findings_from=extras.findings_from,
        ids_after=extras.ids_after,
    )
    handler = ReviewTurn(request, notify, sandboxes)
    turn_request = replace(
        bare_request(arguments), title=arguments.title, folders=arguments.folders
    )
    return turn_request, handler
