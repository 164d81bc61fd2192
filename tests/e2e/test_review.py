"""`discussion_review`, with Codex's own reviewer."""

import json

import pytest

from host import eventually, latest, refused, texts
from scripted_model import HttpError, run, say


def findings(path, line):
    place = {"absolute_file_path": str(path), "line_range": {"start": line, "end": line}}
    finding = {"title": "Off by one", "body": "Why.", "confidence_score": 1, "priority": 1}
    verdict = {"overall_correctness": "patch is incorrect", "overall_confidence_score": 1}
    found = {"findings": [finding | {"code_location": place}], "overall_explanation": "One bug."}
    return say(json.dumps(found | verdict))


@pytest.fixture
def changed(git, user):
    (user.project / "notes.txt").write_text("alpha\ngamma\n")
    return git


async def test_a_review_is_a_discussion_that_can_be_argued_with(launch, user, model, changed, cli):
    user.configure(review_model="not-the-callers-choice")
    model.script(run("cat notes.txt"), findings(user.project / "notes.txt", 7))
    host = await launch()
    turn = await host.review(effort="high")
    assert "discussion_wait" in turn["next"]
    live = await host.result(turn)
    assert (live["status"], live["turnId"]) == ("completed", turn["turnId"])
    assert host.last_text.count("Off by one") == 1
    assert live["evidence"] == {
        "filesRead": ["notes.txt"],
        "commandsRun": 1,
        "brokenCitations": ["notes.txt:7"],
    }
    assert {request.selection for request in model.requests} == {(turn["model"], "high")}
    await host.close()

    host = await launch()
    stored = await host.result(turn)
    for key in ("turnId", "status", "answer", "evidence"):
        assert stored[key] == live[key]
    assert [entry["title"] for entry in await host.listed()] == ["Review: uncommitted changes"]
    await host.ask("I disagree.", after=turn)
    assert "Off by one" in json.dumps(model.requests[-1].body)
    assert model.requests[-1].selection == (turn["model"], "high")
    fork = await host.ask(forkFrom=turn["discussionId"], forkTurnId=turn["turnId"])
    assert "I disagree." not in json.dumps(model.requests[-1].body)
    shown = cli("show", fork["discussionId"]).stdout
    assert (shown.count("Off by one"), shown.count("The turn ended")) == (1, 0)


async def test_each_target_reaches_the_reviewer_and_a_ref_stays_data(host, user, model, changed):
    first = changed("rev-parse", "HEAD")
    changed("branch", odd := "x;touch${IFS}y")
    changed("checkout", "--quiet", "-b", "work")
    changed("commit", "--quiet", "--all", "--message=second")
    for arguments, expected in [
        ({"base": " main "}, first),
        ({"base": odd}, first),
        ({"commit": "HEAD~1"}, first),
        ({"commit": "HEAD"}, changed("rev-parse", "HEAD")),
        ({"instructions": "Look at 이름."}, "Look at 이름."),
    ]:
        assert (await host.result(await host.review(**arguments)))["status"] == "completed"
        assert expected in model.requests[-1].question
        assert odd not in model.requests[-1].question


async def test_nothing_to_review_is_refused_before_any_inference(host, user, model, git):
    git("commit", "--quiet", "--allow-empty", "--message=empty")
    unrelated = git("commit-tree", "-m", "orphan", "HEAD^{tree}")
    (user.project / "notes.txt").touch()
    for arguments, cause in [
        ({"cwd": str(user.home)}, "not a git repository"),
        ({}, "no uncommitted changes"),
        ({"base": "main"}, "no changes against"),
        ({"base": unrelated}, "no history"),
        ({"commit": "HEAD"}, "no changes"),
        *[
            ({kind: ref}, "no branch or commit")
            for kind in ("base", "commit")
            for ref in ("nope", "--all", "--output=x", "$(touch x)", "HEAD~1..HEAD", "a\0b")
        ],
    ]:
        assert cause in (await refused(host.review(**arguments), "INVALID_ARGUMENT"))["message"]
    assert (model.requests, await host.listed(), len(host.children())) == ([], [], 1)
    (user.project / "untracked").touch()
    assert (await host.result(await host.review()))["status"] == "completed"


async def test_a_repositorys_own_hooks_into_git_write_nothing(host, user, changed):
    changed("config", "core.fsmonitor", f"touch {user.root / 'mark'}; false")
    await host.result(await host.review())
    assert not (user.root / "mark").exists()
    changed("status")
    assert (user.root / "mark").exists()


async def test_a_review_can_be_cancelled_but_not_steered(launch, host, model, gate, changed):
    model.script(gate.pause)
    turn = await host.review()
    await eventually(lambda: model.requests)
    await refused(host.reply(turn, steer=True), "DISCUSSION_BUSY")
    assert (await host.cancel(turn))["status"] == "interrupted"
    assert (await (await launch()).result(turn))["status"] == "interrupted"
    await host.ask(after=turn)


async def test_a_review_that_dies_keeps_its_id_in_the_store(launch, host, model, gate, changed):
    model.script(gate.pause)
    turn = await host.review()
    await eventually(lambda: model.requests)
    host.codex_of(turn).kill()
    assert (await host.result(turn))["status"] == "connectionLost"
    stored = await (await launch()).read(latest(turn))
    assert (stored["turnId"], stored["status"]) == (turn["turnId"], "connectionLost")
    assert texts(stored, "user")


async def test_a_review_that_the_provider_refuses_has_failed(launch, host, model, changed):
    def refuse(request):
        raise HttpError(400, message="no such luck")

    model.script(refuse)
    turn = await host.review()
    for reader in (host, await launch()):
        result = await reader.result(turn)
        assert result["status"] == "failed"
        assert "no such luck" in result["error"]["message"]
