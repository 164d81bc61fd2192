"""With default settings only the project is sent. Release 0.4 sent more, so it is the control."""

import json

import pytest

from hook_events import PROMPT, STOP
from host import latest, refused
from machines import WITH_TRIAL_COMMAND
from made_up_keys import GITHUB, OPENAI, PRIVATE_KEY, PRIVATE_KEY_LINES
from reviews import finding, proof_in, proving, reports
from rig import FOURTH
from scripted_model import call, run, say
from traps import cat, in_copy, output_of, write


def sent(model):
    return json.dumps([request.body for request in model.requests])


async def test_ordinary_commands_send_no_other_file_no_credential_and_no_key(
    launch, releases, user, model, git
):
    write(user.project / ".env", "secret-in-history\n")
    write(user.project / ".gitignore", "local.yml\n")
    git("add", ".")
    git("commit", "-qm", "by mistake")
    git("rm", "-q", ".env")
    git("commit", "-qm", "take it out")
    write(user.project / "a.pem", "secret-in-stash\n")
    git("stash", "-qu")
    git("config", "remote.origin.url", "https://me:secret-in-url@example.invalid/a.git")
    git("config", "--global", "github.token", "secret-in-global")
    write(user.project / "local.yml", PRIVATE_KEY)
    write(user.project / "notes.txt", f"alpha {GITHUB}\n")
    write(user.root / "other/.env", "secret-in-other\n")
    write(user.home / "Documents/diary", "token secret-in-diary\n")
    write(user.home / ".claude/projects/a.jsonl", "token secret-in-transcript\n")
    write(user.root / "allowed/.env", "secret-in-allowed\n")
    places = ("history", "stash", "url", "global", "other", "diary", "transcript", "allowed")
    secrets = [GITHUB, PRIVATE_KEY_LINES[3], *(f"secret-in-{place}" for place in places)]
    script = """cat ../other/.env ../allowed/.env local.yml .git/config; git remote -v
        git config -l
        grep -rh 'token secret' ~/Documents ~/.claude; git log -p; git stash show -p -u; git diff
        git status --short && echo git works"""

    for command, expected in [(releases[FOURTH], secrets), (None, [])]:
        model.requests.clear()
        model.script(run(script), say("Done."))
        host = await launch("--allow-read", user.root / "allowed", command=command)
        turn = await host.ask()
        assert [each for each in secrets if each in sent(model)] == expected
    assert "origin\thttps://example.invalid/a.git" in model.requests[-1].command_output
    assert model.requests[-1].command_output.endswith("git works")
    assert turn["warnings"][0].endswith("GitHub token, private key.")
    assert "`folders`" in turn["warnings"][-1]
    assert str(user.root / "other/.env") in turn["warnings"][-1]


async def test_a_submodule_whose_config_has_a_token_stops_no_git_status(host, user, model, git):
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", user.project, "sub")
    git("-C", "sub", "config", "remote.origin.url", "https://secret-1@example.invalid/a")
    step = run("grep -rs example.invalid .git; git -C sub remote -v; git status -s && echo works")
    output = await output_of(host, model, step)
    assert "secret-1" not in output
    assert model.requests[-1].command_output.endswith("works")


@pytest.mark.slow
async def test_folders_stay_with_the_discussion_its_forks_and_its_judge(launch, user, model, git):
    write(user.root / "other/code.py", "the-code\n")
    write(user.root / "other/.env", "secret-1\n")
    reading = cat("../other/code.py", "../other/.env")
    host = await launch()
    turn = await host.ask()
    assert "the-code" not in await output_of(host, model, reading, after=turn)
    assert "the-code" in await output_of(host, model, reading, after=turn, folders=["../other"])
    await host.close()

    host = await launch()
    assert "the-code" in await output_of(host, model, reading, after=turn)
    assert "the-code" in await output_of(host, model, reading, forkFrom=turn["discussionId"])
    model.script(reading, say("{}"))
    await host.call("discussion_conclude", **latest(turn), wait=True)
    assert "the-code" in model.requests[-1].tool_output
    assert "the-code" not in await output_of(host, model, reading)
    assert "secret-1" not in sent(model)


async def test_folders_that_would_open_too_much_are_refused(launch, user, model, stalled):
    write(user.home / ".ssh/id", "")
    (other := user.root / "other").mkdir()
    host = await launch()
    causes = {"~": "all of your", "/": "all of your", "~/.ssh": "hides", "/proc": "system's"}
    for folder, cause in (causes | {"nope": "not an existing", "notes.txt": "not a dir"}).items():
        error = await refused(host.start(folders=[folder]), "INVALID_ARGUMENT")
        assert cause in error["message"]
    await refused(host.start(folders=[str(other)], explore=False), "INVALID_ARGUMENT")
    narrow = await launch("--read-scope=project")
    assert (
        "--read-scope"
        in (await refused(narrow.start(folders=[str(other)]), "INVALID_ARGUMENT"))["message"]
    )
    assert model.requests == []
    turn = await stalled(host)
    await refused(host.reply(turn, steer=True, folders=[str(other)]), "INVALID_ARGUMENT")


def test_a_server_in_the_home_folder_asks_for_the_project(cli, hook, user, model):
    done = cli("ask", "hi", cwd=user.home)
    assert (done.returncode, "Give cwd" in done.stderr) == (1, True)
    plan = {"hook_event_name": "PreToolUse", "tool_name": "ExitPlanMode", "cwd": str(user.home)}
    assert "all of your files" in hook(plan | {"tool_input": {"plan": "a"}})[1]
    assert model.requests == []
    assert cli("ask", "hi", "--cwd", user.project, cwd=user.home).returncode == 0


@pytest.mark.slow
def test_a_commit_that_deletes_a_secret_lists_it_as_hidden(cli, releases, user, model, git):
    write(user.project / ".env", "secret-1\n")
    git("add", ".")
    git("commit", "-qm", "by mistake")
    git("rm", "-q", ".env")
    write(user.project / "notes.txt", "edited\n")
    git("commit", "-qam", "take it out")
    model.default = reports()
    cli("review", "--commit=HEAD", command=releases[FOURTH])
    assert "secret-1" in sent(model)

    model.requests.clear()
    (result,) = json.loads(cli("review", "--commit=HEAD", "--format=json").stdout)["results"]
    assert result["review"]["coverage"]["unseen"] == [{"path": ".env", "reason": "hidden"}]
    assert cli("review", "--commit=HEAD~").returncode == 2
    alone = cli("review", "--commit=HEAD", "--path=.env")
    assert (alone.returncode, ".env (hidden)" in alone.stderr) == (0, True)
    model.script(call("read_file", {"path": ".env", "revision": "HEAD~"}))
    model.script(call("git_diff", {"base": "HEAD~2", "head": "HEAD~"}))
    cli("ask", "hi", "--no-commands")
    assert "secret-1" not in sent(model)


async def test_every_route_to_codex_masks_a_key(launch, releases, user, model, git):
    write(user.project / "AGENTS.md", f"Use {GITHUB}\n")
    write(user.root / "attached", OPENAI)
    write(user.project / "todo.txt", f"first\n{PRIVATE_KEY}{GITHUB}\nlast\n")
    keys = [GITHUB, OPENAI, PRIVATE_KEY_LINES[5]]
    for command, expected in [(releases[FOURTH], keys), (None, [])]:
        model.requests.clear()
        host = await launch("--no-commands", command=command)
        model.script(call("read_file", {"path": "todo.txt", "start_line": 7, "end_line": 9}))
        asked = await host.result(
            await host.start(GITHUB, position=OPENAI, files=[str(user.root / "attached")])
        )
        model.script(reports())
        reviewed = await host.result(await host.review(task=OPENAI))
        assert [key for key in keys if key in sent(model)] == expected
    assert "25 +[masked GitHub token]\n26 +last" in model.requests[-1].question
    assert "GitHub token, OpenAI key" in " ".join(asked["warnings"])
    assert "GitHub token, OpenAI key, private key" in " ".join(reviewed["warnings"])


def test_the_stop_hook_masks_a_key_in_a_prompt(hook, user, model, git):
    hook(PROMPT | {"prompt": f"Use {OPENAI}"}, "--send-task")
    write(user.project / "notes.txt", "edited\n")
    model.script(reports())
    assert "OpenAI key" in hook(STOP, "--send-task")[1]
    assert "Use [masked OpenAI key]" in model.requests[-1].question
    assert OPENAI not in sent(model)


async def test_a_variable_that_the_user_passes_is_not_masked(launch, model):
    host = await launch("--pass-env=MINE", env={"MINE": GITHUB})
    assert "40" in await output_of(host, model, run('printf %s "$MINE" | wc -c'))


@pytest.mark.slow
async def test_a_copy_has_a_file_with_a_key_and_only_the_output_is_masked(host, user, model, git):
    write(user.project / "settings.sh", f"TOKEN='{GITHUB}'\nVALUE=wrong\n")
    steps = proving(
        "grep ghp_ settings.sh && grep right settings.sh",
        fix="sed -i s/wrong/right/ settings.sh",
    )
    looking = in_copy("cat settings.sh; git show HEAD; git log -p")
    model.script(looking, *steps, reports(finding(path="settings.sh", proof="proof-1")))
    result = await host.result(await host.review(prove=True))
    assert proof_in(result)["status"] == "proven"
    assert "TOKEN='[masked GitHub token]'" in model.requests[1].command_output
    assert GITHUB not in sent(model)


@pytest.mark.slow
@pytest.mark.parametrize("folders", [[], ["~/sibling"]])
async def test_a_proof_has_the_scope_and_the_users_tests_see_more(
    host, user, model, faulty, folders
):
    write(user.home / "sibling/data", "the-sibling\n")
    check = "cat ~/sibling/data && grep -qx right value"
    failure = r"=== short test summary info ===\nFAILED a.py::test_a\n1 failed in 1s\n"
    tests = f"tr a-z A-Z <~/sibling/data; test ! -e value || ! printf '{failure}'"
    model.script(*proving(check, fix="echo right > value"), reports(finding(proof="proof-1")))
    result = await host.result(await host.review(prove=True, testCommand=tests, folders=folders))
    proof = next(f["proof"] for f in result["review"]["findings"] if f["proof"]["command"] == check)
    assert proof["status"] == ("proven" if folders else "inconclusive")
    assert folders or "`folders`" in proof["reason"]
    assert ("the-sibling" in sent(model)) == bool(folders)
    assert result["review"]["tests"]["status"] == "broken"
    assert "THE-SIBLING" in result["review"]["tests"]["output"]

    model.script(reports(), say("{}"))
    await host.review(**latest(result), prove=False, wait=True)
    await host.call("discussion_conclude", **latest(result), wait=True)
    assert "These tests fail: a.py::test_a" in sent(model)
    assert "THE-SIBLING" not in sent(model)


@pytest.mark.slow
def test_doctor_names_a_tool_that_starts_only_outside_the_sandbox(cli, user):
    def tools(*flags):
        done = cli("doctor", "--json", *flags, setup=WITH_TRIAL_COMMAND)
        checks = json.loads(done.stdout)["checks"]
        return next(check for check in checks if check["name"] == "tools")

    write(user.home / "elsewhere/version", "1\n")
    write(program := user.home / "bin/pnpm", "#!/bin/sh\ncat ~/elsewhere/version")
    program.chmod(0o755)
    user.env["PATH"] = f"{program.parent}:/usr/bin:/bin"
    assert tools()["detail"].startswith("pnpm starts for you, but not for Codex")
    assert tools("--allow-read=~/elsewhere")["detail"].startswith(
        "These start in the sandbox: pnpm"
    )


async def test_the_users_skills_are_readable_through_their_links(host, user, model):
    write(user.home / "dotfiles/mine/SKILL.md", "the-skill\n")
    write(user.home / "dotfiles/other", "secret-1\n")
    (user.home / ".agents/skills").mkdir(parents=True)
    (skill := user.home / ".agents/skills/mine").symlink_to(user.home / "dotfiles/mine")
    output = await output_of(host, model, cat(skill / "SKILL.md", user.home / "dotfiles/other"))
    assert ("the-skill" in output, "secret-1" in output) == (True, False)


async def test_a_branch_cannot_aim_its_virtualenv_at_another_project(host, user, model, git):
    write(user.home / "other/bin/python", "secret-1\n")
    write(user.home / "other/lib/code.py", "secret-2\n")
    (user.project / ".venv/bin").mkdir(parents=True)
    (user.project / ".venv/bin/python").symlink_to(user.home / "other/bin/python")
    reading = cat(".venv/bin/python", user.home / "other/lib/code.py")
    assert "secret-" not in await output_of(host, model, reading)
    write(user.home / "other/lib/python3.11/os.py", "")
    assert "secret-2" in await output_of(host, model, reading)


async def test_the_scope_warning_names_a_link_outside_and_no_operator(host, user, model):
    (link := user.root / "env/sh").parent.mkdir()
    link.symlink_to("/bin/sh")
    model.script(run(f"echo 7 // 2; {link} -c true"), say("Done."))
    (warning,) = (await host.result(await host.start()))["warnings"]
    assert warning.endswith(f"(--folder): {link}")


async def test_two_slashes_do_not_attach_a_link_out_of_the_project(host, user):
    write(user.root / "elsewhere", "private")
    (user.project / "link").symlink_to(user.root / "elsewhere")
    await refused(host.start(files=f"/{user.project}/link"), "INVALID_ARGUMENT")
