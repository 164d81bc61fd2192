"""`ask`, `show` and `doctor`, with the real Codex."""

import asyncio
import json
import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from host import COMMAND, alive, eventually
from machines import WITHOUT_SANDBOX, needs_namespaces
from scripted_model import HttpError, run, say
from traps import cat


def id_in(stderr):
    return re.search(r"--discussion (\S+)", stderr)[1]


@pytest.mark.parametrize("words", [["--help"], ["--version"], ["install", "--help"]])
def test_help_and_version_do_not_import_the_sdk(cli, words):
    done = cli(*words, command=(sys.executable, "-X", "importtime", "-m", "codex_discussion_mcp"))
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "codex-discussion-mcp" in done.stdout
    assert "argparse" in imported
    assert not {"mcp", "pydantic"} & imported


def test_ask_prints_only_the_answer_and_show_prints_the_discussion(cli, user, model):
    assert "No discussions" in cli("show").stdout
    model.script([say("Looking.", phase="commentary"), run("cat notes.txt")], say("답변 🙂"))
    first = cli("ask", "is", "it", "sound?", "--effort", "HIGH")
    assert first.returncode == 0
    assert first.stdout == "답변 🙂\n"
    assert not {"\x1b", "\r"} & set(first.stderr)
    discussion = id_in(first.stderr)

    typed = "\ufeff왜?\r\nWhy?".encode()
    second = cli("ask", "-", "--discussion", discussion, stdin=typed, env={"LC_ALL": "C"})
    assert second.stdout == "echo: 왜?\nWhy?\n"
    assert model.requests[-1].selection[1] == "high"

    assert re.fullmatch(rf"{discussion}  \S+  is it sound\?\n", cli("show").stdout)
    assert "No discussions" in cli("show", "--cwd", user.home).stdout
    assert re.search(
        r"## You\n\n> is it sound\?\n\n## Codex\n\nAnswered by .*\n\n> Looking.\n\n"
        r"    Ran: .*cat notes.txt.*\n\n> 답변 🙂\n\nTokens: .*\n\n"
        r"## You\n\n> 왜\?\n> Why\?\n\n## Codex\n\nAnswered by .*\n\n> echo: 왜\?\n> Why\?\n",
        cli("show", discussion.upper()).stdout,
    )


def test_ask_gives_the_evidence_and_takes_the_further_arguments(cli, model):
    model.script(run("cat notes.txt"), say("notes.txt:9"))
    first = cli("ask", "look")
    assert (
        "Read: notes.txt\nCited, but not in the project: notes.txt:9\nTokens: 200" in first.stderr
    )
    options = ["--fork-from", id_in(first.stderr), "--no-explore", "--answer-schema", "{}"]
    model.script(run("cat notes.txt"), say(lambda request: request.tool_output))
    forked = cli("ask", "again", *options)
    assert forked.returncode == 0
    assert "alpha" not in forked.stdout
    request = model.requests[-1]
    assert "look" in request.texts("user")
    assert request.body["text"]["format"]["schema"] == {}


def test_options_count_on_both_sides_of_the_command(cli, user, model):
    for name in ("a", "b"):
        (user.project / name).write_text("secret")
    model.script(cat("a", "b", "notes.txt"), say(lambda request: request.command_output))
    shown = cli("--deny-read", "a", "ask", "read them", "--deny-read", "b").stdout
    assert "alpha" in shown
    assert "secret" not in shown


def test_a_failed_turn_exits_1_with_its_cause(cli, model):
    def refuse(request):
        raise HttpError(400, message="no such luck")

    model.script(refuse)
    done = cli("ask", "hello")
    assert done.returncode == 1
    assert done.stdout == ""
    assert "no such luck" in done.stderr
    assert "**The turn ended as failed" in cli("show", id_in(done.stderr)).stdout


@pytest.mark.parametrize(
    ("words", "stdin", "cause"),
    [
        (["ask", "-"], b"", "blank"),
        (["ask", "-"], "안녕".encode("cp949"), "not UTF-8"),
        (["ask", "-"], b"x" * 1_000_005, "1,000,000"),
        (["ask", "hi", "--model", "nope"], b"", "Set model to one of"),
        (["ask", "hi", "--discussion", "nope"], b"", "DISCUSSION_NOT_FOUND"),
        (["ask", "hi", "--image", "notes.txt"], b"", "not an image"),
        (["ask", "hi", "--discussion", "d", "--no-explore"], b"", "new discussion only"),
        (["show", "nope"], b"", "DISCUSSION_NOT_FOUND"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_exits_1_with_its_cause(cli, model, words, stdin, cause):
    done = cli(*words, stdin=stdin)
    assert done.returncode == 1
    assert done.stdout == ""
    assert model.requests == []
    assert cause in done.stderr


async def test_ctrl_c_in_a_terminal_cancels_the_turn(user, model, gate, host):
    model.script(gate.say("half \x1b]0;title\x07"))
    screen, tty = pty.openpty()
    os.set_blocking(screen, False)
    shown = bytearray()

    def look():
        with suppress(OSError):
            shown.extend(os.read(screen, 2**16))
        return shown.decode(errors="replace")

    command = [COMMAND, "ask", "hello"]
    with subprocess.Popen(command, env=user.env, cwd=user.project, stdout=tty, stderr=tty) as ask:
        try:
            await eventually(lambda: "half" in look())
            descendants = psutil.Process(ask.pid).children(recursive=True)
        finally:
            ask.send_signal(signal.SIGINT)
        await eventually(lambda: "Continue with" in look())
        assert await asyncio.to_thread(ask.wait) == 130
    os.close(screen)
    os.close(tty)
    assert not alive(descendants)
    assert "half \ufffd]0;title\ufffd" in shown.decode()
    (whole,) = [each["discussionId"] for each in await host.listed()]
    assert whole.endswith(id_in(shown.decode()))
    assert (await host.read({"discussionId": whole}))["status"] == "interrupted"


CHECKS = "codex version config login catalog policy sandbox isolation commands tools replays limits"


def test_doctor_passes_without_inference_and_stores_nothing(cli, model):
    done = cli("doctor")
    assert done.returncode == 0, done.stdout
    assert [line.split()[:2] for line in done.stdout.splitlines() if line[0] != " "] == [
        ["ok", name] for name in [*CHECKS.split(), "hosts"]
    ]
    assert model.requests == []
    assert "No discussions" in cli("show").stdout


def failures(done):
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert report["ok"] is False
    return {c["name"]: c["detail"] for c in report["checks"] if c["status"] == "failed"}


def test_doctor_names_each_fault_once_with_its_fix(cli, user):
    assert "npm install" in failures(cli("doctor", "--json", "--codex-command", "nope"))["codex"]
    user.configure(provider={"requires_openai_auth": True})
    ((name, fix),) = failures(cli("doctor", "--json")).items()
    assert name == "login"
    is_bundled = "codex_cli_bin" in user.env[PATH_VARIABLE]
    assert ("codex-discussion-mcp login" if is_bundled else "codex login") in fix
    (user.codex_home / "config.toml").write_text("model = [")
    (fix,) = failures(cli("doctor", "--json")).values()
    assert "config.toml:1" in fix


@needs_namespaces
def test_doctor_passes_without_a_sandbox_and_gives_the_narrow_cure_first(cli):
    done = cli("doctor", setup=WITHOUT_SANDBOX)
    assert done.returncode == 0
    assert re.search(r"warning sandbox .*AppArmor profile.*seccomp", done.stdout)
