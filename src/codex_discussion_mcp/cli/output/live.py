"""Shows a turn while it runs: what Codex does, and its answer as that grows."""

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


class LiveView:
    """Finished blocks of Markdown are printed for good. Only the last one is redrawn."""

    def __init__(self, *, streams: bool) -> None:
        """With `streams`, stdout is the terminal too and gets the answer."""
        self._streams = streams
        self._console = new_console(stderr=not streams)
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(console=self._console, transient=True, refresh_per_second=8)
        self._printed = ""
        self._steps: set[str] = set()
        self._has_two_answers = False

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._live.stop()

    def show(self, activity: Activity) -> None:
        if activity.first_answer is not None:
            self.begin_second_answer(activity.first_answer)
        for key, step in activity.steps.items():
            if key not in self._steps:
                self._steps.add(key)
                self._console.print(text(step, "dim"), no_wrap=True, overflow="ellipsis")
        label = one_line_of(f"{activity.detail} ({activity.elapsed_ms // 1000} s)", "dim")
        self._spinner.update(text=label)
        work = [text(f"  {line}", "dim") for line in activity.work]
        self.stream(activity.answer if self._streams else "", *work, self._spinner)

    def stream(self, so_far: str, *status: RenderableType) -> None:
        if self._printed.startswith(so_far):  # Codex has withdrawn its text, and may repeat it.
            so_far = self._printed
        self._mark_a_restart(so_far)
        self._print_up_to(so_far, end_of_finished_blocks(so_far, len(self._printed)))
        growing = last_lines(self._console, so_far[len(self._printed) :], self._console.height - 8)
        gap = [""] if self._printed else []
        self._live.update(Group(*gap, growing, *status))

    def finish(self, whole: str) -> None:
        self._live.update("")
        self._mark_a_restart(whole)
        self._print_up_to(whole, len(whole))

    def begin_second_answer(self, first: str) -> None:
        if self._streams and not self._has_two_answers:
            self.finish(first)
            self._console.rule("After hearing your position", style="dim")
            self._printed, self._has_two_answers = "", True

    def _mark_a_restart(self, answer: str) -> None:
        """What is printed cannot be taken back, so the reader must be told where it ends."""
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
    """The end of a growing block. Lines that have scrolled off the screen cannot be redrawn."""
    lines = console.render_lines(Prose(block[-8000:]), pad=False) if block.strip() else []
    shown = lines[-max(count, 1) :]
    return Segments(segment for line in shown for segment in (*line, Segment.line()))
