"""`--format github`: annotations and a summary, in which no finding's text is a command."""

import json
import re

import pytest

from reviews import finding, reports
from scripted_model import say
from traps import write

pytestmark = pytest.mark.slow

TRAP = "x\n::add-mask::a\r  ::stop-commands::b ##[error]c %0A::error::d\n\u3000::Error::e"


def commands_in(done):
    """As GitHub's runner reads both streams."""
    lines = re.split("[\r\n]", done.stdout + done.stderr)
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


@pytest.fixture
def summary(user):
    user.env["GITHUB_STEP_SUMMARY"] = str(file := user.root / "summary.md")
    return file


def test_each_finding_is_an_annotation_at_its_path_in_the_repository(
    cli, user, model, git, summary
):
    write(user.project / "sub/a, b.txt", "one\ntwo\n")
    summary.write_text("An earlier step's.\n")
    model.script(reports(finding(path="sub/a, b.txt"), finding("Minor", 0, priority=3)))
    done = cli("review", "--format=github", cwd=user.project / "sub")
    assert done.returncode == 1
    first, second = commands_in(done)
    assert first.startswith(
        "::error file=sub/a%2C b.txt,line=2,endLine=2,title=F1 [P1] Off by one::"
    )
    assert re.match(r"::notice file=[^,]*notes.txt,title=F2", second)
    assert summary.read_text().startswith("An earlier step's.\n## Codex review: findings")
    assert "### F1 [P1] Off by one" in summary.read_text()


@pytest.mark.parametrize(("form", "count"), [("github", 1), ("text", 0), ("json", 0), ("sarif", 0)])
def test_no_text_of_a_models_becomes_a_workflow_command(cli, model, changed, summary, form, count):
    model.script(reports(finding(TRAP, body=f"{TRAP} <img src=x>"), summary=TRAP))
    done = cli("review", f"--format={form}")
    assert len(commands_in(done)) == count
    assert "##[" not in done.stdout
    if form == "json":
        assert (
            json.loads(done.stdout)["results"][0]["review"]["findings"][0]["body"][:4] == TRAP[:4]
        )
    if form == "github":
        assert not re.search(r"(?m)^(?!    ).*<img", summary.read_text())


def test_no_name_in_a_warning_becomes_a_workflow_command(cli, user, model, changed):
    (user.project / "##[error]a\n::error::b.bin").write_bytes(b"\0" * 500)
    model.script(reports())
    (command,) = commands_in(cli("review", "--format=github"))
    assert command.startswith("::warning title=Codex review::Not sent")


def test_a_refuted_finding_opens_no_alert(cli, model, changed, summary):
    model.script(reports(finding()), say(json.dumps({"check": "refuted", "reason": "No."})))
    assert commands_in(cli("review", "--verify", "--format=github")) == []
    assert "Off by one (refuted)" in summary.read_text()


@pytest.mark.parametrize("words", [[], ["--base=absent"]], ids=["prose", "refused"])
def test_no_review_is_an_error_in_both_places(cli, model, changed, summary, words):
    model.script(say("Looks fine."))
    done = cli("review", "--format=github", *words)
    assert done.returncode == 2
    assert commands_in(done)[0].startswith("::error title=Not reviewed::")
    assert "**Not reviewed.**" in summary.read_text()
