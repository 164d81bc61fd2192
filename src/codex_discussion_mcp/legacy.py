"""Reads what earlier releases stored with a thread, as those releases read it.

They told some turns only by the wording of a prompt. That wording is frozen here, so that today's
prompts can change.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import StrictBool, ValidationError

from codex_discussion_mcp.base.errors import Code, DiscussionError
from codex_discussion_mcp.base.values import Value, parse, parse_json
from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.codex.values import Thread
from codex_discussion_mcp.discussion.position import POSITION
from codex_discussion_mcp.proofs.values import Replay
from codex_discussion_mcp.review.brief import Brief
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.restore import brief_in
from codex_discussion_mcp.review.round import ROUND, Reviewer, Round
from codex_discussion_mcp.review.target import Options, Target
from codex_discussion_mcp.sandbox.workspace import HAS_COPY, PATCH
from codex_discussion_mcp.turn.state import End, Turn
from codex_discussion_mcp.turn.transcript import Message

_FENCED = re.compile(r"(`{3,}+)\w*+(.*)\1", re.DOTALL)

_JUDGES_HEADLINE = "Judge the argument below, in which you took no part."
_POSITION = re.compile(
    r"Here is my own view, which I kept back until you had answered\.\n\n(.*)\n\n"
    r"Where do we differ\? For each difference, [^\n]*say so briefly\.",
    re.DOTALL,
)


def callers_words(turn: Turn, message: Message) -> str:
    """A caller's message, without the words that the server puts around a position."""
    position = turn.facts.get(POSITION)
    if position is not None:
        return position if message is turn.transcript.messages[0] else message.text
    wrapped = _POSITION.fullmatch(message.text)  # Release 0.3 stored only the whole message.
    return wrapped[1] if wrapped else message.text


def began_as_a_conclusion(thread: Thread) -> bool:
    """Whether a thread is a judge's, for one whose record does not say so."""
    return thread.preview.startswith(_JUDGES_HEADLINE)


@dataclass(frozen=True, kw_only=True)
class _Report(Value):
    reviewed: StrictBool
    summary: str = ""
    findings: list[Finding]


@dataclass(frozen=True, kw_only=True)
class _Seen(Value):
    in_diff: dict[str, bool] = field(default_factory=dict)
    replays: dict[str, Replay] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _Stop(Value):
    status: Literal["failed", "interrupted"]
    code: Code | None = None
    message: str = ""


@dataclass(frozen=True, kw_only=True)
class _Note(Value):
    """What 0.2 attached to the thread for a review or a scratch turn."""

    seen: _Seen = field(default_factory=_Seen)
    warnings: list[str] = field(default_factory=list)
    stop: _Stop | None = None
    has_copy: bool = False
    patch: str | None = None


async def restore(codex: Codex, turn: Turn) -> None:
    """Gives a turn that has no record the facts that an earlier release stored for it."""
    if turn.transcript.ran_in_a_mode:  # A review of 0.1, of which Codex kept only the text.
        review = Round(target=Target(), options=Options(), ledger=Ledger(), provenance="prose")
        turn.facts[ROUND] = review.with_report(0, None)
        return
    brief, transcript = brief_in(turn), turn.transcript
    if not (brief or transcript.of_kind("command") or transcript.of_kind("note")):
        return
    try:
        note = parse(_Note, await codex.attachment(turn.thread.id, turn.id))
    except ValidationError:  # It has none.
        return
    turn.warn(*note.warnings)
    if note.has_copy:
        turn.facts[HAS_COPY] = ""
    if note.patch is not None:
        turn.facts[PATCH] = note.patch
    stop = note.stop
    if stop:
        error = DiscussionError(stop.code, stop.message) if stop.code else None
        turn.outcome = End(stop.status, error)
    if brief:
        turn.facts[ROUND] = _round(brief, note.seen, turn)


def _round(brief: Brief, seen: _Seen, turn: Turn) -> Round:
    before, report = brief.ledger, _report(turn)
    standing, issued = dict(before.standing), before.issued
    resolving: list[str] = []
    if report and report.reviewed:
        reported, issued = _with_ids(brief, report.findings, turn.thread.cwd)
        passing = [
            name for name, replay in seen.replays.items() if replay.status == "notReproduced"
        ]
        held = [name for name in before.proven if name not in passing]
        resolving = [name for name in standing if name not in reported and name not in held]
        standing |= reported
    files = brief.change.files if brief.change else {}
    for name, finding in standing.items():
        replay = seen.replays.get(name)
        if name in before.proven and (not replay or replay.status == "inconclusive"):
            replay = Replay(status="proven", output=replay.output if replay else "")
        in_diff = seen.in_diff.get(name, finding.path in files)
        standing[name] = replace(finding, id=name, replay=replay, in_diff=in_diff)
    reviewer = Reviewer(
        rechecks=resolving,
        ending="reviewed" if report and report.reviewed else "failed",
        summary=report.summary if report else None,
    )
    return Round(
        target=brief.target,
        options=Options(prove=brief.prove),
        ledger=Ledger(standing=standing, dismissed=before.dismissed, issued=issued),
        reviewers=[reviewer],
        fixable=resolving,
    )


def _report(turn: Turn) -> _Report | None:
    if turn.codex_end == End("completed") and turn.transcript.answers:
        answer = turn.transcript.answers[-1][-1].text
        fenced = _FENCED.fullmatch(answer.strip())
        with suppress(ValidationError):
            return parse_json(_Report, fenced[2] if fenced else answer)
    return None


def _with_ids(
    brief: Brief, findings: list[Finding], project: Path
) -> tuple[dict[str, Finding], int]:
    """The ids that 0.2 gave, which users have seen and later briefs rest on."""
    before, reported, issued = brief.ledger, dict[str, Finding](), brief.ledger.issued
    known = {old.gist: name for name, old in {**before.standing, **before.dismissed}.items()}
    root, files = (brief.change.root, brief.change.files) if brief.change else (".", {})
    for given in findings:
        path = os.path.relpath(project / given.path.replace("\0", ""), project)
        from_root = os.path.relpath(project / root / path, project)
        finding = Finding(
            body=given.body,
            priority=given.priority,
            confidence=given.confidence,
            start_line=given.start_line,
            title=" ".join(given.title.split()),
            path=from_root if path not in files and from_root in files else path,
            end_line=max(given.start_line, given.end_line),
        )
        name = (given.id or "").strip().upper()
        if name not in before.standing and name not in before.dismissed:
            name = known.get(finding.gist, "")
        if name in before.dismissed:
            continue
        if not name or name in reported:
            name = f"F{(issued := issued + 1)}"
        earlier = before.standing[name].proof if name in before.standing else None
        offered = given.proof if brief.prove and name not in before.proven else None
        reported[name] = replace(finding, proof=offered or earlier)
    return reported, issued
