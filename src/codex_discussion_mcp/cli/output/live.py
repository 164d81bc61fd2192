"""Shows a running turn on a terminal: what Codex is doing, and its answer as it arrives."""

from types import TracebackType
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments
from rich.spinner import Spinner

from codex_discussion_mcp.api.results import Activity
from codex_discussion_mcp.cli.output.console import new_console, one_line_of, text
from codex_discussion_mcp.cli.output.feed import end_of_finished_blocks
from codex_discussion_mcp.cli.output.prose import Prose

_MAX_LIVE_CHARACTERS = 8000  # At most this much of an unfinished block's end is rendered.


class LiveView:
    """A context manager that shows a spinner and, if wanted, the growing answer.

    Finished blocks of Markdown are printed once. Only the unfinished block is redrawn.
    """

    def __init__(self, *, streams: bool) -> None:
        """With `streams`, show progress and the answer on stdout, and else progress on stderr."""
        self._streams = streams
        self._console = new_console(stderr=not streams)
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(console=self._console, transient=True, refresh_per_second=8)
        self._printed = ""  # The start of the answer, as far as it has been printed permanently.
        self._steps: set[str] = set()  # The ids of Codex's commands that have been printed.
        self._has_two_answers = False

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._live.stop()

    def show(self, activity: Activity) -> None:
        """Print any new commands, and update the spinner and the answer."""
        if activity.first_answer is not None:
            self.begin_second_answer(activity.first_answer)
        for key, step in activity.steps.items():
            if key not in self._steps:
                self._steps.add(key)
                self._console.print(text(step, "dim"), no_wrap=True, overflow="ellipsis")
        label = one_line_of(f"{activity.detail} ({activity.elapsed_ms // 1000} s)", "dim")
        self._spinner.update(text=label)
        work = [text(f"  {line}", "dim") for line in activity.work]
        answer = activity.answer if self._streams else ""
        self.stream(answer, *work, self._spinner)

    def stream(self, so_far: str, *status: RenderableType) -> None:
        """Show the answer so far, with the `status` lines below it."""
        # Codex may withdraw its text and then repeat it. What is printed need not be printed again.
        if self._printed.startswith(so_far):
            so_far = self._printed
        self._mark_a_restart(so_far)
        self._print_up_to(so_far, end_of_finished_blocks(so_far, len(self._printed)))
        unfinished = so_far[len(self._printed) :]
        max_lines = self._console.height - 8  # Leave room for the status lines.
        growing = last_lines(self._console, unfinished, max_lines)
        gap = [""] if self._printed else []
        self._live.update(Group(*gap, growing, *status))

    def finish(self, whole: str) -> None:
        """Clear the live area, and print the rest of the complete answer."""
        self._live.update("")
        self._mark_a_restart(whole)
        self._print_up_to(whole, len(whole))

    def begin_second_answer(self, first: str) -> None:
        """Finish the `first` answer, and print a rule below it. Later calls do nothing.

        With `ask --position`, Codex answers twice: before and after it hears the user's view.
        """
        if self._streams and not self._has_two_answers:
            self.finish(first)
            self._console.rule("After hearing your position", style="dim")
            self._printed = ""
            self._has_two_answers = True

    def _mark_a_restart(self, answer: str) -> None:
        """Print a rule and start over if the answer does not continue the printed text.

        Printed text cannot be erased, so the reader must be told that it no longer counts.
        """
        if not answer.startswith(self._printed):
            if answer:
                self._console.rule("Codex starts its answer again", style="dim")
            self._printed = ""

    def _print_up_to(self, so_far: str, end: int) -> None:
        block = so_far[len(self._printed) : end]
        if block.strip():
            if self._printed or self._steps:
                self._console.line()
            self._console.print(Prose(block))
            self._printed = so_far[:end]


def last_lines(console: Console, block: str, count: int) -> Segments:
    """Render a block of Markdown, and return its last `count` lines, or at least one.

    A live area must fit the screen, because lines that have scrolled off cannot be redrawn.
    """
    if not block.strip():
        return Segments([])
    lines = console.render_lines(Prose(block[-_MAX_LIVE_CHARACTERS:]), pad=False)
    segments = []
    for line in lines[-max(count, 1) :]:
        segments += line
        segments.append(Segment.line())
    return Segments(segments)
