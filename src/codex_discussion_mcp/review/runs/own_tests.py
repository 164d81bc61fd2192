"""Checks that the tests behind a finding still run when the finding is rechecked. No I/O.

A finding's own tests are those that failed when it was proven. Without this check, deleting or
skipping such a test would make the command pass, and would count as a fix.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from codex_discussion_mcp.review.evidence import Replay
from codex_discussion_mcp.review.runs.printout import Printout
from codex_discussion_mcp.review.runs.switches import (
    added_lines,
    count_switches_on,
    files_declaring,
)


def with_own_tests(replay: Replay, tests: Iterable[str], sources: Mapping[str, str]) -> Replay:
    """Return the replay with a record of its failing `tests`, for `how_silenced` to check later.

    `sources` has the text of each test file. A test that none of them declares is not recorded.
    """
    declared = [test for test in tests if files_declaring(test, sources)]
    switches = {test: count_switches_on(test, sources) for test in declared}
    return replace(replay, declared_tests=declared, switches=switches)


def how_silenced(proven: Replay, printout: Printout, sources: Mapping[str, str]) -> str | None:
    """Return a sentence on how a finding's own tests were deleted or skipped, or else None.

    `proven` is the replay that proved the finding. `printout` comes from the new run, and
    `sources` has the current text of each test file. Edits to other tests are ignored.
    """
    for test in proven.declared_tests:
        if not files_declaring(test, sources):
            return f"The test {test} is gone, which fixes nothing."
        if count_switches_on(test, sources) > proven.switches.get(test, 0):
            return f"The test {test} is switched off, which fixes nothing."
    for name, lines in proven.silenced_lines.items():
        missing_lines = added_lines(sources.get(name, ""), "\n".join(lines))
        if missing_lines:
            return f"The lines that the change took out of {name} are still missing."
    skips_more = proven.skipped is not None and printout.skipped > proven.skipped
    runs_fewer = proven.ran is None or printout.ran < proven.ran
    if skips_more and runs_fewer:
        return "More tests are skipped than when it was proven, and fewer run."
    return None
