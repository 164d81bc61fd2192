"""A review on a terminal: each finding, and then their list with the commands to run next."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from codex_discussion_mcp.api.results import Answer, FindingResult, ProofResult, ReviewResult
from codex_discussion_mcp.cli.output.console import diff, new_console, page, text
from codex_discussion_mcp.cli.output.prose import Prose
from codex_discussion_mcp.cli.output.text import no_pass_label, summary_lines, why_not

MAX_OUTPUT_LINES = 8
MAX_TEST_LINES = 60
MAX_FIX_LINES = 16
_COLOURS = ("bold red", "bold red", "bold yellow", "bold blue")


def show_review(result: Answer, review: ReviewResult, commands: dict[str, str]) -> None:
    """`commands` has what each next step does, by its command."""
    page(_details(result, review))
    console = new_console()
    console.line()
    style = {"clean": "bold green", "findings": "bold"}.get(review.verdict, "bold yellow")
    for number, line in enumerate(summary_lines(review, result.status)):
        console.print(text(line, "" if number else style))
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
        console.print(text(f"  {command}"), soft_wrap=True)  # So that it can be copied whole.


def _details(result: Answer, review: ReviewResult) -> Iterator[RenderableType]:
    yield text(f"{review.target}, in {review.cwd}", "bold")
    if review.verdict == "notReviewed":
        yield text(f"{no_pass_label(review)} {why_not(result)}", "yellow")
    elif review.summary:
        yield Prose(review.summary)
    for finding in review.findings:
        yield ""
        yield Text.assemble(_label(finding), " ", text(finding.title, "bold"))
        yield from (_indented(part, 2) for part in _about(finding))


def _about(finding: FindingResult) -> Iterator[RenderableType]:
    yield Text.assemble(text(finding.place, "cyan"), text(f", {finding.qualifiers}", "dim"))
    for number, line in finding.source.items():
        yield Text.assemble(
            (f"{number:4} \u2502 ", "dim"), text(line), no_wrap=True, overflow="ellipsis"
        )
    yield Prose(finding.body)
    for remark in finding.remarks:
        yield text(remark, "green" if remark.startswith("Proof: proven") else "dim")
    if finding.proof:
        yield from _proof(finding.proof)


def _proof(proof: ProofResult) -> Iterator[RenderableType]:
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
    """The patch's first lines, with one line of each file's header."""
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
