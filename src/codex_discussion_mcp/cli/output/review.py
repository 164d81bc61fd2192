"""Shows a review on a terminal: each finding in full, then a summary and the next commands."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from codex_discussion_mcp.api.results import Answer, FindingResult, ProofResult, ReviewResult
from codex_discussion_mcp.cli.output.console import diff, new_console, page, text
from codex_discussion_mcp.cli.output.prose import Prose
from codex_discussion_mcp.cli.output.text import no_pass_label, summary_lines, why_not_reviewed

MAX_OUTPUT_LINES = 8
MAX_TEST_LINES = 60
MAX_FIX_LINES = 16
_COLOURS = ("bold red", "bold red", "bold yellow", "bold blue")  # For the priorities P0 to P3.


def show_review(result: Answer, review: ReviewResult, commands: dict[str, str]) -> None:
    """Print the details through the pager, and then a summary that stays on the screen.

    `commands` maps each command that the user might run next to a description of it.
    """
    page(_details(result, review))
    console = new_console()
    console.line()
    verdict_style = {"clean": "bold green", "findings": "bold"}.get(review.verdict, "bold yellow")
    for index, line in enumerate(summary_lines(review, result.status)):
        style = verdict_style if index == 0 else ""
        console.print(text(line, style))
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    table.add_column(overflow="fold", style="cyan")
    for finding in review.findings:
        proven = " (proven)" if finding.reaches("proven") else ""
        table.add_row(_label(finding), text(finding.title + proven), text(finding.place))
    if review.findings:
        console.print(_indented(table, 2))
    for command, purpose in commands.items():
        console.print(text(f"{purpose}:", "dim"))
        # With soft_wrap, rich inserts no line breaks, so the command can be copied whole.
        console.print(text(f"  {command}"), soft_wrap=True)


def _details(result: Answer, review: ReviewResult) -> Iterator[RenderableType]:
    yield text(f"{review.target}, in {review.cwd}", "bold")
    if review.verdict == "notReviewed":
        yield text(f"{no_pass_label(review)} {why_not_reviewed(result)}", "yellow")
    elif review.summary:
        yield Prose(review.summary)
    for finding in review.findings:
        yield ""
        yield Text.assemble(_label(finding), " ", text(finding.title, "bold"))
        for part in _finding_details(finding):
            yield _indented(part, 2)


def _finding_details(finding: FindingResult) -> Iterator[RenderableType]:
    yield Text.assemble(text(finding.place, "cyan"), text(f", {finding.qualifiers}", "dim"))
    for number, line in finding.source.items():
        yield Text.assemble(
            (f"{number:4} \u2502 ", "dim"), text(line), no_wrap=True, overflow="ellipsis"
        )
    yield Prose(finding.body)
    for remark in finding.remarks:
        style = "green" if remark.startswith("Proof: proven") else "dim"
        yield text(remark, style)
    if finding.proof:
        yield from _proof(finding.proof)


def _proof(proof: ProofResult) -> Iterator[RenderableType]:
    """Yield a proof's command, output, test and fix, each shortened to a few lines."""
    yield text(f"$ {proof.command}", "bold")
    lines = proof.output.rstrip().split("\n")
    if len(lines) > MAX_OUTPUT_LINES:
        half = MAX_OUTPUT_LINES // 2
        lines = [*lines[:half], "... (`show` has the rest)", *lines[-half:]]
    if any(lines):
        yield text("\n".join(lines), "dim")
    if proof.test:
        yield text("The test, which you should read:", "dim")
        yield _short_diff(proof.test, MAX_TEST_LINES)
    if proof.status == "proven" and proof.fix:
        yield text("It passes with this fix:", "dim")
        yield _short_diff(proof.fix, MAX_FIX_LINES)


def _short_diff(patch: str, max_lines: int) -> RenderableType:
    """Return the start of a patch, without hunk headers and with only "+++" of a file's header."""
    lines = []
    is_in_header = False
    for line in patch.rstrip("\n").split("\n"):
        if line.startswith(("diff --git", "@@")):
            is_in_header = line.startswith("diff")
        elif not is_in_header or line.startswith("+++"):
            lines.append(line)
    if len(lines) > max_lines:
        lines = [*lines[:max_lines], "... (`patch` has the rest)"]
    return diff("\n".join(lines))


def _label(finding: FindingResult) -> Text:
    return text(f"{finding.id} [P{finding.priority}]", _COLOURS[finding.priority])


def _indented(part: RenderableType, depth: int) -> Padding:
    return Padding(part, (0, 0, 0, depth), expand=False)
