"""Reading a model's review, and its findings from round to round."""

import json
from dataclasses import replace

import pytest

from codex_discussion_mcp.review.evidence import Proof, Replay
from codex_discussion_mcp.review.ledger import Ledger
from codex_discussion_mcp.review.report import parse_report
from codex_discussion_mcp.util.errors import DiscussionError
from reviews import finding, report


def with_proof(ledger):
    proof, replay = Proof(command="x"), Replay(status="proven")
    return ledger.updating(replace(ledger.standing["F1"], proof=proof, replay=replay))


def entered(*findings, into=None):
    return (into or Ledger()).adding(parse_report(report(*findings)).findings)[0]


def titles(ledger):
    return {name: each.title for name, each in ledger.by_urgency.items()}


@pytest.mark.parametrize(
    "answer",
    [
        f"```json\n{report(finding(body='Use ```x```.'))}\n```\n",
        f'Here it is, for {{"a": 1}} and {{x}}:\n{report(finding())}\nI hope that helps.',
        report(finding(body="one\ntwo")).replace("\\n", "\n"),
        report(finding()) * 2,
        json.dumps({"review": json.loads(report(finding()))}),
        json.dumps({"findings": [finding()]}),
        report(finding(), reviewed="true"),
        "```" + " " * 400_000 + report(finding(body="\ud83d")) + "``",
    ],
    ids=range(8),
)
def test_one_review_anywhere_in_the_answer_is_taken(answer):
    found = parse_report(answer)
    assert found.reviewed
    assert [each.title for each in found.findings] == ["Off by one"]


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "Looks good!",
        '{"reviewed": true, "summary": "Fine."}',
        '{"findings": []}',
        '{"reviewed": true, "findings": null}',
        '{"reviewed": true, "findings": [{"title": "a"}], "findings": []}',
        report(finding()) + report(),
        report(finding())[:-5],
        f"Say {report()} if all is well. But: {report(finding())[:-30]}",
        '{"a" ' * 100_000 + report(),
        '{"a":' * 100_000,
    ],
    ids=range(11),
)
def test_an_answer_that_cannot_be_read_is_no_review(answer):
    assert parse_report(answer) is None


@pytest.mark.parametrize(
    ("odd", "read"),
    [
        ({"priority": "P2"}, {"priority": 2}),
        ({"priority": "low"}, {"priority": 3}),
        ({"priority": None}, {"priority": 1}),
        ({"confidence": "80%"}, {"confidence": 0.8}),
        ({"confidence": None}, {"confidence": 0.5}),
        ({"startLine": None, "endLine": None}, {"start_line": 0, "end_line": 0}),
        ({"startLine": "7", "endLine": None}, {"start_line": 7, "end_line": 7}),
        ({"startLine": 9, "endLine": 4}, {"start_line": 4, "end_line": 9}),
        ({"path": "a.py:3-5", "startLine": None, "endLine": None}, {"path": "a.py", "end_line": 5}),
        ({"path": None, "file": "a.py"}, {"path": "a.py"}),
        ({"body": "See \ue200cite\ue202a\ue201"}, {"body": "See [cite a]"}),
        ({"title": None}, {"title": "Why."}),
        ({"proof": 7, "id": 3}, {"proof": None}),
    ],
)
def test_an_odd_field_is_read_and_costs_no_finding(odd, read):
    first, _ = parse_report(report(finding() | odd, "Only a sentence")).findings
    assert {name: getattr(first, name) for name in read} == read


def test_ids_last_and_are_never_used_again():
    first = entered(*(finding(f"Defect {letter}") for letter in "wxyz")).dismissing(["F3"])
    second = entered(
        finding("In other words", id=" f1"),
        finding("DEFECT X"),  # Codex forgot its id.
        finding("Defect y"),
        finding("Defect y, in other words", id="F3"),
        finding("Another", id="F1"),
        finding("Urgent", id="F99", priority=0),
        into=first,
    ).settling(["F4"], {"F2": "I misread it."})
    assert list(titles(second).items()) == [
        ("F6", "Urgent"),
        ("F1", "In other words"),
        ("F5", "Another"),
    ]
    assert second.resolved == ["F4"]
    assert list(second.dismissed) == ["F3"]
    assert list(second.withdrawn) == ["F2"]
    assert "F7" in entered(finding("Defect z", id="F4"), into=second).standing


@pytest.mark.parametrize(
    "other",
    [
        finding("Data is lost", id="F1", path="other.py"),
        finding("Off by one", id="F1", path="other.py"),
        finding("Data is lost", id="F1", body="The file is truncated."),
    ],
)
def test_the_id_of_a_dismissed_or_proven_finding_does_not_pass_to_another_defect(other):
    first = entered(finding())
    proven = with_proof(first)
    for ledger in (first.dismissing(["F1"]), proven):
        assert entered(other, into=ledger).standing["F2"].proof is None


def test_a_dismissed_finding_that_returns_as_graver_is_new():
    ledger = entered(finding(priority=3)).dismissing(["F1"])
    assert list(
        entered(finding("Off by one loses data", id="F1", priority=0), into=ledger).standing
    ) == ["F2"]


def test_a_proof_that_was_proven_cannot_be_replaced():
    ledger = with_proof(entered(finding()))
    again, _ = ledger.adding([replace(ledger.standing["F1"], proof=Proof(command="true"))])
    assert again.standing["F1"].proof.command == "x"


def test_a_dismissal_may_have_a_reason_or_several_ids():
    ledger = entered(*(finding(title) for title in "wxyz"))
    dismissed = ledger.dismissing(["f1, F2", "F3: by design, see F4"]).dismissed
    assert {name: each.reason for name, each in dismissed.items()} == {
        "F1": "",
        "F2": "",
        "F3": "by design, see F4",
    }
    for entry in ("F9", "all of them"):
        with pytest.raises(DiscussionError, match="there is no finding"):
            ledger.dismissing([entry])
