"""A review as SARIF 2.1.0."""

import os
import re
from urllib.parse import quote

from codex_discussion_mcp import COMMAND, __version__
from codex_discussion_mcp.api.results import FindingResult, ReviewResult
from codex_discussion_mcp.review.suite_outcome import SuiteOutcome
from codex_discussion_mcp.util.wire import Json

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_LEVELS = ("error", "error", "warning", "note")
_MEANINGS = (
    "A defect that harms everyone, or cannot be undone.",
    "A defect that breaks ordinary use.",
    "A defect that needs unusual input.",
    "A minor defect.",
)
_HELP = "A model reported this, so check it against the code. Then fix it, or dismiss it by its id."


def sarif(
    review: ReviewResult | None, folder: str, warnings: list[str], failure: str | None
) -> Json:
    """A SARIF log. `folder` is the project's within its repository, as viewers want paths."""
    notes = [{"level": "warning", "message": _message(text)} for text in warnings]
    if failure is not None:
        notes.append({"level": "error", "message": _message(failure or "There was no review.")})
    is_complete = failure is None
    if review and (review.tests_outcome is SuiteOutcome.NO_PASS or not review.has_all_files):
        is_complete = False
    rules = [_rule(priority) for priority in range(len(_LEVELS))]
    run: Json = {
        "tool": {"driver": {"name": COMMAND, "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": is_complete, "toolExecutionNotifications": notes}],
    }
    findings = review.findings if review else []
    if failure is None:  # An empty list would say that all is well, and close earlier alerts.
        run["results"] = [_result(each, folder) for each in findings if not each.is_refuted]
    if review:
        run["properties"] = {k: v for k, v in review.as_json().items() if k != "findings"}
        # Not as results with `suppressions`, which GitHub ignores.
        refuted = [each.as_json() for each in findings if each.is_refuted]
        run["properties"] |= {"refuted": refuted} if refuted else {}
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(priority: int) -> Json:
    return {
        "id": f"P{priority}",
        "shortDescription": {"text": f"A finding of priority {priority}"},
        "fullDescription": {"text": _MEANINGS[priority]},
        "help": {"text": _HELP},
    }


def _result(finding: FindingResult, folder: str) -> Json:
    start = max(finding.start_line, 1)
    place = {
        "artifactLocation": {"uri": quote(os.path.normpath(os.path.join(folder, finding.path)))},
        "region": {"startLine": start, "endLine": max(finding.end_line, start)},
    }
    properties: Json = {
        "id": finding.id,
        "confidence": finding.confidence,
        "inDiff": finding.in_diff,
    }
    properties |= {"cell": finding.cell} if finding.cell else {}
    properties |= {"proof": finding.proof.status} if finding.proof else {}
    properties |= {"check": finding.check.status} if finding.check else {}
    properties |= {"foundBy": finding.found_by} if finding.found_by else {}
    return {
        "ruleId": f"P{finding.priority}",
        "level": _LEVELS[finding.priority],
        "message": _message(f"{finding.title}\n\n{finding.body}"),
        "locations": [{"physicalLocation": place}],
        "properties": properties,
    }


def _message(text: str) -> Json:
    """A SARIF message. Unescaped, brackets would make a link and braces a placeholder."""
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", text)
    return {"text": escaped.replace("{", "{{").replace("}", "}}")}
