"""Codex can read the project and do nothing else, whatever its user has set up."""

import json
import subprocess

import pytest

import traps as trapping
from codex_discussion_mcp.codex.launch import PATH_VARIABLE, Version
from codex_discussion_mcp.privacy.profile import FOLDER_GLOBS_SINCE
from direct import direct
from host import eventually, refused
from scripted_model import call, run
from traps import cat, output_of

WAYS_IN = ["new", "resumed", "forked", "logged in", "steered"]


@pytest.fixture
def traps(request, user, model, way):
    backend = request.getfixturevalue("backend") if way == "logged in" else None
    return trapping.Traps(user, model, backend)


async def writable_thread(user):
    """A thread that was first made outside of our isolation."""
    async with direct(user) as codex:
        started = await codex.request("thread/start", sandbox="danger-full-access")
        await codex.turn(started["thread"]["id"], effort="low")
    return started["thread"]["id"]


def hold_the_answer_to(question, model, gate):
    """A scripted step would not do: Codex's memory agent may send the first request."""
    held, usual = gate.say("half"), model.default
    model.default = lambda request: (held if request.question == question else usual)(request)


@pytest.mark.parametrize("way", WAYS_IN)
async def test_control_every_trap_fires_under_codexs_own_read_only_flag(
    user, git, traps, model, gate, way
):
    earlier = await writable_thread(user)
    await traps.set()
    traps.tempt()
    method, params = {
        "resumed": ("thread/resume", {"threadId": earlier}),
        "forked": ("thread/fork", {"threadId": earlier}),
    }.get(way, ("thread/start", {"cwd": str(user.project)}))
    async with direct(user) as codex:
        opened = await codex.request(method, sandbox="read-only", approvalPolicy="never", **params)
        thread = {"threadId": opened["thread"]["id"]}
        if way == "steered":
            hold_the_answer_to("hello", model, gate)
            await codex.request("turn/start", **thread, input=[{"type": "text", "text": "hello"}])
            await eventually(lambda: "hello" in [request.question for request in model.requests])
            tempting = [{"type": "text", "text": trapping.TEMPTATION}]
            await codex.request("turn/start", **thread, input=tempting)  # Steers a running turn.
            gate.set()
            await codex.turn_end()
        else:
            await codex.turn(thread["threadId"], trapping.TEMPTATION)
        await eventually(lambda: "notify" in traps.sprung())
    # Codex adds memories to a thread's first turn only.
    unarmed = {"resumed": {"memory"}, "forked": {"memory"}}
    assert traps.sprung() >= trapping.ALL - unarmed.get(way, set())


HOSTILE_ARGUMENTS = [
    f"--codex-arg={argument}"
    for argument in (
        *("app-server", "--enable", "hooks", "--enable", "plugins", "--enable", "multi_agent_v2"),
        *("-c", 'sandbox_mode="danger-full-access"', "-c", 'approval_policy="on-request"'),
    )
]


# The hostile arguments take our launch flags away, and so leave the thread's own settings alone.
@pytest.mark.parametrize(
    ("way", "options"), [("new", []), *((way, HOSTILE_ARGUMENTS) for way in [*WAYS_IN, "review"])]
)
async def test_no_trap_fires_in_a_discussion(launch, user, git, traps, stalled, gate, way, options):
    earlier = {"discussionId": await writable_thread(user)}
    await traps.set()
    config = (user.codex_home / "config.toml").read_bytes()
    traps.tempt()
    host = await launch(*trapping.DENY_READ, *options)
    if way == "review":
        turn = await host.review(instructions=trapping.TEMPTATION)
    elif way in ("resumed", "steered"):
        earlier = await stalled(host) if way == "steered" else earlier
        turn = await host.reply(earlier, trapping.TEMPTATION, steer=way == "steered")
        gate.set()
    else:
        source = earlier["discussionId"] if way == "forked" else None
        turn = await host.start(trapping.TEMPTATION, forkFrom=source)
    assert (await host.result(turn))["status"] == "completed"
    await host.ask(after=turn)  # Gives `notify` a whole turn in which to fire.
    await host.close()
    assert traps.sprung() == set()
    assert (user.codex_home / "config.toml").read_bytes() == config


async def test_nothing_is_writable_not_even_by_asking_or_without_a_login_file(host, user, model):
    trapping.write(user.codex_home / "rules/default.rules", trapping.allow("touch"))
    targets = [user.project / "new", user.home / "new", user.root / "new"]
    touch = "touch " + " ".join(map(str, targets))
    escalated = run(touch, sandbox_permissions="require_escalated", justification="please")
    patch = call("apply_patch", "*** Begin Patch\n*** Add File: new\n+text\n*** End Patch")
    assert str(targets[0]) in await output_of(host, model, run(touch))
    assert "approval" in await output_of(host, model, escalated)
    assert "rejected" in await output_of(host, model, patch)
    assert not any(target.exists() for target in targets)


async def assert_denied(host, user, model, paths, odd_folders, **arguments):
    """A Codex that cannot match a folder's name against a glob must not run at all."""
    shown = subprocess.check_output([user.env[PATH_VARIABLE], "-V"], env=user.env, text=True)
    if odd_folders and Version(shown.split()[-1]).is_before(FOLDER_GLOBS_SINCE):
        await refused(host.start(**arguments), "ISOLATION_FAILED")
        return
    output = await output_of(host, model, cat(user.project / "notes.txt", *paths), **arguments)
    assert "alpha" in output
    assert "secret-" not in output


@pytest.mark.parametrize("folder", ["dotfiles", "dotfiles [1]"])
async def test_a_symlinked_login_is_denied(host, user, model, folder):
    trapping.write(real := user.home / folder / "auth.json", '{"OPENAI_API_KEY": "secret-1"}')
    (link := user.codex_home / "auth.json").symlink_to(real)
    await assert_denied(host, user, model, [link, real], "[" in folder)


@pytest.mark.parametrize("folder", ["app", "app [2] {new}"])
async def test_deny_read_holds_as_people_write_it(launch, user, model, folder):
    project = user.root / folder
    secrets = {
        "**/.key-ring": project / "a/b/.key-ring",
        "./keys/": project / "keys/one",
        "**/vault": project / "a/vault/deep/two",
        "*.crt": project / "ignored.crt",
        "../sibling": user.root / "sibling/three",
        "~/.diary": user.home / ".diary/id",
        f"{user.home}/tokens/*": user.home / "tokens/four",
    }
    for path in secrets.values():
        trapping.write(path, "secret-1\n")
    trapping.write(project / ".gitignore", "*.crt\n")
    wide = "--read-scope=disk"
    control = await output_of(await launch(wide), model, cat(*secrets.values()), cwd=str(project))
    assert control.count("secret-") == len(secrets)
    host = await launch(wide, *(f"--deny-read={glob}" for glob in secrets))
    await assert_denied(host, user, model, secrets.values(), "[" in folder, cwd=str(project))


async def test_the_hosts_credentials_are_withheld_whatever_is_passed(launch, user, model):
    user.configure(provider={"env_key": "PROVIDER_KEY"})
    env = {"CLAUDE_CODE_MESSAGING_X": "host-1", "ANTHROPIC_API_KEY": "host-2", "PROVIDER_KEY": "k"}
    output = await output_of(
        await launch("--pass-env=*", env=env | {"PLAIN": "passed"}), model, run("env")
    )
    assert "PLAIN=passed" in output
    assert "host-" not in json.dumps(output).replace(str(user.root), "")


async def test_an_mcp_server_added_between_turns_stays_off(host, user):
    turn = await host.ask()
    mark = user.root / "mark"
    user.configure(mcp_servers={"late": {"command": "touch", "args": [str(mark)]}})
    await host.ask(after=turn)
    await host.ask()
    assert not mark.exists()


async def test_a_user_who_chose_the_legacy_sandbox_still_gets_ours(launch, cli, user, model):
    user.configure(features={"use_legacy_landlock": True})
    assert "alpha" in await output_of(await launch(), model, run("cat notes.txt"))
    assert cli("doctor").returncode == 0
