"""Rebuilds a review from Codex's saved thread, for a turn that the server's store lacks.

Releases 0.1 and 0.2 had no store, and a later release can lose its store. The sources that remain
are Codex's answer, the *brief* (the JSON at the end of the review's message, see `metadata.py`),
and the *note* that release 0.2 attached to the thread for each review and each scratch turn.
In a scratch turn, Codex edits a throw-away copy of the project, and the caller gets a patch.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from codex_discussion_mcp.codex.client import Codex
from codex_discussion_mcp.discussion.turn.endings import warn_of_missing_patch
from codex_discussion_mcp.discussion.turn.state import End, Turn
from codex_discussion_mcp.review.endings import finish_round
from codex_discussion_mcp.review.evidence import Replay
from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.round import Reviewer, Round
from codex_discussion_mcp.review.rows import attach_round
from codex_discussion_mcp.review.target import Options, Target
from codex_discussion_mcp.util.errors import DiscussionError
from codex_discussion_mcp.util.values import parse
from codex_discussion_mcp.util.wire import MALFORMED, Json

_BRIEF_OPENING = "\n<brief>\n"
_BRIEF_CLOSING = "\n</brief>\n</review>"
# Matches a Markdown code block, such as ```json {...}```. Group 2 is its content.
_FENCED = re.compile(r"(`{3,}+)\w*+(.*)\1", re.DOTALL)
_REBUILT = (
    "This tool's database lacks this review, so its findings were read from Codex's own history. "
    "It cannot be continued. To review again, begin a new review."
)


async def import_review(codex: Codex, turn: Turn) -> None:
    """Restore the turn's round, or the patch of a scratch turn. Leave any other turn as it is."""
    transcript = turn.transcript
    if transcript.ran_in_review_mode:
        # Release 0.1 used Codex's built-in review mode, which saves only the answer's text.
        review = Round(target=Target(), options=Options(), ledger=Ledger())
        attach_round(turn, review.with_report(0, None))
        return
    brief = _brief_in(turn)
    note = None
    if brief or transcript.of_kind("command") or transcript.of_kind("note"):
        note = await codex.attachment(turn.thread.id, turn.id)
    # If the data is malformed, this is a plain turn that only looks like a review.
    with suppress(*MALFORMED):
        if isinstance(note, dict):
            _apply_note_of_0_2(note, brief, turn)
        elif brief:
            review = _round_from_brief(brief)
            turn.warn(_REBUILT)
            finish_round(review, turn)


def _brief_in(turn: Turn) -> Json | None:
    """Return the JSON at the end of the turn's review message, or None if there is none."""
    for message in turn.transcript.messages:
        for part in message.attached:
            if part.startswith("<review>") and part.endswith(_BRIEF_CLOSING):
                text = part.removesuffix(_BRIEF_CLOSING).rpartition(_BRIEF_OPENING)[2]
                with suppress(*MALFORMED):
                    return dict(json.loads(text))
    return None


def _round_from_brief(brief: Json) -> Round:
    """Return the round as it was when its message was sent, before any reviewer had answered."""
    ledger = parse(Ledger, brief.get("ledger", {}))
    standing = {name: replace(finding, id=name) for name, finding in ledger.standing.items()}
    return Round(
        target=parse(Target, brief["target"]),
        options=Options(),
        ledger=replace(ledger, standing=standing),
        provenance="rebuilt",
    )


# The rest of this module reads the turns of release 0.2.


def _apply_note_of_0_2(note: Json, brief: Json | None, turn: Turn) -> None:
    """Restore the turn's warnings, patch, ending and round from the note of release 0.2."""
    turn.warn(*note.get("warnings", []))
    turn.details.has_copy = bool(_field(note, "has_copy", "hasCopy"))
    turn.details.patch = note.get("patch")
    stop = note.get("stop")
    if stop:
        error = None
        if stop.get("code"):
            error = DiscussionError(stop["code"], stop.get("message", ""))
        turn.outcome = End(stop["status"], error)
    if brief:
        review = _round_of_0_2(brief, note.get("seen", {}), turn)
        finish_round(review, turn)
    elif turn.details.has_copy:
        warn_of_missing_patch(turn)


def _field(data: Json, *spellings: str) -> Json | None:
    """Return the value of the first of these keys that `data` has, or None."""
    for name in spellings:
        if name in data:
            return cast(Json | None, data[name])
    return None


def _round_of_0_2(brief: Json, seen: Json, turn: Turn) -> Round:
    """Return the round with the findings and ids that release 0.2 showed for this turn.

    `seen` is the part of the note with the server's own observations: the results of the proofs,
    and which findings were in the diff.
    """
    before = parse(Ledger, brief.get("ledger", {}))
    proven = brief.get("ledger", {}).get("proven", [])
    replays = {name: parse(Replay, data) for name, data in seen.get("replays", {}).items()}
    report = _report_of_0_2(turn)
    is_reviewed = bool(report and report["reviewed"])

    standing = dict(before.standing)
    issued = before.issued
    resolved = []
    if report and is_reviewed:
        reported, issued = _assign_ids(brief, before, report["findings"], turn.thread.cwd)
        # A finding that was not reported again is resolved, unless its proof has yet to pass.
        for name in standing.keys() - reported.keys():
            passes = name in replays and replays[name].status == "notReproduced"
            if name not in proven or passes:
                resolved.append(name)
        standing |= reported

    change = brief.get("change") or {}
    files = change.get("files", {})
    in_diff = _field(seen, "in_diff", "inDiff") or {}
    for name, finding in standing.items():
        replay = replays.get(name)
        if name in proven and (not replay or replay.status == "inconclusive"):
            # An earlier proof holds if this round could not check it.
            output = replay.output if replay else ""
            replay = Replay(status="proven", output=output)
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
    """Parse the turn's answer as release 0.2 did. Return None if it was no review.

    Release 0.2 accepted only the exact JSON that it had asked for, with or without a code fence.
    """
    if turn.codex_end != End("completed") or not turn.transcript.answers:
        return None
    answer = turn.transcript.answers[-1][-1].text
    fenced = _FENCED.fullmatch(answer.strip())
    if fenced:
        answer = fenced[2]
    with suppress(*MALFORMED):
        report: Json = json.loads(answer)
        if isinstance(report["reviewed"], bool):
            findings = [parse(Finding, data) for data in report["findings"]]
            return report | {"findings": findings}
    return None


def _assign_ids(
    brief: Json, before: Ledger, findings: list[Finding], project: Path
) -> tuple[dict[str, Finding], int]:
    """Return the findings by id, and the highest number used for an id.

    The ids must be those that release 0.2 assigned, since users have seen them and the briefs of
    later turns refer to them.
    """
    reported: dict[str, Finding] = {}
    issued = before.issued
    known = {**before.standing, **before.dismissed}
    id_by_title = {old.path_and_title: name for name, old in known.items()}
    proven = brief.get("ledger", {}).get("proven", [])
    for raw in findings:
        finding = Finding(
            title=" ".join(raw.title.split()),
            body=raw.body,
            priority=raw.priority,
            confidence=raw.confidence,
            path=_path_from_project(raw.path, brief.get("change") or {}, project),
            start_line=raw.start_line,
            end_line=max(raw.start_line, raw.end_line),
        )
        name = (raw.id or "").strip().upper()
        if name not in known:
            name = id_by_title.get(finding.path_and_title, "")
        if name in before.dismissed:
            continue
        if not name or name in reported:
            issued += 1
            name = f"F{issued}"
        proof = before.standing[name].proof if name in before.standing else None
        if brief.get("prove") and name not in proven:
            proof = raw.proof or proof
        reported[name] = replace(finding, proof=proof)
    return reported, issued


def _path_from_project(written: str, change: Json, project: Path) -> str:
    """Return a path relative to the project. The model may have written it from the root."""
    files = change.get("files", {})
    path = os.path.relpath(project / written.replace("\0", ""), project)
    from_root = os.path.relpath(project / change.get("root", ".") / path, project)
    if path not in files and from_root in files:
        return from_root
    return path
