"""Codex is missing or badly set up. The error names the cure, and the cure needs no restart."""

import asyncio
import os

import pytest

from backend import API_KEY
from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from codex_discussion_mcp.codex.layers import PREFIX, SUFFIX
from host import refused
from machines import WITHOUT_OVERLAYS, WITHOUT_SANDBOX, needs_namespaces, read_only
from reviews import CHECK, finding, proving, reports
from scripted_model import run, say

WITHOUT_BUNDLED = "import sys; sys.modules['codex_cli_bin'] = None"


def executable(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


async def test_without_codex_the_tools_are_listed_and_a_call_says_how_to_install(launch, user):
    real = user.env.pop(PATH_VARIABLE)
    (folder := user.root / "bin").mkdir()
    host = await launch(setup=WITHOUT_BUNDLED, env={"PATH": str(folder)})
    assert (await host.request("tools/list"))["tools"]
    assert "npm install" in (await refused(host.start(), "CODEX_NOT_FOUND"))["message"]
    executable(folder / "codex", f'#!/bin/sh\nPATH="{user.env["PATH"]}" exec "{real}" "$@"\n')
    await host.ask()


async def test_the_option_wins_then_the_variable_then_path_then_the_bundle(launch, user):
    option, variable, on_path = (
        executable(user.root / name / "codex", f"#!/bin/sh\necho from-{name} >&2; exit 1\n")
        for name in ("option", "variable", "path")
    )
    del user.env[PATH_VARIABLE]
    path = {"PATH": str(on_path.parent)}
    for options, env, name in [
        (["--codex-command", option], path | {PATH_VARIABLE: str(variable)}, "option"),
        ([], path | {PATH_VARIABLE: str(variable)}, "variable"),
        ([], path, "path"),
    ]:
        error = await refused((await launch(*options, env=env)).start(), "APP_SERVER_ERROR")
        assert f"from-{name}" in error["message"]
    assert await (await launch(env={"PATH": str(user.home)})).call("models_list")


async def test_a_named_codex_that_cannot_run_is_an_error_not_a_fallback(launch, user):
    for command, cause in [
        (user.root / "missing", "does not exist"),
        (user.project / "notes.txt", "not an executable"),
        (executable(user.root / "garbage", "\0\0"), "Exec format error"),
    ]:
        host = await launch("--codex-command", command)
        assert cause in (await refused(host.start(), "CODEX_NOT_FOUND"))["message"]


async def test_the_login_command_in_the_error_cures_it(launch, user, model, cli):
    user.configure(provider={"requires_openai_auth": True})
    host = await launch()
    assert await host.call("models_list")
    login = (await refused(host.start(), "NOT_LOGGED_IN"))["message"].split("`")[1]
    assert model.requests == []
    assert cli(f"{login} --with-api-key", command=["sh", "-c"], stdin=b"sk-dummy").returncode == 0
    await host.ask()


async def test_a_broken_config_is_named_and_mending_it_is_enough(host, user):
    (user.codex_home / "config.toml").write_text("model = [")
    assert "config.toml:1" in (await refused(host.start(), "APP_SERVER_ERROR"))["message"]
    user.configure()
    await host.ask()


@needs_namespaces
async def test_an_older_discussion_goes_on_without_commands(launch, host, model):
    turn = await host.ask()
    await host.close()
    host = await launch(setup=WITHOUT_SANDBOX)
    model.script(run("cat notes.txt"), say("Done."))
    assert "seccomp" in str((await host.ask(after=turn))["warnings"])
    assert "alpha" not in model.requests[-1].tool_output


@pytest.mark.slow
@pytest.mark.whole_machine
async def test_several_servers_can_start_at_once_on_a_new_codex_home(launch):
    hosts = await asyncio.gather(*(launch() for _ in range(6)))
    turns = await asyncio.gather(*(host.ask() for host in hosts))
    assert len({turn["discussionId"] for turn in turns}) == 6


@pytest.fixture
def without_deprecated_flags(user):
    """A Codex that refuses `-c` and the legacy sandbox's name, in the words of its parser."""
    script = f"""#!/bin/sh
for word; do case $word in
  --) break ;;
  -c | --config | *use_legacy_landlock*) echo "error: unexpected argument '$word' found" >&2; exit 2
esac; done
exec "{user.env[PATH_VARIABLE]}" "$@"
"""
    user.env[PATH_VARIABLE] = str(executable(user.root / "bin/later-codex", script))


@pytest.mark.slow
async def test_a_proof_needs_no_deprecated_flag(user, faulty, proof_of, without_deprecated_flags):
    left, running = (user.codex_home / f"{PREFIX}{name}{SUFFIX}" for name in ("left", "running"))
    left.touch()
    running.touch()
    os.utime(left, (0, 0))
    steps = proving(CHECK, fix="echo right > value")
    proof = await proof_of(*steps, reports(finding(proof="proof-1")), setup=WITHOUT_OVERLAYS)
    assert proof["status"] == "proven"
    assert list(user.codex_home.glob(f"*{SUFFIX}")) == [running]


def test_an_api_key_has_a_way_on_without_that_flag(cli, user, backend, without_deprecated_flags):
    assert " login --with-api-key`" in cli("ask", "hi", env={"CODEX_API_KEY": API_KEY}).stderr
    cli("login", "--with-api-key", command=[user.env[PATH_VARIABLE]], stdin=API_KEY.encode())
    assert (cli("ask", "hi").returncode, backend.callers) == (0, ["key"])


def test_a_launchers_error_is_quoted_without_its_stack(cli, user):
    cause = "Error: Missing optional dependency @openai/codex-linux-x64. Reinstall Codex"
    stack = "    at findCodexExecutable (file:///usr/lib/node_modules/codex.js:108:9)\n" * 10
    launcher = executable(user.root / "codex", f"#!/bin/sh\necho '{cause}\n{stack}' >&2; exit 1")
    said = cli("models", "--codex-command", launcher).stderr
    assert (cause in said, "config.toml" in said) == (True, False)


@needs_namespaces
@pytest.mark.slow
def test_a_home_that_cannot_be_written_is_named(cli, user):
    said = cli("models", setup=read_only(user.codex_home)).stderr
    assert ("cannot be written" in said, "config.toml" in said) == (True, False)


def test_login_runs_the_servers_codex_with_its_arguments(cli, user):
    user.configure(model_provider="openai")
    assert cli("login", "status").returncode == 1
    assert cli("login", "--with-api-key", stdin=API_KEY.encode()).returncode == 0
    assert API_KEY in (user.codex_home / "auth.json").read_text()
    other = executable(user.root / "other", '#!/bin/sh\necho "$@"\n')
    assert cli("login", "--codex-command", other, "--help").stdout == "login --help\n"
