"""The messages that ask a thread for a review, or for a check of one finding."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from codex_discussion_mcp.base.errors import invalid
from codex_discussion_mcp.base.values import find_object, strict_object
from codex_discussion_mcp.base.wire import MAX_MESSAGE_CHARACTERS, Json, encode, one_line
from codex_discussion_mcp.codex.values import Prompt
from codex_discussion_mcp.discussion.helpers import ThreadAnswer
from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.brief import Brief, Change, brief_ledger
from codex_discussion_mcp.review.findings import Check, Finding
from codex_discussion_mcp.review.parts import Part
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.review.subject import Subject
from codex_discussion_mcp.turn.selection import Selection

FORMAT = 3
MAX_LISTED_FILES = 3000
MAX_LEDGER_CHARACTERS = 150_000
MAX_SINCE_CHARACTERS = 120_000


@dataclass(frozen=True)
class Assignment:
    """One thread's share of a round."""

    selection: Selection
    part: Part
    number: int  # Of the part, from 0.
    parts: int
    standing: list[str]  # The ids of the earlier findings that it is to check.
    is_own: bool  # The discussion's own thread, and no helper.


def review_prompt(
    subject: Subject, review: Round, assignment: Assignment, *, enforces_schema: bool
) -> Prompt:
    target, prove, ledger = review.target, bool(review.options.prove), review.ledger
    has_tools = review.has_tools or not assignment.is_own
    sections = [subject.rubric, *subject.guidance]
    if subject.change:
        sections.append(prompts.THE_BRIEF)
    if assignment.parts > 1:
        sections.append(prompts.PART.format(number=assignment.number + 1, parts=assignment.parts))
    sections.append(fenced("material", assignment.part))
    if ledger.issued:
        sections.append(prompts.FURTHER_ROUND)
    if assignment.parts > 1 and ledger.standing:
        sections.append(prompts.OWN_FINDINGS.format(ids=", ".join(assignment.standing) or "none"))
    if subject.since:
        sections += [prompts.SINCE_LAST_ROUND, fenced("since", _since_for(assignment, subject))]
    elif subject.since == []:
        sections.append(prompts.UNCHANGED)
    if prove:
        sections.append(prompts.PROVE if has_tools else prompts.PROVE_WITH_DIFFS)
    changed = None if subject.since is None else [p.name for p in subject.since[:MAX_LISTED_FILES]]
    brief = Brief(
        format=FORMAT,
        target=target,
        change=subject.change and _shortened(subject.change),
        commit_messages=subject.commit_messages,
        changed_since_last_round=changed,
        ledger=brief_ledger(ledger, MAX_LEDGER_CHARACTERS),
        prove=prove,
        has_tools=has_tools,
        threads=len(review.reviewers),
    )
    text = "\n\n".join([*sections, prompts.ANSWER_FORM])
    is_in_title = bool(target.instructions and target.instructions in target.title)
    headline = "\n\n".join(
        filter(None, [target.title, None if is_in_title else target.instructions])
    )
    attached = f"<review>\n{text}\n{brief.as_ending()}"
    if len(headline) + len(attached) > MAX_MESSAGE_CHARACTERS:
        raise invalid(
            "The change, the instructions and the standing findings are over "
            f"{MAX_MESSAGE_CHARACTERS:,} characters together. Give less, or begin a new review."
        )
    schema = _schema(prove, has_tools) if enforces_schema else None
    return Prompt(headline, answer_schema=schema, attached=[attached])


def fenced(label: str, diffs: Iterable[FileDiff]) -> str:
    """Text between tags that it cannot know, and so cannot close."""
    tag = f"{label}-{secrets.token_hex(4)}"
    return f"<{tag}>\n{''.join(diff.text or '' for diff in diffs)}</{tag}>"


def _since_for(assignment: Assignment, subject: Subject) -> list[FileDiff]:
    """What changed in the thread's own files, as far as it fits. The brief names the rest."""
    own, sent = {diff.name for diff in assignment.part}, {diff.name for diff in subject.diffs}
    kept, room = [], MAX_SINCE_CHARACTERS
    for diff in subject.since or []:
        is_ours = diff.name in own or (assignment.number == 0 and diff.name not in sent)
        if is_ours and diff.size <= room:
            kept.append(diff)
            room -= diff.size
    return kept


def _shortened(change: Change) -> Change:
    files, not_sent = list(change.files.items()), list(change.not_sent.items())
    return change.but(files=dict(files[:MAX_LISTED_FILES]), not_sent=dict(not_sent[:100]))


def _schema(prove: bool, has_tools: bool) -> Json:
    text, whole = {"type": "string"}, {"type": "integer"}
    diffs = {"anyOf": [strict_object(command=text, test=text, fix=text), {"type": "null"}]}
    proof = {"type": ["string", "null"]} if has_tools else diffs
    finding = strict_object(
        id={"type": ["string", "null"]},
        title=text,
        body=text,
        priority={**whole, "enum": [0, 1, 2, 3]},
        confidence={"type": "number", "minimum": 0, "maximum": 1},
        path=text,
        startLine=whole,
        endLine=whole,
        **({"proof": proof} if prove else {}),
    )
    return strict_object(
        reviewed={"type": "boolean"},
        summary=text,
        findings={"type": "array", "items": finding},
        withdrawn={"type": "array", "items": strict_object(id=text, reason=text)},
    )


MAX_CHECKS = 10
_STATUSES = ["confirmed", "refuted", "unsure"]
_SCHEMA = strict_object(check={"type": "string", "enum": _STATUSES}, reason={"type": "string"})


def check_prompt(
    subject: Subject, parts: list[Part], finding: Finding, *, enforces_schema: bool
) -> Prompt:
    def nearness(part: Part) -> tuple[bool, bool]:
        diffs = [diff for diff in part if diff.name == finding.path]
        return any(finding.start_line in diff.changed_lines for diff in diffs), bool(diffs)

    claim = {"title": finding.title, "body": finding.body[:20_000], "place": finding.place}
    sections = [*subject.guidance, fenced("material", max(parts, key=nearness))]
    sections.append(prompts.CHECK.format(claim=encode(claim).decode()))
    text = "<check>\n" + "\n\n".join(sections) + "\n</check>"
    return Prompt(prompts.CHECK_HEADLINE, (), _SCHEMA if enforces_schema else None, [text])


def check_in(reply: ThreadAnswer) -> Check:
    """Reads a checking thread's answer. A check that failed is `unsure`."""
    found = find_object(reply.text, "check") or {}
    status = str(found.get("check")).strip().lower()
    if status not in _STATUSES:
        cause = reply.failure or "Its answer could not be read."
        return Check(status="unsure", reason=f"The check failed. {cause}")
    return Check.model_validate(
        {"status": status, "reason": one_line(str(found.get("reason") or ""), 1500)}
    )
