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


@pytest.mark.parametrize(("files", "target"), [(300, 0.5), (20_000, 1)])
async def test_tool_events(send, repository, files, target):
    """Each is compared with the release's prompt hook."""
    folder, ours = repository("watched", files), SERVERS["ours"]
    command = {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_use_id": "1"}
    edit = command | {"tool_name": "Edit", "tool_input": {"file_path": str(folder / "edited")}}
    send(ours, PROMPT, folder, "--watch-tools")

    async def elapsed(server, event, *words, changes=False):
        if changes:
            write(folder / "edited", str(time.time()))
            time.sleep(0.05)
        began = time.monotonic()
        assert send(server, event | {"prompt_id": str(time.time())}, folder, *words) == b""
        return (time.monotonic() - began) * 1000

    samples = {
        "An edit": partial(elapsed, ours, edit, "--watch-tools"),
        "A command that changes a file": partial(
            elapsed, ours, command, "--watch-tools", changes=True
        ),
        "A command that changes nothing": partial(elapsed, ours, command, "--watch-tools"),
        "release": partial(elapsed, SERVERS.get("release", ours), PROMPT),
    }
    times = {name: (await medians(9, one=sample))["one"] for name, sample in samples.items()}
    floor = times.pop("release")
    for name, value in times.items():
        report(f"{name}, {files:,} files / prompt hook", value, "ms", target, floor)


def test_bytes_over_a_day(send, model, repository):
    model.default, folder = reports(), repository("day", 20)
    for number in range(100):
        send(SERVERS["ours"], PROMPT | {"prompt_id": str(number)}, folder, "--send-task")
        write(folder / f"new{number}.py", "mine = 1\n" * 100)
        assert b"Codex reviewed" in send(SERVERS["ours"], STOP, folder, "--send-task")
    sizes = [len(json.dumps(request.body)) for request in model.requests]
    report("The largest request of 100 prompts / the first", max(sizes), "bytes", 1.5, sizes[0])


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
