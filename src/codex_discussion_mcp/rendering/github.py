"""A review for GitHub Actions: annotations on the pull request, and the job's summary."""

import os
from collections.abc import Iterator

from codex_discussion_mcp.api.results import FindingResult, ReviewResult
from codex_discussion_mcp.base.wire import printable
from codex_discussion_mcp.rendering.inert import inert
from codex_discussion_mcp.rendering.text import finding_lines, indented, summary_lines

_LEVELS = ("error", "error", "warning", "notice")
MAX_SUMMARY_CHARACTERS = 200_000  # GitHub drops a summary over 1 MiB.


def annotations(
    review: ReviewResult | None, folder: str, warnings: list[str], failure: str | None
) -> Iterator[str]:
    """One workflow command a line. `folder` is the project's within its repository."""
    if failure is not None:
        yield _command("error", failure or "There was no review.", title="Not reviewed")
    for finding in review.findings if review else []:
        if not finding.is_refuted:
            yield _annotation(finding, folder)
    yield from (_command("warning", warning, title="Codex review") for warning in warnings)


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
