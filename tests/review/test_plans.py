"""Reviews of a plan."""

import pytest

from host import latest, refused
from reviews import finding, ids_in, reports
from traps import write

PLAN = "# Plan\n1. Drop the table.\n2. Copy its rows.\n"


async def test_a_plan_needs_no_git_and_has_rounds(host, model):
    model.script(
        reports(finding("Rows are lost", path="plan", body="See notes.txt:9"), finding("Vague", 1))
    )
    turn = await host.result(await host.review(plan=PLAN))
    assert "2: 1. Drop the table." in model.requests[-1].question
    assert "wrong assumption" in model.requests[-1].question
    assert [(f["path"], f["startLine"]) for f in turn["review"]["findings"]] == [
        ("plan", 2),
        ("plan", 0),
    ]
    assert turn["evidence"]["brokenCitations"] == ["notes.txt:9"]
    model.default = reports()
    assert ids_in(await host.result(await host.review(**latest(turn), dismiss="F2"))) == ["F1"]
    mended = PLAN.replace("Drop the table", "Keep the table")
    last = await host.result(await host.review(**latest(turn), plan=mended))
    assert "-1. Drop the table.\n+1. Keep the table." in model.requests[-1].question
    assert last["review"]["verdict"] == "clean"
    assert last["review"]["resolved"] == ["F1"]
    for given, cause in [
        ({"staged": True}, "reviews a plan"),
        ({"plan": "x" * 200_001}, "200,000"),
    ]:
        refusal = await refused(host.review(**latest(turn), **given), "INVALID_ARGUMENT")
        assert cause in refusal["message"]


@pytest.mark.slow
def test_the_terminal_reads_a_file_or_stdin(cli, user, model, changed):
    (user.project / "PLAN.md").write_text(PLAN, encoding="utf-8-sig", newline="\r\n")
    model.script(reports(finding("Rows are lost", path="plan")), reports(), reports())
    shown = cli("review", "--plan", "PLAN.md")
    assert shown.returncode == 1
    assert "PLAN.md:2, confidence 0.8\n      2 | 1. Drop" in shown.stdout
    assert cli("review", "--discussion=last", "--plan=-", stdin=PLAN.encode()).returncode == 1
    write(user.project / ".env", "secret")
    for words in (["--plan=-"], ["--plan=.env"], ["--plan=absent"], ["--plan="]):
        assert cli("review", *words).returncode == 2
    assert len(model.requests) == 2
