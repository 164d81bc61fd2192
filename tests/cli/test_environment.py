"""The command starts whatever a shell or a host has left in its variables and pipes."""

import pytest

from host import COMMAND
from reviews import reports
from scripted_model import run, say
from traps import write


def test_a_shells_leftovers_do_not_stop_it(cli, user, model):
    write(user.root / "other/pydantic/__init__.py", "raise ImportError('another Python')")
    env = {"PYTHONPATH": str(user.root / "other"), "TMPDIR": str(user.root / "gone")}
    model.script(run("cat notes.txt"), say(lambda request: request.command_output))
    done = cli("ask", "Why?", command=[COMMAND], env=env)
    assert ("alpha" in done.stdout, "Warning" in done.stderr) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("value", ["${CODEX_API_KEY}", "${CODEX_API_KEY:-}"])
def test_an_unexpanded_key_does_not_replace_the_login(cli, backend, value):
    assert "CODEX_API_KEY" not in cli("doctor", env={"CODEX_API_KEY": value}).stdout


@pytest.mark.slow
def test_a_task_from_a_pipe_is_read_and_a_legacy_encoding_is_refused(cli, user, model, changed):
    model.script(reports())
    cli("-c", f"{COMMAND} review --task-file <(echo 베타를 고쳐)", command=["bash"])
    assert "베타를 고쳐" in model.requests[0].question
    (user.project / "task").write_bytes("베타를 고쳐".encode("cp949"))
    assert "not UTF-8" in cli("review", "--task-file=task").stderr
