"""What a release offered and stored keeps working. Its own code, from git, is the reference."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from host import latest, refused, texts
from scripted_model import HttpError, run, say

RELEASE = "7444ea1"
FLAGS = {
    "": "--cwd --codex-command --codex-arg --idle-seconds --max-children --deny-read --page-bytes "
    "--declare-read-only --log-level --help --version",
    "ask": "--model --effort --image --answer-schema --no-explore --discussion --fork-from",
    "show": "",
    "doctor": "--json",
    "install": "--scope --print --auto-approve",
}


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The command of that release."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.check_output(
        ["git", "archive", RELEASE, "src"], cwd=Path(__file__).parents[2]
    )
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return "env", f"PYTHONPATH={folder}/src", sys.executable, "-m", "codex_discussion_mcp"


def fields(value, path=""):
    """Each leaf, as its path and type."""
    if isinstance(value, dict):
        return {leaf for key, inner in value.items() for leaf in fields(inner, f"{path}.{key}")}
    if isinstance(value, list) and value:
        return {leaf for inner in value for leaf in fields(inner, f"{path}[]")}
    return {(path, type(value).__name__)}


def without_prose(schema):
    return {key: value for key, value in schema.items() if key != "description"}


async def test_tools_arguments_and_result_fields(launch, released, user, model, stalled):
    async def results(host):
        model.script(run("cat notes.txt"), say("See notes.txt:9"))
        turn = await host.start()
        seen = {"start": turn, "wait": await host.result(turn), "read": await host.read(turn)}
        running = await stalled(host, after=turn)
        seen["busy"] = await refused(host.reply(turn), "DISCUSSION_BUSY")
        seen["cancel"] = await host.cancel(running)
        seen["model"] = await refused(host.start(model="nope"), "INVALID_MODEL")
        seen["bad id"] = await host.wait({"discussionId": "nope"})
        seen["list"] = await host.call("discussions_list", cwd=str(user.project))
        seen["models"] = await host.call("models_list")
        return fields(seen)

    old, new = await launch(command=released), await launch()
    offered = {tool["name"]: tool for tool in (await new.request("tools/list"))["tools"]}
    tools = (await old.request("tools/list"))["tools"]
    assert len(tools) == 8
    for tool in tools:
        then, now = tool["inputSchema"], offered[tool["name"]]["inputSchema"]
        assert offered[tool["name"]]["annotations"] == tool["annotations"]
        assert now["required"] == then["required"]
        for name, argument in then["properties"].items():
            assert without_prose(now["properties"][name]) == without_prose(argument)
    assert await results(old) - await results(new) == set()


def test_flags_and_exit_codes(cli, model):
    def refuse(request):
        raise HttpError(400, message="no")

    for command, flags in FLAGS.items():
        assert set(flags.split()) <= set(cli(*command.split(), "--help").stdout.split())
    model.script(say("yes"), refuse)
    for words, code in [
        (["ask", "hi"], 0),
        (["ask", "hi"], 1),
        (["ask", "hi", "--model=nope"], 1),
        (["show", "nope"], 1),
        (["doctor", "--codex-command=nope"], 1),
        (["install", "nope"], 2),
    ]:
        assert cli(*words).returncode == code, words


async def test_stored_discussions_open_whole(launch, released, user, model, git):
    (user.project / "notes.txt").write_text("alpha\ngamma\n")
    old = await launch(command=released)
    plain = await old.ask("plain", effort="high")
    text_only = await old.ask("text only", explore=False)
    fork = await old.ask("fork", forkFrom=plain["discussionId"])
    verdict = {"overall_correctness": "patch is correct", "overall_confidence_score": 1}
    model.script(say(json.dumps({"findings": [], "overall_explanation": "Fine.", **verdict})))
    review = await old.finish(await old.review())
    listed = await old.listed()
    await old.close()

    host = await launch()
    assert [{key: entry[key] for key in listed[0]} for entry in await host.listed()] == listed
    assert (await host.result(review))["review"]["verdict"] == "notReviewed"
    for turn in (plain, text_only, fork, review):
        stored = await host.read(latest(turn))
        assert (stored["turnId"], stored["status"]) == (turn["turnId"], "completed")
        assert texts(stored, "assistant") == texts(turn, "assistant")
        model.script(run("cat notes.txt"), say("Done."))
        assert (await host.ask(after=turn))["effort"] == turn["effort"]
        assert ("gamma" in model.requests[-1].tool_output) == (turn is not text_only)
        assert texts(turn, "assistant")[0] in json.dumps(model.requests[-1].body)


async def test_a_stored_host_entry_starts_and_survives_an_install(cli, launch, released, user):
    def entry():
        config = tomllib.loads((user.codex_home / "config.toml").read_text())
        return config["mcp_servers"]["codex-discussion"]

    options = ["--deny-read=**/.env", "--idle-seconds=9", "--declare-read-only", "--auto-approve"]
    assert cli("install", "codex", *options, command=released).returncode == 0
    stored = entry()
    await (await launch(*stored["args"], command=[stored["command"]], env=stored["env"])).ask()
    assert cli("install", "codex").returncode == 0
    flags = [word for word in stored["args"] if word.startswith("--")]
    assert entry()["args"] == flags
    assert entry()["default_tools_approval_mode"] == "approve"
    assert set(entry()["env_vars"]) >= set(stored["env_vars"])
