"""A finding leaves a review only for a reason."""

from reviews import brief_in, finding, ids_in, reports
from scripted_model import HttpError, say
from traps import write


async def test_a_finding_that_is_only_left_out_stands(rounds, user, model, changed):
    model.script(reports(finding(priority=0), finding("Wrong"), finding("Unwanted")))
    turn = await rounds()
    model.script(reports(withdrawn=[{"id": "F2", "reason": "I misread it."}]), reports())
    second = await rounds(turn, dismiss="F3: By design.")
    assert brief_in(model.requests[-1])["ledger"]["dismissed"]["F3"]["reason"] == "By design."
    assert "Nothing has changed" in model.requests[-1].question
    settled = {key: second["review"][key] for key in ("resolved", "withdrawn", "dismissed")}
    assert ids_in(second) == ["F1"]
    assert settled == {
        "resolved": [],
        "withdrawn": [{"id": "F2", "reason": "I misread it."}],
        "dismissed": ["F3"],
    }
    write(user.project / "notes.txt", "alpha\nmended\n")
    third = (await rounds(turn))["review"]
    assert third["verdict"] == "clean"
    assert third["resolved"] == ["F1"]


async def test_an_edit_is_shown_until_a_round_has_completed(rounds, user, model, changed):
    def refuse(request):
        raise HttpError(400, message="no")

    model.script(reports(finding()), refuse, say("Hm."), reports())
    turn = await rounds()
    write(user.project / "notes.txt", "alpha\nmended\n")
    for _ in range(2):
        assert ids_in(await rounds(turn)) == ["F1"]
    assert (await rounds(turn))["review"]["resolved"] == ["F1"]
    assert "-gamma\n2 +mended" in model.requests[-1].question.partition("<since-")[2]


async def test_a_finding_in_a_file_that_is_no_longer_shown_stands(rounds, user, model, changed):
    model.script(reports(finding()), reports(), reports())
    turn = await rounds()
    write(user.project / "other", "new\n")
    assert ids_in(await rounds(turn, paths="other")) == ["F1"]
    write(user.project / "notes.txt", "\0")
    assert ids_in(await rounds(turn, paths=".")) == ["F1"]


async def test_a_round_that_is_no_review_runs_no_check(rounds, model, faulty):
    model.script(reports(finding(), reviewed=False))
    result = await rounds(prove=True, verify=True)
    assert result["review"]["verdict"] == "notReviewed"
    assert len(model.requests) == 1


async def test_only_its_own_file_or_a_named_fix_resolves_a_finding(rounds, user, model, changed):
    model.script(reports(finding()), reports(), reports(fixed=[{"id": "F1", "where": "README:1"}]))
    turn = await rounds()
    assert (turn["review"]["cwd"], "uncommitted" in turn["review"]["target"]) == (
        str(user.project),
        True,
    )
    write(user.project / "README", "a\n")
    assert ids_in(await rounds(turn)) == ["F1"]
    assert ids_in(await rounds(turn)) == []


async def test_a_dismissal_follows_its_lines_and_covers_no_other_place(rounds, user, model, git):
    write(user.project / "a.py", "x\n" * 300)
    model.script(reports(finding(line=5, path="a.py", priority=3)))
    turn = await rounds()
    write(user.project / "a.py", "y\n" * 50 + "x\n" * 300)
    places = [(55, 3), (255, 3), (56, 0)]
    model.script(reports(*(finding(line=n, path="a.py", priority=p) for n, p in places)))
    result = await rounds(turn, dismiss="F1")
    assert [each["startLine"] for each in result["review"]["findings"]] == [56, 255]
