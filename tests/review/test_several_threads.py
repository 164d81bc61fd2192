"""What a round makes of several threads: the parts of a change, a panel, and checks."""

import json

from reviews import (
    files_in,
    finding,
    large_change,
    notebook,
    reports,
)
from scripted_model import HttpError, say
from scripted_rounds import refusal_of
from traps import write

PLAN = "# Plan\n1. Drop the table.\n2. Copy its rows.\n"

CONFIRMED = say('{"check": "confirmed", "reason": "So it is."}')


MODULES = [f"src/module{number}.py" for number in range(4)]


def one_for_each_part(request):
    name = files_in(request)[0]
    return reports(finding(f"Defect in {name}", path=name))(request)


def paths_in(result):
    return sorted(each["path"] for each in result["review"]["findings"])


async def test_a_round_with_a_failed_part_resolves_nothing_and_the_next_does(
    rounds, user, model, git
):
    def respond(request):
        return (say("Hm.") if MODULES[2] in files_in(request) else reports())(request)

    large_change(user.project)
    model.default = one_for_each_part
    turn = await rounds()
    for name in MODULES:
        write(user.project / name, (user.project / name).read_text() + "edited = 1\n")
    model.default = respond
    result = await rounds(turn)
    assert paths_in(result) == MODULES
    model.default = reports()
    result = await rounds(turn)
    assert result["review"]["verdict"] == "clean"


async def test_only_the_most_urgent_findings_are_checked(rounds, model, changed):
    model.script(reports(*(finding(f"Defect {n}", priority=3 if n < 2 else 1) for n in range(12))))
    model.default = say('{"check": "confirmed", "reason": "So it is."}')
    result = await rounds(verify=True)
    assert [each["id"] for each in result["review"]["findings"] if "check" not in each] == [
        "F1",
        "F2",
    ]
    assert result["warnings"][0].endswith("Left out: F1, F2")
    assert result["review"]["threads"] == 11


def by_model(own, member):
    return lambda request: (member if request.selection[0] == "other" else own)(request)


def out_of_quota(request):
    raise HttpError(429, type="usage_limit_reached", message="spent")


async def test_a_panel_member_at_its_limit_is_no_pass(rounds, model, changed):
    model.default = by_model(reports(), out_of_quota)
    done = await rounds(panel="other")
    assert done["exit"] == 2
    assert done["review"]["coverage"]["unseen"] == [{"path": "notes.txt", "reason": "failed"}]


async def test_a_members_finding_counts_when_the_own_thread_fails(rounds, model, changed):
    model.default = by_model(say("Hm."), reports(finding(priority=0)))
    assert (await rounds(panel="other"))["exit"] == 1


async def test_findings_in_a_notebook_are_merged_and_checked_by_their_cell(
    rounds, user, model, committed
):
    write(user.project / "a.ipynb", notebook("import os", "x = 1\ny = 0"))
    found = reports(finding(line=5, path="a.ipynb"))
    model.default = lambda r: (CONFIRMED if "<check>" in r.question else found)(r)
    assert len((await rounds(panel="other", verify=True))["review"]["findings"]) == 1
    assert "a.ipynb, cell 2" in model.requests[-1].question


async def test_a_plan_has_a_panel_and_checks_but_no_proofs(rounds, model):
    def respond(request):
        if request.question.startswith("<check>"):
            return say(
                json.dumps({"check": "confirmed", "reason": str("Drop" in request.question)})
            )(request)
        return reports(finding("Rows are lost", path="plan"))(request)

    model.default = respond
    result = await rounds(plan=PLAN, panel="other", verify=True)
    (found,) = result["review"]["findings"]
    assert len(found["foundBy"]) == 2
    assert found["check"] == {"status": "confirmed", "reason": "True"}
    assert "no code to run" in await refusal_of(rounds(result, prove=True))
    assert "not for a plan" in await refusal_of(rounds(plan=PLAN, prove=True))
