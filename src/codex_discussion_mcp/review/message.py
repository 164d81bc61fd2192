"""The message that asks for a review."""

import secrets
from collections.abc import Iterable

from codex_discussion_mcp.codex.requests import Prompt
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.model_json import strict_object
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.brief import Brief, Change, brief_ledger
from codex_discussion_mcp.review.diffs import Piece
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.review.subject import Subject
from codex_discussion_mcp.wire import MAX_MESSAGE_CHARACTERS, Json

FORMAT = 3
MAX_LISTED_FILES = 1500
MAX_LEDGER_CHARACTERS = 150_000
MAX_SINCE_CHARACTERS = 120_000


def review_prompt(
    subject: Subject, review: Round, *, is_further: bool, enforces_schema: bool
) -> Prompt:
    target, prove = review.target, bool(review.options.prove)
    sections = [*subject.guidance, fenced("material", subject.pieces)]
    if is_further:
        sections.append(prompts.FURTHER_ROUND)
    if subject.since:
        sections += [prompts.SINCE_LAST_ROUND, fenced("since", _first_of(subject.since))]
    elif subject.since == []:
        sections.append(prompts.UNCHANGED)
    if prove:
        sections.append(prompts.PROVE if review.has_tools else prompts.PROVE_WITH_DIFFS)
    brief = Brief(
        format=FORMAT,
        target=target,
        change=subject.change and _shortened(subject.change),
        commit_messages=subject.commit_messages,
        changed_since_last_round=None
        if subject.since is None
        else [p.name for p in subject.since[:MAX_LISTED_FILES]],
        ledger=brief_ledger(review.ledger, MAX_LEDGER_CHARACTERS),
        prove=prove,
        has_tools=review.has_tools,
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
    return Prompt(
        headline,
        answer_schema=_schema(prove, review.has_tools) if enforces_schema else None,
        attached=[attached],
    )


def fenced(label: str, pieces: Iterable[Piece]) -> str:
    """Text between tags that it cannot know, and so cannot close."""
    tag = f"{label}-{secrets.token_hex(4)}"
    return f"<{tag}>\n{''.join(piece.text or '' for piece in pieces)}</{tag}>"


def _first_of(pieces: list[Piece]) -> list[Piece]:
    """As many as fit. The brief names the others."""
    kept, room = [], MAX_SINCE_CHARACTERS
    for piece in pieces:
        if piece.size <= room:
            kept.append(piece)
            room -= piece.size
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
