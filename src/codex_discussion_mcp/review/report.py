"""Reads a model's review as models give it. An odd field never costs a finding. No I/O."""

import re
from dataclasses import dataclass, field

from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.util.values import find_object
from codex_discussion_mcp.util.wire import Json, encode, one_line, with_plain_citations

UNKNOWN_PRIORITY = 1  # Urgent, so that a finding which cannot be read passes no usual gate.
_PRIORITIES = {
    "critical": 0,
    "blocker": 0,
    "high": 1,
    "major": 1,
    "medium": 2,
    "low": 3,
    "minor": 3,
    "nit": 3,
}
_PROOF_NAME = re.compile(r"proof-\d+", re.IGNORECASE)
_CONFIDENCES = {"high": 0.9, "medium": 0.6, "low": 0.3}


@dataclass(frozen=True)
class Report:
    reviewed: bool
    summary: str = ""
    findings: list[Finding] = field(default_factory=list)
    withdrawn: dict[str, str] = field(default_factory=dict)  # With the reasons.
    fixed: dict[str, str] = field(default_factory=dict)  # With the places of the fixes.


def parse_report(answer: str) -> Report | None:
    """Reads the review in an answer. None if the answer is no review."""
    found = find_object(answer, "findings")
    if found is None:
        return None
    entries = found["findings"]
    if isinstance(entries, dict) and entries:
        entries = [entries] if "title" in entries else list(entries.values())
    if not isinstance(entries, list):
        return None
    # Findings show that it looked. Without any, it must say so.
    claim = str(found.get("reviewed", "true" if entries else "")).lower()
    if claim not in ("true", "false"):
        return None
    return Report(
        reviewed=claim == "true",
        summary=_text(found.get("summary")),
        findings=[_finding(e if isinstance(e, dict) else {"title": e}) for e in entries],
        withdrawn=_by_id(found.get("withdrawn"), "reason"),
        fixed=_by_id(found.get("fixed"), "where"),
    )


def _finding(given: Json) -> Finding:
    fields = {re.sub(r"[\W_]", "", key).lower(): value for key, value in given.items()}

    def first(*names: str) -> str:
        return next((text for name in names if (text := _text(fields.get(name)))), "")

    body = first("body", "description", "message", "details")
    title = first("title", "summary") or body or (_text(given) if given else "(no title)")
    path, *suffix = re.split(
        r":(?=\d[-:\d]*$)", first("path", "file", "filepath")[:1000], maxsplit=1
    )
    start = _numbers(first("startline", "line", "lines") or "".join(suffix))
    end = _numbers(first("endline")) or start
    lines = sorted([*start[:1], *end[-1:]]) or [0]
    proof_name = _PROOF_NAME.match(first("proof"))
    return Finding(
        id=first("id").upper() or None,
        title=one_line(title, 300),
        body=body or (title if len(title) > 250 else ""),
        priority=_priority(first("priority", "severity")),
        confidence=_confidence(first("confidence")),
        path=path.replace("\0", "") or ".",
        start_line=lines[0],
        end_line=lines[-1],
        proof_name=proof_name[0].lower() if proof_name else None,
    )


def _by_id(given: object, key: str) -> dict[str, str]:
    texts = {}
    for each in given if isinstance(given, list) else []:
        entry = each if isinstance(each, dict) else {"id": each}
        texts[_text(entry.get("id")).upper()] = one_line(_text(entry.get(key)), 500)
    return texts


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return with_plain_citations(value).strip()  # JSON may have had them as escapes.
    return encode(value).decode()


def _numbers(text: str) -> list[int]:
    return [int(digits[:9]) for digits in re.findall(r"(?<![.\d])[0-9]+", text)]


def _priority(text: str) -> int:
    plain = re.fullmatch(r"\W*p?([0-9])(\.0)?\b.*", text, re.IGNORECASE | re.DOTALL)
    if plain:
        return min(int(plain[1]), 3)
    return _PRIORITIES.get(text.lower(), UNKNOWN_PRIORITY)


def _confidence(text: str) -> float:
    plain = re.fullmatch(r"([0-9]*\.?[0-9]+)\s*(%?)", text)
    if plain:
        value = float(plain[1])
        return min(value / 100 if plain[2] or value > 1 else value, 1)
    return _CONFIDENCES.get(text.lower(), 0.5)
