"""Results as plain text, for a pipe."""

import textwrap
from collections.abc import Iterator

from codex_discussion_mcp.api.results import Answer, Entry, FindingResult, ReviewResult

MAX_TEST_OUTPUT_LINES = 8


def review_text(result: Answer, review: ReviewResult) -> str:
    blocks = [review.summary]
    if review.verdict == "notReviewed":
        blocks = [f"{no_pass_label(review)}\n{indented(why_not(result))}"]
    blocks.insert(0, f"{review.target}, in {review.cwd}")
    blocks += ["\n".join(finding_lines(finding)) for finding in review.findings]
    blocks.append("\n".join(summary_lines(review, result.status)))
    return "\n\n".join(filter(None, blocks))


def no_pass_label(review: ReviewResult) -> str:
    """The opening words for the verdict `notReviewed`, which the tests alone can cause."""
    return "No pass." if review.has_all_files else "Not reviewed."


def why_not(result: Answer) -> str:
    if result.status != "completed":
        return result.ending
    tests = result.review and result.review.tests
    if not (tests and tests.reason):
        return result.answer
    last_lines = tests.output.rstrip().split("\n")[-MAX_TEST_OUTPUT_LINES:]
    return "\n".join([result.answer, tests.reason, indented("\n".join(last_lines))]).rstrip()


def indented(text: str, depth: int = 3) -> str:
    return textwrap.indent(text.rstrip(), " " * depth)


def summary_lines(review: ReviewResult, status: str) -> Iterator[str]:
    if review.verdict != "notReviewed":
        counts = {"Resolved": review.resolved, "Dismissed": review.dismissed}
        settled = "".join(f" {label}: {', '.join(ids)}." for label, ids in counts.items() if ids)
        count = len(review.findings)
        yield f"{count or 'No'} finding{'' if count == 1 else 's'}.{settled}"
    for each in review.withdrawn:
        yield f"Withdrawn by Codex: {each.id}. {each.reason}".strip()
    if review.tests:
        yield review.tests.line
    coverage = review.coverage
    if coverage:
        yield f"Reviewed {coverage.seen:,} of {coverage.files:,} files."
        for unseen in coverage.unseen[:20]:
            was_cancelled = unseen.reason == "failed" and status == "interrupted"
            reason = "cancelled" if was_cancelled else unseen.reason
            yield indented(f"{_on_one_line(unseen.path)}: {reason}")
        if len(coverage.unseen) > 20:
            yield indented(f"and {len(coverage.unseen) - 20:,} more, which --format json lists")


def finding_lines(finding: FindingResult) -> Iterator[str]:
    yield finding.headline
    yield indented(f"{_on_one_line(finding.place)}, {finding.qualifiers}")
    yield from (f"{number:7} | {line}" for number, line in finding.source.items())
    yield from map(indented, [finding.body, *finding.remarks])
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
    facts = [entry.branch]
    if entry.verdict:
        facts.append(f"{entry.verdict}: {entry.findings}" if entry.findings else entry.verdict)
    if entry.status != "completed":
        facts.append(entry.status)
    if entry.conclusion_id:
        facts.append("concluded earlier" if entry.conclusion_outdated else "concluded")
    return list(filter(None, facts))
