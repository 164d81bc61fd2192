"""Gives each kind of turn its handler."""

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


def bare_request(asked: TurnArguments) -> TurnRequest:
    """A request with no message, which its handler is to write."""
    deadline = asked.deadline_ms and time.monotonic() + asked.deadline_ms / 1000
    return TurnRequest(Prompt(""), Choice(asked.model, asked.effort), deadline, is_fast=asked.fast)


def turn_for(asked: Start | Reply) -> tuple[TurnRequest, TurnHandler]:
    request = bare_request(asked)
    prompt = Prompt(asked.message, asked.images, asked.answer_schema)
    request = replace(
        request, prompt=prompt, files=asked.files, folders=asked.folders, position=asked.position
    )
    handler = ScratchTurn() if asked.scratch else TurnHandler()
    if isinstance(asked, Reply):
        return replace(request, steer=asked.steer), handler
    return replace(request, title=asked.title), handler


@dataclass(frozen=True)
class ReviewExtras:
    """What the terminal and the hooks can ask of a review, beyond the tool's arguments."""

    task_file: str | None = None
    is_shared: bool = False  # See `ThreadOverrides`.
    own_work: OwnWork | None = None
    findings_from: str | None = None  # See `ReviewRequest`.
    dismiss: Sequence[str] = ()  # Of those findings.
    ids_after: int = 0  # See `ReviewRequest`.


def review_for(
    asked: Review,
    extras: ReviewExtras,
    notify: Callable[[str], None],
    sandboxes: OpenSandboxes = open_sandboxes,
) -> tuple[TurnRequest, TurnHandler]:
    target = Target(
        base=asked.base,
        commit=asked.commit,
        staged=asked.staged,
        range=asked.range,
        paths=asked.paths,
        instructions=asked.instructions,
        is_plan=asked.is_plan,
        plan_file=asked.plan_file,
        is_own_work=bool(extras.own_work),
        task=asked.task,
    )
    options = Options(
        prove=asked.prove,
        panel=asked.panel,
        verify=asked.verify,
        run_tests=asked.run_tests,
        test_command=asked.test_command,
    )
    request = ReviewRequest(
        target=target,
        options=options,
        dismiss=[*asked.dismiss, *extras.dismiss],
        plan=asked.plan,
        task_file=extras.task_file,
        own_work=extras.own_work,
        findings_from=extras.findings_from,
        ids_after=extras.ids_after,
    )
    handler = ReviewTurn(request, notify, sandboxes)
    return replace(bare_request(asked), title=asked.title, folders=asked.folders), handler
