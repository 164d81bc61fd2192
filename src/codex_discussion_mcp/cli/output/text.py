"""Formats results as plain text for a pipe. The other formats reuse parts of that text."""

import textwrap
from collections.abc import Iterator

from codex_discussion_mcp.api.results import Answer, Entry, FindingResult, ReviewResult

MAX_TEST_OUTPUT_LINES = 8
MAX_UNSEEN_FILES = 20


def review_text(result: Answer, review: ReviewResult) -> str:
    """Return a whole review: what was reviewed, Codex's summary, the findings and the totals."""
    blocks = [f"{review.target}, in {review.cwd}"]
    if review.verdict == "notReviewed":
        blocks.append(f"{no_pass_label(review)}\n{indented(why_not_reviewed(result))}")
    else:
        blocks.append(review.summary)
    for finding in review.findings:
        blocks.append("\n".join(finding_lines(finding)))
    blocks.append("\n".join(summary_lines(review, result.status)))
    return "\n\n".join(block for block in blocks if block)


def no_pass_label(review: ReviewResult) -> str:
    """Return the opening words for the verdict `notReviewed`.

    The project's tests alone can cause that verdict. If Codex did review every file, the words
    only say that the change has not passed.
    """
    return "No pass." if review.has_all_files else "Not reviewed."


def why_not_reviewed(result: Answer) -> str:
    """Return the explanation of the verdict `notReviewed`, with the tests' output if relevant."""
    if result.status != "completed":
        return result.ending
    tests = result.review.tests if result.review else None
    if not tests or not tests.reason:
        return result.answer
    last_lines = tests.output.rstrip().split("\n")[-MAX_TEST_OUTPUT_LINES:]
    output = indented("\n".join(last_lines))
    if not (result.review and result.review.has_all_files):
        return "\n".join([result.answer, tests.reason, output]).rstrip()
    # The tests alone prevent a pass, so they come first.
    explanation = "\n".join([tests.reason, output]).rstrip()
    return f"{explanation}\nCodex found nothing. {result.review.summary}".rstrip()


def indented(text: str, depth: int = 3) -> str:
    return textwrap.indent(text.rstrip(), " " * depth)


def summary_lines(review: ReviewResult, status: str) -> Iterator[str]:
    """Yield a review's totals: its findings, the tests' result, and the files that were left out.

    `status` is the status of the review's turn.
    """
    if review.verdict != "notReviewed":
        yield _count_of_findings(review)
    for withdrawal in review.withdrawn:
        yield f"Withdrawn by Codex: {withdrawal.id}. {withdrawal.reason}".strip()
    if review.tests:
        yield review.tests.line
    coverage = review.coverage
    if coverage:
        yield f"Reviewed {coverage.seen:,} of {coverage.files:,} files."
        for unseen in coverage.unseen[:MAX_UNSEEN_FILES]:
            was_cancelled = unseen.reason == "failed" and status == "interrupted"
            reason = "cancelled" if was_cancelled else unseen.reason
            yield indented(f"{_on_one_line(unseen.path)}: {reason}")
        unlisted = len(coverage.unseen) - MAX_UNSEEN_FILES
        if unlisted > 0:
            yield indented(f"and {unlisted:,} more, which --format json lists")


def _count_of_findings(review: ReviewResult) -> str:
    """Return a line such as "2 findings. Resolved: F1."."""
    count = len(review.findings)
    if count == 0:
        line = "No findings."
    elif count == 1:
        line = "1 finding."
    else:
        line = f"{count} findings."
    if review.resolved:
        line += f" Resolved: {', '.join(review.resolved)}."
    if review.dismissed:
        line += f" Dismissed: {', '.join(review.dismissed)}."
    return line


def finding_lines(finding: FindingResult) -> Iterator[str]:
    """Yield a finding's headline, and then its indented details and proof."""
    yield finding.headline
    yield indented(f"{_on_one_line(finding.place)}, {finding.qualifiers}")
    for number, line in finding.source.items():
        yield f"{number:7} | {line}"
    yield indented(finding.body)
    for remark in finding.remarks:
        yield indented(remark)
    proof = finding.proof
    if proof:
        yield indented(f"$ {proof.command}\n{proof.output}", 6)
        if proof.test:
            yield indented("The test:")
            yield indented(proof.test, 6)
        if proof.status == "proven" and proof.fix:
            yield indented("It passes with:")
            yield indented(proof.fix, 6)


def _on_one_line(path: str) -> str:
    return " ".join(path.split("\n"))


def facts_of(entry: Entry) -> list[str]:
    """Return short labels for a listed discussion: its branch, verdict, status and conclusion."""
    facts = [entry.branch]
    if entry.verdict and entry.findings:
        facts.append(f"{entry.verdict}: {entry.findings}")
    elif entry.verdict:
        facts.append(entry.verdict)
    if entry.status != "completed":
        facts.append(entry.status)
    if entry.conclusion_id:
        facts.append("concluded earlier" if entry.conclusion_outdated else "concluded")
    return [fact for fact in facts if fact]
