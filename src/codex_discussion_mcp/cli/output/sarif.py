"""Formats a review as SARIF 2.1.0, the JSON format that code scanning services read."""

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
# Both tuples are indexed by a finding's priority, from P0 to P3.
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
    """Return a SARIF log with one run.

    `folder` is the project's path relative to the repository's root, since viewers expect paths
    from that root. `failure` says why there is no valid review, and is None if there is one.
    """
    notes = [{"level": "warning", "message": _message(text)} for text in warnings]
    if failure is not None:
        notes.append(
            {"level": "error", "message": _message(failure or "Codex did not complete the review.")}
        )
    is_complete = failure is None
    if review and (review.tests_outcome is SuiteOutcome.NO_PASS or not review.has_all_files):
        is_complete = False
    rules = [_rule(priority) for priority in range(len(_LEVELS))]
    run: Json = {
        "tool": {"driver": {"name": COMMAND, "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": is_complete, "toolExecutionNotifications": notes}],
    }
    findings = review.findings if review else []
    # A failed review has no `results`. An empty list would mean that all is well, and would close
    # earlier alerts.
    if failure is None:
        standing = [finding for finding in findings if not finding.is_refuted]
        run["results"] = [_result(finding, folder) for finding in standing]
    if review:
        properties = review.as_json()
        properties.pop("findings", None)
        # Refuted findings go in the properties. SARIF can mark a result with `suppressions`, but
        # GitHub ignores that mark.
        refuted = [finding.as_json() for finding in findings if finding.is_refuted]
        if refuted:
            properties["refuted"] = refuted
        run["properties"] = properties
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(priority: int) -> Json:
    """Return the SARIF rule that all findings of one priority refer to."""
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
    if finding.cell:
        properties["cell"] = finding.cell
    if finding.proof:
        properties["proof"] = finding.proof.status
    if finding.check:
        properties["check"] = finding.check.status
    if finding.found_by:
        properties["foundBy"] = finding.found_by
    return {
        "ruleId": f"P{finding.priority}",
        "level": _LEVELS[finding.priority],
        "message": _message(f"{finding.title}\n\n{finding.body}"),
        "locations": [{"physicalLocation": place}],
        "properties": properties,
    }


def _message(text: str) -> Json:
    """Return a SARIF message. Unescaped, brackets would make a link and braces a placeholder."""
    # Put a backslash before each backslash and square bracket.
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", text)
    return {"text": escaped.replace("{", "{{").replace("}", "}}")}
