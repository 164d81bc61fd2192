"""Reviews, through MCP, the terminal and a git hook."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from host import COMMAND, answer, eventually, latest, refused
from reviews import brief_in, finding, proves, reports
from rig import REPOSITORY
from scripted_model import HttpError, say
from traps import write


def standing(result):
    return [(each["id"], each["inDiff"]) for each in result["review"]["findings"]]


async def test_a_review_converges_over_rounds_and_restarts(launch, user, model, changed):
    write(user.project / "AGENTS.md", "house-rule")
    changed("add", "AGENTS.md")
    changed("commit", "-qm", "rules")
    changed("branch", odd := "x;touch${IFS}y")
    found = [finding("Minor", 1, priority=3), finding(), finding("Gone", 7, path="nosuch")]
    model.script(*proves(*found))
    host = await launch()
    turn = await host.review(base=odd, instructions="Concurrency only.", effort="high")
    live = await host.result(turn)
    request = model.requests[-1]
    assert "+gamma" in request.question
    for sign in ("Concurrency only.", "house-rule", changed("rev-parse", "HEAD")):
        assert sign in json.dumps(request.body)
    assert "format" not in request.body.get("text", {})
    assert standing(live) == [("F2", True), ("F3", False), ("F1", False)]
    assert "- [P1] Off by one — notes.txt:2-2" in live["answer"]
    assert live["evidence"]["brokenCitations"] == ["nosuch:7"]
    assert live["usage"]["inputTokens"] == 100
    await host.close()

    write(user.project / "notes.txt", "fixed\nbeta\n")
    host = await launch()
    stored = await host.result(turn)
    for key in ("turnId", "status", "answer", "review", "evidence"):
        assert stored[key] == live[key]
    await host.ask("I disagree.", after=turn)
    await refused(host.review(**latest(turn), dismiss="F9"), "INVALID_ARGUMENT")
    model.script(reports(finding("Minor", 1, id="F1"), found[2], finding("New")))
    second = await host.result(await host.review(**latest(turn), dismiss="f3"))
    brief = brief_in(model.requests[-1])
    assert brief["target"]["base"] == odd
    assert brief["changedSinceLastRound"] == ["notes.txt"]
    assert list(brief["ledger"]["standing"]) == ["F2", "F1"]
    assert list(brief["ledger"]["dismissed"]) == ["F3"]
    assert standing(second) == [("F1", True), ("F4", False)]
    assert second["review"]["resolved"] == ["F2"]
    assert second["review"]["dismissed"] == ["F3"]

    changed("checkout", "-q", ".")  # The fixes have left no diff.
    model.script(reports())
    assert (await host.result(await host.review(**latest(turn))))["review"]["verdict"] == "clean"
    assert [entry["title"][:14] for entry in await host.listed()] == ["Review against"]


async def test_a_review_can_be_steered_and_no_early_end_is_clean(
    launch, host, model, gate, changed
):
    model.script([gate.pause, reports()], reports(finding()))
    turn = await host.review()
    await eventually(lambda: model.requests)
    await host.reply(turn, "Look at line 2.", steer=True)
    gate.set()
    assert standing(await host.result(turn)) == [("F1", True)]
    gate.clear()
    model.script([reports(), gate.pause])
    again = await host.review(**latest(turn))
    await host.read_until(again, answer)
    await host.cancel(again)
    for reader in (host, await launch()):
        result = await reader.result(turn)
        assert result["review"]["verdict"] == "notReviewed"
        assert standing(result) == [("F1", True)]


async def test_findings_that_do_not_fit_stay_readable(launch, model, changed):
    model.script(reports(*(finding(f"Defect {number}.", body="x" * 300) for number in range(30))))
    host = await launch("--page-bytes", 4000)
    result = await host.result(await host.review())
    assert len(host.last_text.encode()) <= 4000
    assert len(result["review"]["findings"]) + result["omitted"]["findings"] == 30
    whole = result["answer"] + await host.whole_answer(result, cursor=result["nextCursor"])
    assert all(f"Defect {number}." in whole for number in range(30))
    review = json.loads(await host.whole_answer(result, cursor=result["review"]["cursor"]))
    assert len(review["findings"]) == 30


async def test_nothing_that_the_repository_configures_runs_outside_the_sandbox(host, user, changed):
    write(user.project / ".gitattributes", "* filter=x")
    write(user.project / "notes.txt", "alpha\nBETA\n")  # The same size, so git must look inside.
    changed("config", "core.fsmonitor", f"touch {user.root}/mark-1; false")
    changed("config", "filter.x.clean", f"touch {user.root}/mark-2; cat")
    await host.result(await host.review())
    await host.close()
    assert list(user.root.glob("mark-*")) == []
    changed("status")
    assert len(list(user.root.glob("mark-*"))) == 2


def test_the_terminal_exits_0_only_for_a_real_review_or_an_empty_diff(cli, user, model, git):
    def refuse(request):
        raise HttpError(400, message="no such luck")

    assert cli("review").returncode == 0
    assert model.requests == []
    assert cli("review", "--base=nope").returncode == 2
    write(user.project / "notes.txt", "alpha\ngamma\n")
    hostile = finding(body="\x1b[2J\r\u202e\n::error::forged", priority=2)
    model.script(reports(hostile), reports(hostile), say("Looks good!"), refuse)
    shown = cli("review", "be", "strict")
    assert shown.returncode == 1
    assert "F1 [P2] Off by one" in shown.stdout
    assert "2 | gamma" in shown.stdout
    assert not any(sign in shown.stdout for sign in ("\x1b", "\r", "\u202e", "::error"))
    passed = cli("review", "--fail-on=p1", "--format=json")
    assert passed.returncode == 0
    assert standing(json.loads(passed.stdout)["results"][0]) == [("F1", True)]
    assert cli("review").returncode == 2
    failed = cli("review", "--format=sarif")
    (sarif,) = json.loads(failed.stdout)["runs"]
    assert failed.returncode == 2
    assert sarif["invocations"][0]["executionSuccessful"] is False
    assert "results" not in sarif


@pytest.mark.slow
def test_the_terminals_flags_choose_the_target_and_dismiss(cli, user, model, git):
    def reviewed(*flags):
        model.script(reports(finding()))
        (result,) = json.loads(cli("review", "--format=json", *flags).stdout)["results"]
        sent = json.dumps(model.requests[-1].body)
        return [name for name in names if f"{name}.py" in sent], result

    names = ["older", "newer", "staged", "untracked"]
    for name in names:
        write(user.project / f"{name}.py", "pass\n")
    for name in names[:2]:
        git("add", f"{name}.py")
        git("commit", "-m", name)
    git("add", "staged.py")
    assert reviewed("--commit=HEAD~")[0] == ["older"]
    assert reviewed("--range=HEAD~2..HEAD")[0] == ["older", "newer"]
    assert reviewed("--staged")[0] == ["staged"]
    files, first = reviewed("--path=untracked.py")
    assert files == ["untracked"]
    _, second = reviewed("--discussion", first["discussionId"], "--dismiss=F1")
    assert second["review"]["dismissed"] == ["F1"]


def test_sarif_has_paths_from_the_root_and_no_markup(cli, user, model, git):
    write(user.project / "app/a b.py", "x")
    model.script(reports(finding("See [this](1) {0}", 0, path="a b.py")))
    log = json.loads(cli("review", "--format=sarif", "--cwd", user.project / "app").stdout)
    (result,) = log["runs"][0]["results"]
    assert result["message"]["text"].startswith(r"See \[this\](1) {{0}}")
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "app/a%20b.py"},
        "region": {"startLine": 1, "endLine": 1},
    }
    assert {"fullDescription", "help"} < log["runs"][0]["tool"]["driver"]["rules"][0].keys()
    assert log["$schema"][-10:] == "2.1.0.json"
    assert log["runs"][0]["properties"]["coverage"]["seen"] == 1
    if schema := os.environ.get("SARIF_SCHEMA"):  # The path of OASIS's file, which we do not ship.
        jsonschema.validate(log, json.loads(Path(schema).read_bytes()))


@pytest.mark.slow
def test_the_hook_reviews_what_is_being_committed(cli, user, model, changed):
    (hook,) = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    config = {"repos": [{"repo": "local", "hooks": [hook | {"language": "system"}]}]}
    write(user.root / "hooks.yaml", yaml.safe_dump(config))
    user.env["PATH"] = f"{Path(COMMAND).parent}:{user.env['PATH']}"
    install = [sys.executable, "-m", "pre_commit", "install", "--config", user.root / "hooks.yaml"]
    assert cli(command=install).returncode == 0
    model.script(reports(finding()), reports(finding(priority=2)))
    with pytest.raises(subprocess.CalledProcessError):
        changed("commit", "-qam", "second")  # -a stages into an index of its own.
    assert "+gamma" in model.requests[-1].question
    changed("commit", "-qm", "second", "notes.txt")
    assert changed("log", "-1", "--format=%s") == "second"
