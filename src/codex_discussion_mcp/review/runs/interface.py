"""The `Replayer` interface, through which proofs and the project's tests use a sandbox.

The functions below the interface read files through a replayer.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, Self

from codex_discussion_mcp.git.diffs import FileDiff
from codex_discussion_mcp.git.state import State
from codex_discussion_mcp.review.runs.commands import files_run_by
from codex_discussion_mcp.review.runs.hints import RunHints
from codex_discussion_mcp.review.runs.run import Run
from codex_discussion_mcp.util.ecosystems import INLINE_TESTS, TEST_PATH


class Replayer(Protocol):
    """Runs commands on states. Each run starts from fresh files, and its writes are discarded."""

    @property
    def hints(self) -> RunHints:
        """The explanations of how this replayer's runs differ from those in a terminal."""

    def for_users_tests(self) -> Self:
        """Return a replayer for the user's own test command, which may read more than a proof."""

    async def run(
        self,
        state: State,
        command: str,
        test: Sequence[FileDiff] = (),
        fix: Sequence[FileDiff] = (),
        *,
        seconds: float | None = None,
        earlier_fix: Sequence[FileDiff] | None = None,
    ) -> Run:
        """Apply the `test` and `fix` diffs to a copy of `state`, and run the command there.

        Raise InconclusiveError if the command could not be tried, as when a diff does not apply.
        `seconds` is the timeout. A recheck passes the proof's fix as `earlier_fix`. That diff is
        not applied, but signals that the state may already contain the fix and the test.
        """

    async def texts(self, state: State, names: Iterable[str]) -> dict[str, str]:
        """Return the text of each named file in the state. A hidden or huge file's text is ""."""

    async def with_texts(self, state: State, texts: Mapping[str, str]) -> State:
        """Return a copy of the state in which the files named in `texts` have those texts."""


async def explain_failure(
    replayer: Replayer, state: State, run: Run, command: str, test: str = ""
) -> str:
    """Return hints on how the sandbox may have caused a run to fail, or "" if there are none.

    Besides the output, this searches the command, the `test` diff and the scripts that the command
    runs for files and variables that the sandbox hides.
    """
    scripts = await replayer.texts(state, files_run_by(command))
    return replayer.hints.explain(run, "\n".join([command, test, *scripts.values()]))


async def sources_of_tests(
    replayer: Replayer,
    state: State,
    extra_files: Iterable[str] = (),
    applied: Sequence[FileDiff] = (),
) -> dict[str, str]:
    """Return the text of each file that may declare a test, and of `extra_files`, by path.

    The lines that the `applied` diffs add are appended to the texts of their files.
    """
    test_files = [name for name in state.files if _may_declare_tests(name)]
    sources = await replayer.texts(state, [*test_files, *extra_files])
    for file in applied:
        lines = [sources.get(file.name, "")]
        for hunk in file.hunks:
            lines += [line[1:] for line in hunk.lines if line.startswith("+")]
        sources[file.name] = "\n".join(lines)
    return sources


def _may_declare_tests(name: str) -> bool:
    has_inline_tests = any(re.fullmatch(pattern, name) for pattern in INLINE_TESTS)
    return has_inline_tests or bool(TEST_PATH.fullmatch(name))
