"""After `install`, the host runs what the terminal has, or the user is told what differs."""

import json
import os
import shutil

import pytest

from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from machines import WITH_TRIAL_COMMAND
from traps import write

NAME = "codex-discussion"


def program(path, script):
    write(path, f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def install(cli):
    """Gives the warnings of an `install` whose trial is not switched off."""

    def install(*words, **env):
        done = cli("install", *words, env=env, setup=WITH_TRIAL_COMMAND)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return install


@pytest.fixture
def on_path(user):
    """Gives a PATH that begins with a folder that has a Codex."""
    real = user.env.pop(PATH_VARIABLE)

    def on_path(folder):
        program(folder / "codex", f'exec "{real}" "$@"')
        return f"{folder}:{user.env['PATH']}"

    return on_path


def entry_of(user):
    return json.loads((user.home / ".claude.json").read_text())["mcpServers"][NAME]


def test_the_host_follows_a_switch_of_versions_and_outlives_the_shell(cli, user, on_path):
    cli("install", "claude", env={"PATH": on_path(user.root / "v18")})
    (user.root / "v22").mkdir()
    (link := user.root / "shell-123").symlink_to(user.root / "v22")
    cli("install", "claude", env={"PATH": on_path(link)})
    link.unlink()
    assert shutil.which("codex", path=entry_of(user)["env"]["PATH"]) == str(user.root / "v22/codex")


def test_what_an_earlier_install_left_is_named_with_its_fix(cli, install, user, on_path):
    on_path(user.root / "old")
    path = on_path(user.root / "new")
    cli("install", "claude", "--deny-read=a", "--codex-command", user.root / "old/codex")
    said = install("claude", PATH=path)
    assert f"install again with --codex-command {user.root}/new/codex" in said
    assert "also have the policy deny_read = a" in said
    assert install("claude", "--deny-read=a", "--codex-command=codex", PATH=path) == ""


@pytest.mark.slow
def test_another_home_and_provider_are_named(cli, install, user):
    (other := user.root / "other").mkdir()
    cli("install", "claude", env={"CODEX_HOME": str(other)})
    del user.env["CODEX_HOME"]
    said = install("claude")
    assert (f"home {other}" in said, "the provider openai" in said) == (True, True)


@pytest.mark.slow
def test_a_variable_that_the_entry_lacks_is_named_until_it_is_in_codexs_file(install, user):
    user.configure(provider={"env_key": "MY_KEY"})
    assert install("gemini", MY_KEY="value-1") == ""
    said = install("antigravity", MY_KEY="value-1")
    assert ["MY_KEY" in said, f"{user.codex_home}/.env" in said, "value" in said] == [1, 1, 0]
    write(user.codex_home / ".env", "MY_KEY=value-1\n")
    assert install("antigravity", MY_KEY="value-1") == ""


@pytest.mark.slow
async def test_a_token_program_is_found_and_its_variable_is_named(install, launch, user):
    program(user.root / "tools/get-token", 'test -n "$VAULT" && echo token-1')
    user.configure(provider={"auth": {"command": "get-token"}})
    terminal = {"PATH": f"{user.root}/tools:{user.env['PATH']}", "VAULT": "v"}
    assert "a token from the program get-token" in install("claude", **terminal)
    write(user.codex_home / ".env", 'export VAULT="v"\n')
    assert install("claude", **terminal) == ""
    await (await launch(env=entry_of(user)["env"])).ask()


@pytest.mark.slow
def test_the_users_wrapper_is_tried_and_a_projects_is_not(install, user):
    wrapper = program(user.root / "wrap", f"touch {user.root}/ran; echo locked >&2; exit 1")
    old = json.dumps({"mcpServers": {NAME: {"command": str(wrapper), "args": [f"{NAME}-mcp"]}}})
    write(user.project / ".mcp.json", old)
    install("claude", "--scope=project")
    assert not os.path.exists(user.root / "ran")
    write(user.home / ".claude.json", old)
    assert "fails from the entry alone: locked" in install("claude")


def test_an_entry_that_takes_precedence_is_named(cli, user):
    local = {"mcpServers": {NAME: {"command": f"{NAME}-mcp"}}}
    write(user.home / ".claude.json", json.dumps({"projects": {str(user.project): local}}))
    assert "claude mcp remove --scope local" in cli("install", "claude", "--deny-read=a").stderr
    write(user.project / ".cursor/mcp.json", json.dumps(local))
    assert f"{user.project}/.cursor/mcp.json takes precedence" in cli("install", "cursor").stderr
    assert "precedence" not in cli("install", "kiro").stderr


@pytest.mark.parametrize(
    ("file", "words"),
    [(".mcp.json", ["claude"]), (".gemini/settings.json", ["gemini", "--hook=stop"])],
)
def test_a_tracked_file_gets_an_entry_that_a_team_can_commit(cli, user, git, file, words):
    words = ["install", *words, "--scope=project", "--deny-read=a", f"--cwd={user.project}"]
    assert cli(*words).stderr == ""
    git("add", file)
    warning, _, portable = cli(*words).stderr.partition("\n")
    assert "paths of this machine" in warning
    assert "--deny-read=a" in json.dumps(json.loads(portable))
    assert "/" not in portable
