"""The message that asks for a review."""

import shlex
from dataclasses import dataclass

from codex_discussion_mcp import prompts
from codex_discussion_mcp.access.read_access import ReadAccess
from codex_discussion_mcp.codex.requests import Prompt
from codex_discussion_mcp.errors import invalid
from codex_discussion_mcp.review.findings import Brief, Ledger
from codex_discussion_mcp.review.resolving import resolve
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.review.target import Target
from codex_discussion_mcp.wire import Json


@dataclass(frozen=True)
class ReviewOrder:
    target: Target
    dismiss: list[str]
    prove: bool = False


@dataclass(frozen=True)
class Briefing:
    brief: Brief
    prompt: Prompt
    warnings: list[str]


async def brief_for(
    order: ReviewOrder, earlier: Round | None, access: ReadAccess, *, enforces_schema: bool
) -> Briefing:
    ledger = earlier.ledger if earlier else Ledger()
    known = [*ledger.standing, *ledger.dismissed, *ledger.resolved]
    if unknown := [name for name in order.dismiss if name not in known]:
        have = ", ".join(ledger.standing) or "none"
        raise invalid(f"dismiss: there is no finding {unknown[0][:20]!r}. Standing are: {have}.")
    target = order.target.after(earlier.brief.target) if earlier else order.target
    is_open = bool(target.instructions) and not target.names_a_change
    # A fix may have left no diff, and the findings must still be settled.
    resolved = await resolve(target, access, may_be_empty=is_open or bool(ledger.standing))
    brief = Brief(
        target=target,
        change=resolved.change,
        ledger=ledger.dismissing(order.dismiss),
        prove=order.prove,
    )
    sections = [
        prompts.RUBRIC,
        prompts.OPEN_TARGET if is_open else prompts.DIFF_TARGET,
        prompts.THE_CHANGE.format(command=shlex.join(resolved.diff_command)),
    ]
    if earlier:
        then, now = earlier.brief.change.files, brief.change.files
        changed = [name for name in then | now if then.get(name) != now.get(name)]
        brief = brief.but(changed_since_last_round=changed)
        sections.append(prompts.FURTHER_ROUND)
    sections += [prompts.PROVE] * order.prove + [prompts.ANSWER_FORM]
    data = brief.model_dump_json(by_alias=True, exclude_defaults=True)
    body = "\n\n".join(sections).encode(errors="replace").decode()
    headline = "\n\n".join(filter(None, [target.title, None if is_open else target.instructions]))
    prompt = Prompt(
        headline,
        answer_schema=_schema(order.prove) if enforces_schema else None,
        attached=[f"<review>\n{body}\n\n<brief>\n{data}\n</brief>\n</review>"],
    )
    return Briefing(brief, prompt, resolved.warnings)


def _schema(prove: bool) -> Json:
    """OpenAI's strict form: every property required, and no other allowed."""

    def record(**properties: object) -> Json:
        closed = {"required": list(properties), "additionalProperties": False}
        return {"type": "object", "properties": properties, **closed}

    text, whole, nothing = {"type": "string"}, {"type": "integer"}, {"type": "null"}
    finding = record(
        id={"type": ["string", "null"]},
        title=text,
        body=text,
        priority={**whole, "enum": [0, 1, 2, 3]},
        confidence={"type": "number", "minimum": 0, "maximum": 1},
        path=text,
        startLine=whole,
        endLine=whole,
        proof={"anyOf": [record(command=text, test=text, fix=text), nothing]} if prove else nothing,
    )
    findings = {"type": "array", "items": finding}
    return record(reviewed={"type": "boolean"}, summary=text, findings=findings)
