"""Claude Code, Gemini CLI and Codex from npm, each with a scripted model.

uv run pytest -n0 -m hosts
"""

import json
import os
import re
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from host import eventually, working_in
from host_models import COMPAT, QUESTION, Agent, VendorEndpoint
from traps import write

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(900)]
PACKAGES = ["@anthropic-ai/claude-code", "@google/gemini-cli", "@openai/codex"]
UV_NEEDS = re.compile(r"UV_|PIP_|SSL_CERT")
REPOSITORY = Path(__file__).parents[2]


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


async def test_claude_code_with_the_plugin_alone(agent, user, succeed):
    # The plugin's server is installed by uv, which needs its index and its cache.
    user.env |= {name: value for name, value in os.environ.items() if UV_NEEDS.match(name)}
    user.env["UV_CACHE_DIR"] = subprocess.check_output(["uv", "cache", "dir"], text=True).strip()
    user.env["HTTPS_PROXY"] = os.environ.get("HTTPS_PROXY", "")
    succeed("git", "clone", "--quiet", REPOSITORY, clone := user.root / "clone")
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


async def test_gemini_cli(agent, user, succeed):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
    }
    write(user.home / ".gemini/settings.json", json.dumps(settings))
    succeed("ours", "install", "gemini", "--auto-approve")
    succeed("gemini", "-m", "gemini-2.5-flash", "-p", "go")
    await assert_answered(agent, user)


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
