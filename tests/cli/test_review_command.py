"""`review` in a terminal: its targets, its options and its exit status."""

import json
import shutil

import pytest

from codex_discussion_mcp.git.command import Git
from reviews import (
    brief_in,
    finding,
    proving,
    reports,
)
from traps import write


@pytest.fixture
def topic(faulty):
    """The faulty change is on origin/topic alone."""
    faulty("switch", "-qc", "topic")
    faulty("add", ".")
    faulty("commit", "-qm", "value")
    faulty("update-ref", "refs/remotes/origin/topic", "HEAD")
    faulty("switch", "-q", "main")
    faulty("branch", "-qD", "topic")


@pytest.mark.slow
@pytest.mark.parametrize(("command", "status"), [(None, 0), ("true", 0), ("test ! -e uv.lock", 1)])
def test_a_lock_file_alone_spends_no_turn(cli, user, model, git, command, status):
    write(user.project / "uv.lock", "x\n")
    done = cli("review", *(["--test-command", command] if command else []))
    assert (done.returncode, model.requests) == (status, [])
    assert "uv.lock" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["origin/topic"], "--range HEAD..origin/topic"),
        (["topic"], "--range HEAD..origin/topic"),
        (["main..origin/topic"], "--range main..origin/topic"),
        (["main"], "--base main"),
        (["HEAD"], "--commit HEAD"),
        (["--base", "topic"], "origin/topic"),
    ],
)
def test_a_revision_in_the_wrong_place_shows_the_right_command(cli, model, topic, words, shown):
    done = cli("review", *words)
    assert (done.returncode, model.requests) == (2, [])
    assert shown in done.stderr


@pytest.mark.slow
def test_a_recheck_needs_the_reviewed_branch(cli, model, git, topic):
    steps = proving("! grep -q wrong value", fix="echo right > value")
    model.script(*steps, reports(finding(proof="proof-1", path="value", line=1)))
    assert cli("review", "--range=main..origin/topic", "--prove").returncode == 1
    done = cli("review", "--recheck=last")
    assert (done.returncode, "origin/topic" in done.stdout) == (2, True)
    git("switch", "-qc", "topic", "origin/topic")
    assert "F1 stillFails" in cli("review", "--recheck=last").stdout


def reviewed(cli, *words):
    done = cli("review", "--format=json", *words)
    return done.returncode, json.loads(done.stdout)["results"][0]


def test_a_change_that_hides_itself_does_not_pass(cli, user, model, git):
    write(user.project / ".codex-discussion.toml", 'deny_read = ["evil.py"]')
    write(user.project / "evil.py", "pass")
    model.script(reports(), reports(finding(priority=3)))
    code, result = reviewed(cli)
    assert code == 2
    assert result["review"]["verdict"] == "notReviewed"
    assert result["review"]["coverage"] == {
        "files": 2,
        "seen": 1,
        "unseen": [{"path": "evil.py", "reason": "hidden"}],
    }
    assert "The change hides from Codex: evil.py" in result["warnings"]
    shown = cli("review", "--fail-on=P1")
    assert shown.returncode == 2
    assert "Reviewed 1 of 2 files" in shown.stdout


def test_an_edit_during_the_review_does_not_change_the_round(cli, user, model, changed):
    def edit(request):
        write(user.project / "notes.txt", "edited meanwhile\nbeta\n")
        return []

    model.script([edit, reports(finding("Second", 2), finding("First", 1))])
    shown = cli("review").stdout
    assert "notes.txt:2, confidence 0.8\n      2 | gamma" in shown
    assert "notes.txt:1, confidence 0.8, outside the diff\n      1 | alpha" in shown


@pytest.mark.slow
def test_prove_stays_on_until_the_terminal_turns_it_off(cli, user, model, faulty):
    model.default = reports()
    again = "--discussion", reviewed(cli, "--prove")[1]["discussionId"]
    reviewed(cli, *again)
    assert brief_in(model.requests[-1])["prove"]
    model.script(reports(finding(proof="proof-1")))
    assert reviewed(cli, *again, "--no-prove")[1]["review"]["findings"][0]["proof"] is None


def test_a_review_whose_store_is_lost_can_be_read_and_has_no_further_round(
    cli, user, model, faulty
):
    model.script(reports(finding()))
    discussion = reviewed(cli)[1]["discussionId"]
    shutil.rmtree(user.codex_home / "codex-discussion")
    assert "Off by one" in cli("show", discussion).stdout
    assert cli("review", "--recheck", discussion).returncode == 2
    done = cli("review", "--discussion", discussion, "--format=json")
    assert (done.returncode, json.loads(done.stdout)["error"]["kind"]) == (2, "recordLost")


def test_pre_commits_range_is_reviewed(cli, model, changed):
    changed("commit", "-qam", "second")
    model.default = reports(finding())
    env = {"PRE_COMMIT_FROM_REF": "HEAD~1", "PRE_COMMIT_TO_REF": "HEAD"}
    assert cli("review", "--staged", env=env).returncode == 1
    assert "+gamma" in model.requests[-1].question


def test_a_flags_value_is_not_taken_for_the_hook_command(cli, model, changed):
    model.default = reports(finding())
    assert cli("--deny-read", "hook", "review").returncode == 1


@pytest.mark.slow
def test_the_terminal_says_cancelled_where_that_was_the_cause(cli, model, changed, gate):
    model.default = gate.say("half")
    done = cli("review", "--timeout=4")
    assert done.returncode == 2
    assert "notes.txt: cancelled" in done.stdout
    assert "failed" not in done.stdout + done.stderr


def test_a_worktree_whose_git_folder_is_gone_is_named(cli, user):
    (user.project / ".git").write_text("gitdir: /moved/.git/worktrees/a\n")
    said = cli("review").stderr
    assert ("/moved/.git/worktrees/a" in said, "git worktree repair" in said) == (True, True)


@pytest.mark.parametrize("count", ["", "many"])
async def test_an_unusable_count_of_git_settings_is_none(user, git, monkeypatch, count):
    monkeypatch.setenv("GIT_CONFIG_COUNT", count)
    assert await Git(user.project).commit("HEAD") == git("rev-parse", "HEAD")
