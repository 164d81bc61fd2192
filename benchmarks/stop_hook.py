"""What the stop hook costs: the time of its events, and the lines that it sends."""

import json
import subprocess
import time
from functools import partial

import pytest

from hook_events import PROMPT, STOP
from measuring import SERVERS, compare, each, medians, report
from reviews import reports
from traps import write

pytestmark = pytest.mark.timeout(3600)


@pytest.fixture
def send(user):
    def send(server, event, folder, *words):
        event = event | {"session_id": server[0], "cwd": str(folder)}
        command, stdin = [*server, "hook", "claude", *words], json.dumps(event).encode()
        done = subprocess.run(command, input=stdin, cwd=folder, env=user.env, capture_output=True)
        assert done.returncode == 0
        return done.stdout.strip(b"{}\n")

    return send


@pytest.mark.parametrize("files", [20, 10_000])
async def test_events_with_no_review(send, repository, files):
    folder = repository("unchanged", files)

    async def elapsed(wanted, server):
        times = {}
        for name, event in ("prompt", PROMPT | {"prompt_id": str(time.time())}), ("stop", STOP):
            began = time.monotonic()
            assert send(server, event, folder, "--codex-command=absent") == b""
            times[name] = (time.monotonic() - began) * 1000
        return times[wanted]

    for name in ("prompt", "stop"):
        times = await medians(15, **each(partial(elapsed, name)))
        floor = times.get("release")
        measure = f"The {name} hook in {files:,} files / release"
        report(measure, times["ours"], "ms", floor and 1.5, floor)


def test_lines_sent(send, model, repository):
    model.default, shares = reports(), {}
    for name, server in SERVERS.items():
        folder, asked = repository(name, 20), len(model.requests)
        for number in range(10):
            send(server, PROMPT | {"prompt_id": str(number)}, folder)
            write(folder / f"new{number}.py", "mine = 1\n" * 100)
            assert b"Codex reviewed" in send(server, STOP, folder)
        questions = [request.question for request in model.requests[asked:]]
        shares[name] = sum(question.count("+mine = 1") for question in questions) / 1000
    compare("Times that a line is sent, over ten prompts", shares, "", 1.2)


def test_a_pull(send, model, repository, git):
    model.default, threads = reports(), {}
    for name, server in SERVERS.items():
        theirs, asked = repository(f"{name}-theirs", 20), len(model.requests)
        git("clone", "-q", theirs, mine := theirs.with_name(name))
        for number in range(50):
            write(theirs / f"pulled{number}.py", f"theirs = {number:10}\n" * 1000)
        git("-C", theirs, "add", ".")
        git("-C", theirs, "commit", "-qm", "1 MB")
        send(server, PROMPT, mine)
        git("-C", mine, "pull", "-q")
        send(server, STOP, mine)
        threads[name] = len(model.requests) - asked
    compare("Threads for a prompt that only pulls 1 MB", threads, "", 0)
