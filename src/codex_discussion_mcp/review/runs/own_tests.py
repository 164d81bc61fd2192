"""Tells whether a finding's own tests still run, so that skipping one fixes nothing. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from codex_discussion_mcp.review.evidence import Replay
from codex_discussion_mcp.review.runs.printout import Printout
from codex_discussion_mcp.review.runs.switches import added_lines, count_switches_on, homes_of


def with_own_tests(replay: Replay, tests: Iterable[str], sources: Mapping[str, str]) -> Replay:
    """Notes the tests that failed, so that `how_silenced` can look for them in a later state."""
    declared = [test for test in tests if homes_of(test, sources)]
    switches = {test: count_switches_on(test, sources) for test in declared}
    return replace(replay, declared_tests=declared, switches=switches)


def how_silenced(then: Replay, now: Printout, sources: Mapping[str, str]) -> str | None:
    """Why a run that passes does not show that a finding's own tests do. Other tests don't count.

    `sources` has the text of the test files as they are now.
    """
    for test in then.declared_tests:
        if not homes_of(test, sources):
            return f"The test {test} is gone, which fixes nothing."
        if count_switches_on(test, sources) > then.switches.get(test, 0):
            return f"The test {test} is switched off, which fixes nothing."
    for name, lines in then.silenced_lines.items():
        if added_lines(sources.get(name, ""), "\n".join(lines)):
            return f"The lines that the change took out of {name} are still missing."
    skips_more = then.skipped is not None and now.skipped > then.skipped
    runs_fewer = then.ran is None or now.ran < then.ran
    if skips_more and runs_fewer:
        return "More tests are skipped than when it was proven, and fewer run."
    return None
