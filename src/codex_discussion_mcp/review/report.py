"""Parses the JSON review in a model's answer. No I/O.

No schema enforces the answer's form (`message.py` says why), so the parser is lenient. It accepts
other names and types for the fields, and never drops a finding because of a malformed field.
"""

import re
from dataclasses import dataclass, field

from codex_discussion_mcp.review.findings import Finding
from codex_discussion_mcp.util.values import find_object
from codex_discussion_mcp.util.wire import Json, encode, one_line, with_plain_citations

# An unreadable priority counts as urgent, so that the finding still fails `--fail-on P1`.
UNKNOWN_PRIORITY = 1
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
# Matches the colon before the line numbers at the end of a path: "a.py:3", "a.py:3-4", "a.py:3:9".
_COLON_BEFORE_LINES = re.compile(r":(?=\d[-:\d]*$)")


@dataclass(frozen=True)
class Report:
    """One thread's review, as parsed from its answer."""

    reviewed: bool  # False if the model says that it could not do the review.
    summary: str = ""
    findings: list[Finding] = field(default_factory=list)
    withdrawn: dict[str, str] = field(default_factory=dict)  # The reason, by the finding's id.
    fixed: dict[str, str] = field(default_factory=dict)  # The fix's place, by the finding's id.


def parse_report(answer: str) -> Report | None:
    """Return the review in a model's answer, or None if the answer has none."""
    data = find_object(answer, "findings")
    if data is None:
        return None
    entries = data["findings"]
    if isinstance(entries, dict) and entries:
        # In place of a list, the model gave a single finding, or an object of findings.
        entries = [entries] if "title" in entries else list(entries.values())
    if not isinstance(entries, list):
        return None
    # Findings show that the model did the review. Without any, it must say so in "reviewed".
    default = "true" if entries else ""
    reviewed = str(data.get("reviewed", default)).lower()
    if reviewed not in ("true", "false"):
        return None
    return Report(
        reviewed=reviewed == "true",
        summary=_text(data.get("summary")),
        findings=[_parse_finding(entry) for entry in entries],
        withdrawn=_texts_by_id(data.get("withdrawn"), "reason"),
        fixed=_texts_by_id(data.get("fixed"), "where"),
    )


def _parse_finding(entry: object) -> Finding:
    """Return the finding for one entry of "findings". An entry that is no object is its title."""
    data: Json = entry if isinstance(entry, dict) else {"title": entry}
    # Normalise the keys, so that "startLine", "start_line" and "Start Line" are all "startline".
    fields = {re.sub(r"[\W_]", "", key).lower(): value for key, value in data.items()}

    def first(*names: str) -> str:
        """Return the text of the first of these fields that is not empty, or else ""."""
        for name in names:
            text = _text(fields.get(name))
            if text:
                return text
        return ""

    body = first("body", "description", "message", "details")
    title = first("title", "summary") or body
    if not title:
        title = _text(data) if data else "(no title)"
    if not body and len(title) > 250:
        body = title  # The title may be cut below, so the body keeps all of it.

    place = first("path", "file", "filepath")[:1000]
    path, *lines_in_path = _COLON_BEFORE_LINES.split(place, maxsplit=1)
    # A start may be a whole range, such as "3-4". Its last number is then the default end.
    start_numbers = _numbers(first("startline", "line", "lines") or "".join(lines_in_path))
    end_numbers = _numbers(first("endline")) or start_numbers
    lines = start_numbers[:1] + end_numbers[-1:]

    proof_name = _PROOF_NAME.match(first("proof"))
    return Finding(
        id=first("id").upper() or None,
        title=one_line(title, 300),
        body=body,
        priority=_priority(first("priority", "severity")),
        confidence=_confidence(first("confidence")),
        path=path.replace("\0", "") or ".",
        start_line=min(lines, default=0),
        end_line=max(lines, default=0),
        proof_name=proof_name[0].lower() if proof_name else None,
    )


def _texts_by_id(entries: object, key: str) -> dict[str, str]:
    """Turn a list such as [{"id": "F1", key: "text"}, "F2"] into {"F1": "text", "F2": ""}."""
    if not isinstance(entries, list):
        return {}
    texts = {}
    for entry in entries:
        data = entry if isinstance(entry, dict) else {"id": entry}
        name = _text(data.get("id")).upper()
        texts[name] = one_line(_text(data.get(key)), 500)
    return texts


def _text(value: object) -> str:
    """Return any JSON value as text. Null is empty, and any other non-string is encoded as JSON."""
    if value is None:
        return ""
    if isinstance(value, str):
        # Citation marks that were written as JSON escapes only appear once the JSON is parsed.
        return with_plain_citations(value).strip()
    return encode(value).decode()


def _numbers(text: str) -> list[int]:
    """Return the whole numbers in a text, without decimals: "3.0-12" gives [3, 12]."""
    return [int(digits[:9]) for digits in re.findall(r"(?<![.\d])[0-9]+", text)]


def _priority(text: str) -> int:
    """Return the priority, 0 to 3, for a text such as "1", "1.0", "[P1] urgent" or "high"."""
    number = re.fullmatch(r"\W*p?([0-9])(\.0)?\b.*", text, re.IGNORECASE | re.DOTALL)
    if number:
        return min(int(number[1]), 3)
    return _PRIORITIES.get(text.lower(), UNKNOWN_PRIORITY)


def _confidence(text: str) -> float:
    """Return the confidence, 0 to 1, for a text such as "0.8", "80", "80%" or "high"."""
    number = re.fullmatch(r"([0-9]*\.?[0-9]+)\s*(%?)", text)
    if not number:
        return _CONFIDENCES.get(text.lower(), 0.5)
    value = float(number[1])
    is_percentage = bool(number[2]) or value > 1
    if is_percentage:
        value /= 100
    return min(value, 1)
