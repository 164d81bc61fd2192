"""The user's line, for every combination of a review's and the tests' results."""

import itertools
import re

import pytest

from codex_discussion_mcp.hooks import outcome as outcomes
from codex_discussion_mcp.hooks.flags import HookOptions
from codex_discussion_mcp.hooks.machine import Machine, Situation
from codex_discussion_mcp.hooks.messages import ReviewEnded, SendBack, StartReview
from codex_discussion_mcp.hooks.outcome import RelayedFinding, ReviewOutcome
from codex_discussion_mcp.hooks.state import AgentSession, OpenFinding, Subject

FINDINGS = {
    "new": RelayedFinding("F1", 1, "A leak"),
    "told twice": RelayedFinding("F2", 0, "A crash"),
    "stale": RelayedFinding("F3", 1, "A race", is_stale=True),
    "new minor": RelayedFinding("F4", 3, "A typo", is_serious=False),
    "old minor": RelayedFinding("F5", 3, "A comma", is_serious=False),
    "refuted": RelayedFinding("F6", 0, "A ghost", is_serious=False),
    "tests": RelayedFinding("F7", 1, "The tests fail", is_about_tests=True),
}
STATUSES = [None, "passes", "broken", "alreadyFailing", "notRun", "noCommand"]


def line_for(coverage, status, kinds, is_fixed):
    standing = {"F2": OpenFinding("A crash", "", True, 2), "F5": OpenFinding("A comma", "", False)}
    standing["F8"] = OpenFinding("A hang", "", True, 1)
    session = AgentSession(phase="idle", subjects={"/main": Subject(standing=standing)})
    outcome = ReviewOutcome(
        coverage,
        cause="The usage limit is reached." if coverage == "failed" else "Nothing was reviewed.",
        tests=status and outcomes.TestsOutcome(status, "sh t.sh", "It was not found."),
        discussion_id=None if coverage == "nothingToSend" else "d",
        findings=[FINDINGS[kind] for kind in kinds],
        resolved=["F8"] if is_fixed else [],
    )
    machine = Machine(Situation(HookOptions(watch_tools=True), now=0))
    review = StartReview("/main", None, 0, 0, None, False, [])
    actions = machine.receive(session, ReviewEnded(review, outcome))
    is_sent_back = any(isinstance(action, SendBack) for action in actions)
    return machine.pop_user_message(session), is_sent_back


def combinations(coverage, status):
    if coverage == "nothingToSend":
        return [((), False)]
    kinds = [kind for kind in FINDINGS if kind != "tests" or status == "broken"]
    subsets = (each for size in range(8) for each in itertools.combinations(kinds, size))
    return itertools.product(subsets, [False, True])


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize("coverage", ["whole", "part", "failed", "nothingToSend"])
def test_every_line_is_true_and_begins_with_the_worst_news(coverage, status):
    are_tests_bad = status in ("broken", "alreadyFailing", "notRun")
    for kinds, is_fixed in combinations(coverage, status):
        line, is_sent_back = line_for(coverage, status, kinds, is_fixed)
        first = re.split(r"\. ", line)[0]
        is_clean = coverage == "whole" and not kinds and not are_tests_bad

        assert ("no problem" in line) == ("no problem" in first) == is_clean, line
        assert bool(re.search("sent the agent back|agent was sent back", line)) == is_sent_back
        assert ("usage limit" in line) == (coverage == "failed"), line
        assert (") pass." in line) == (status == "passes"), line
        assert (") fail" in line) == (status in ("broken", "alreadyFailing")), line
        assert ("It was not found" in line) == (status in ("passes", "alreadyFailing", "notRun")), (
            line
        )
        assert ("Now fixed: A hang" in line) == is_fixed, line
        assert ("A typo" in line) == ("new minor" in kinds), line
        assert "A comma" not in line
        assert not ("did not review" in line and re.search("Codex (found|reviewed|still)", line))
        assert not ("nothing new" in line and "Codex found" in line), line
        assert not re.search("[a-z][A-Z]", line.partition("See:")[0]), line
        if "new" in kinds:
            assert first.startswith("Codex found 1 serious problem and sent the agent back"), line
        elif status == "broken":
            assert first.startswith("The project's tests (sh t.sh) fail"), line
        elif are_tests_bad or coverage != "whole":
            assert not re.search("minor|nothing new|fixed|pass", first), line
