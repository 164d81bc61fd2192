"""Reads a review that has no rows from Codex's own thread.

Releases 0.1 and 0.2 kept no file of their own, and later ones can lose theirs.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.discussion.turn.endings import warn_of_missing_patch
from codex_discussion_mcp.discussion.turn.state import End, Turn
from codex_discussion_mcp.review.endings import finish_round
from codex_discussion_mcp.review.evidence import Replay
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.round import Reviewer, Round
from codex_discussion_mcp.review.rows import keep_round
from codex_discussion_mcp.review.target import Options, Target
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.values import parse
from codex_discussion_mcp.util.wire import MALFORMED, Json

_BRIEF_OPENING, _BRIEF_CLOSING = "\n<brief>\n", "\n</brief>\n</review>"
_FENCED = re.compile(r"(`{3,}+)\w*+(.*)\1", re.DOTALL)
_REBUILT = (
    "The server's store lacks this round, so its findings are read from Codex's thread. No further "
    "round can follow it."
)


async def import_review(codex: Codex, turn: Turn) -> None:
    """Gives a turn its round or its patch, if its thread tells of one."""
    transcript = turn.transcript
    if transcript.ran_in_a_mode:  # This is a review of 0.1, of which Codex kept only the text.
        review = Round(target=Target(), options=Options(), ledger=Ledger())
        keep_round(turn, review.with_report(0, None))
        return
    brief = _brief_in(turn)
    note = None
    if brief or transcript.of_kind("command") or transcript.of_kind("note"):
        note = await codex.attachment(turn.thread.id, turn.id)
    with suppress(*MALFORMED):  # Then it is a plain turn that only looks like one of ours.
        if isinstance(note, dict):
            _apply_note_of_0_2(note, brief, turn)
        elif brief:
            review = _round_as_it_began(brief)
            turn.warn(_REBUILT)
            finish_round(review, turn)


def _brief_in(turn: Turn) -> Json | None:
    """The JSON at the end of a review's message."""
    for message in turn.transcript.messages:
        for part in message.attached:
            if part.startswith("<review>") and part.endswith(_BRIEF_CLOSING):
                text = part.removesuffix(_BRIEF_CLOSING).rpartition(_BRIEF_OPENING)[2]
                with suppress(*MALFORMED):
                    return dict(json.loads(text))
    return None


def _round_as_it_began(brief: Json) -> Round:
    ledger = parse(Ledger, brief.get("ledger", {}))
    standing = {name: replace(finding, id=name) for name, finding in ledger.standing.items()}
    return Round(
        target=parse(Target, brief["target"]),
        options=Options(),
        ledger=replace(ledger, standing=standing),
        provenance="rebuilt",
    )


# Release 0.2 attached a note to the thread for each review and each scratch turn.


def _apply_note_of_0_2(note: Json, brief: Json | None, turn: Turn) -> None:
    turn.warn(*note.get("warnings", []))
    turn.details.has_copy = bool(_field(note, "has_copy", "hasCopy"))
    turn.details.patch = note.get("patch")
    stop = note.get("stop")
    if stop:
        error = DiscussionError(stop["code"], stop.get("message", "")) if stop.get("code") else None
        turn.outcome = End(stop["status"], error)
    if brief:
        finish_round(_round_of_0_2(brief, note.get("seen", {}), turn), turn)
    elif turn.details.has_copy:
        warn_of_missing_patch(turn)


def _field(data: Json, *spellings: str) -> Json | None:
    return next((data[name] for name in spellings if name in data), None)


def _round_of_0_2(brief: Json, seen: Json, turn: Turn) -> Round:
    before = parse(Ledger, brief.get("ledger", {}))
    proven = brief.get("ledger", {}).get("proven", [])
    replays = {name: parse(Replay, each) for name, each in seen.get("replays", {}).items()}
    report = _report_of_0_2(turn)
    is_reviewed = bool(report and report["reviewed"])

    standing, issued, resolved = dict(before.standing), before.issued, []
    if report and is_reviewed:
        reported, issued = _with_ids(brief, before, report["findings"], turn.thread.cwd)
        for name in standing.keys() - reported.keys():
            passes = name in replays and replays[name].status == "notReproduced"
            if name not in proven or passes:
                resolved.append(name)
        standing |= reported

    files = (brief.get("change") or {}).get("files", {})
    in_diff = _field(seen, "in_diff", "inDiff") or {}
    for name, finding in standing.items():
        replay = replays.get(name)
        if name in proven and (not replay or replay.status == "inconclusive"):
            replay = Replay(status="proven", output=replay.output if replay else "")
        is_in_diff = in_diff.get(name, finding.path in files)
        standing[name] = replace(finding, id=name, replay=replay, in_diff=is_in_diff)

    reviewer = Reviewer(
        rechecks=sorted(resolved),
        ending="reviewed" if is_reviewed else "failed",
        summary=report.get("summary", "") if report else None,
    )
    return Round(
        target=parse(Target, brief["target"]),
        options=Options(prove=brief.get("prove", False)),
        ledger=Ledger(standing=standing, dismissed=before.dismissed, issued=issued),
        reviewers=[reviewer],
        fixable=sorted(resolved),
    )


def _report_of_0_2(turn: Turn) -> Json | None:
    """That release took only an answer that was exactly the JSON it had asked for."""
    if turn.codex_end != End("completed") or not turn.transcript.answers:
        return None
    answer = turn.transcript.answers[-1][-1].text
    fenced = _FENCED.fullmatch(answer.strip())
    with suppress(*MALFORMED):
        report: Json = json.loads(fenced[2] if fenced else answer)
        if isinstance(report["reviewed"], bool):
            return report | {"findings": [parse(Finding, each) for each in report["findings"]]}
    return None


def _with_ids(
    brief: Json, before: Ledger, findings: list[Finding], project: Path
) -> tuple[dict[str, Finding], int]:
    """Gives the ids that 0.2 gave, which users have seen and later briefs rest on."""
    reported, issued = dict[str, Finding](), before.issued
    known = {old.gist: name for name, old in {**before.standing, **before.dismissed}.items()}
    proven = brief.get("ledger", {}).get("proven", [])
    for given in findings:
        finding = Finding(
            title=" ".join(given.title.split()),
            body=given.body,
            priority=given.priority,
            confidence=given.confidence,
            path=_path_from_project(given.path, brief.get("change") or {}, project),
            start_line=given.start_line,
            end_line=max(given.start_line, given.end_line),
        )
        name = (given.id or "").strip().upper()
        if name not in before.standing and name not in before.dismissed:
            name = known.get(finding.gist, "")
        if name in before.dismissed:
            continue
        if not name or name in reported:
            issued += 1
            name = f"F{issued}"
        earlier = before.standing[name].proof if name in before.standing else None
        offered = given.proof if brief.get("prove") and name not in proven else None
        reported[name] = replace(finding, proof=offered or earlier)
    return reported, issued


def _path_from_project(given: str, change: Json, project: Path) -> str:
    files = change.get("files", {})
    path = os.path.relpath(project / given.replace("\0", ""), project)
    from_root = os.path.relpath(project / change.get("root", ".") / path, project)
    return from_root if path not in files and from_root in files else path
