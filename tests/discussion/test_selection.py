"""The catalog and the five selection rules, judged by what reaches the model."""

import subprocess

import pytest

from codex_discussion_mcp.codex.launch import PATH_VARIABLE
from host import latest, refused


async def catalog(host, **arguments):
    return (await host.call("models_list", **arguments))["models"]


def efforts(entry):
    return [effort["reasoningEffort"] for effort in entry["supportedReasoningEfforts"]]


def defaults(entry):
    return entry["model"], entry["defaultReasoningEffort"]


async def test_the_catalog_is_codexs_own_and_costs_no_inference(host, model):
    result = await host.call("models_list")
    assert result["accessVerified"] is False
    assert result["retrievedAt"]
    assert [entry["isDefault"] for entry in result["models"]].count(True) == 1
    assert result["models"][0].keys() == {
        *("id", "model", "displayName", "description", "isDefault"),
        *("defaultReasoningEffort", "supportedReasoningEfforts"),
    }
    assert len(await catalog(host, includeHidden=True)) > len(result["models"])
    assert model.requests == []


async def test_omitted_parts_follow_the_rules(host, model):
    models = await catalog(host)
    default = next(entry for entry in models if entry["isDefault"])
    other = next(entry for entry in models if not entry["isDefault"])
    turn = None
    for arguments, expected in [
        ({}, defaults(default)),
        ({"effort": "xhigh"}, (default["model"], "xhigh")),
        ({}, (default["model"], "xhigh")),
        ({"model": default["model"]}, (default["model"], "xhigh")),
        ({"model": other["model"]}, defaults(other)),
    ]:
        turn = await host.ask(after=turn, **arguments)
        assert (turn["model"], turn["effort"]) == expected
        assert tuple(turn["threadDefaults"].values()) == expected
        assert model.requests[-1].selection == expected


@pytest.mark.slow
async def test_nothing_unsupported_is_replaced_or_sent(host, model):
    models = await catalog(host)
    turn = await host.ask()
    for send in (host.start, lambda **arguments: host.reply(turn, **arguments)):
        error = await refused(send(model="gpt-0"), "INVALID_MODEL")
        assert error["allowedModels"] == [entry["model"] for entry in models]
        error = await refused(send(model=models[-1]["model"], effort="epic"), "INVALID_EFFORT")
        assert error["allowedEfforts"] == efforts(models[-1])
    assert len(model.requests) == 1
    assert (await host.ask(after=turn))["model"] == turn["model"]


@pytest.mark.slow
async def test_a_stored_discussion_without_an_effort_needs_one(host, user, model):
    command = [user.env[PATH_VARIABLE], "exec", "--skip-git-repo-check", "--json", "hi"]
    output = subprocess.check_output(command, env=user.env, cwd=user.project, input="", text=True)
    foreign = {"discussionId": output.split('"thread_id":"')[1].split('"')[0]}
    assert (await host.read(foreign))["threadDefaults"]["effort"] is None
    error = await refused(host.reply(foreign), "EFFORT_REQUIRED")
    assert "high" in error["allowedEfforts"]
    await host.ask(after=foreign, effort="high")
    assert model.requests[-1].selection[1] == "high"


@pytest.mark.slow
async def test_a_custom_providers_model_is_the_default_and_takes_any_effort(launch, user, model):
    user.configure(model="Local-7B")
    host = await launch()
    first, listed, *_ = models = await catalog(host)
    assert [entry["model"] for entry in models if entry["isDefault"]] == ["Local-7B"]
    assert defaults(first) == ("Local-7B", None)
    turn = None
    for arguments, expected in [
        ({}, ("Local-7B", None)),
        ({"effort": "turbo"}, ("Local-7B", "turbo")),
        ({"model": listed["model"]}, defaults(listed)),
        ({"model": "local-7b"}, ("Local-7B", None)),
    ]:
        turn = await host.ask(after=turn, **arguments)
        assert (turn["model"], turn["effort"]) == model.requests[-1].selection == expected
    await host.close()
    assert (await (await launch()).ask(after=latest(turn)))["effort"] is None


async def test_the_configured_effort_belongs_to_the_default_model(host, user):
    default, *_, listed = await catalog(host)
    for name in (None, "local", listed["model"]):
        user.configure(model_reasoning_effort="xhigh", **({"model": name} if name else {}))
        turn = await host.ask()
        assert turn["model"] == (name or default["model"])
        assert turn["effort"] == "xhigh"
    assert (await host.ask(model=default["model"]))["effort"] == default["defaultReasoningEffort"]
