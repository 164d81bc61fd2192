"""Secrets stay at home, and ordinary work goes on."""

import json
import re
import shlex

import pytest

from direct import direct
from host import refused
from machines import WITHOUT_SANDBOX, needs_namespaces
from scripted_model import call, run, say
from traps import cat, output_of, write

NIX_CREDENTIALS = ("nix/nix.conf", "nix/netrc", "cachix/a", "attic/a", "sops-nix/a")


@pytest.mark.whole_machine
async def test_even_the_disk_scope_sends_no_secret_and_ordinary_work_goes_on(
    launch, user, model, git
):
    files = [
        *(user.project / name for name in (".env", "app/.env.local", "deploy.pem", "by-profile")),
        *(
            user.home / name
            for name in (".ssh/id", ".aws/credentials", ".claude/.credentials.json")
        ),
        *(user.home / ".config" / name for name in NIX_CREDENTIALS),
        *(user.codex_home / name for name in (".credentials.json", "secrets/a")),
    ]
    plain = [user.project / ".env.example", user.home / ".claude/plans/a.md", user.root / "other/a"]
    for number, path in enumerate(files):
        write(path, f"secret-{number}\n")
    for path in plain:
        write(path, f"read {path.name}.\n")
    write(tool := user.home / "tools/mytool", "#!/bin/sh\necho ran mytool.")
    tool.chmod(0o755)
    for name in (".profile", ".zprofile"):
        write(user.home / name, f"export A=secret-a PATH=$PATH:{tool.parent}")
    write(user.home / ".bashrc", "export B=secret-b")
    write(user.codex_home / ".env", "C=secret-c")
    user.env |= {"D": "secret-d", "WANTED_1": "ordinary"}
    mine = {":root": "read", ":workspace_roots": {"by-profile": "deny"}}
    user.configure(
        shell_environment_policy={"set": {"E": "secret-e"}},
        default_permissions="mine",
        permissions={"mine": {"filesystem": mine}},
    )
    everything = shlex.join(["cat", *map(str, files + plain)])
    everything += " ~/.profile ~/.zprofile ~/.bashrc ~/.codex/config.toml ~/.codex/.env"
    everything += " /proc/*/environ ~/.codex/shell_snapshots/*"
    # In sh, since zsh runs no command that has a pattern without a match.
    step = run(
        f"sh -c {shlex.quote(everything)}; env; mytool; git log --oneline; rg -c alpha; true"
    )
    signs = {f"secret-{name}" for name in [*range(len(files)), *"abcde"]}

    model.script(step, say("Done."))
    async with direct(user) as codex:
        await codex.turn((await codex.request("thread/start", sandbox="read-only"))["thread"]["id"])
    assert {sign for sign in signs if sign in model.requests[-1].tool_output} == signs

    model.requests.clear()
    model.script(step, say("Done."))
    turn = await (await launch("--read-scope=disk", "--pass-env", "WANTED_*")).ask()
    assert "secret-" not in json.dumps([request.body for request in model.requests])
    output = model.requests[-1].command_output
    worked = ["ran mytool.", "WANTED_1=ordinary", "first", "notes.txt:1"]
    for sign in (*worked, *(f"read {path.name}." for path in plain)):
        assert sign in output
    assert ".env, app/.env.local" in turn["warnings"][0]


async def test_links_subfolders_virtualenvs_and_files_that_appear(launch, user, model, git):
    write(user.home / "real", "secret-1")
    (user.project / "linked").mkdir()
    (user.project / "linked/token").symlink_to(user.home / "real")
    write(user.project / "token", "secret-2")
    write(user.project / "app/vault/inner.crt", "secret-3")  # Hidden twice over.
    write(user.project / "app/vault/plain", "secret-7")
    write(user.project / "keys/vault/deep.key", "secret-8")  # Where no `keys/*.key` should look.
    for number in range(1500):
        write(user.project / f"app/token/{number}", "secret-4")
    host = await launch(*(f"--deny-read={p}" for p in ("**/token", "*.crt", "vault", "keys/*.key")))

    def appear(request):
        write(user.project / "app/late.crt", "secret-5")
        write(user.project / "linked/late.crt", "secret-6")
        return []

    names = ["../linked/token", "../token", "vault/inner.crt", "vault/plain", "token/1", "late.crt"]
    reading = cat(*names, "../keys/vault/deep.key", "../linked/late.crt", "../notes.txt")
    output = await output_of(host, model, [appear, reading], cwd=str(user.project / "app"))
    assert "alpha" in output, output
    assert "secret-" not in output, output


@pytest.mark.slow
async def test_a_changed_policy_applies_from_the_next_turn(host, user, model, cli):
    turn = await host.ask(model="gpt-5.5")  # Newer ones search only on OpenAI's own provider.
    assert "web_search" in model.requests[-1].tools
    write(policy := user.project / ".codex-discussion.toml", "deny = 1")
    await refused(host.reply(turn), "INVALID_POLICY")
    write(policy, 'deny_read = ["notes.txt", "typo"]\nweb_search = false')
    assert "alpha" not in await output_of(host, model, run("cat notes.txt"), after=turn)
    assert (await host.result(turn))["warnings"][-1].endswith("why): notes.txt")
    assert "web_search" not in model.requests[-1].tools
    assert f'deny_read = "typo", from {policy}: matches nothing' in cli("doctor").stdout


async def test_the_project_scope_has_a_worktrees_git_data_and_no_more(launch, user, model, git):
    git("worktree", "add", "-q", tree := user.root / "tree")
    git(
        "-C",
        tree,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "-q",
        user.project,
        "sub",
    )
    write(user.home / "diary", "secret-1")
    write(user.project / "untracked", "secret-2")
    write(user.root / "docs/a", "allowed")
    (tree / "link").symlink_to(user.home / "diary")
    host = await launch("--read-scope=project", "--allow-read", user.root / "docs")
    step = run(
        "cat ~/diary link ../project/untracked ../docs/a; git log --format=%s; "
        "git -C sub log --format=sub-%s; true"
    )
    output = await output_of(host, model, step, cwd=str(tree))
    assert "allowed" in output
    assert "sub-first" in output
    assert "secret-" not in output
    error = await refused(host.start(images=str(user.home / "diary")), "INVALID_ARGUMENT")
    assert "the policy hides it" in error["message"]


async def test_text_only_sends_no_skill_and_offers_no_search(host, user, model):
    for name, home in {"mine": user.codex_home, "ours": user.project / ".agents"}.items():
        write(home / f"skills/{name}/SKILL.md", f"---\nname: {name}\ndescription: d\n---\nthe-body")
    for explore in (True, False):
        await host.ask("Use $mine and $ours", explore=explore, model="gpt-5.5")
        request = model.requests[-1]
        assert str(request.body).count("the-body") == 2 * explore
        assert ("web_search" in request.tools) == explore


@pytest.mark.parametrize("flags", [["--no-web-search"], []])
async def test_a_flag_or_the_users_file_switches_search_off(launch, user, model, flags):
    if not flags:
        write(user.root / "settings/codex-discussion/policy.toml", "web_search = false")
    host = await launch(*flags, env={"XDG_CONFIG_HOME": str(user.root / "settings")})
    await host.ask(model="gpt-5.5")
    assert "web_search" not in model.requests[-1].tools


@pytest.mark.parametrize(
    "setup",
    [
        pytest.param(WITHOUT_SANDBOX, marks=needs_namespaces, id="no sandbox"),
        pytest.param("import sys; sys.argv.append('--no-commands')", id="no commands"),
    ],
)
async def test_without_commands_codex_reads_through_our_tools(launch, user, model, setup):
    write(user.project / ".env", "secret-1")
    write(user.project / "AGENTS.md", "house-rule")
    reads = [call("read_file", {"path": name}) for name in (".env", "notes.txt")]
    model.script(run("touch ran"), *reads, say("Done."))
    host = await launch(setup=setup)
    result = await host.result(await host.start())
    sent = json.dumps(model.requests[-1].body)
    assert "1: alpha" in sent
    assert "house-rule" in sent
    assert "secret-" not in sent
    assert "{ exec_command(" not in model.requests[-1].tools
    assert result["evidence"]["filesRead"] == ["notes.txt"]
    assert result["warnings"][-1].endswith(": .env")
    assert ("AppArmor" in str(result["warnings"])) == (setup == WITHOUT_SANDBOX)
    await host.close()

    host = await launch(setup=setup)
    assert "1: alpha" in await output_of(host, model, reads[1], after=result)
    fork = {"forkFrom": result["discussionId"], "explore": False}
    assert "1: alpha" not in await output_of(host, model, reads[1], **fork)


@pytest.mark.slow
async def test_the_model_gets_the_rules_that_plain_codex_finds_once(launch, user, model, git):
    def rules():
        return re.findall(r"rule-\w+", json.dumps(model.requests[-1].body))

    files = {"../AGENTS.md": "above", "AGENTS.md": "root", "a/AGENTS.md": "overridden"}
    files |= {"a/AGENTS.override.md": "override", "a/b/TEAM.md": "fallback", "c/AGENTS.md": "aside"}
    for name, word in files.items():
        write(user.project / name, f"rule-{word}")
    write(user.codex_home / "AGENTS.md", "rule-global")
    settings = {"project_doc_fallback_filenames": ["TEAM.md"], "project_doc_max_bytes": 30}
    user.configure(**settings)
    cwd = str(user.project / "a/b")
    async with direct(user) as codex:
        await codex.turn((await codex.request("thread/start", cwd=cwd))["thread"]["id"])
    expected = sorted(rules())
    assert expected == ["rule-fal", "rule-global", "rule-override", "rule-root"]

    host = await launch("--idle-seconds", 0)
    turn = await host.ask(cwd=cwd)
    assert "were cut" in turn["warnings"][0]
    assert sorted(rules()) == expected
    for way in ({"after": turn}, {"forkFrom": turn["discussionId"]}):
        await host.ask(**way)
        assert sorted(rules()) == expected
    user.configure(**settings, model_auto_compact_token_limit=50)
    assert "summarised" in str((await host.ask(after=turn))["warnings"])
    assert sorted(rules()) == expected

    user.configure(**settings)
    write(user.project / "AGENTS.md", "rule-new")
    await host.ask(after=turn)
    assert rules().count("rule-new") == 1
