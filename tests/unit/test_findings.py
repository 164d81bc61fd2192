"""Findings from round to round."""

from pathlib import Path

import pytest

from codex_discussion_mcp.review.findings import Brief, Ledger, parse_report
from codex_discussion_mcp.review.round import Round
from codex_discussion_mcp.review.target import Change, Target
from reviews import finding, report

CHANGE = Change(old="a", new="b", root="..", file_count=1, files={"../lib/x.py": "M 1"})


def judged(answer, ledger=None):
    brief = Brief(target=Target(), change=CHANGE, ledger=ledger or Ledger())
    return Round(brief=brief, project=Path("/repo/app"), report=parse_report(answer))


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        (report(), "clean"),
        (f"```json\n{report(finding(body='Use ```x```.'))}\n```\n", "findings"),
        (report(reviewed=False), "notReviewed"),
        (report(reviewed="true"), "notReviewed"),
        (report(finding(priority=7)), "notReviewed"),
        ('{"reviewed": true, "summary": "Fine."}', "notReviewed"),
        (f"It looks fine. {report()}", "notReviewed"),
        (report()[:-5], "notReviewed"),
        ("", "notReviewed"),
    ],
)
def test_only_the_object_that_was_asked_for_is_a_review(answer, verdict):
    assert judged(answer).verdict(is_completed=True) == verdict
    assert judged(answer).verdict(is_completed=False) == "notReviewed"


def test_ids_last_and_are_never_used_again():
    first = judged(report(*(finding(title) for title in "abcd"))).ledger
    again = [
        finding("a, in other words", id=" f1"),
        finding("B"),  # Codex forgot its id.
        finding("c"),
        finding("c, in other words", id="F3"),
        finding("e", id="F1"),
        finding("f", id="F99", priority=0),
    ]
    second = judged(report(*again), first.dismissing(["F3"])).ledger
    titles = {name: each.title for name, each in second.standing.items()}
    assert list(titles.items()) == [
        ("F6", "f"),
        ("F1", "a, in other words"),
        ("F2", "B"),
        ("F5", "e"),
    ]
    assert (second.resolved, list(second.dismissed)) == (["F4"], ["F3"])
    assert judged("no review", second).ledger == second
    assert list(judged(report(finding("d", id="F4")), second).ledger.standing) == ["F7"]


@pytest.mark.parametrize("path", ["/repo/lib/x.py", "./../lib/x.py", "lib/x.py"])
def test_a_path_is_made_relative_to_the_project(path):
    assert "— ../lib/x.py:2-2" in judged(report(finding(path=path))).as_text()


def test_a_proof_counts_only_in_a_review_that_asked_for_one():
    offered = finding(proof={"command": "false"})
    assert judged(report(offered)).ledger.standing["F1"].proof is None
