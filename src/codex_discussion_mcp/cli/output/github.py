"""A review for GitHub Actions: annotations on the pull request, and the job's summary."""

import os
from collections import Counter
from collections.abc import Iterator

from codex_discussion_mcp.api.results import FindingResult, ReviewResult
from codex_discussion_mcp.cli.output.inert import inert
from codex_discussion_mcp.cli.output.text import finding_lines, indented, summary_lines
from codex_discussion_mcp.util.wire import printable

_LEVELS = ("error", "error", "warning", "notice")
MAX_SHOWN = 10  # GitHub shows no more annotations of one level.
MAX_SUMMARY_CHARACTERS = 200_000  # GitHub drops a summary over 1 MiB.


def annotations(
    review: ReviewResult | None, folder: str, warnings: list[str], failure: str | None
) -> Iterator[str]:
    """One workflow command a line. `folder` is the project's within its repository."""
    lines: list[tuple[str, str]] = []  # With the level of each.
    if failure is not None:
        reason = failure or "There was no review."
        lines.append(("error", _command("error", reason, title="Not reviewed")))
    lines += [("warning", _command("warning", each, title="Codex review")) for each in warnings]
    findings = [each for each in (review.findings if review else []) if not each.is_refuted]
    lines += [(_LEVELS[each.priority], _annotation(each, folder)) for each in findings]
    totals, counts = Counter(level for level, _ in lines), Counter[str]()
    for level, line in lines:
        counts[level] += 1
        if counts[level] < MAX_SHOWN or totals[level] == MAX_SHOWN:
            yield line
        elif counts[level] == MAX_SHOWN:
            more = f"{totals[level] - MAX_SHOWN + 1} more are in the job's summary."
            yield _command(level, more, title="Codex review")


def summary(review: ReviewResult | None, warnings: list[str], failure: str | None) -> str:
    blocks = [f"## Codex review: {review.verdict if review else 'none'}"]
    if failure is not None:
        blocks += ["**Not reviewed.**", _verbatim(failure)]
    if review:
        blocks.append(_verbatim("\n".join([review.summary, *summary_lines(review, "completed")])))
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
    def as_property(value: str) -> str:
        return _escaped(value).replace(":", "%3A").replace(",", "%2C")

    listed = ",".join(f"{name}={as_property(value)}" for name, value in properties.items())
    return f"::{level} {listed}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return "%0A".join(printable(text).replace("%", "%25").splitlines())


def _verbatim(text: str) -> str:
    return indented("\n".join(text.splitlines()), 4)
