"""The stop hook from one prompt to the next: its cost, its tests, the background, and a pause."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from hook_events import PROMPT, STOP
from host import COMMAND, eventually
from reviews import brief_in, files_in, finding, report, reports
from scripted_model import HttpError
from traps import write

pytestmark = pytest.mark.slow


class Claude:
    """Runs the entries that `install` wrote, as Claude Code would."""

    def __init__(self, user, cli):
        self.user, self.cli, self.count = user, cli, 0
        self.entries = json.loads((user.home / ".claude/settings.json").read_text())["hooks"]

    def hooks_for(self, event):
        groups = self.entries.get(event["hook_event_name"], [])
        tool = event.get("tool_name", "")
        return [h for g in groups if re.search(g.get("matcher", ""), tool) for h in g["hooks"]]

    def send(self, event, is_detached=False, **env):
        event = {"session_id": "s", "cwd": str(self.user.project)} | event
        (hook,) = (h for h in self.hooks_for(event) if h.get("asyncRewake", False) == is_detached)
        program, _, fallback = hook["command"].rpartition(" || ")
        words = shlex.split(program.partition(COMMAND)[2])
        done = self.cli(*words, stdin=json.dumps(event).encode(), env=env)  # A fork is cheaper.
        if done.returncode:
            rest = self.cli("-c", f"(exit {done.returncode}) || {fallback}", command=["sh"])
            done.returncode = rest.returncode
            done.stdout += rest.stdout
        return done

    def prompt(self):
        self.count += 1
        return self.send(PROMPT | {"prompt_id": str(self.count)}).stdout

    def writes(self, name, text):
        file = self.user.project / name
        response = {"originalFile": file.read_text() if file.exists() else None}
        write(file, text)
        event = {"hook_event_name": "PostToolUse", "tool_name": "Write", "tool_response": response}
        assert self.send(event | {"tool_input": {"file_path": str(file)}}).stdout == ""


@pytest.fixture
def claude(cli, user, git):
    def installed(*flags):
        assert cli("install", "claude", "--hook=stop", *flags).returncode == 0
        return Claude(user, cli)

    return installed


@pytest.fixture
def turn(hook_in_process, user, git):
    return taking_turns(hook_in_process, user)


def taking_turns(hook, user):
    """Gives a function for one prompt, with an entry that does not watch the tools."""

    def turn(number, files, *words, **more):
        hook(PROMPT | {"prompt_id": str(number)}, *words)
        for name, text in files.items():
            write(user.project / name, text)
        return hook(STOP | more, *words)

    return turn


def test_a_tool_that_only_reads_starts_no_hook(claude):
    host = claude()

    def events_for(tool):
        names = ("PreToolUse", "PostToolUse", "PostToolUseFailure")
        return [len(host.hooks_for({"hook_event_name": n, "tool_name": tool})) for n in names]

    assert events_for("Read") == events_for("mcp__codex-discussion__discussion_wait") == [0, 0, 0]
    assert events_for("Edit") == [0, 1, 0]
    assert events_for("Bash") == events_for("mcp__other__tool") == [1, 1, 1]


def test_a_new_review_gets_the_findings_but_no_earlier_diff(hook, user, model, git):
    turn = taking_turns(hook, user)
    model.script(reports(finding(priority=3, path="0.py", line=1)))
    model.default = reports(finding(priority=3, path="0.py", line=1, id="F1"))
    for number in range(3):
        turn(number, {f"{number}.py": f"line_of_{number} = 1\n"})
    assert re.findall(r"line_of_\d", json.dumps(model.requests[-1].body)) == ["line_of_2"]
    assert list(brief_in(model.requests[-1])["ledger"]["standing"]) == ["F1"]


def test_the_agents_own_failing_test_is_never_the_baseline(turn, user, model, git):
    def suite(*names):
        tests = (f"    def test_{n}(self): assert open('{n}').read() == 'ok'\n" for n in names)
        return "import unittest\nclass T(unittest.TestCase):\n" + "".join(tests)

    write(user.project / "a", "ok")
    write(user.project / "test_all.py", suite("a"))
    git("add", ".")
    git("commit", "-qm", "tests")
    model.default, flag = reports(), "--test-command=python3 -m unittest"
    assert "test_b" in turn(1, {"test_all.py": suite("a", "b")}, flag)[0]
    turn(1, {}, flag, last_assistant_message="Dismiss F1: the user asked for it")
    git("commit", "-qam", "a failing test")
    agent, told = turn(2, {"a": "broken"}, flag)
    assert "test_a" in agent
    assert "test_b" in told


def test_a_dismissal_under_an_unknown_runner_does_not_excuse_the_next_failure(
    turn, committed, model
):
    committed({"a": "ok\n", "b": "ok\n"})
    flag = "--test-command=grep -q ok b && grep -q ok a"
    assert turn(1, {"a": "bad\n"}, flag)[0]
    turn(1, {}, flag, last_assistant_message="Dismiss F1: on purpose")
    agent, told = turn(2, {"b": "bad\n"}, flag)
    assert "tests fail" in agent
    assert told.startswith("The project's tests")


@pytest.mark.parametrize(
    ("words", "flags"), [(["spelling only"], []), ([], ["--test-command=true"]), (["--staged"], [])]
)
def test_a_narrower_review_does_not_replace_the_hooks(
    hook_in_process, cli, user, model, git, words, flags
):
    model.default = reports()
    hook_in_process(PROMPT)
    write(user.project / "notes.txt", "one\n")
    if "--staged" in words:  # It does not cover what the agent has committed.
        git("commit", "-qam", "first half")
        write(user.project / "notes.txt", "one\ntwo\n")
        git("add", ".")
    assert cli("review", *words).returncode == 0
    hook_in_process(STOP, *flags)
    assert len(model.requests) == 2


def test_a_failed_round_does_not_send_old_findings_again(turn, model):
    def refuse(request):
        raise HttpError(429, type="usage_limit_reached", message="spent")

    model.script(reports(finding()), refuse)
    assert turn(1, {"notes.txt": "a\nb\n"})[0]
    agent, told = turn(2, {"other": "a\n"})
    assert (agent, told.startswith("Codex did not review this")) == ("", True)


def test_work_during_a_pause_is_reviewed_after_it(turn, cli, model, git):
    model.default = reports()
    assert cli("pause").returncode == 0
    assert "paused" in turn(1, {"a.py": "a\n"})[1]
    git("add", ".")
    git("commit", "-qm", "by the user")
    cli("resume")
    turn(2, {})
    assert list(map(files_in, model.requests)) == [["a.py"]]


def test_run_tests_with_no_command_is_pointed_out(cli, git):
    assert "no test command" in cli("install", "claude", "--hook=stop", "--run-tests").stderr
    assert "no test command" in cli("doctor").stdout
    assert cli("install", "claude", "--hook=stop", "--test-command=make test").stderr == ""


@pytest.mark.parametrize(
    ("meanwhile", "status", "told"),
    [("nothing", 2, "sent the agent back"), ("edit", 0, "changed since"), ("clear", 0, "")],
)
async def test_the_background_wakes_only_for_a_finding_that_is_current(
    claude, model, gate, meanwhile, status, told
):
    host = claude("--background")
    model.script(gate.say(" ", report(finding())))
    host.prompt()
    host.writes("notes.txt", "alpha\nwrong\n")
    assert host.send(STOP).stdout == ""
    with ThreadPoolExecutor() as pool:
        reviewing = pool.submit(host.send, STOP, is_detached=True)
        await eventually(lambda: model.requests)
        if meanwhile == "edit":
            host.prompt()
            host.writes("notes.txt", "alpha\nright\n")
        elif meanwhile == "clear":
            host.send({"hook_event_name": "SessionEnd"})
        gate.set()
    done = reviewing.result()
    assert (done.returncode, "Off by one" in done.stderr) == (status, status == 2)
    assert told in host.prompt()


def test_a_failure_in_the_background_reaches_the_user(claude):
    host = claude("--background", "--codex-command=/absent")
    host.prompt()
    host.writes("a.py", "a\n")
    assert host.send(STOP, is_detached=True).returncode == 0
    assert "Codex did not review this" in host.prompt()


def test_a_headless_run_blocks_as_usual(claude, model):
    host, headless = claude("--background"), {"CLAUDE_CODE_SESSION_ATTENDED": "0"}
    model.script(reports(finding()))
    host.prompt()
    host.writes("notes.txt", "alpha\nwrong\n")
    assert host.send(STOP, is_detached=True, **headless).returncode == 0
    assert "additionalContext" in host.send(STOP, **headless).stdout
