"""All that proofs and the project's tests need of a sandbox, and what they read through it."""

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
    """Runs a command on a state. Each run starts from fresh files, and its writes are dropped."""

    @property
    def hints(self) -> RunHints: ...

    def for_users_tests(self) -> Self:
        """The same, with the wider view that the user's own test command has."""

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
        """Applies the diffs, and runs the command. Raises InconclusiveError if it never began.

        A recheck gives `earlier_fix`, because the state may already have that fix and the test.
        """

    async def texts(self, state: State, names: Iterable[str]) -> dict[str, str]:
        """The text of each of these files that the state has. It is empty if hidden or huge."""

    async def with_texts(self, state: State, texts: Mapping[str, str]) -> State:
        """The state, with these texts in place of those that its files have."""


async def explain_failure(
    replayer: Replayer, state: State, run: Run, command: str, test: str = ""
) -> str:
    """What the sandbox may have kept from a failing command, or from a script that it runs."""
    scripts = await replayer.texts(state, files_run_by(command))
    return replayer.hints.explain(run, "\n".join([command, test, *scripts.values()]))


async def sources_of_tests(
    replayer: Replayer, state: State, also: Iterable[str] = (), applied: Sequence[FileDiff] = ()
) -> dict[str, str]:
    """The text of each file that may declare a test, with the lines that `applied` adds."""
    sources = await replayer.texts(state, [*filter(_may_declare_tests, state.files), *also])
    for file in applied:
        added = [line[1:] for hunk in file.hunks for line in hunk.lines if line[:1] == "+"]
        sources[file.name] = "\n".join([sources.get(file.name, ""), *added])
    return sources


def _may_declare_tests(name: str) -> bool:
    has_inline_tests = any(re.fullmatch(names, name) for names in INLINE_TESTS)
    return has_inline_tests or bool(TEST_PATH.fullmatch(name))
