"""A review as SARIF 2.1.0."""

import os
import re
from urllib.parse import quote

from codex_discussion_mcp import COMMAND, __version__
from codex_discussion_mcp.api.results import Finding
from codex_discussion_mcp.wire import Json

_LEVELS = ("error", "error", "warning", "note")


def sarif(findings: list[Finding], folder: str, warnings: list[str], failure: str | None) -> Json:
    """`folder` is the project's within its repository, from whose root viewers want paths."""
    notes = [{"level": "warning", "message": _message(text)} for text in warnings]
    if failure is not None:
        notes.append({"level": "error", "message": _message(failure or "There was no review.")})
    rules = [
        {"id": f"P{priority}", "shortDescription": {"text": f"A finding of priority {priority}"}}
        for priority in range(len(_LEVELS))
    ]
    run: Json = {
        "tool": {"driver": {"name": COMMAND, "version": __version__, "rules": rules}},
        "invocations": [
            {"executionSuccessful": failure is None, "toolExecutionNotifications": notes}
        ],
    }
    if failure is None:  # An empty list would say that all is well, and close earlier alerts.
        run["results"] = [_result(finding, folder) for finding in findings]
    return {"version": "2.1.0", "runs": [run]}


def _result(finding: Finding, folder: str) -> Json:
    start = max(finding.start_line, 1)
    place = {
        "artifactLocation": {"uri": quote(os.path.normpath(os.path.join(folder, finding.path)))},
        "region": {"startLine": start, "endLine": max(finding.end_line, start)},
    }
    properties = {"id": finding.id, "confidence": finding.confidence, "inDiff": finding.in_diff}
    return {
        "ruleId": f"P{finding.priority}",
        "level": _LEVELS[finding.priority],
        "message": _message(f"{finding.title}\n\n{finding.body}"),
        "locations": [{"physicalLocation": place}],
        "properties": properties | ({"proof": finding.proof.status} if finding.proof else {}),
    }


def _message(text: str) -> Json:
    """In SARIF's plain text, brackets make a link and braces a placeholder."""
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", text)
    return {"text": escaped.replace("{", "{{").replace("}", "}}")}
