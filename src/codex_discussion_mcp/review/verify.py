"""Has a fresh thread check a finding. It gets the claim and the change, and no more."""

from codex_discussion_mcp.codex.requests import Prompt
from codex_discussion_mcp.discussion.helpers import ThreadAnswer
from codex_discussion_mcp.model_json import find_object, strict_object
from codex_discussion_mcp.review import prompts
from codex_discussion_mcp.review.findings import Check, Finding
from codex_discussion_mcp.review.message import fenced
from codex_discussion_mcp.review.parts import Part
from codex_discussion_mcp.review.subject import Subject
from codex_discussion_mcp.wire import encode, one_line

MAX_CHECKS = 10
_STATUSES = ["confirmed", "refuted", "unsure"]
_SCHEMA = strict_object(check={"type": "string", "enum": _STATUSES}, reason={"type": "string"})


def check_prompt(
    subject: Subject, parts: list[Part], finding: Finding, *, enforces_schema: bool
) -> Prompt:
    def nearness(part: Part) -> tuple[bool, bool]:
        pieces = [piece for piece in part if piece.name == finding.path]
        return any(finding.start_line in piece.changed_lines for piece in pieces), bool(pieces)

    claim = {"title": finding.title, "body": finding.body[:20_000], "place": finding.place}
    sections = [*subject.guidance, fenced("material", max(parts, key=nearness))]
    sections.append(prompts.CHECK.format(claim=encode(claim).decode()))
    text = "<check>\n" + "\n\n".join(sections) + "\n</check>"
    return Prompt(prompts.CHECK_HEADLINE, (), _SCHEMA if enforces_schema else None, [text])


def check_in(reply: ThreadAnswer) -> Check:
    """A check that failed is `unsure`."""
    found = find_object(reply.text, "check") or {}
    if (status := str(found.get("check")).strip().lower()) not in _STATUSES:
        cause = reply.failure or "Its answer could not be read."
        return Check(status="unsure", reason=f"The check failed. {cause}")
    return Check.model_validate(
        {"status": status, "reason": one_line(str(found.get("reason") or ""), 1500)}
    )
