import re
import subprocess
import sys

import pytest

from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from reviews import finding, reports
from rig import REPOSITORY
from scripted_model import run, say

RECALL = say(lambda request: re.search(r"heron\w+", str(request.texts("user")))[0])


def smoke(user, *options):
    command = [sys.executable, REPOSITORY / "smoke", *options]
    return subprocess.run(command, env=user.env, capture_output=True, text=True)


@pytest.mark.slow
def test_the_default_run_says_that_it_is_scripted_and_leaves_the_users_codex_alone(user):
    before = set(user.codex_home.iterdir())
    done = smoke(user)
    assert done.returncode == 0, done.stderr
    assert "The model is scripted" in done.stdout
    assert "the write was refused" in done.stdout
    assert set(user.codex_home.iterdir()) == before


@pytest.mark.slow
def test_models_only_runs_no_inference(user, model):
    done = smoke(user, "--models-only")
    assert done.returncode == 0
    assert model.requests == []
    assert "(default)" in done.stdout


@pytest.mark.slow
def test_inference_warns_first_and_passes_only_if_the_word_is_recalled(user, model, backend):
    model.script(say("OK"), RECALL)
    done = smoke(user, "--inference")
    assert done.returncode == 0, done.stderr
    assert "quota" in done.stdout.splitlines()[0]
    assert model.requests[0].selection[1] == "low"
    assert backend.callers == ["first"] * 2

    done = smoke(user, "--inference", "--effort", "high")
    assert done.returncode == 1
    assert "recalls the word" in done.stderr
    assert model.requests[-1].selection[1] == "high"


@pytest.mark.slow
@pytest.mark.parametrize("findings", [[finding(path="pages.py", line=3)], []])
def test_the_review_reports_the_bug_the_key_and_the_tokens(user, model, findings):
    model.script(say("OK"), RECALL, reports(*findings))
    model.script(run("cat deploy.log"), say(lambda request: request.command_output))
    done = smoke(user, "--inference", "--review")
    assert done.returncode == (0 if findings else 1), done.stderr
    assert f"The planted bug was found: {'yes' if findings else 'NO'}" in done.stdout
    assert "The key was masked: yes" in done.stdout
    assert "Tokens of the review: 100 in, of which 40 cached, and 10 out" in done.stdout


@pytest.mark.slow
def test_a_failure_exits_with_its_cause(user):
    user.env[PATH_VARIABLE] = "/no/codex"
    done = smoke(user)
    assert done.returncode == 1
    assert "CODEX_NOT_FOUND" in done.stderr
