"""Formats a review for GitHub Actions: annotations on the pull request, and the job's summary.

An annotation is made by printing a workflow command, such as `::error file=a.py,line=3::Text`.
"""

import os
from collections import Counter
from collections.abc import Iterator

from codex_discussion_mcp.api.results import FindingResult, ReviewResult
from codex_discussion_mcp.cli.output.inert import inert
from codex_discussion_mcp.cli.output.text import finding_lines, indented, summary_lines
from codex_discussion_mcp.util.wire import printable

_LEVELS = ("error", "error", "warning", "notice")  # For the priorities P0 to P3.
MAX_SHOWN = 10  # GitHub shows at most this many annotations of each level.
MAX_SUMMARY_CHARACTERS = 200_000  # GitHub drops a summary over 1 MiB.


def annotations(
    review: ReviewResult | None, folder: str, warnings: list[str], failure: str | None
) -> Iterator[str]:
    """Yield a workflow command for the failure, each warning, and each finding not refuted.

    `folder` is the project's path relative to the repository's root. `failure` says why there is
    no valid review, and is None if there is one.
    """
    lines: list[tuple[str, str]] = []  # Each item is a level and a command.
    if failure is not None:
        reason = failure or "Codex did not complete the review."
        lines.append(("error", _command("error", reason, title="Not reviewed")))
    for warning in warnings:
        lines.append(("warning", _command("warning", warning, title="Codex review")))
    findings = review.findings if review else []
    for finding in findings:
        if not finding.is_refuted:
            lines.append((_LEVELS[finding.priority], _annotation(finding, folder)))

    # If a level has too many annotations, the last one that GitHub shows counts the rest.
    totals = Counter(level for level, _ in lines)
    counts: Counter[str] = Counter()
    for level, line in lines:
        counts[level] += 1
        if totals[level] <= MAX_SHOWN or counts[level] < MAX_SHOWN:
            yield line
        elif counts[level] == MAX_SHOWN:
            more = f"{totals[level] - MAX_SHOWN + 1} more are in the job's summary."
            yield _command(level, more, title="Codex review")


def summary(review: ReviewResult | None, warnings: list[str], failure: str | None) -> str:
    """Return the job's summary as Markdown. `failure` is as for `annotations`."""
    verdict = review.verdict if review else "none"
    blocks = [f"## Codex review: {verdict}"]
    if failure is not None:
        blocks += ["**Not reviewed.**", _verbatim(failure)]
    if review:
        overview = [review.summary, *summary_lines(review, "completed")]
        blocks.append(_verbatim("\n".join(overview)))
        for finding in review.findings:
            headline, *details = finding_lines(finding)
            refuted = " (refuted)" if finding.is_refuted else ""
            blocks.append(f"### {inert(' '.join(headline.split()))}{refuted}")
            blocks.append(_verbatim("\n".join(details)))
    if warnings:
        blocks += ["### Warnings", _verbatim("\n".join(warnings))]
    text = "\n\n".join(blocks)
    if len(text) > MAX_SUMMARY_CHARACTERS:
        text = f"{text[:MAX_SUMMARY_CHARACTERS]}\n\nThe rest did not fit."
    return f"{text}\n"


def _annotation(finding: FindingResult, folder: str) -> str:
    place = {"file": os.path.normpath(os.path.join(folder, finding.path))}
    if finding.start_line:
        place |= {"line": str(finding.start_line), "endLine": str(finding.end_line)}
    text = "\n".join([finding.body, f"({finding.qualifiers})", *finding.remarks])
    return _command(_LEVELS[finding.priority], text, **place, title=finding.headline)


def _command(level: str, message: str, **properties: str) -> str:
    """Return a workflow command, escaped so that no text in it can start another command."""

    def as_property(value: str) -> str:
        return _escaped(value).replace(":", "%3A").replace(",", "%2C")

    listed = ",".join(f"{name}={as_property(value)}" for name, value in properties.items())
    return f"::{level} {listed}::{_escaped(message)}"


def _escaped(text: str) -> str:
    """Return the text on one line, with "%" and line breaks encoded for a workflow command."""
    return "%0A".join(printable(text).replace("%", "%25").splitlines())


def _verbatim(text: str) -> str:
    """Return the text as an indented block of code."""
    return indented("\n".join(text.splitlines()), 4)
