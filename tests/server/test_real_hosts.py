"""Claude Code, Gemini CLI and Codex from npm, each with a scripted model.

uv run pytest -n0 -m hosts
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from subprocess import PIPE

import pytest

from codex_discussion_mcp import __version__
from host import eventually, working_in
from host_models import ARGUMENT, COMPAT, QUESTION, Agent, VendorEndpoint
from reviews import files_in, finding, report, reports
from rig import REPOSITORY, THIRD
from scripted_model import run, say
from traps import write

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(900)]
PACKAGES = ["@anthropic-ai/claude-code", "@google/gemini-cli", "@openai/codex"]
UV_NEEDS = re.compile(r"UV_|PIP_|SSL_CERT")


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hosts")
    subprocess.run(["npm", "install", "--prefix", folder, "--no-audit", *PACKAGES], check=True)
    return folder / "node_modules/.bin"


@pytest.fixture
def agent(user, model, programs):
    agent = Agent()
    with VendorEndpoint(agent) as vendor:
        user.env |= {
            "PATH": f"{programs}{os.pathsep}{user.env['PATH']}",
            "ANTHROPIC_BASE_URL": vendor.url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "GOOGLE_GEMINI_BASE_URL": vendor.url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "PROVIDER_KEY": "dummy",  # Gemini CLI and Codex withhold it unless the entry asks.
        }
        del user.env["CODEX_DISCUSSION_CODEX_PATH"]  # So npm's launcher must find `node`.
        user.configure(provider={"env_key": "PROVIDER_KEY"})
        yield agent
        vendor.shutdown()


@pytest.fixture
def succeed(cli):
    def succeed(program, *words):
        done = cli(*words) if program == "ours" else cli(*words, command=[program])
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return succeed


async def assert_answered(agent, user):
    assert f"echo: {QUESTION}" in agent.results.get("discussion_wait", ""), agent.results
    await eventually(lambda: not working_in(user.project))


@pytest.fixture
def clone(user, succeed):
    """A plugin's server is installed by uv. Only uv gets its index and its cache."""
    needs = {name: value for name, value in os.environ.items() if UV_NEEDS.match(name)}
    needs["UV_CACHE_DIR"] = subprocess.check_output(["uv", "cache", "dir"], text=True).strip()
    needs["HTTPS_PROXY"] = os.environ.get("HTTPS_PROXY", "")
    words = shlex.join(["env", *map("=".join, needs.items()), shutil.which("uv")])
    write(uv := user.root / "bin/uv", f'#!/bin/sh\nexec {words} "$@"\n')
    uv.chmod(0o755)
    user.env["PATH"] = f"{uv.parent}{os.pathsep}{user.env['PATH']}"
    succeed("git", "clone", "--quiet", REPOSITORY, clone := user.root / "clone")
    return clone


@pytest.fixture
def gemini(user, agent, succeed):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
    }
    write(user.home / ".gemini/settings.json", json.dumps(settings))
    return partial(succeed, "gemini", "-m", "gemini-2.5-flash")


async def test_claude_code_with_the_plugin_alone(agent, user, succeed, clone):
    succeed("claude", "plugin", "validate", clone)
    succeed("claude", "plugin", "marketplace", "add", clone)
    succeed("claude", "plugin", "install", "codex-discussion@codex-discussion-mcp")
    assert "plugin:codex-discussion:codex-discussion" in succeed("claude", "mcp", "list")
    # `claude -p` does not wait for a first install, and the scripted agent cannot ask again.
    succeed("uv", "tool", "run", "--from", clone, "codex-discussion-mcp", "--help")
    allowed = "--allowedTools=mcp__plugin_codex-discussion_codex-discussion"
    succeed("claude", allowed, "-p", "/discuss the whole sentence")
    assert "second-opinion skill:\\n\\nthe whole sentence" in agent.prompts[0]
    assert "Use before a design decision" in agent.prompts[0]
    await assert_answered(agent, user)
    assert "Claude Code: the plugin" in succeed("ours", "doctor")


def test_claude_code_updates_the_plugin_of_the_last_release(agent, succeed, clone):
    plugin = "codex-discussion@codex-discussion-mcp"

    def versions():
        """The plugin's, and that of the server which uv runs for it."""
        listed = json.loads(succeed("claude", "plugin", "list", "--json"))
        (ours,) = (each for each in listed if each["id"] == plugin)
        folder = ours.get("readFromFolder", ours["installPath"])
        printed = succeed(
            "uv", "tool", "run", "--from", folder, "codex-discussion-mcp", "--version"
        )
        return ours["version"], printed.split()[-1]

    succeed("git", "-C", clone, "checkout", "--quiet", THIRD)
    succeed("claude", "plugin", "marketplace", "add", clone)
    succeed("claude", "plugin", "install", plugin)
    assert versions() == ("0.3.0", "0.3.0")
    succeed("git", "-C", clone, "checkout", "--quiet", "-")
    succeed("claude", "plugin", "marketplace", "update", "codex-discussion-mcp")
    succeed("claude", "plugin", "update", plugin)
    assert versions() == (__version__, __version__)


async def test_claude_code_after_install(agent, user, succeed):
    succeed("ours", "install", "claude")
    succeed("ours", "install", "claude", "--auto-approve", "--idle-seconds=60")
    succeed("claude", "-p", "go")
    await assert_answered(agent, user)
    succeed("ours", "uninstall", "claude")
    assert "codex-discussion" not in succeed("claude", "mcp", "list")


def test_claude_code_calls_the_old_tools(agent, succeed):
    agent.plan = COMPAT
    succeed("ours", "install", "claude", "--compat", "--auto-approve")
    succeed("claude", "-p", "go")
    assert f"echo: {QUESTION}" in agent.results["codex"]
    assert "echo: And then?" in agent.results["codex-reply"]


async def test_compat_matches_the_last_codex_that_had_the_server(launch, user):
    async def observe(host):
        async def call(tool, **arguments):
            result = await host.request("tools/call", name=tool, arguments=arguments)
            content = result["structuredContent"]
            return content.pop("threadId"), (
                result["content"],
                content,
                bool(result.get("isError")),
            )

        tools = (await host.request("tools/list"))["tools"]
        schemas = {
            tool["name"]: (
                {
                    k: v["type"]
                    for k, v in tool["inputSchema"]["properties"].items()
                    if k != "profile"
                },
                tool["inputSchema"]["required"],
                tool["outputSchema"],
            )
            for tool in tools
        }
        thread, first = await call("codex", prompt="one", cwd=".", sandbox="read-only")
        same, second = await call("codex-reply", prompt="two", threadId=thread)
        _, (*_, is_error) = await call("codex-reply", prompt="x", threadId=str(uuid.uuid4()))
        return schemas, first, second, same == thread, is_error

    ours = await observe(await launch("--compat"))
    subprocess.run(["npm", "install", "--prefix", user.root, "@openai/codex@0.153.0"], check=True)
    (home := user.root / "old-home").mkdir()
    shutil.copy(user.codex_home / "config.toml", home)
    old = [user.root / "node_modules/.bin/codex", "mcp-server"]
    assert ours == await observe(await launch(command=old, env={"CODEX_HOME": str(home)}))


async def test_gemini_cli(agent, user, succeed, gemini):
    succeed("ours", "install", "gemini", "--auto-approve")
    gemini("-p", "go")
    await assert_answered(agent, user)


async def test_gemini_cli_with_the_extension_alone(agent, user, succeed, gemini, clone):
    user.configure()  # An extension's server is given no key.
    succeed("gemini", "extensions", "validate", clone)
    succeed("gemini", "extensions", "install", "--consent", clone)
    gemini("--yolo", "-p", "go")
    assert "Use before a design decision" in agent.prompts[0]
    await assert_answered(agent, user)
    assert "Gemini CLI: the plugin" in succeed("ours", "doctor")


async def test_codex_with_the_agent_plugin_alone(agent, user, model, succeed, clone):
    def once_ready(request):
        """Codex does not wait for a plugin's server."""
        is_ready = request.question == QUESTION or "codex_discussion" in json.dumps(request.body)
        return (agent.as_codex if is_ready else run("sleep 1"))(request)

    user.configure(features={"plugins": True})
    model.default = once_ready
    agent.plan = agent.plan | {
        "models_list": lambda _: (
            "discussion_start",
            {"message": QUESTION, "cwd": str(user.project)},
        )
    }
    succeed("codex", "plugin", "marketplace", "add", clone)
    succeed("codex", "plugin", "add", "codex-discussion@codex-discussion-mcp")
    assert "--require-cwd" in succeed("codex", "mcp", "list", "--json")
    assert "Codex: the plugin" in succeed("ours", "doctor")
    trusting = "--dangerously-bypass-approvals-and-sandbox"  # `exec` cannot ask.
    succeed("codex", "exec", trusting, "--skip-git-repo-check", "-m", "host-model", "go")
    await assert_answered(agent, user)


def test_claude_code_argues_and_concludes_in_three_calls(agent, model, succeed):
    agent.plan = ARGUMENT
    judged = json.dumps({"points": [], "recommendation": "They differ."})
    model.script(say("It is not."), say("We differ."), say("I still say no."), say(judged))
    succeed("ours", "install", "claude", "--auto-approve")
    succeed("claude", "-p", "go")
    assert "It is not." in agent.results["discussion_start"]
    assert "I still say no." in agent.results["discussion_reply"]
    assert "They differ." in agent.results["discussion_conclude"]


@pytest.mark.parametrize("program", ["claude", "gemini"])
def test_a_host_is_sent_back_at_its_stop_fixes_the_defect_and_stops(
    agent, user, model, git, succeed, gemini, program
):
    tool = {"claude": "Bash", "gemini": "run_shell_command"}[program]
    edit, fix = ((tool, {"command": f"echo {word} > value"}) for word in ("wrong", "right"))
    agent.steps = [edit, None, fix, None]
    model.script(reports(finding(line=1, path="value")), reports())
    succeed("ours", "install", program, "--hook", "stop")
    if program == "claude":
        succeed("claude", "--allowedTools=Bash", "-p", "go")
    else:
        gemini("--yolo", "-p", "go")
    assert agent.steps == []
    assert "F1 [P1] Off by one" in agent.prompts[-1]
    assert ["+right" in request.question for request in model.requests] == [False, True]


@pytest.mark.parametrize("program", ["claude", "gemini"])
def test_a_host_that_pulls_is_held_to_its_own_lines_and_to_the_prompt(
    agent, user, model, git, succeed, gemini, program
):
    git("clone", "--quiet", ".", theirs := user.root / "theirs")
    write(theirs / "colleague.txt", "theirs\n")
    git("-C", theirs, "add", ".")
    git("-C", theirs, "commit", "-qm", "theirs")
    write(user.project / "draft.txt", "the user's\n")
    tool = {"claude": "Bash", "gemini": "run_shell_command"}[program]
    agent.steps = [(tool, {"command": f"git pull -q {theirs} && echo mine > own.txt"}), None]
    model.script(reports())
    succeed("ours", "install", program, "--hook", "stop")
    if program == "claude":
        succeed("claude", "--allowedTools=Bash", "-p", "Pull, then write.")
    else:
        gemini("--yolo", "-p", "Pull, then write.")
    assert (user.project / "colleague.txt").exists()
    assert list(map(files_in, model.requests)) == [["own.txt"]]
    assert "Pull, then write." in model.requests[0].question


@contextmanager
def streaming_claude(user, *flags):
    """Gives a function that sends Claude Code a message, and its events."""
    words = [
        "claude",
        "-p",
        "--verbose",
        "--input-format=stream-json",
        "--output-format=stream-json",
    ]
    with subprocess.Popen(
        [*words, *flags], cwd=user.project, env=user.env, stdin=PIPE, stdout=PIPE, text=True
    ) as claude:

        def send(**message):
            print(json.dumps(message), file=claude.stdin, flush=True)

        yield send, map(json.loads, claude.stdout)


def until_result(events):
    next(event for event in events if event["type"] == "result")


async def test_claude_codes_work_before_an_interrupt_is_reviewed(agent, user, model, git, succeed):
    agent.steps = [("Bash", {"command": "echo mine > own.txt; tail -f own.txt"})]
    model.script(reports())
    succeed("ours", "install", "claude", "--hook", "stop")
    with streaming_claude(user, "--allowedTools=Bash") as (send, events):
        send(type="user", message={"role": "user", "content": "go"})
        await eventually((user.project / "own.txt").exists)
        send(type="control_request", request_id="1", request={"subtype": "interrupt"})
        until_result(events)
        assert model.requests == []
        send(type="user", message={"role": "user", "content": "finish"})
        until_result(events)
    assert list(map(files_in, model.requests)) == [["own.txt"]]


def test_claude_codes_background_work_is_reviewed_once_it_is_whole(
    agent, user, model, git, succeed
):
    go = user.root / "go"
    command = f"echo half > own.txt; until test -e {go}; do sleep 0.1; done; echo rest >> own.txt"
    agent.steps = [("Bash", {"command": command, "run_in_background": True})]
    model.script(reports())
    succeed("ours", "install", "claude", "--hook", "stop")
    with streaming_claude(user, "--allowedTools=Bash") as (send, events):
        send(type="user", message={"role": "user", "content": "go"})
        until_result(events)
        assert model.requests == []
        go.touch()
        until_result(events)
    (request,) = model.requests
    assert "1 +half\n2 +rest" in request.question


def test_claude_codes_work_in_a_worktree_is_reviewed(agent, model, git, succeed):
    agent.steps = [
        ("ToolSearch", {"query": "select:EnterWorktree"}),
        ("EnterWorktree", {"name": "aside"}),
        ("Bash", {"command": "echo mine > own.txt"}),
    ]
    model.script(reports())
    succeed("ours", "install", "claude", "--hook", "stop")
    succeed("claude", "--allowedTools=Bash,EnterWorktree", "-p", "go")
    assert "aside" in git("worktree", "list")
    assert list(map(files_in, model.requests)) == [["own.txt"]]


@pytest.mark.parametrize("protocol", ["newest", "2025-11-25"])
def test_claude_codes_root_follows_it_into_a_worktree(agent, user, model, git, succeed, protocol):
    review = "mcp__codex-discussion__discussion_review"
    agent.steps = [
        ("ToolSearch", {"query": f"select:EnterWorktree,{review}"}),
        ("EnterWorktree", {"name": "aside"}),
        ("Bash", {"command": "echo mine > own.txt"}),
        (review, {"wait": True}),
    ]
    model.script(reports())
    succeed("ours", "install", "claude", "--auto-approve")
    if protocol != "newest":
        user.env["MCP_PROTOCOL_NEGOTIATION"] = "legacy"
    succeed("claude", "--allowedTools=Bash,EnterWorktree", "-p", "go")
    assert list(map(files_in, model.requests)) == [["own.txt"]]


@pytest.mark.parametrize("program", ["claude", "gemini"])
def test_a_hosts_editing_tool_is_told_from_the_users_edit(
    agent, user, model, git, succeed, gemini, program
):
    def writing(_):
        write(user.project / "draft.txt", "the user's\n")
        given = {"file_path": str(user.project / "own.txt"), "content": "mine\n"}
        return {"claude": "Write", "gemini": "write_file"}[program], given

    agent.steps = [writing, None]
    model.script(reports())
    succeed("ours", "install", program, "--hook", "stop")
    if program == "claude":
        succeed("claude", "--allowedTools=Write", "-p", "go")
    else:
        gemini("--yolo", "-p", "go")
    assert list(map(files_in, model.requests)) == [["own.txt"]]


@pytest.fixture
def tmux(user, succeed):
    """The interactive Claude Code, under a tmux server of its own."""
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    seen = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": ["dummy"]}}
    seen["projects"] = {str(user.project): {"hasTrustDialogAccepted": True}}
    write(user.home / ".claude.json", json.dumps(seen))
    tmux = partial(succeed, "tmux", "-S", user.root / "tmux")
    yield tmux
    print(tmux("capture-pane", "-p"))
    tmux("kill-server")


class Screen:
    def __init__(self, tmux):
        self.tmux = tmux

    async def start(self):
        self.tmux("new-session", "-d", "-x120", "-y50", "claude --allowedTools=Bash,Write")
        await self.shows("Claude Code")

    async def shows(self, text):
        await eventually(lambda: text in " ".join(self.tmux("capture-pane", "-p").split()))

    async def type_in(self, text):
        self.tmux("send-keys", "-l", text)
        await self.shows(text)
        self.tmux("send-keys", "Enter")


async def test_the_interactive_claude_code_with_esc_clear_and_typing_ahead(
    agent, user, model, git, succeed, tmux
):
    screen, go = Screen(tmux), user.root / "go"
    waiting = f"echo rest > second.txt; until test -e {go}; do sleep 0.1; done"
    agent.steps = [
        ("Bash", {"command": "echo half > first.txt; tail -f first.txt"}),
        ("Bash", {"command": waiting}),
    ]
    model.default = reports()
    succeed("ours", "install", "claude", "--hook", "stop")
    await screen.start()
    await screen.type_in("begin the work")
    await eventually((user.project / "first.txt").exists)
    tmux("send-keys", "Escape")
    await screen.shows("Interrupted")
    await screen.type_in("/clear")
    await eventually(lambda: "Interrupted" not in tmux("capture-pane", "-p"))
    write(user.project / "draft.txt", "the user's\n")
    await screen.type_in("finish the work")
    await eventually((user.project / "second.txt").exists)
    await screen.type_in("and log it")
    go.touch()
    await screen.shows("found no problem")
    assert files_in(model.requests[0]) == ["first.txt", "second.txt"]
    assert "and log it" in model.requests[0].question


def add_formatter(settings_file, event, tool, file):
    """A hook of the user's own, which has ruff format each file that the agent writes."""
    settings = json.loads(settings_file.read_text())
    command = shlex.join([str(Path(sys.executable).with_name("ruff")), "format", "-qn", str(file)])
    entry = {"matcher": tool, "hooks": [{"type": "command", "command": command}]}
    settings["hooks"][event].append(entry)
    settings_file.write_text(json.dumps(settings))


async def test_the_interactive_claude_code_with_a_formatter(agent, user, model, git, succeed, tmux):
    screen, file = Screen(tmux), user.project / "value.py"
    edit, fix = (
        ("Write", {"file_path": str(file), "content": f"value='{word}'\n"})
        for word in ("wrong", "right")
    )
    undo = ("Bash", {"command": "rm value.py"})
    agent.steps = [edit, None, ("Read", {"file_path": str(file)}), fix, None, undo, None]
    model.script(reports(finding(line=1, path="value.py")), reports())
    succeed("ours", "install", "claude", "--hook", "stop")
    add_formatter(user.home / ".claude/settings.json", "PostToolUse", "Write", file)
    await screen.start()
    await screen.type_in("set the value")
    await screen.shows("Codex found 1 serious problem and sent the agent back")
    await screen.shows("found no problem. Now fixed: Off by one")
    await screen.type_in("take it back")
    await screen.shows("so it needs no review")
    first, second = model.requests
    assert '+value = "wrong"' in first.question
    assert '+value = "right"' in second.question


def test_gemini_cli_with_a_formatter(agent, user, model, git, succeed, gemini):
    file = user.project / "value.py"
    agent.steps = [("write_file", {"file_path": str(file), "content": "value='mine'\n"}), None]
    model.script(reports())
    succeed("ours", "install", "gemini", "--hook", "stop")
    add_formatter(user.home / ".gemini/settings.json", "AfterTool", "write_file", file)
    gemini("--yolo", "-p", "go")
    (request,) = model.requests
    assert '+value = "mine"' in request.question


async def test_the_interactive_claude_code_goes_on_and_is_woken(
    agent, user, model, git, gate, succeed, tmux
):
    screen = Screen(tmux)
    edit, fix = (("Bash", {"command": f"echo {word} > value"}) for word in ("wrong", "right"))
    agent.steps = [edit, None, None, fix, None]
    model.script(gate.say(" ", report(finding(line=1, path="value"))), reports())
    succeed("ours", "install", "claude", "--hook", "stop", "--background")
    await screen.start()
    await screen.type_in("first request")
    await eventually(lambda: model.requests)
    await screen.type_in("second request")  # The prompt is free, although the review has not ended.
    await eventually(lambda: len(agent.steps) == 2)
    gate.set()
    await eventually(lambda: len(model.requests) == 2)
    assert any("Off by one" in prompt for prompt in agent.prompts)
    assert "+right" in model.requests[1].question
    await screen.shows("Codex found 1 serious problem and sent the agent back")


def test_claude_code_has_a_plan_sent_back_and_then_accepted(agent, user, model, succeed):
    def planning(text):
        def step(prompt):
            path = re.search(r"/[\w/.-]+/plans/[\w-]+\.md", prompt)[0]
            return "Write", {"file_path": path, "content": text}

        return step

    load, leave = ("ToolSearch", {"query": "select:ExitPlanMode"}), ("ExitPlanMode", {})
    agent.steps = [planning("Drop the table."), load, leave, planning("Back it up first."), leave]
    model.script(reports(finding("No way back")), reports())
    succeed("ours", "install", "claude", "--hook", "plan")
    flags, asked = ["--permission-mode=plan", "--permission-prompt-tool=stdio"], []
    with streaming_claude(user, *flags) as (send, events):
        send(type="user", message={"role": "user", "content": "go"})
        for event in events:
            if event["type"] == "control_request":
                asked.append(given := event["request"]["input"])
                allowed = {"behavior": "allow", "updatedInput": given}
                response = {"subtype": "success", "request_id": event["request_id"]}
                send(type="control_response", response=response | {"response": allowed})
            elif event["type"] == "result":
                break
    assert "No way back" in agent.prompts[-1]
    assert [given["plan"] for given in asked] == ["Back it up first."]
    assert len(model.requests) == 2


def test_gemini_cli_has_a_plan_sent_back(agent, user, model, succeed, gemini):
    def planning(prompt):
        folder = re.search(rf"{user.home}/[\w/.-]+/plans", prompt)[0]
        return "write_file", {"file_path": f"{folder}/plan.md", "content": "Drop the table."}

    agent.steps = [planning, ("exit_plan_mode", {"plan_filename": "plan.md"})]
    model.script(reports(finding("No way back")))
    succeed("ours", "install", "gemini", "--hook", "plan")
    gemini("--approval-mode=plan", "-p", "go")
    assert "Drop the table." in model.requests[0].question
    assert "No way back" in agent.prompts[-1]


@pytest.mark.parametrize("cure", [None, "--auto-approve", "--declare-read-only"])
async def test_codex_under_writes_refuses_only_a_turn(agent, user, model, succeed, cure):
    model.default = agent.as_codex
    servers = {"codex-discussion": {"default_tools_approval_mode": "writes"}}
    user.configure(provider={"env_key": "PROVIDER_KEY"}, mcp_servers=servers)
    succeed("ours", "install", "codex", *filter(None, [cure]))
    succeed("codex", "exec", "--skip-git-repo-check", "-m", "host-model", "go")
    assert "supportedReasoningEfforts" in agent.results["models_list"]
    if cure:
        await assert_answered(agent, user)
    else:
        assert "approval" in agent.results["discussion_start"]
        assert QUESTION not in [request.question for request in model.requests]
