"""Claude Code, Gemini CLI and Codex from npm, each with a scripted model.

uv run pytest -n0 -m hosts
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from host import eventually, working_in
from host_models import QUESTION, Agent, VendorEndpoint
from traps import write

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(900)]
PACKAGES = ["@anthropic-ai/claude-code", "@google/gemini-cli", "@openai/codex"]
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

    return succeed


async def assert_answered(agent, user):
    assert f"echo: {QUESTION}" in agent.results.get("discussion_wait", ""), agent.results
    await eventually(lambda: not working_in(user.project))


async def test_claude_code_with_the_plugin(agent, user, succeed):
    succeed("ours", "install", "claude")
    succeed("ours", "install", "claude", "--auto-approve", "--idle-seconds=60")
    succeed("claude", "plugin", "validate", REPOSITORY)
    succeed("claude", "plugin", "marketplace", "add", REPOSITORY)
    succeed("claude", "plugin", "install", "codex-discussion@codex-discussion-mcp")
    succeed("claude", "-p", "/discuss the whole sentence")
    assert "second-opinion skill:\\n\\nthe whole sentence" in agent.prompts[0]
    assert "Use before a design decision" in agent.prompts[0]
    await assert_answered(agent, user)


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
