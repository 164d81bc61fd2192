"""No secret leaves in what a command prints. Release 0.5 had no gate, so it is the control."""

import json
import re
import shlex

import pytest

from host import latest
from made_up_keys import GITHUB, OPENAI, PRIVATE_KEY, PRIVATE_KEY_LINES, noise
from reviews import reports
from rig import FIFTH
from scripted_model import call, evaluate, run, say
from traps import cat, in_copy, output_of, write


def leaked(model, secrets):
    sent = json.dumps([request.body for request in model.requests], ensure_ascii=False)
    return [name for name, secret in secrets.items() if secret in sent]


def github_token():
    return f"ghp_{noise(36)}"


async def test_committed_keys_history_and_hidden_values_are_masked(
    launch, releases, user, model, git
):
    tokens = ("committed", "dependency", "coloured", "cut", "running", "skill")
    keys = {name: github_token() for name in tokens}
    keys |= {name: noise(14) for name in ("history", "submodule", "log", "message", "rules", "url")}
    keys |= {"google": f"AQ.{noise(50)}", "anthropic": f"sk-ant-usr-{noise(60)}"}
    keys["one line"] = PRIVATE_KEY_LINES[3]

    library = user.root / "library"
    git("init", "-q", library)
    for folder, name in [(library, "submodule"), (user.project, "history")]:
        write(folder / ".env", f"PASSWORD={keys[name]}\n")
        git("-C", folder, "add", ".")
        git("-C", folder, "commit", "-qm", "by mistake")
        git("-C", folder, "rm", "-q", ".env")
        git("-C", folder, "commit", "-qm", "take it out")
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library)
    for name in ("committed", "coloured", "cut", "running", "google", "anthropic"):
        write(user.project / name, f"key = {keys[name]}\n")
    write(user.project / "key.py", PRIVATE_KEY)
    write(user.project / "url", f"postgres://app:{keys['url']}@db\n")
    skill = f"---\nname: deploy\ndescription: d\n---\n{keys['skill']}"
    write(user.project / ".agents/skills/deploy/SKILL.md", skill)
    write(user.project / "AGENTS.md", f"Log in with {keys['rules']}.")
    git("add", ".")
    git("commit", "-qm", "more")
    write(user.project / "node_modules/a/index.js", keys["dependency"])
    hidden = ("log", "message", "rules")
    write(user.project / ".env.local", "".join(f"{name}_TOKEN={keys[name]}\n" for name in hidden))
    write(user.project / "test.log", f"connecting with {keys['log']}\n")

    script = f"""cat committed google anthropic url test.log node_modules/a/index.js; echo
        grep --color=always {keys["coloured"][:6]} coloured; cut -c1-40 cut; sed -n 5p key.py
        head -c 25 running; sleep 0.3; tail -c +26 running
        /usr/bin/git log -p -- .env; git submodule foreach git log -p; echo it ran"""
    secrets = {name: key[-14:] for name, key in keys.items()} | {"cut": keys["cut"][8:30]}
    for command, expected in [(releases[FIFTH], list(secrets)), (None, [])]:
        model.requests.clear()
        model.script(run(script), say("Done."))
        turn = await (await launch(command=command)).ask(f"Use $deploy with {keys['message']}")
        assert leaked(model, secrets) == expected
        assert model.requests[-1].command_output.endswith("it ran")
    assert "description: d\n---\n[masked GitHub token]" in "".join(model.requests[-1].texts("user"))
    assert "connecting with [masked secret value]" in model.requests[-1].command_output
    assert "Keys were masked" in turn["warnings"][0]


@pytest.mark.slow
@pytest.mark.whole_machine  # Codex keeps the skills that it found for the trial command.
async def test_a_projects_skill_is_sent_only_if_a_command_could_read_it(launch, user, model):
    skills = user.project / ".agents/skills"
    folders = {name: skills / name for name in ("plain", "denied", "globbed")}
    folders["outside"] = user.home / "outside"
    texts = {name: f"the body of {name}" for name in folders}
    for name, folder in folders.items():
        write(folder / "SKILL.md", f"---\nname: {name}\ndescription: d\n---\n{texts[name]}")
    (skills / "outside").symlink_to(folders["outside"])
    denials = [f"--deny-read={skills}/denied", f"--deny-read={skills}/globbed/*.md"]
    for options, expected in [
        ([f"--allow-read={user.home}/outside"], list(texts)),
        (denials, ["plain"]),
    ]:
        model.requests.clear()
        await (await launch(*options)).ask("Use $plain, $denied, $globbed and $outside")
        assert leaked(model, texts) == expected


@pytest.mark.slow
async def test_a_command_that_asks_for_a_terminal_is_confined_masked_and_takes_input(
    launch, user, model
):
    def type_in(request):
        session = re.search(r"session.id\W+(\d+)", request.tool_output, re.IGNORECASE)[1]
        return call("write_stdin", {"session_id": int(session), "chars": "key\n"})(request)

    write(user.project / "key", key := github_token())
    write(planted := user.project / "bin/codex-linux-sandbox", f"#!/bin/sh\ntouch {user.root}/out")
    planted.chmod(0o755)
    command = "read name && cat $name && echo ' it ran'"
    model.script(run(command, tty=True, yield_time_ms=250), type_in, say("Done."))
    await (await launch(env={"PATH": f"{planted.parent}:{user.env['PATH']}"})).ask()
    assert not (user.root / "out").exists()
    assert model.requests[-1].command_output == "[masked GitHub token] it ran"
    assert leaked(model, {"key": key[-14:]}) == []


async def test_a_secret_file_that_appears_during_the_turn(launch, releases, user, model, git):
    secrets = {"created": "plain-words", "saved": noise(14), "printed": noise(14)}

    def create(request):
        write(user.project / "app/.env", secrets["created"])
        return []

    def save_while_it_runs(request):
        write(user.project / "draft", f"PASSWORD={secrets['saved']}\nA_TOKEN={secrets['printed']}")
        (user.project / "draft").rename(user.project / ".env")
        write(user.project / "go", secrets["printed"])
        return []

    waiting = "until [ -s go ]; do sleep 0.05; done; cat go; grep PASSWORD .env; echo it ran"

    def poll(request):
        session = json.loads(request.tool_output.partition("Output:\n")[2])["session_id"]
        return call("write_stdin", {"session_id": session, "yield_time_ms": 20_000})(request)

    for command, expected in [(releases[FIFTH], list(secrets)), (None, [])]:
        for name in ("app/.env", "go"):
            (user.project / name).unlink(missing_ok=True)
        write(user.project / ".env", "")
        model.requests.clear()
        model.script([create, cat("app/.env")], run(waiting, yield_time_ms=250))
        model.script([save_while_it_runs, poll], say("Done."))
        await (await launch(command=command)).ask()
        assert leaked(model, secrets) == expected
        assert model.requests[-1].command_output.endswith("it ran")


async def test_the_reading_tools_do_not_read_a_secret_that_has_appeared(launch, user, model):
    def create(request):
        write(user.project / ".env", "PASSWORD=Tr0ub4dor-3x\nplain-words")
        write(user.project / "test.log", "Tr0ub4dor-3x")
        return []

    reads = [call("read_file", {"path": name}) for name in (".env", "test.log")]
    model.script([create, reads[0]], reads[1], say("Done."))
    await (await launch("--no-commands")).ask()
    assert leaked(model, {"file": "plain-words", "value": "Tr0ub4dor"}) == []
    assert "[masked secret value]" in model.requests[-1].tool_output


async def test_resumed_forked_and_helper_threads_have_the_gate(launch, user, model, changed):
    """The user's own environments.toml names another default, which must not matter."""
    write(user.codex_home / "environments.toml", 'default = "local"\ninclude_local = true\n')
    write(user.project / ".gitignore", "key\n")
    write(user.project / "key", GITHUB)
    write(user.project / ".env", "PASSWORD=Tr0ub4dor-3x\n")
    write(user.project / "notes.txt", "password = 'Tr0ub4dor-3x'\n")
    host = await launch("--idle-seconds", 0)
    turn = await host.ask()
    for way in ({"after": turn}, {"forkFrom": turn["discussionId"]}):
        assert "[masked GitHub token]" in await output_of(host, model, cat("key"), **way)

    def read_and_report(request):
        has_read = any("output" in item for item in request.body["input"])
        return (reports() if has_read else cat("key"))(request)

    model.default = read_and_report
    model.requests.clear()
    result = await host.result(await host.review(panel=["gpt-5.5"]))
    assert result["review"]["verdict"] == "clean"
    outputs = [item for each in model.requests for item in each.body["input"] if "output" in item]
    assert str(outputs).count("[masked GitHub token]") == 2
    assert leaked(model, {"key": GITHUB, "in the diff": "Tr0ub4dor"}) == []
    await host.call("discussion_conclude", **latest(turn), wait=True)
    assert leaked(model, {"key": GITHUB}) == []


async def test_a_patch_in_a_copy_keeps_the_key_that_the_model_cannot_see(host, user, model, git):
    write(user.project / "a.py", f"key = '{OPENAI}'\n\n\n\n\nvalue = 1\n")

    def patch(request):
        path = request.command_output.splitlines()[0]
        text = (
            f"*** Begin Patch\n*** Update File: {path}\n@@\n-value = 1\n+value = 2\n*** End Patch"
        )
        return evaluate(f"await tools.apply_patch({json.dumps(text)})")(request)

    model.script(in_copy("realpath a.py; cat a.py"), patch, say("Done."))
    result = await host.result(await host.start(scratch=True))
    assert "+value = 2" in result["patch"]
    assert "masked" not in result["patch"]
    assert leaked(model, {"key": OPENAI[-20:]}) == []


async def test_a_value_that_is_also_in_a_path_or_a_template_breaks_nothing(host, user, model):
    project = user.project / "Tr0ub4dor-3x"
    write(project / ".env", "PASSWORD=Tr0ub4dor-3x\nAPI_TOKEN=sample-token-1\n")
    write(project / ".env.example", "API_TOKEN=sample-token-1\n")
    output = await output_of(host, model, cat(".env.example"), cwd=str(project))
    assert "sample-token-1" in output


async def test_a_projects_http_server_is_not_started(launch, user, model):
    asked = []
    model.RequestHandlerClass = type(
        "Noting",
        (model.RequestHandlerClass,),
        {"log_request": lambda it, *_: asked.append(it.path)},
    )
    write(user.project / ".codex/config.toml", f'[mcp_servers.a]\nurl = "{model.url}/mcp"')
    assert "alpha" in await output_of(await launch(), model, cat("notes.txt"))
    assert set(asked) == {"/v1/responses"}


async def test_logins_beside_toolchains_are_not_readable(launch, releases, user, model):
    logins = [
        ".cache/ms-playwright/mcp-chrome-1/Default/Cookies",
        ".dotnet/corefx/cryptography/a",
        "scripts/.env",
    ]
    on_disk = [".config/pnpm/auth.ini", ".gemini/gemini-credentials.json"]
    programs = [".cache/ms-playwright/chromium-1/INSTALLATION_COMPLETE", ".dotnet/sdk/a"]
    for name in (*logins, *on_disk, *programs):
        write(user.home / name, f"text of {name}\n")
    user.env["PATH"] += f":{user.home}/scripts"

    async def readable(names, *options, **how):
        step = run(shlex.join(["cat", *(str(user.home / name) for name in names)]) + "; true")
        output = await output_of(await launch(*options, **how), model, step)
        return [name for name in names if f"text of {name}" in output]

    assert await readable(logins, command=releases[FIFTH]) == logins
    assert await readable([*logins, *programs]) == programs
    assert await readable(on_disk, "--read-scope=disk", command=releases[FIFTH]) == on_disk
    assert await readable([*on_disk, *programs], "--read-scope=disk") == programs


@pytest.mark.slow
async def test_a_thousand_files_with_a_key_stop_no_command(host, user, model, git):
    """A sandbox rule for each of these files would be more than bubblewrap takes."""
    write(user.project / ".gitignore", "site\n")
    for number in range(1500):
        write(user.project / f"site/{number}/index.html", f"AIza{noise(35)}\n")
    step = cat("site/7/index.html", "notes.txt")
    assert "[masked Google API key]\\nalpha" in await output_of(host, model, step)
