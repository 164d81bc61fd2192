"""`install` writes an entry that works, and loses nothing of the user's."""

import json
import os
import sys
import tomllib

import pytest

from codex_discussion_mcp.cli.entry import HOSTS
from host import COMMAND
from machines import bound, needs_namespaces
from traps import contents, write

NAME = "codex-discussion"
APP_DATA = "Library/Application Support" if sys.platform == "darwin" else ".config"
FILES = {
    "claude": (".claude.json", ".mcp.json"),
    "kiro": (".kiro/settings/mcp.json", ".kiro/settings/mcp.json"),
    "antigravity": (".gemini/config/mcp_config.json", ".agents/mcp_config.json"),
    "gemini": (".gemini/settings.json", ".gemini/settings.json"),
    "codex": (".codex/config.toml", ".codex/config.toml"),
    "cursor": (".cursor/mcp.json", ".cursor/mcp.json"),
    "vscode": (f"{APP_DATA}/Code/User/mcp.json", ".vscode/mcp.json"),
}
TABLES = {"codex": "mcp_servers", "vscode": "servers"}


@pytest.fixture
def config(user):
    (user.home / ".cursor").mkdir()
    return user.home / ".cursor/mcp.json"


def entry_in(text, host="cursor"):
    return (tomllib if host == "codex" else json).loads(text)[TABLES.get(host, "mcpServers")][NAME]


@pytest.mark.parametrize("host", HOSTS)
def test_each_scope_gets_the_printed_entry_once(cli, user, host):
    for scope, folder, name in zip(
        ["user", "project"], [user.home, user.project], FILES[host], strict=True
    ):
        before = contents(folder).get(name)
        printed = cli("install", host, "--scope", scope, "--print").stdout
        assert not (folder / name).exists() or NAME not in (folder / name).read_text()
        assert cli("install", host, "--scope", scope).returncode == 0
        assert entry_in((folder / name).read_text(), host) == entry_in(printed, host)
        written = (folder / name).stat()
        assert "Already" in cli("install", host, "--scope", scope).stdout
        assert (folder / name).stat().st_ino == written.st_ino
        assert cli("uninstall", host, "--scope", scope).returncode == 0
        assert contents(folder).get(name) == before


@pytest.mark.slow
@pytest.mark.parametrize("module", [False, True])
async def test_the_entry_works_with_nothing_but_its_own_environment(cli, launch, user, module):
    how = {"command": (sys.executable, "-m", "codex_discussion_mcp")} if module else {}
    entry = entry_in(cli("install", "cursor", "--print", "--max-children=3", **how).stdout)
    write(user.project / "psutil.py", "raise SystemExit('the project shadowed a module')")
    user.env = {"HOME": str(user.home)} | entry["env"] | {"HTTPS_PROXY": "", "NO_PROXY": ""}
    assert entry["args"][-1] == "--max-children=3"
    await (await launch(*entry["args"], command=[entry["command"]])).ask()


@pytest.mark.parametrize("host", HOSTS)
def test_secrets_are_forwarded_by_name_only(cli, user, host):
    user.configure(provider={"env_key": "MY_KEY", "env_http_headers": {"X": "sk-misplaced-value"}})
    env = {"MY_KEY": "value-1", "OPENAI_API_KEY": "value-2", "HTTPS_PROXY": "http://u:value-3@h"}
    printed = cli("install", host, "--print", env=env).stdout
    assert "value" not in printed
    assert ("MY_KEY" in printed) == (host not in ("claude", "antigravity"))


def test_each_host_gets_its_limits_and_approval_only_when_asked(cli, user):
    def entry(host, *flags):
        return entry_in(cli("install", host, "--print", *flags).stdout, host)

    assert entry("vscode")["args"] == ["--page-bytes=8000"]
    assert f"--cwd={user.project}" in entry("cursor", "--scope=project")["args"]
    assert entry("codex")["required"] is True
    assert "default_tools_approval_mode" not in entry("codex")
    assert entry("codex", "--auto-approve")["default_tools_approval_mode"] == "approve"
    assert entry("gemini", "--auto-approve")["trust"] is True
    assert "discussion_start" in entry("kiro", "--auto-approve")["autoApprove"]
    write(settings := user.home / ".claude/settings.json", '{"permissions": {"allow": ["Read"]}}')
    for _ in range(2):
        cli("install", "claude", "--auto-approve")
    assert json.loads(settings.read_text())["permissions"]["allow"] == ["Read", f"mcp__{NAME}"]
    cli("uninstall", "claude")
    assert settings.read_text() == '{"permissions": {"allow": ["Read"]}}'
    assert "allowedTools" in cli("install", "kiro", "--auto-approve").stdout


def test_installing_again_keeps_what_the_user_set(cli, user):
    old = {
        "command": "uvx",
        "args": ["--from", "x", "old", "--deny-read", "**/.env", "--page-bytes=5000", "--cwd=/x"],
        "env": {"MINE": "1", "PATH": "/opt/mine", "NO_PROXY": "mine"},
        "timeoutSeconds": 900,
        "disabled": True,
    }
    write(path := user.home / FILES["antigravity"][0], json.dumps({"mcpServers": {NAME: old}}))
    cli("install", "antigravity", "--cwd", user.home)
    new = entry_in(path.read_text())
    assert new["args"] == ["--deny-read", "**/.env", "--page-bytes=5000", f"--cwd={user.home}"]
    assert new["timeoutSeconds"] == 900
    assert new["disabled"] is True
    assert new["env"]["MINE"] == "1"
    assert new["env"]["NO_PROXY"] == "mine"
    assert new["env"]["PATH"].endswith(":/opt/mine")


OTHERS = {"mcpServers": {"이름 🙂": {"command": "x", "n": 1.5}}, "theme": None}
TEXT = json.dumps(OTHERS, ensure_ascii=False, indent="\t")


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n")])
def test_a_linked_file_keeps_its_settings_layout_and_mode(cli, user, config, text):
    (real := user.home / "점 files.json").write_bytes(text.encode())
    real.chmod(0o640)
    config.symlink_to(real)
    assert cli("install", "cursor").returncode == 0
    after = real.read_bytes().decode()
    settings = json.loads(after.lstrip("\ufeff"))
    del settings["mcpServers"][NAME]
    assert settings == OTHERS
    assert '\t\t"이름 🙂"' in after
    assert after.count("\r\n") == (after.count("\n") if "\r" in text else 0)
    assert config.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("text", ["", " \r\n", "\ufeff", '{"mcpServers": null}'])
def test_an_empty_file_is_filled(cli, config, text):
    config.write_bytes(text.encode())
    cli("install", "cursor")
    assert entry_in(config.read_text("utf-8-sig"))["command"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'/* one\ntwo */ {\n"a": }', "line 3"),
        (b'{"mcpServers": {}, "mcpServers": {}}', "'mcpServers' occurs twice"),
        (b"[]", "unexpected type"),
        (b'{"mcpServers": []}', "unexpected type"),
        (b'{"mcpServers": {"codex-discussion": {"args": "x"}}}', "malformed"),
        (
            b'{"mcpServers": {"codex-discussion": '
            b'{"command": "sh", "args": ["-c", "codex-discussion-mcp --deny-read=a"]}}}',
            "from a shell's script",
        ),
        ("{}".encode("utf-16"), "not saved as UTF-8"),
        (b"{}", "read-only"),
    ],
)
def test_a_file_that_would_lose_something_is_left_alone(cli, config, content, cause):
    config.write_bytes(content)
    config.chmod(0o444 if cause == "read-only" else 0o644)
    done = cli("install", "cursor")
    assert done.returncode == 1
    assert config.read_bytes() == content
    assert cause in done.stderr
    assert entry_in(done.stdout)["command"]
    assert list(config.parent.iterdir()) == [config]


@pytest.mark.parametrize(
    "text",
    [
        '# top\nmodel = "m" # why\n\n[mcp_servers.other] # mine\ncommand = "x"\n\n[tui]\n# end',
        '# top\r\n[mcp_servers.codex-discussion]\r\n# mine\r\ncommand = "old" # why\r\n',
        '\ufeff# top\nmcp_servers = { other = { command = "x" } } # why\n',
        '# top\nmcp_servers.other.command = "x" # why\nmodel = "m"\n',
        '[mcp_servers.a] # top\ncommand = "x"\n[tui]\n[mcp_servers.b] # why\ncommand = "y"\n',
    ],
)
def test_codexs_config_keeps_its_comments(cli, user, text):
    (path := user.codex_home / "config.toml").write_bytes(text.encode())
    done = cli("install", "codex")
    assert done.returncode == 0, done.stderr
    after = path.read_bytes().decode()
    assert entry_in(after.lstrip("\ufeff"), "codex")["required"]
    for comment in ("# top", "# why", "# mine", "# end"):
        assert (comment in after) == (comment in text)
    if NAME not in text:
        cli("uninstall", "codex")
        assert path.read_bytes().decode() == text


def test_a_path_that_the_host_would_expand_is_refused(cli, user):
    (folder := user.home / "$HOME's").mkdir()
    assert "for a variable" in cli("install", "gemini", "--cwd", folder).stderr
    assert entry_in(cli("install", "cursor", "--print", "--cwd", folder).stdout)["args"] == [
        f"--cwd={folder}"
    ]


def test_a_pipe_in_the_files_place_is_not_read(cli, config):
    os.mkfifo(config)
    done = cli("install", "cursor")
    assert done.returncode == 1
    assert "not a regular file" in done.stderr


def test_a_wrapper_and_comments_stay_and_options_add_up(cli, config):
    config.write_text(f"""{{"mcpServers": {{"{NAME}": {{
  "command": "op",
  "args": ["run", "--", "/old/codex-discussion-mcp", // moved
    "--idle-seconds=5",
    // never the keys
    "--deny-read", "A",
  ],
  "env": {{"TOKEN": "secret-1"}},
}}}}}}""")
    options = ["--deny-read=B", "--deny-read=A", "--idle-seconds=120"]
    shown = cli("install", "cursor", *options).stdout
    assert f"""["run", "--", "{COMMAND}", // moved
    "--idle-seconds=120",
    // never the keys
    "--deny-read", "A",
    "--deny-read=B",
  ],""" in config.read_text()
    assert "- args: " in shown
    assert "+ env.PATH: " in shown
    assert "secret-" not in shown


def test_compat_replaces_the_removed_server_and_spares_a_stranger(cli, config):
    config.write_text(
        old := '{"mcpServers": {"codex": {"command": "codex", "args": ["mcp-server"]}}}'
    )
    cli("uninstall", "cursor", "--compat")
    assert config.read_text() == old
    assert '- args: ["mcp-server"]' in cli("install", "cursor", "--compat").stdout
    entry = json.loads(config.read_text())["mcpServers"]["codex"]
    assert [entry["command"], *entry["args"]] == [COMMAND, "--compat"]


def with_plugin(user, host):
    if host == "claude":
        enabled = {"enabledPlugins": {"codex-discussion@codex-discussion-mcp": True}}
        write(user.home / ".claude/settings.json", json.dumps(enabled))
    elif host == "codex":
        user.configure(plugins={"codex-discussion@codex-discussion-mcp": {"enabled": True}})
    else:
        write(user.home / ".gemini/extensions/codex-discussion/gemini-extension.json", "{}")


@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_an_entry_beside_the_plugin_gives_a_warning(cli, user, host):
    assert "twice" not in cli("install", host).stderr
    with_plugin(user, host)
    done = cli("install", host)
    assert done.returncode == 0
    assert "has this server twice" in done.stderr


def test_doctor_lists_entries_plugins_and_hooks_and_warns_of_doubles(cli, user):
    def hosts():
        checks = json.loads(cli("doctor", "--json").stdout)["checks"]
        return next(check for check in checks if check["name"] == "hosts")

    with_plugin(user, "claude")
    write(user.home / ".cursor/mcp.json", "{broken")
    for words in (["claude", "--hook=stop"], ["claude", "--compat"], ["kiro"]):
        cli("install", *words)
    check = hosts()
    assert check["status"] == "ok"
    for line in ("Claude Code: the plugin", "Claude Code: the stop hook", "Kiro: the entry"):
        assert line in check["detail"]
    assert "Cursor: a file that cannot be read" in check["detail"]
    cli("pause")
    assert "are paused" in hosts()["detail"]
    cli("resume")
    assert "stop hook twice" in cli("install", "claude", "--hook=stop", "--scope=project").stderr
    assert hosts()["status"] == "warning"


def test_a_variable_that_the_policy_file_passes_is_forwarded(cli, user):
    write(user.home / ".config/codex-discussion/policy.toml", 'pass_env = ["DATABASE_*"]')
    assert '"DATABASE_URL"' in cli("install", "codex", "--print", env={"DATABASE_URL": "x"}).stdout


@needs_namespaces
def test_install_into_a_file_that_is_a_bind_mount(cli, user):
    for file in (real := user.root / "real.json", user.home / ".claude.json"):
        write(file, "{}")
    assert cli("install", "claude", setup=bound(real, user.home / ".claude.json")).returncode == 0
    assert "codex-discussion" in real.read_text()


def test_a_hook_inside_a_shells_script_is_left_alone(cli, user):
    hook = {"type": "command", "command": "sh -c 'codex-discussion-mcp hook claude'"}
    text = json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}})
    write(settings := user.home / ".claude/settings.json", text)
    assert cli("install", "claude").returncode == 0
    assert "from a shell's script" in cli("install", "claude", "--hook=stop").stderr
    assert settings.read_text() == text
