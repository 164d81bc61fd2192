"""What the stop hook costs: the time of its events, and the lines that it sends."""

import json
import resource
import shutil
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


def cpu_milliseconds(work):
    """Of the processes that `work` starts and waits for."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    work()
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1000


class Agent:
    """Sends one server the events of Claude Code at work."""

    def __init__(self, send, server, folder):
        self.send = lambda event: send(server, event, folder, "--watch-tools")
        self.file = folder / "edited.py"

    def prompt(self):
        self.send(PROMPT | {"prompt_id": str(time.time())})

    def change(self):
        write(self.file, f"now = {time.time()}\n")
        time.sleep(0.05)

    def call(self, name, tool="Bash"):
        given = {"file_path": str(self.file)}
        self.send(
            {"hook_event_name": name, "tool_name": tool, "tool_use_id": "1", "tool_input": given}
        )

    def command(self, *, changes):
        self.call("PreToolUse")
        if changes:
            self.change()
        self.call("PostToolUse")

    def edit(self):
        self.change()
        self.call("PostToolUse", "Edit")

    def stop(self):
        assert b"found no problem" in self.send(STOP)

    def whole_prompt(self):
        """Five commands that only read, five edits, and three commands that change a file."""
        self.prompt()
        for number in range(5):
            self.command(changes=False)
            self.edit()
            if number < 3:
                self.command(changes=True)
        self.stop()


@pytest.fixture
def agents(send, repository, model):
    def agents(files):
        model.default = reports()
        folder = repository("watched", files)
        return {name: Agent(send, server, folder) for name, server in SERVERS.items()}

    return agents


def beside_the_release(measure, values, unit, target):
    release = values.get("release")
    report(f"{measure} / the release", values["ours"], unit, release and target, release)


@pytest.mark.parametrize("files", [300, 20_000])
async def test_events(agents, files):
    async def after_a_change(agent):
        agent.call("PreToolUse")
        agent.change()
        return cpu_milliseconds(lambda: agent.call("PostToolUse"))

    async def whole_prompt(agent):
        return cpu_milliseconds(agent.whole_prompt)

    by_name = agents(files)
    for agent in by_name.values():
        agent.prompt()
    early = await medians(9, **each(after_a_change, by_name))
    beside_the_release(f"CPU of a tool event, {files:,} files", early, "ms", 0.45)
    ours = by_name["ours"]
    for number in range(100):
        ours.file = ours.file.with_name(f"edited{number}.py")
        ours.edit()
    late = await medians(9, ours=partial(after_a_change, ours))
    report("  after 100 more edits / before", late["ours"], "ms", 1.1, early["ours"])
    whole = await medians(3, **each(whole_prompt, by_name))
    beside_the_release(f"CPU of a whole prompt, {files:,} files", whole, "ms", 0.7)


def test_git_processes_of_a_stop(agents, user):
    log, counter = user.root / "git.log", user.root / "bin/git"
    write(counter, f'#!/bin/sh\necho "$*" | head -1 >>{log}\nexec {shutil.which("git")} "$@"\n')
    counter.chmod(0o755)
    user.env["PATH"] = f"{counter.parent}:{user.env['PATH']}"
    counts = {}
    for name, agent in agents(300).items():
        for _ in range(2):  # The first stop of a repository also searches its history.
            agent.prompt()
            agent.command(changes=True)
            write(log, "")
            agent.stop()
        counts[name] = len(log.read_text().splitlines())
    beside_the_release("Git processes of a stop with a review", counts, "", 0.5)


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
